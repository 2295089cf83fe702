package redpanda

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/telemetry"
)

const (
	maxRedirects = 5
	// maxRetryPause limits the pause that a Retry-After header can ask for. None of the client's timeouts applies to
	// that pause.
	maxRetryPause = time.Second
	// maxReplyBytes is enough for the partition list of a very large cluster.
	maxReplyBytes = 256 << 20
)

// endpoint is the address of the Admin API, and the credentials for that API.
type endpoint struct {
	port   int
	domain string
	tls    *tls.Config
	login  *system.Login
}

// adminClient makes Admin API requests. It always addresses one pod, and never the shared Service.
type adminClient struct {
	endpoint
	config system.ConnectConfig
	client *retryablehttp.Client
	// podsByAddress maps each address that a request has used to its pod, so that dialing the address does not have to
	// list the namespace's pods.
	podsByAddress sync.Map
}

// apiError is a response with a status other than 200.
type apiError struct {
	status  int
	message string
}

func (e *apiError) Error() string {
	text := fmt.Sprintf("%d %s", e.status, e.message)
	if e.status == http.StatusUnauthorized || e.status == http.StatusForbidden {
		text += "; check that the chart's bootstrap user, or this cluster's auth.secret in the configuration, is a superuser with the right password"
	}
	return text
}

func hasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*apiError](err)
	return ok && answer.status == status
}

var errRedirectRefused = errors.New("redirect not followed")

func newAdmin(config system.ConnectConfig, target endpoint) *adminClient {
	a := &adminClient{endpoint: target, config: config}
	return a.useTransport(a.socketTransport())
}

func (a *adminClient) useTransport(transport http.RoundTripper) *adminClient {
	a.client = &retryablehttp.Client{ErrorHandler: retryablehttp.PassthroughErrorHandler}
	a.client.RetryMax, a.client.RetryWaitMin, a.client.RetryWaitMax = 2, 100*time.Millisecond, maxRetryPause
	a.client.Backoff = func(minWait, maxWait time.Duration, attempt int, response *http.Response) time.Duration {
		return min(maxWait, retryablehttp.DefaultBackoff(minWait, maxWait, attempt, response))
	}
	a.client.CheckRetry = func(ctx context.Context, response *http.Response, err error) (bool, error) {
		if errors.Is(err, errRedirectRefused) {
			return false, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, response, err)
	}
	a.client.HTTPClient = &http.Client{
		CheckRedirect: a.prepareRedirect,
		Transport:     &telemetry.Transport{Describe: describeRequest, Next: fence.Transport{Next: silenceTimeoutTransport{transport}}},
	}
	return a
}

// idsInPath matches the parts of a path that name a broker or a partition.
var idsInPath = regexp.MustCompile(`(/brokers/)\d+|(/debug/partition/).*`)

func describeRequest(request *http.Request) telemetry.Request {
	path := request.URL.EscapedPath()
	return telemetry.Request{
		System: "redpanda", Operation: request.Method + " " + idsInPath.ReplaceAllString(path, "$1$2{id}"),
		Server: request.URL.Hostname(), Target: path, Writes: request.Method != http.MethodGet,
	}
}

// prepareRedirect is the HTTP client's CheckRedirect. It allows only a write to be redirected, which a broker does to
// send the write to the leader, and only to one of the cluster's own pods. It adds the credentials to the redirected
// request.
func (a *adminClient) prepareRedirect(next *http.Request, via []*http.Request) error {
	pods, err := a.config.BrokerPods(next.Context())
	if err != nil {
		return err
	}
	pod := system.PodAt(pods, next.URL.Hostname())
	switch {
	case pod == nil || next.URL.Scheme != via[0].URL.Scheme:
		return fmt.Errorf("%w: %s://%s is not one of the cluster's brokers", errRedirectRefused, next.URL.Scheme, next.URL.Hostname())
	case via[0].Method == http.MethodGet:
		return fmt.Errorf("%w: a read must be answered by the broker that was asked", errRedirectRefused)
	case next.Method != via[0].Method:
		return fmt.Errorf("%w: status %d would turn the write into a read", errRedirectRefused, next.Response.StatusCode)
	case len(via) > maxRedirects:
		return fmt.Errorf("%w: the brokers do not agree on a leader", errRedirectRefused)
	}
	next.URL.Host, next.Host = a.address(pod), ""
	a.authorize(next)
	// Go's client ignores Retry-After on a redirect, but brokers send that header when they need time to elect a
	// leader.
	seconds, _ := strconv.Atoi(next.Response.Header.Get("Retry-After"))
	select {
	case <-time.After(min(maxRetryPause, time.Duration(seconds)*time.Second)):
		return nil
	case <-next.Context().Done():
		return next.Context().Err()
	}
}

