package fence

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// Transport puts the fence around the writes of an HTTP client. It sees each retry and each redirect separately.
type Transport struct {
	Next http.RoundTripper
	// IsWrite reports whether a request changes anything. If it is nil, every request but a GET does.
	IsWrite func(*http.Request) bool
}

// RoundTrip counts a status of 500 or more as no answer, since the server may not know the outcome either.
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
	if err != nil && connected.Load() || err == nil && response.StatusCode >= http.StatusInternalServerError {
		RecordUnanswered(ctx)
	}
	return response, err
}

// CloseIdleConnections lets an http.Client reach the transport underneath.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}
