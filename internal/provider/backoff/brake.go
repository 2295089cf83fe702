// Package backoff slows down all the calls to a cloud once it throttles one of them.
package backoff

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	firstPause   = 250 * time.Millisecond
	longestPause = time.Minute
	// longestAsked keeps a wild Retry-After from stopping a provider until the worker restarts.
	longestAsked = 10 * time.Minute
	// patience bounds the waiting in one call, since a call that sleeps cannot be shown as blocked.
	patience = 5 * time.Second
)

// Brake remembers throttling from one call to the next.
type Brake struct {
	// Throttled says whether an error is throttling, and for how long the cloud asked to be left alone, if it did.
	Throttled func(error) (asked time.Duration, throttled bool)

	mu    sync.Mutex
	pause time.Duration
	until time.Time
	cause error
}

// Do repeats a request while it is throttled. When that lasts it returns the cloud's last answer, and may have sent nothing.
func (b *Brake) Do(ctx context.Context, request func() error) error {
	deadline := time.Now().Add(patience)
	for {
		if err := b.wait(ctx, deadline); err != nil {
			return err
		}
		if err := request(); !b.note(err) {
			return err
		}
	}
}

func (b *Brake) wait(ctx context.Context, deadline time.Time) error {
	b.mu.Lock()
	until, cause := b.until, b.cause
	b.mu.Unlock()
	if until.After(deadline) {
		return cause
	}
	select {
	case <-time.After(time.Until(until)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *Brake) note(err error) (throttled bool) {
	asked, throttled := b.Throttled(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := time.Now(); {
	case now.Before(b.until): // it was already on its way when another was throttled
	case throttled:
		// A success does not start the count again: reads may pass while writes are throttled.
		if now.Sub(b.until) > longestPause {
			b.pause = 0
		}
		b.pause = min(max(firstPause, 2*b.pause), longestPause)
		b.until, b.cause = now.Add(max(min(asked, longestAsked), b.pause+rand.N(b.pause/4))), err
	}
	return throttled
}
