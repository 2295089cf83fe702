package activities

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/decant/decant/internal/doubt"
)

// Outwait lasts until a write that was left in doubt at the given time has either arrived or been dropped.
func (a *Activities) Outwait(ctx context.Context, call Call, doubtedAt time.Time) (Outcome[Nothing], error) {
	// The time is another machine's, whose clock may be ahead.
	over := a.Clock.Now().Add(a.LateWriteLimit - max(0, a.Clock.Since(doubtedAt)))
	waitingFor := fmt.Sprintf("a write that got no answer to arrive or be dropped, at most %s", a.LateWriteLimit)
	return until(ctx, a, call, func(context.Context) (finding[Nothing], error) {
		return finding[Nothing]{done: !a.Clock.Now().Before(over), holdUp: holdUp{waitingFor: waitingFor}}, nil
	})
}

// watchWrites begins a retry in doubt, since nothing tells what the attempt before had sent.
func (a *Activities) watchWrites(ctx context.Context) (context.Context, *doubt.Record) {
	ctx, record := doubt.Watch(ctx, a.Clock.Now)
	if activity.GetInfo(ctx).Attempt > 1 {
		doubt.Raise(ctx)
	}
	return ctx, record
}
