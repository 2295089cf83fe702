package backoff

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errThrottled = errors.New("throttled")

func withRetryAfter(pause time.Duration) *Backoff {
	return &Backoff{IsThrottled: func(err error) (time.Duration, bool) { return pause, errors.Is(err, errThrottled) }}
}

func TestBriefThrottlingIsRetriedWithinOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := []error{errThrottled, errThrottled, assert.AnError}
		err := withRetryAfter(0).Do(t.Context(), func() (err error) {
			err, answers = answers[0], answers[1:]
			return err
		})
		assert.Equal(t, assert.AnError, err)
	})
}

func TestAPollingLoopSendsFewThrottledRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backoff, writes := withRetryAfter(0), 0
		for start := time.Now(); time.Since(start) < 10*time.Minute; time.Sleep(100 * time.Millisecond) {
			_ = backoff.Do(t.Context(), func() error { return nil })
			called := time.Now()
			require.Equal(t, errThrottled, backoff.Do(t.Context(), func() error { writes++; return errThrottled }))
			require.LessOrEqual(t, time.Since(called), maxWaitPerCall)
		}
		assert.InDelta(t, 17, writes, 2)

		time.Sleep(3 * maxPause)
		writes = 0
		_ = backoff.Do(t.Context(), func() error { writes++; return errThrottled })
		assert.GreaterOrEqual(t, writes, 4, "the pauses are short again after a quiet time")
	})
}

func TestRetryAfterIsObeyedUpToALimit(t *testing.T) {
	for retryAfter, want := range map[time.Duration]time.Duration{2 * time.Minute: 2 * time.Minute, 24 * time.Hour: maxRetryAfter} {
		synctest.Test(t, func(t *testing.T) {
			backoff, start := withRetryAfter(retryAfter), time.Now()
			_ = backoff.Do(t.Context(), func() error { return errThrottled })
			for backoff.Do(t.Context(), func() error { return nil }) != nil {
				time.Sleep(time.Second)
			}
			assert.Equal(t, want, time.Since(start))
		})
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		assert.ErrorIs(t, withRetryAfter(time.Second).Do(ctx, func() error { cancel(); return errThrottled }), context.Canceled)
	})
}
