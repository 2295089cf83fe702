package workflows

import (
	"errors"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
)

// outwaiting is for steps whose writes can take no precondition. One that may still be on its way
// would land after a later step had undone it, so the step does not end until that is ruled out.
func (r runner) outwaiting() *runner {
	r.outwaits = true
	return &r
}

// noting is for a step whose caller outwaits its writes, at a better moment.
func (r runner) noting(unansweredAt *time.Time) *runner {
	r.doubtedAt = unansweredAt
	return &r
}

func doubts(ctx workflow.Context, unansweredAt time.Time) bool {
	return !unansweredAt.IsZero() && workflow.GetVersion(ctx, "outwait", workflow.DefaultVersion, 1) != workflow.DefaultVersion
}

func (r runner) outwait(ctx workflow.Context, unansweredAt time.Time) error {
	if !doubts(ctx, unansweredAt) {
		return nil
	}
	r.outwaits, r.doubtedAt, r.gate, r.stopWhen = false, nil, nil, nil
	return perform(uninterruptible(ctx), &r, "outwait a write that got no answer", activities.AwaitInFlightWrites, unansweredAt)
}

// doubtBehind is what an activity that failed or was cancelled said of its writes. If it never spoke, its worker may have died in one.
func doubtBehind(ctx workflow.Context, err error) time.Time {
	var last activities.Outcome[activities.Nothing]
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() {
		_ = failure.Details(&last) // there are none if it had no doubt
		return last.UnansweredAt
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.HasDetails() && canceled.Details(&last) == nil {
		return last.UnansweredAt
	}
	return workflow.Now(ctx)
}
