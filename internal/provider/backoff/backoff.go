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
	// maxWaitPerCall limits how long one call of Do waits for a pause to end. The limit is short because the upgrade's
	// status can show the throttling only after the call has returned.
	maxWaitPerCall = 5 * time.Second
)

// Backoff is an exponential backoff that is shared between calls.
type Backoff struct {
	// IsThrottled reports whether an error means that the request was throttled. It also returns the delay that the
	// cloud asked for, or zero.
	IsThrottled func(error) (retryAfter time.Duration, throttled bool)

	mu                sync.Mutex
	pause             time.Duration
	pausedUntil       time.Time
	lastThrottlingErr error
}

// Do sends a request, and repeats it while it is throttled. If the current pause would make the call last longer than
// maxWaitPerCall, Do returns the last throttling error instead of waiting. If an earlier call started that pause, Do
// may return the error without having sent the request at all.
func (b *Backoff) Do(ctx context.Context, request func() error) error {
	deadline := time.Now().Add(maxWaitPerCall)
	for {
		if err := b.waitForPauseToEnd(ctx, deadline); err != nil {
			return err
		}
		if err := request(); !b.pauseIfThrottled(err) {
			return err
		}
	}
}

// waitForPauseToEnd sleeps until the current pause ends. If the pause lasts beyond the deadline, it returns the last
// throttling error at once.
func (b *Backoff) waitForPauseToEnd(ctx context.Context, deadline time.Time) error {
	b.mu.Lock()
	until, lastErr := b.pausedUntil, b.lastThrottlingErr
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

// pauseIfThrottled reports whether err is a throttling error, and if so starts the next pause.
func (b *Backoff) pauseIfThrottled(err error) (throttled bool) {
	retryAfter, throttled := b.IsThrottled(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch now := time.Now(); {
	case now.Before(b.pausedUntil): // Another request started a pause while this one was in flight.
	case throttled:
		// The pause goes back to its initial length only after a period without throttling. A successful request does
		// not reset the pause, because reads may succeed while writes are throttled.
		if now.Sub(b.pausedUntil) > maxPause {
			b.pause = 0
		}
		b.pause = min(max(initialPause, 2*b.pause), maxPause)
		b.pausedUntil, b.lastThrottlingErr = now.Add(max(min(retryAfter, maxRetryAfter), b.pause+rand.N(b.pause/4))), err
	}
	return throttled
}
