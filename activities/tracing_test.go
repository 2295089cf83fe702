package activities

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/internal/telemetry/telemetrytest"
	"github.com/decant/decant/upgrade"
)

// A drain is blocked for a day, at the default poll interval. Each poll makes five reads and an eviction that is
// refused. The test schedules the activity again whenever it has news, as a workflow does.
func TestADayOfPollingMakesFewSpans(t *testing.T) {
	for name, c := range map[string]struct {
		flapEvery time.Duration
		maxSpans  int
	}{"blocked by one thing": {24 * time.Hour, 150}, "blocked by something else every minute": {time.Minute, 5000}} {
		t.Run(name, func(t *testing.T) {
			began := time.Unix(1e9, 0)
			a := &Activities{Clock: &skippingClock{now: began}, PollInterval: 2 * time.Second, StallAfter: time.Minute}
			ctx, _ := activityContext(t)
			ctx, spans := telemetrytest.Start(ctx)
			polls := 0
			once := func(ctx context.Context) (Nothing, error) {
				polls++
				for range 5 {
					telemetry.Request{System: "kubernetes", Operation: "GET pods"}.Start(ctx).End(http.StatusOK, nil)
				}
				eviction, lasted := telemetry.Request{System: "kubernetes", Operation: "POST eviction", Writes: true}.Start(ctx), a.Clock.Since(began)
				if lasted >= 24*time.Hour {
					eviction.End(http.StatusCreated, nil)
					return Nothing{}, nil
				}
				eviction.End(http.StatusTooManyRequests, nil)
				return Nothing{}, a.blockedBy(upgrade.Blocker{Subject: lasted.Truncate(c.flapEvery).String()})
			}
			for call, finished := (Call{}), false; !finished; call.ReportCount++ {
				attempt, work := telemetry.BeginAttempt(ctx, 1)
				outcome, err := poll(attempt, a, call, once)
				work.End(err)
				require.NoError(t, err)
				call.LastReport, finished = outcome.Wait, outcome.Done
			}

			requests := spans.Requests()
			t.Logf("%d polls and %d requests made %d spans", polls, 6*polls, len(spans.Ended()))
			assert.Greater(t, polls, 43200)
			assert.LessOrEqual(t, len(spans.Ended()), c.maxSpans)
			assert.Equal(t, []string{"kubernetes GET pods", "kubernetes POST eviction, a write"}, requests[len(requests)-2:])
		})
	}
}
