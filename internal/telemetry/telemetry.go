// Package telemetry traces Decant's work and the requests that it makes, within bounds.
//
// The tracer travels in a context, so there is no global state, and without one every call here does nothing.
// Package export makes the tracer, and package story carries the trace through Temporal.
package telemetry

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// The attributes by which an upgrade's spans are found.
const (
	UpgradeKey attribute.Key = "decant.upgrade"
	NodeKey    attribute.Key = "decant.node"
)

// TraceField is the field of a log line that holds the id of its trace.
const TraceField = "trace_id"

// maxTextBytes is the length at which a message is cut.
const maxTextBytes = 1000

type tracerKey struct{}

// WithTracer turns tracing on for whatever runs under the context that it returns.
func WithTracer(ctx context.Context, tracer trace.Tracer) context.Context {
	return context.WithValue(ctx, tracerKey{}, tracer)
}

// Tracer returns nil if tracing is off.
func Tracer(ctx context.Context) trace.Tracer {
	tracer, _ := ctx.Value(tracerKey{}).(trace.Tracer)
	return tracer
}

// TraceID is empty unless the context's trace is being recorded.
func TraceID(ctx context.Context) string { return TraceIDOf(trace.SpanContextFromContext(ctx)) }

// TraceIDOf is the id of a span's trace, or empty if nobody will find anything under it.
func TraceIDOf(span trace.SpanContext) string {
	if !span.IsSampled() {
		return ""
	}
	return span.TraceID().String()
}

// Logger adds the id of the context's trace to a logger's lines.
func Logger(ctx context.Context, logger *slog.Logger) *slog.Logger {
	if id := TraceID(ctx); id != "" {
		return logger.With(TraceField, id)
	}
	return logger
}

// CleanText makes a message fit for a span or an Event. One that is not UTF-8 would have its whole batch refused.
func CleanText(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxTextBytes)], "")
}

// SetError marks a span as failed, if there is an error. The error must be fit for a status, and so hold no secret.
func SetError(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, CleanText(err.Error()))
	}
}
