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

func asking(pause time.Duration) *Brake {
	return &Brake{Throttled: func(err error) (time.Duration, bool) { return pause, errors.Is(err, errThrottled) }}
}

func TestShortThrottlingPassesUnnoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := []error{errThrottled, errThrottled, assert.AnError}
		err := asking(0).Do(t.Context(), func() (err error) {
			err, answers = answers[0], answers[1:]
			return err
		})
		assert.Equal(t, assert.AnError, err)
	})
}

func TestALookLoopDoesNotHammer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brake, writes := asking(0), 0
		for start := time.Now(); time.Since(start) < 10*time.Minute; time.Sleep(100 * time.Millisecond) {
			_ = brake.Do(t.Context(), func() error { return nil })
			called := time.Now()
			require.Equal(t, errThrottled, brake.Do(t.Context(), func() error { writes++; return errThrottled }))
			require.LessOrEqual(t, time.Since(called), patience)
		}
		assert.InDelta(t, 17, writes, 2)

		time.Sleep(3 * longestPause)
		writes = 0
		_ = brake.Do(t.Context(), func() error { writes++; return errThrottled })
		assert.GreaterOrEqual(t, writes, 4, "the pauses are short again after a quiet time")
	})
}

func TestTheCloudsOwnPauseIsKeptWithinReason(t *testing.T) {
	for asked, kept := range map[time.Duration]time.Duration{2 * time.Minute: 2 * time.Minute, 24 * time.Hour: longestAsked} {
		synctest.Test(t, func(t *testing.T) {
			brake, start := asking(asked), time.Now()
			_ = brake.Do(t.Context(), func() error { return errThrottled })
			for brake.Do(t.Context(), func() error { return nil }) != nil {
				time.Sleep(time.Second)
			}
			assert.Equal(t, kept, time.Since(start))
		})
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		assert.ErrorIs(t, asking(time.Second).Do(ctx, func() error { cancel(); return errThrottled }), context.Canceled)
	})
}
