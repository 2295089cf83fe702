package workflows

import (
	"errors"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
)

// A write that got no answer can still take effect, even after a later step has undone the write or has assumed that it
// failed. A workflow therefore records the unanswered writes of every activity. Before it starts another activity, and
// before it ends, it waits until those writes have either arrived or been dropped.

// neverDelayed are the activities that start without waiting for in-flight writes. They cannot afford to wait, because
// they run while a member is down or a cloud's deadline is approaching. They do not need to wait, because they change
// no broker cluster's configuration, so a late write cannot affect them.
//
// Their own unanswered writes delay no other activity either, because those writes have preconditions or idempotency
// keys. The workflow waits for such a write only at the end of the task. For example, if the deletion of a PVC gets no
// answer, a rollback can act at once to keep that deletion from taking effect.
var neverDelayed = []string{
	activities.AwaitStopped.Name, activities.AwaitFenced.Name, activities.DeletePVCs.Name, activities.AwaitPVCsGone.Name,
	activities.RecordLosses.Name, activities.Drain.Name, activities.DeleteLostPVCs.Name,
	activities.RemoveOrRebootMachine.Name, activities.HandOverMachine.Name, activities.AwaitRemoval.Name, activities.AwaitRestart.Name,
	activities.CleanUpOperation.Name, activities.AddMachine.Name, activities.AwaitMachine.Name, activities.VerifyNode.Name,
	activities.Cordon.Name, activities.Uncordon.Name, activities.UndoScaleDown.Name,
	activities.AwaitRejoin.Name, activities.AwaitCatchUp.Name, activities.ReplaceVoter.Name,
	activities.AwaitScheduled.Name, activities.RemoveSeparationTaints.Name,
	activities.KeepScheduled.Name, activities.Idle.Name, activities.BackOff.Name,
	activities.ReadRequest.Name, activities.Plan.Name, activities.RecordTriggerNode.Name, activities.AwaitUncordon.Name,
	activities.RenewLifecycleHook.Name, activities.ReleaseHookIfEmptied.Name, activities.ReadDataAtRisk.Name,
}

// onlyWaiting are the activities that make no write of their own. The workflow cancels them routinely, and often before
// they have started. Temporal reports that just as it reports an attempt that was lost with its worker.
var onlyWaiting = []string{activities.AwaitMaxUnavailable.Name, activities.AwaitGate.Name, activities.Idle.Name, activities.BackOff.Name}

// mayWrite reports whether an activity of this runner can make a write. Every activity keeps the runner's pods scheduled.
func (r *runner) mayWrite(activity string) bool {
	return !slices.Contains(onlyWaiting, activity) || len(r.podsToKeepScheduled) > 0
}

// inFlightWrites is a workflow's record of its unanswered writes.
type inFlightWrites struct {
	// lastUnansweredAt is when a write was last left without an answer.
	lastUnansweredAt time.Time
	// lastDelayingWriteAt is like lastUnansweredAt, but leaves out the activities in neverDelayed.
	lastDelayingWriteAt time.Time
	// waitedThrough is the value that lastUnansweredAt had for the last completed wait. No write up to that time can
	// still arrive.
	waitedThrough time.Time
}

// awaitInFlightWrites returns once no write of this workflow can still arrive. An abort does not interrupt it.
func (r *runner) awaitInFlightWrites(ctx workflow.Context) error {
	for r.lastUnansweredAt.After(r.waitedThrough) && usesNewBehavior(ctx, changeWaitForEveryWrite) {
		last := r.lastUnansweredAt
		if err := r.awaitUnansweredWrite(ctx, last); err != nil {
			return err
		}
		r.waitedThrough = latest(r.waitedThrough, last)
	}
	return nil
}

// awaitUnansweredWrite waits for the write that was left unanswered at the given time.
func (r runner) awaitUnansweredWrite(ctx workflow.Context, unansweredAt time.Time) error {
	r.gate, r.stopCondition = nil, nil
	_, _, err := repeatUntilDone(withoutCancel(ctx), &r, "wait for a write that got no answer", activities.AwaitInFlightWrites, unansweredAt)
	return err
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// unansweredAtOf returns when a failed or cancelled activity last left a write unanswered, or zero if it left none. It
// reads that time from the error's details. If the activity returned no outcome, its worker may have died in the middle
// of a write, so the result is the present time.
func unansweredAtOf(ctx workflow.Context, err error) time.Time {
	var last activities.Outcome[activities.Nothing]
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() {
		_ = failure.Details(&last) // there are no details if every write was answered
		return last.UnansweredAt
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.HasDetails() && canceled.Details(&last) == nil {
		return last.UnansweredAt
	}
	return workflow.Now(ctx)
}
