package redpanda

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// silenceTimeout is longer than the 5 s in which a broker forwards a write to the controller, and than the 10 s for
// which a dead machine can delay a broker's health report.
const silenceTimeout = 15 * time.Second

var errSilent = fmt.Errorf("the broker sent nothing for %s", silenceTimeout)

// socketTransport connects only to the broker pods that requests have been addressed to. It keeps an idle connection
// for each concurrent read, because a port-forward is slow to open.
func (a *adminClient) socketTransport() *http.Transport {
	return &http.Transport{
		TLSClientConfig:     a.tls,
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: maxConcurrentReads,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			known, _ := a.pods.Load(address)
			pod, ok := known.(*corev1.Pod)
			if !ok || !a.config.IsBroker(pod) {
				return nil, fmt.Errorf("%s is not the address of any of the cluster's pods", address)
			}
			return a.config.Kube.Dial(ctx, pod, a.port)
		},
	}
}

// silenceTimeoutTransport cancels a request once the broker has sent nothing for silenceTimeout. A timeout for the
// whole request would cut off the partition list of a large cluster on a slow link.
type silenceTimeoutTransport struct{ next http.RoundTripper }

func (t silenceTimeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &watchedBody{cancel: cancel, timer: time.AfterFunc(silenceTimeout, func() { cancel(errSilent) })}
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		body.stop()
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

func (t silenceTimeoutTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.next}).CloseIdleConnections()
}

type watchedBody struct {
	io.ReadCloser
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	b.timer.Reset(silenceTimeout)
	return b.ReadCloser.Read(buffer)
}

func (b *watchedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *watchedBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}
