package telemetry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Request describes an outgoing request for its span. The client that sends the request fills in the description,
// because only that client knows which parts of an address are secret.
type Request struct {
	// System and Operation form the span's name, as in "kubernetes" and "PATCH nodes".
	System, Operation string
	// Server is where the request goes, and Target is the object that it concerns.
	Server, Target string
	Writes         bool
	// Began is when the request was sent. Zero means now.
	Began time.Time
}

// RequestSpan is the span of a request in flight. The methods of a nil RequestSpan do nothing.
type RequestSpan struct {
	work   *Work
	parent *spanGroup
	span   trace.Span
	// writeKey identifies a write, so that its repeats can be counted. It is empty for a read.
	writeKey string
	// willExport is true if the span is certain to be exported, whether the request succeeds or fails.
	willExport bool
}

// Start begins the request's span, as part of the Work in the context. It returns nil if there is no running Work, or
// if the request is a read beyond maxReadsPerPoll.
func (r Request) Start(ctx context.Context) (requestSpan *RequestSpan) {
	workFrom(ctx).withLockUnlessEnded(func(w *Work) {
		parent := cmp.Or(w.currentPoll, w.ownSpans)
		if !r.Writes {
			parent.readCount++
			if parent.readCount > maxReadsPerPoll {
				return
			}
		}
		attributes := []attribute.KeyValue{attribute.String("peer.service", r.System), attribute.Bool("decant.writes", r.Writes)}
		attributes = append(attributes, Attributes("server.address", r.Server, "decant.target", r.Target)...)
		requestSpan = &RequestSpan{work: w, parent: parent}
		_, requestSpan.span = w.tracer.Start(trace.ContextWithSpan(w.parentCtx, parent.span), CleanText(r.System+" "+r.Operation),
			trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(r.Began), trace.WithAttributes(attributes...))
		if r.Writes {
			requestSpan.writeKey = r.System + " " + r.Operation + " " + r.Server + " " + r.Target
			requestSpan.willExport = w.countOccurrence(requestSpan.writeKey) <= alwaysTracedRepeats && w.isAttempt && !w.dropIfFailed
		}
	})
	return requestSpan
}

// End finishes the span. status is the HTTP status, or 0 if there is none. End records only the kind of error, because
// the error's text may quote the address or the response.
//
// A write also marks its poll for export, unless the same write has already had the same result too many times.
func (s *RequestSpan) End(status int, err error) {
	if s == nil {
		return
	}
	failure := failureKind(status, err)
	if status != 0 {
		s.span.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	// A 404 on a read is not a failure, because Decant often checks that an object is gone.
	if failure != "" && (s.writeKey != "" || status != http.StatusNotFound) {
		s.span.SetAttributes(attribute.String("error.type", failure))
		s.span.SetStatus(codes.Error, failure)
	}
	s.work.withLockUnlessEnded(func(w *Work) {
		s.parent.requests = append(s.parent.requests, finishedSpan{s.span, time.Now()})
		alwaysTraced := alwaysTracedWrites
		if failure != "" {
			alwaysTraced = alwaysTracedRepeats
		}
		if s.writeKey != "" && shouldTrace(w.countOccurrence(s.writeKey+": "+failure), alwaysTraced) && s.parent != w.ownSpans {
			s.parent.shouldExport = true
		}
	})
}

// EndWithResponse calls End with the results of an HTTP call.
func (s *RequestSpan) EndWithResponse(response *http.Response, err error) {
	if response == nil {
		s.End(0, err)
	} else {
		s.End(response.StatusCode, err)
	}
}

func failureKind(status int, err error) string {
	timeout, _ := errors.AsType[net.Error](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	switch {
	case status >= http.StatusBadRequest:
		return strconv.Itoa(status)
	case err == nil:
		return ""
	case errors.Is(err, context.Canceled):
		return "canceled"
	case unresolved:
		return "name does not resolve"
	case untrusted:
		return "certificate not trusted"
	case timeout != nil && timeout.Timeout():
		return "timeout"
	case fromSystem:
		return errno.Error()
	}
	return "failed"
}

// Transport traces the requests that pass through it.
type Transport struct {
	Next     http.RoundTripper
	Describe func(*http.Request) Request
	// Propagate makes the transport add the traceparent header to a write, if the write's span is certain to be
	// exported. Without that condition, the server's spans could refer to a parent that does not exist.
	Propagate bool
}

// RoundTrip sends the request. Its span ends when the response's headers have arrived.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if workFrom(ctx) == nil {
		return t.Next.RoundTrip(request)
	}
	requestSpan := t.Describe(request).Start(ctx)
	if t.Propagate && requestSpan != nil && requestSpan.willExport {
		request = request.Clone(ctx)
		// The tracestate is not forwarded: it comes from whoever started the upgrade, and may contain anything.
		span := requestSpan.span.SpanContext().WithTraceState(trace.TraceState{})
		propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(ctx, span), propagation.HeaderCarrier(request.Header))
	}
	response, err := t.Next.RoundTrip(request)
	requestSpan.EndWithResponse(response, err)
	return response, err
}

// CloseIdleConnections forwards the call from an http.Client to the wrapped transport.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.Next}).CloseIdleConnections()
}

// WrappedRoundTripper gives client-go access to the wrapped transport.
func (t *Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// DescribeREST describes a request to a REST API whose paths contain no secret. The query is left out.
//
// prefixSegments is the number of path segments before the first collection, such as 2 for /api/v1. The remaining
// segments must alternate between collections and names, as in pods/NAME/eviction. The operation is the HTTP method and
// the last segment that is not a name, as in "POST eviction".
func DescribeREST(system string, request *http.Request, prefixSegments int) Request {
	path := request.URL.EscapedPath()
	operation := request.Method
	if segments := strings.Split(strings.Trim(path, "/"), "/"); len(segments) > prefixSegments {
		operation += " " + segments[prefixSegments+(len(segments)-prefixSegments-1)/2*2]
	}
	return Request{System: system, Operation: operation, Server: request.URL.Host, Target: path, Writes: request.Method != http.MethodGet}
}
