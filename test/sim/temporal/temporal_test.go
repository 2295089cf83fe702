package temporal

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkactivity "go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/test/sim/timeline"
)

type counter struct {
	// refusals counts the heartbeats that the server rejected.
	refusals int
}

// Count counts hours, starting from its last heartbeat. Once cancelled, it takes a minute to stop.
func (c *counter) Count(ctx context.Context, until int) (int, error) {
	hours := 0
	if sdkactivity.HasHeartbeatDetails(ctx) {
		if err := sdkactivity.GetHeartbeatDetails(ctx, &hours); err != nil {
			return 0, err
		}
	}
	for ; hours < until; hours++ {
		sdkactivity.RecordHeartbeat(ctx, hours)
		if err := sdkactivity.GetClient(ctx).RecordActivityHeartbeat(ctx, nil); err != nil && !sdk.IsCanceledError(err) {
			c.refusals++
		}
		select {
		case <-time.After(time.Hour):
		case <-ctx.Done():
			time.Sleep(time.Minute)
			return 0, ctx.Err()
		}
	}
	return hours, nil
}

// countFor counts to ten hours, or until the limit. It returns how long that took by the workflow's clock.
func countFor(ctx workflow.Context, limit time.Duration) (time.Duration, error) {
	started := workflow.Now(ctx)
	counting, stop := workflow.WithCancel(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 24 * time.Hour, HeartbeatTimeout: 2 * time.Minute, WaitForCancellation: true,
		RetryPolicy: &sdk.RetryPolicy{InitialInterval: time.Second, MaximumInterval: time.Second},
	}))
	count := workflow.ExecuteActivity(counting, "Count", 10)
	_, err := workflow.AwaitWithTimeout(ctx, limit, count.IsReady)
	stop()
	if failure := count.Get(ctx, nil); !sdk.IsCanceledError(failure) {
		err = failure
	}
	return workflow.Now(ctx).Sub(started), err
}

func TestActivitiesBehaveAsOnARealServer(t *testing.T) {
	const never = 100 * time.Hour
	for name, c := range map[string]struct {
		limit, took time.Duration
		midway      func(*Server, *counter)
		refusals    int
	}{
		"the workflow's clock follows the timeline": {limit: never, took: 10 * time.Hour},
		"a cancellation is waited for":              {limit: 90 * time.Minute, took: 91 * time.Minute},
		"a dead worker's activity resumes from its heartbeat, after the timeout": {
			limit: never, took: 10*time.Hour + 32*time.Minute,
			midway: func(s *Server, c *counter) { s.KillWorker(); s.StartWorker(map[string]any{"Count": c.Count}) },
		},
		"a stalled attempt keeps running beside its retry, and its result is ignored": {
			limit: never, took: 10*time.Hour + 32*time.Minute, refusals: 2,
			midway: func(s *Server, _ *counter) { s.Attempts()[0].Stall(time.Minute, 2*time.Hour) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				events, activities := timeline.New(), &counter{}
				server := New(events, timeline.NewRandom(1), func(r worker.WorkflowRegistry) { r.RegisterWorkflow(countFor) })
				server.OnStart, server.OnResult = func(*Attempt) {}, func(*Attempt, json.RawMessage, error) {}
				server.StartWorker(map[string]any{"Count": activities.Count})
				events.Every(time.Hour, func() {})
				if c.midway != nil {
					events.After(270*time.Minute, func() { c.midway(server, activities) })
				}
				var took time.Duration
				require.NoError(t, server.Execute("count", "countFor", c.limit, &took))
				assert.InDelta(t, c.took, took, float64(2*time.Second))
				assert.Equal(t, c.refusals, activities.refusals)
			})
		})
	}
}
