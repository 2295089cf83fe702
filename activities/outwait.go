package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/doubt"
)

// Outwait lasts until a write that was left in doubt at the given time has either arrived or been dropped.
func (a *Activities) Outwait(ctx context.Context, call Call, doubtedAt time.Time) (Outcome[Nothing], error) {
	// The time is another machine's, whose clock may be ahead.
	over := a.Clock.Now().Add(a.LateWriteLimit - max(0, a.Clock.Since(doubtedAt)))
	return until(ctx, a, call, func(context.Context) (finding[Nothing], error) {
		return finding[Nothing]{done: !a.Clock.Now().Before(over), holdUp: a.outwaiting()}, nil
	})
}

func (a *Activities) outwaiting() holdUp {
	return holdUp{waitingFor: fmt.Sprintf("a write that got no answer to arrive or be dropped, at most %s", a.LateWriteLimit), announced: true}
}

// watchWrites begins a retry in doubt, since nothing tells what the attempt before had sent.
func (a *Activities) watchWrites(ctx context.Context) (context.Context, *doubt.Record) {
	ctx, record := doubt.Watch(ctx, a.Clock.Now)
	if activity.GetInfo(ctx).Attempt > 1 {
		doubt.Raise(ctx)
	}
	return ctx, record
}

// withDoubt puts the doubt into an error that ends the activity, since Temporal then drops the outcome.
func withDoubt(err error, doubtedAt time.Time) error {
	last := Outcome[Nothing]{DoubtedAt: doubtedAt}
	if errors.Is(err, context.Canceled) {
		return temporal.NewCanceledError(last)
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() && !doubtedAt.IsZero() {
		return temporal.NewNonRetryableApplicationError(failure.Message(), failure.Type(), nil, last)
	}
	return err
}
