package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"

	"go.opentelemetry.io/otel/trace"
)

type seedKey struct{}

// WithIDSeed makes the ids of a span that is started under the context follow from the seed.
// Every worker that replays a workflow so arrives at the same spans.
func WithIDSeed(ctx context.Context, seed string) context.Context {
	return context.WithValue(ctx, seedKey{}, seed)
}

// IDGenerator is the generator that a tracer needs for Seeded to work. Its other ids are random.
type IDGenerator struct{}

// NewIDs is for a span that begins a trace.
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

// NewSpanID is for a span that has a parent.
func (ids IDGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, spanID := ids.NewIDs(ctx)
	return spanID
}
