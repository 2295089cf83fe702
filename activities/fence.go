package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// AwaitInFlightWrites waits until a write that got no answer at the given time must have arrived or been dropped.
func (a *Activities) AwaitInFlightWrites(ctx context.Context, call Call, unansweredAt time.Time) (Outcome[Nothing], error) {
	// unansweredAt may come from another machine, whose clock may be ahead.
	deadline := a.Clock.Now().Add(a.LateWriteLimit - max(0, a.Clock.Since(unansweredAt)))
	return poll(ctx, a, call, func(context.Context) (Nothing, error) {
		if a.Clock.Now().Before(deadline) {
			return Nothing{}, a.awaitingInFlightWrite()
		}
		return Nothing{}, nil
	})
}

func (a *Activities) awaitingInFlightWrite() waitError {
	waitingFor := fmt.Sprintf("a write that got no answer to arrive or be dropped, which takes at most %s", a.LateWriteLimit)
	return waitError{waitingFor: waitingFor, alwaysReported: true}
}

// newFence gives an attempt its fence. Before every write, Temporal must then confirm that this attempt is the current
// one, and that all the parent workflows are still running.
func (a *Activities) newFence(ctx context.Context, call Call, heartbeats *heartbeater) (context.Context, *fence.Fence) {
	ctx, writes := fence.New(ctx, a.Clock.Now)
	fence.Require(ctx, "running workflows", func(ctx context.Context) error { return requireRunning(ctx, call, call.ancestors()...) })
	fence.Require(ctx, "current attempt", func(ctx context.Context) error { return requireCurrentAttempt(ctx, heartbeats.current()) })
	if activity.GetInfo(ctx).Attempt > 1 {
		// On a retry, assume that the previous attempt left a write in flight.
		fence.RecordUnanswered(ctx)
	}
	return ctx, writes
}

// requireCurrentAttempt sends a heartbeat and waits for the answer, which the SDK's own heartbeats do not do. An
// attempt that is being cancelled is still the current one, because its workflow waits for it to stop.
func requireCurrentAttempt(ctx context.Context, wait upgrade.Wait) error {
	err := activity.GetClient(ctx).RecordActivityHeartbeat(ctx, activity.GetInfo(ctx).TaskToken, wait)
	if err == nil || temporal.IsCanceledError(err) {
		return nil
	}
	return temporalError(fmt.Sprintf("Temporal does not confirm that this worker still has the step, so nothing is changed: %v", err))
}

// writeToProvider passes a write to a provider through the fence, and describes its error as a blocker.
func writeToProvider(ctx context.Context, name string, write func() error) error {
	if err := fence.Check(ctx); err != nil {
		return err
	}
	err := write()
	if err != nil && !provider.IsRefusal(err) {
		fence.RecordUnanswered(ctx)
	}
	return providerError(name, err)
}

// withUnansweredWrite adds the time of the last unanswered write to an error that ends the activity, because Temporal
// drops the Outcome of an activity that fails.
func withUnansweredWrite(err error, unansweredAt time.Time) error {
	last := Outcome[Nothing]{UnansweredAt: unansweredAt}
	if errors.Is(err, context.Canceled) {
		return temporal.NewCanceledError(last)
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() && !unansweredAt.IsZero() {
		return temporal.NewNonRetryableApplicationError(failure.Message(), failure.Type(), nil, last)
	}
	return err
}
