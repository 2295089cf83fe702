package fence

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// Transport puts the fence around the writes of an HTTP client. It sees each retry and each redirect separately.
type Transport struct {
	Next http.RoundTripper
	// IsWrite reports whether a request other than a GET changes anything. If it is nil, every such request is a write.
	IsWrite func(*http.Request) bool
}

// RoundTrip checks the fence before a write, and records the write as unanswered if its outcome is unknown. That
// includes a status of 500 or more, because the server may not know the outcome either.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet || t.IsWrite != nil && !t.IsWrite(request) {
		return t.Next.RoundTrip(request)
	}
	if err := Check(request.Context()); err != nil {
		if request.Body != nil {
			request.Body.Close() // as the contract of a RoundTripper requires
		}
		return nil, err
	}
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	response, err := t.Next.RoundTrip(request.WithContext(ctx))
	mayHaveBeenSent := err != nil && connected.Load()
	serverFailed := err == nil && response.StatusCode >= http.StatusInternalServerError
	if mayHaveBeenSent || serverFailed {
		RecordUnanswered(ctx)
	}
	return response, err
}

// CloseIdleConnections forwards the call of an http.Client to the transport underneath.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}
