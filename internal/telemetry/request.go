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
	work *Work
	in   *part
	span trace.Span
	// write tells this write from the others, and is empty for a read.
	write string
	// certain is true if the span will be exported, however the request ends.
	certain bool
}

// Start records a request as a part of the context's work, if it has any.
func (r Request) Start(ctx context.Context) (pending *RequestSpan) {
	workOf(ctx).whileOpen(func(w *Work) {
		in := cmp.Or(w.look, w.own)
		if !r.Writes {
			if in.reads++; in.reads > mostReads {
				return
			}
		}
		attributes := []attribute.KeyValue{attribute.String("peer.service", r.System), attribute.Bool("decant.writes", r.Writes)}
		if r.Server != "" {
			attributes = append(attributes, attribute.String("server.address", Text(r.Server)))
		}
		if r.Target != "" {
			attributes = append(attributes, attribute.String("decant.target", Text(r.Target)))
		}
		pending = &RequestSpan{work: w, in: in}
		_, pending.span = w.tracer.Start(trace.ContextWithSpan(w.parent, in.span), Text(r.System+" "+r.Operation),
			trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(r.Began), trace.WithAttributes(attributes...))
		if r.Writes {
			pending.write = r.System + " " + r.Operation + " " + r.Server + " " + r.Target
			pending.certain = w.repeat(pending.write) <= firstRepeats && w.attempt && !w.muted
		}
	})
	return pending
}

// End takes the HTTP status, or 0 if there is none. An error's words are left out, since they may quote the address or the answer.
func (p *RequestSpan) End(status int, err error) {
	if p == nil {
		return
	}
	failure := failureOf(status, err)
	if status != 0 {
		p.span.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	// Decant reads what it expects to be gone, so that is an answer like any other.
	if failure != "" && (p.write != "" || status != http.StatusNotFound) {
		p.span.SetAttributes(attribute.String("error.type", failure))
		p.span.SetStatus(codes.Error, failure)
	}
	p.work.whileOpen(func(w *Work) {
		p.in.requests = append(p.in.requests, ended{p.span, time.Now()})
		first := firstWrites
		if failure != "" {
			first = firstRepeats
		}
		if p.write != "" && due(w.repeat(p.write+": "+failure), first) && p.in != w.own {
			p.in.keep = true
		}
	})
}

// EndWith is End for what an HTTP client returns.
func (p *RequestSpan) EndWith(response *http.Response, err error) {
	if response == nil {
		p.End(0, err)
	} else {
		p.End(response.StatusCode, err)
	}
}

func failureOf(status int, err error) string {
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
