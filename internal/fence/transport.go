package fence

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// Transport raises a doubt for each write that was sent and not answered, or answered by a server that may not know either.
type Transport struct{ Transport http.RoundTripper }

// RoundTrip sees each try and each redirect by itself.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		return t.Transport.RoundTrip(request)
	}
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	response, err := t.Transport.RoundTrip(request.WithContext(ctx))
	if err != nil && connected.Load() || err == nil && response.StatusCode >= http.StatusInternalServerError {
		Raise(ctx)
	}
	return response, err
}

// CloseIdleConnections lets an http.Client reach the transport underneath.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Transport}).CloseIdleConnections()
}
