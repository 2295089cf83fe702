package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/fence"
)

// AwaitInFlightWrites lasts until a write that was left in doubt at the given time has either arrived or been dropped.
func (a *Activities) AwaitInFlightWrites(ctx context.Context, call Call, unansweredAt time.Time) (Outcome[Nothing], error) {
	// The time is another machine's, whose clock may be ahead.
	over := a.Clock.Now().Add(a.LateWriteLimit - max(0, a.Clock.Since(unansweredAt)))
	return poll(ctx, a, call, func(context.Context) (pollResult[Nothing], error) {
		return pollResult[Nothing]{done: !a.Clock.Now().Before(over), waitReason: a.inFlightWriteWait()}, nil
	})
}

func (a *Activities) inFlightWriteWait() waitReason {
	return waitReason{waitingFor: fmt.Sprintf("a write that got no answer to arrive or be dropped, at most %s", a.LateWriteLimit), announced: true}
}

// watchWrites begins a retry in doubt, since nothing tells what the attempt before had sent.
func (a *Activities) watchWrites(ctx context.Context) (context.Context, *fence.Record) {
	ctx, record := fence.Watch(ctx, a.Clock.Now)
	if activity.GetInfo(ctx).Attempt > 1 {
		fence.Raise(ctx)
	}
	return ctx, record
}

// withDoubt puts the doubt into an error that ends the activity, since Temporal then drops the outcome.
func withDoubt(err error, unansweredAt time.Time) error {
	last := Outcome[Nothing]{UnansweredAt: unansweredAt}
	if errors.Is(err, context.Canceled) {
		return temporal.NewCanceledError(last)
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() && !unansweredAt.IsZero() {
		return temporal.NewNonRetryableApplicationError(failure.Message(), failure.Type(), nil, last)
	}
	return err
}
