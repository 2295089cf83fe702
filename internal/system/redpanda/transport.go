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

// silenceTimeout outlasts the 5 s in which a broker forwards a write to the controller,
// and the 10 s for which a dead machine can hold up its refresh of the cluster's health.
const silenceTimeout = 15 * time.Second

var errSilent = fmt.Errorf("the broker sent nothing for %s", silenceTimeout)

// socketTransport connects to the broker pods that requests have been addressed to, and to nothing else.
// It keeps a connection for each of the reads that run at once, since a port-forward is slow to open.
func (a *adminClient) socketTransport() *http.Transport {
	return &http.Transport{
		TLSClientConfig:     a.tls,
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: maxConcurrentReads,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			known, _ := a.pods.Load(address)
			pod, ok := known.(*corev1.Pod)
			if !ok || !a.config.IsBroker(pod) {
				return nil, fmt.Errorf("%s is the address of none of the cluster's pods", address)
			}
			return a.config.Kube.Dial(ctx, pod, a.port)
		},
	}
}

// silenceTimeoutTransport ends a request once the broker has been silent for silenceTimeout. A limit on
// the whole request would cut off the partition list of a large cluster on a slow link.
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
