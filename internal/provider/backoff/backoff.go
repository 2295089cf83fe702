// Package backoff slows down all calls to a cloud API after the API has throttled one of them.
package backoff

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	initialPause = 250 * time.Millisecond
	maxPause     = time.Minute
	// maxRetryAfter keeps an absurd Retry-After header from stopping a provider until the worker restarts.
	maxRetryAfter = 10 * time.Minute
	// maxWaitPerCall limits how long one call waits, because the upgrade can be shown as blocked only between calls.
	maxWaitPerCall = 5 * time.Second
)

// Backoff is an exponential backoff that is shared between calls.
type Backoff struct {
	// IsThrottled reports whether an error means that the request was throttled. It also returns the delay that the
	// cloud asked for, or zero.
	IsThrottled func(error) (retryAfter time.Duration, throttled bool)

	mu          sync.Mutex
	pause       time.Duration
	pausedUntil time.Time
	lastErr     error
}

// Do sends a request, and repeats it while it is throttled. If the next attempt is not due within maxWaitPerCall, Do
// returns the last throttling error. That error may come from an earlier call, in which case Do has sent nothing.
func (b *Backoff) Do(ctx context.Context, request func() error) error {
	deadline := time.Now().Add(maxWaitPerCall)
	for {
		if err := b.wait(ctx, deadline); err != nil {
			return err
		}
		if err := request(); !b.record(err) {
			return err
		}
	}
}

func (b *Backoff) wait(ctx context.Context, deadline time.Time) error {
	b.mu.Lock()
	until, lastErr := b.pausedUntil, b.lastErr
	b.mu.Unlock()
	if until.After(deadline) {
		return lastErr
	}
	select {
	case <-time.After(time.Until(until)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// record reports whether err is a throttling error, and if so starts the next pause.
func (b *Backoff) record(err error) (throttled bool) {
	retryAfter, throttled := b.IsThrottled(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := time.Now(); {
	case now.Before(b.pausedUntil): // This request was already in flight when another one was throttled.
	case throttled:
		// Only a period without throttling resets the pause. A success does not, because reads may succeed while writes
		// are throttled.
		if now.Sub(b.pausedUntil) > maxPause {
			b.pause = 0
		}
		b.pause = min(max(initialPause, 2*b.pause), maxPause)
		b.pausedUntil, b.lastErr = now.Add(max(min(retryAfter, maxRetryAfter), b.pause+rand.N(b.pause/4))), err
	}
	return throttled
}
