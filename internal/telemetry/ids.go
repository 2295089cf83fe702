package telemetry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"

	"go.opentelemetry.io/otel/trace"
)

type seedKey struct{}

// WithIDSeed makes a span that is started under the returned context derive its ids from the seed. Every worker that
// replays a workflow then computes the same ids.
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