func (a *adminClient) address(pod *corev1.Pod) string {
	host := system.DNSName(pod)
	if a.domain != "" {
		host = pod.Name + "." + a.domain
	}
	address := net.JoinHostPort(host, strconv.Itoa(a.port))
	a.podsByAddress.Store(address, pod)
	return address
}

func (a *adminClient) authorize(request *http.Request) {
	if a.login != nil {
		request.SetBasicAuth(a.login.User, a.login.Password)
	}
}

func (a *adminClient) get(ctx context.Context, pod *corev1.Pod, path string, reply any) error {
	return a.call(ctx, pod, http.MethodGet, path, nil, reply)
}

func (a *adminClient) put(ctx context.Context, pod *corev1.Pod, path string, body any) error {
	return a.call(ctx, pod, http.MethodPut, path, body, nil)
}

func (a *adminClient) call(ctx context.Context, pod *corev1.Pod, method, path string, body, reply any) error {
	content, err := a.send(ctx, pod, method, path, body)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err == nil && reply != nil && json.Unmarshal(content, reply) != nil {
		err = errors.New("the answer is empty, or is not the expected JSON")
	}
	if err != nil {
		return fmt.Errorf("%s %s on %s: %w", method, path, pod.Name, err)
	}
	return nil
}

func (a *adminClient) send(ctx context.Context, pod *corev1.Pod, method, path string, body any) ([]byte, error) {
	scheme := "http"
	if a.tls != nil {
		scheme = "https"
	}
	request, err := retryablehttp.NewRequestWithContext(ctx, method, scheme+"://"+a.address(pod)+path, nil)
	if err != nil {
		return nil, err
	}
	if body != nil {
		encoded, err := json.Marshal(body)
		if err = errors.Join(err, request.SetBody(encoded)); err != nil {
			return nil, err
		}
		request.Header.Set("Content-Type", "application/json")
	}
	a.authorize(request.Request)
	response, err := a.client.Do(request)
	if response != nil {
		defer response.Body.Close()
	}
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err == nil && response.StatusCode != http.StatusOK {
		failure := struct{ Message string }{http.StatusText(response.StatusCode)}
		_ = json.Unmarshal(content, &failure) // a proxy's answer need not be JSON
		err = &apiError{status: response.StatusCode, message: failure.Message}
	}
	return content, err
}

// IsRefusal reports whether the Admin API understood a request and rejected it.
func (System) IsRefusal(err error) bool {
	answer, answered := errors.AsType[*apiError](err)
	refusals := []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusConflict, http.StatusUnprocessableEntity}
	return answered && slices.Contains(refusals, answer.status)
}

// silenceTimeout is how long a broker may send nothing before its request is cancelled. It exceeds two normal delays:
// up to 5 s while a broker forwards a write to Redpanda's controller, and up to 10 s while a health report waits for a
// dead machine.
const silenceTimeout = 15 * time.Second

var errSilent = fmt.Errorf("the broker sent nothing for %s", silenceTimeout)

// socketTransport returns a transport that dials only the broker pods in podsByAddress. The transport keeps an idle
// connection for each concurrent read, because a port-forward is slow to open.
func (a *adminClient) socketTransport() *http.Transport {
	return &http.Transport{
		TLSClientConfig:     a.tls,
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: maxConcurrentReads,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			known, _ := a.podsByAddress.Load(address)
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
	body := &silenceTimeoutBody{cancel: cancel, timer: time.AfterFunc(silenceTimeout, func() { cancel(errSilent) })}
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

type silenceTimeoutBody struct {
	io.ReadCloser
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func (b *silenceTimeoutBody) Read(buffer []byte) (int, error) {
	b.timer.Reset(silenceTimeout)
	return b.ReadCloser.Read(buffer)
}

func (b *silenceTimeoutBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}

func (b *silenceTimeoutBody) stop() {
	b.timer.Stop()
	b.cancel(nil)
}
