package guard

import (
	"context"
	"time"
)

// callTimeout limits one call to Kubernetes, Temporal or a provider. It is well below the shortest heartbeat timeout
// that a lifecycle hook can have.
const callTimeout = 10 * time.Second

func withCallTimeout[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

// pollEvery calls poll at once, and again after each interval, until ctx ends.
func (g *Guard) pollEvery(ctx context.Context, interval time.Duration, poll func(context.Context)) {
	poll(ctx)
	for g.sleep(ctx, interval) {
		poll(ctx)
	}
}

// sleep waits for the duration, and returns false if ctx ends first.
func (g *Guard) sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-g.Clock.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
