package telemetry

import (
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Transport traces the requests that pass through it.
type Transport struct {
	Next     http.RoundTripper
	Describe func(*http.Request) Request
	// Propagate adds the traceparent header to writes. It does so only if the write's span is certain to be exported,
	// so that the server's spans never lack their parent.
	Propagate bool
}

// RoundTrip sends the request. Its span ends when the response's headers have arrived.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if workFrom(ctx) == nil {
		return t.Next.RoundTrip(request)
	}
	pending := t.Describe(request).Start(ctx)
	if t.Propagate && pending != nil && pending.willExport {
		request = request.Clone(ctx)
		// The tracestate is not forwarded: it comes from whoever started the upgrade, and may contain anything.
		span := pending.span.SpanContext().WithTraceState(trace.TraceState{})
		propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(ctx, span), propagation.HeaderCarrier(request.Header))
	}
	response, err := t.Next.RoundTrip(request)
	pending.EndWithResponse(response, err)
	return response, err
}

// CloseIdleConnections forwards the call from an http.Client to the wrapped transport.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}

// WrappedRoundTripper gives client-go access to the wrapped transport.
func (t *Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// DescribeREST describes a request to a REST API whose paths contain no secret. After the first prefix segments, a path
// must alternate between collections and names. The operation is the method and the last collection or verb, as in
// "POST eviction". The query is left out.
func DescribeREST(system string, request *http.Request, prefix int) Request {
	path := request.URL.EscapedPath()
	operation := request.Method
	if segments := strings.Split(strings.Trim(path, "/"), "/"); len(segments) > prefix {
		operation += " " + segments[prefix+(len(segments)-prefix-1)/2*2]
	}
	return Request{System: system, Operation: operation, Server: request.URL.Host, Target: path, Writes: request.Method != http.MethodGet}
}
