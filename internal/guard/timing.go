package guard

import (
	"context"
	"time"
)

// callTimeout is well below the shortest heartbeat timeout that a hook can have.
const callTimeout = 10 * time.Second

// within gives one call callTimeout.
func within[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

// repeat makes a pass at once, and another after each pause, until ctx ends.
func (g *Guard) repeat(ctx context.Context, every time.Duration, pass func(context.Context)) {
	for pass(ctx); g.pause(ctx, every); {
		pass(ctx)
	}
}

// pause returns false if ctx ends first.
func (g *Guard) pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-g.Clock.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
