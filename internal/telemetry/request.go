package telemetry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// Request describes an outgoing request for its span. The client that sends the request fills it in, because only that
// client knows which parts of an address are secret.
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
	// writeKey is the same for repeats of one write. It is empty for a read.
	writeKey string
	// willExport is true if the span will be exported however the request ends.
	willExport bool
}

// Start begins the request's span under the context's Work. It returns nil if the request is not traced.
func (r Request) Start(ctx context.Context) (pending *RequestSpan) {
	workFrom(ctx).ifOpen(func(w *Work) {
		parent := cmp.Or(w.poll, w.own)
		if !r.Writes {
			parent.reads++
			if parent.reads > maxReadsPerPoll {
				return
			}
		}
		attributes := []attribute.KeyValue{attribute.String("peer.service", r.System), attribute.Bool("decant.writes", r.Writes)}
		if r.Server != "" {
			attributes = append(attributes, attribute.String("server.address", CleanText(r.Server)))
		}
		if r.Target != "" {
			attributes = append(attributes, attribute.String("decant.target", CleanText(r.Target)))
		}
		pending = &RequestSpan{work: w, parent: parent}
		_, pending.span = w.tracer.Start(trace.ContextWithSpan(w.parent, parent.span), CleanText(r.System+" "+r.Operation),
			trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(r.Began), trace.WithAttributes(attributes...))
		if r.Writes {
			pending.writeKey = r.System + " " + r.Operation + " " + r.Server + " " + r.Target
			pending.willExport = w.countRepeat(pending.writeKey) <= firstRepeats && w.isAttempt && !w.muted
		}
	})
	return pending
}

// End records the HTTP status, or 0 if there is none, and the kind of error. It leaves out the error's text, which may
// quote the address or the response.
func (p *RequestSpan) End(status int, err error) {
	if p == nil {
		return
	}
	failure := failureKind(status, err)
	if status != 0 {
		p.span.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	// A 404 on a read is not a failure, because Decant often checks that an object is gone.
	if failure != "" && (p.writeKey != "" || status != http.StatusNotFound) {
		p.span.SetAttributes(attribute.String("error.type", failure))
		p.span.SetStatus(codes.Error, failure)
	}
	p.work.ifOpen(func(w *Work) {
		p.parent.requests = append(p.parent.requests, finishedSpan{p.span, time.Now()})
		first := firstWrites
		if failure != "" {
			first = firstRepeats
		}
		if p.writeKey != "" && shouldTrace(w.countRepeat(p.writeKey+": "+failure), first) && p.parent != w.own {
			p.parent.keep = true
		}
	})
}

// EndWithResponse calls End with the results of an HTTP call.
func (p *RequestSpan) EndWithResponse(response *http.Response, err error) {
	if response == nil {
		p.End(0, err)
	} else {
		p.End(response.StatusCode, err)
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
