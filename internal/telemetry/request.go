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

// Request is all that a span says of a request, beside its status and the kind of its failure.
// The adapter words it, since only the adapter knows which parts of an address are secret.
type Request struct {
	// System and Operation make the span's name, as "kubernetes" and "PATCH nodes" do.
	System, Operation string
	// Server and Target say who was asked, and about what.
	Server, Target string
	Writes         bool
	// Began is zero for a request that begins now.
	Began time.Time
}

// RequestSpan is a request that is on its way. A nil one does nothing.
type RequestSpan struct {
	work   *Work
	parent *spanGroup
	span   trace.Span
	// writeKey tells this write from the others, and is empty for a read.
	writeKey string
	// willExport is true if the span will be exported, however the request ends.
	willExport bool
}

// Start records a request as a part of the context's work, if it has any.
func (r Request) Start(ctx context.Context) (pending *RequestSpan) {
	workFrom(ctx).ifOpen(func(w *Work) {
		parent := cmp.Or(w.poll, w.own)
		if !r.Writes {
			if parent.reads++; parent.reads > maxReadsPerPoll {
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

// End takes the HTTP status, or 0 if there is none. An error's words are left out, since they may quote the address or the answer.
func (p *RequestSpan) End(status int, err error) {
	if p == nil {
		return
	}
	failure := failureKind(status, err)
	if status != 0 {
		p.span.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	// Decant reads what it expects to be gone, so that is an answer like any other.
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

// EndWithResponse is End for what an HTTP client returns.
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
