// Package telemetry traces Decant's work and its outgoing requests, and limits the number of spans.
//
// The tracer is carried in a context, so there is no global state. If the context has no tracer, every call here does
// nothing. Package export creates the tracer, and package tracing carries the trace through Temporal.
package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"log/slog"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// These are the attributes to search for to find an upgrade's spans.
const (
	UpgradeKey attribute.Key = "decant.upgrade"
	NodeKey    attribute.Key = "decant.node"
)

// TraceField is the name of the log field for the trace id.
const TraceField = "trace_id"

const maxTextBytes = 1000

type tracerKey struct{}

// WithTracer turns tracing on for whatever runs under the context that it returns.
func WithTracer(ctx context.Context, tracer trace.Tracer) context.Context {
	return context.WithValue(ctx, tracerKey{}, tracer)
}

// Tracer returns the context's tracer, or nil if tracing is off.
func Tracer(ctx context.Context) trace.Tracer {
	tracer, _ := ctx.Value(tracerKey{}).(trace.Tracer)
	return tracer
}

// TraceID returns the id of the context's trace, or "" if the trace is not sampled.
func TraceID(ctx context.Context) string { return TraceIDOf(trace.SpanContextFromContext(ctx)) }

// TraceIDOf returns the id of a span's trace, or "" if the trace is not sampled.
func TraceIDOf(span trace.SpanContext) string {
	if !span.IsSampled() {
		return ""
	}
	return span.TraceID().String()
}

// Logger returns a logger that adds the id of the context's trace to each line.
func Logger(ctx context.Context, logger *slog.Logger) *slog.Logger {
	if id := TraceID(ctx); id != "" {
		return logger.With(TraceField, id)
	}
	return logger
}

// CleanText truncates a message for a span or a Kubernetes Event. It also removes invalid UTF-8, which would make a
// collector reject the whole batch of spans.
func CleanText(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxTextBytes)], "")
}

// SetError marks a span as failed if err is not nil. The error's text is exported, so it must contain no secret.
func SetError(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, CleanText(err.Error()))
	}
}

// Attributes turns key-value pairs into a span's attributes. It cleans each value, and leaves out the empty values.
func Attributes(pairs ...string) (attributes []attribute.KeyValue) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			attributes = append(attributes, attribute.String(pair[0], CleanText(pair[1])))
		}
	}
	return attributes
}

// Event is a Kubernetes Event on a node, as `kubectl describe node` shows it.
type Event struct {
	Node string
	// ID is deterministic, so that Kubernetes gets only one copy of an Event that is recorded twice, even by different
	// workers. The ids of a node's Events sort in the order in which the Events happened.
	ID              string
	At              time.Time
	Warning         bool
	Reason, Message string
	// Upgrade and TraceID link the Event to its upgrade and trace. TraceID is empty if the upgrade is not traced.
	Upgrade, TraceID string
}

type seedKey struct{}

// WithIDSeed returns a context under which a new span derives its ids from a hash of seed. Every worker that replays a
// workflow then computes the same ids.
func WithIDSeed(ctx context.Context, seed string) context.Context {
	return context.WithValue(ctx, seedKey{}, seed)
}

// IDGenerator is the OpenTelemetry id generator that implements WithIDSeed. Without a seed, its ids are random.
type IDGenerator struct{}

// NewIDs returns the ids of a root span.
func (IDGenerator) NewIDs(ctx context.Context) (traceID trace.TraceID, spanID trace.SpanID) {
	seed, seeded := ctx.Value(seedKey{}).(string)
	if !seeded {
		seed = rand.Text()
	}
	digest := sha256.Sum256([]byte(seed))
	copy(traceID[:], digest[:])
	copy(spanID[:], digest[len(traceID):])
	return traceID, spanID
}

// NewSpanID returns the id of a span that has a parent.
func (ids IDGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, spanID := ids.NewIDs(ctx)
	return spanID
}
