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
	// Propagate sends traceparent with the writes whose spans are sure to be exported, so that the other side's spans find their parent.
	Propagate bool
}

// RoundTrip ends the span when the answer's header has come.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if workFrom(ctx) == nil {
		return t.Next.RoundTrip(request)
	}
	pending := t.Describe(request).Start(ctx)
	if t.Propagate && pending != nil && pending.willExport {
		request = request.Clone(ctx)
		// The caller's tracestate stays here: it is their vendor's, and may say anything.
		span := pending.span.SpanContext().WithTraceState(trace.TraceState{})
		propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(ctx, span), propagation.HeaderCarrier(request.Header))
	}
	response, err := t.Next.RoundTrip(request)
	pending.EndWithResponse(response, err)
	return response, err
}

// CloseIdleConnections lets an http.Client reach the transport underneath.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}

// WrappedRoundTripper does the same for client-go.
func (t *Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// DescribeREST describes a request to an API whose paths hold no secret and, after so many segments, alternate between
// collections and names. The operation has the last collection or verb, as in "POST eviction". The query is left out.
func DescribeREST(system string, request *http.Request, prefix int) Request {
	path := request.URL.EscapedPath()
	operation := request.Method
	if segments := strings.Split(strings.Trim(path, "/"), "/"); len(segments) > prefix {
		operation += " " + segments[prefix+(len(segments)-prefix-1)/2*2]
	}
	return Request{System: system, Operation: operation, Server: request.URL.Host, Target: path, Writes: request.Method != http.MethodGet}
}
