package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// attemptTimeout is there because Temporal wants one. An attempt that reaches it is retried like any other.
const attemptTimeout = 365 * 24 * time.Hour

// errGaveUp ends a step whose runner had a reason to stop waiting.
var errGaveUp = errors.New("the wait was given up")

// sharedState is what all the runners of one workflow share.
type sharedState struct {
	control control
	// unpausedActivities counts the gated activities that run and know of no pause.
	unpausedActivities int
	activityCount      int
	// namesLosses is the same in all the workflows of one upgrade.
	namesLosses bool
	// lineage is the workflow and those above it. Its activities act only while all of them run.
	lineage []activities.Execution
	inFlightWrites
	// format1StopUnanswered is used only in versions.go.
	format1StopUnanswered time.Time
}

// runner runs the activities of one task. Its methods return variants of it.
type runner struct {
	*sharedState
	owner activities.Owner
	name  string
	// keepScheduled are pods that every activity keeps running, and mates the members of the wave in work.
	keepScheduled []model.NodeLocalPod
	waveMembers   []model.WaveMember
	onWait        func(workflow.Context, upgrade.Wait)
	// surplusAllowances is the data that may go with a machine that is given back.
	surplusAllowances model.Allowances
	// rehearsal, unless nil, is repeated before a member is decommissioned, stopped or wiped.
	rehearsal *preflight.Work

	gate            *activities.Gate
	giveUpCondition func(last upgrade.Wait) bool
}

// withGate holds the activities back during a pause, and while the gate is closed.
func (r runner) withGate(gate activities.Gate) *runner {
	r.gate = &gate
	return &r
}

// givingUpWhen ends the activities with errGaveUp once the condition holds.
func (r runner) givingUpWhen(condition func(last upgrade.Wait) bool) *runner {
	r.giveUpCondition = condition
	return &r
}

// inBackground is the runner of a wait that goes on beside the work, and is not shown as a step.
func (r runner) inBackground(name string) *runner {
	r.name, r.onWait = name, func(workflow.Context, upgrade.Wait) {}
	return &r
}

func (r *runner) shouldGiveUp(last upgrade.Wait) bool {
	return r.giveUpCondition != nil && r.giveUpCondition(last)
}

func (r *runner) isPaused() bool { return r.gate != nil && r.control.Paused }

// execute runs an activity to its end, however long that takes, and reports what it waits for meanwhile.
// It returns only once the activity has stopped, so that a rollback never races with the step that it undoes.
func execute[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In) (Out, error) {
	value, _, err := executeAndReportUnanswered(ctx, r, summary, activity, input)
	return value, err
}

// executeAndReportUnanswered is execute, and also reports whether the activity left a write unanswered.
func executeAndReportUnanswered[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In) (value Out, unanswered bool, err error) {
	if ctx.Err() == nil && !slices.Contains(neverDelayed, activity.Name) {
		if err := r.awaitInFlightWrites(ctx); err != nil {
			return value, false, err
		}
	}
	value, unansweredAt, err := repeatUntilDone(ctx, r, summary, activity, input)
	r.lastUnanswered = latest(r.lastUnanswered, unansweredAt)
	return value, !unansweredAt.IsZero(), mostSevere(err, r.awaitWritesAsFormat1(ctx, activity.Name, unansweredAt))
}

// repeatUntilDone schedules an activity again and again until it is done. An activity also returns when it has progress to report.
func repeatUntilDone[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In) (value Out, unansweredAt time.Time, _ error) {
	call := activities.Call{
		Owner: r.owner, KeepScheduled: r.keepScheduled, WaveMembers: r.waveMembers, NamesLosses: r.namesLosses,
		SurplusAllowances: r.surplusAllowances, Lineage: r.lineage, Rehearsal: r.rehearsal,
	}
	for ctx.Err() == nil {
		if r.shouldGiveUp(call.Seen) {
			return value, unansweredAt, errGaveUp
		}
		var outcome activities.Outcome[Out]
		cancelled, err := r.scheduleOnce(ctx, summary, activity.Name, call, input, &outcome)
		if err != nil {
			unansweredAt = cmp.Or(unansweredIn(ctx, err), unansweredAt)
			if cancelled {
				continue
			}
			return value, unansweredAt, err
		}
		unansweredAt = cmp.Or(outcome.UnansweredAt, unansweredAt)
		if call.Round > 0 || !outcome.Done {
			r.onWait(ctx, outcome.Wait)
		}
		if outcome.Done {
			return outcome.Value, unansweredAt, nil
		}
		call.Seen, call.Round = outcome.Wait, call.Round+1
	}
	return value, unansweredAt, ctx.Err()
}

// scheduleOnce schedules an activity once. It calls it off if what it was told of a pause or of rebuilds no longer holds, or the runner is to stop.
// One that was called off may have finished all the same.
func (r *runner) scheduleOnce(ctx workflow.Context, summary, activity string, call activities.Call, input, outcome any) (cancelled bool, err error) {
	r.activityCount++
	running, cancel := workflow.WithCancel(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ActivityID:          fmt.Sprintf("%s#%d", r.name, r.activityCount),
		Summary:             summary,
		StartToCloseTimeout: attemptTimeout,
		HeartbeatTimeout:    activities.HeartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 5 * time.Second},
	}))
	defer cancel()
	call.Rebuilds = r.control.Rebuilds
	if r.gate != nil {
		call.Gate = *r.gate
		if call.Gate.Paused = r.isPaused(); !call.Gate.Paused {
			r.unpausedActivities++
			defer func() { r.unpausedActivities-- }()
		}
	}
	future := workflow.ExecuteActivity(running, activity, call, input)
	outdated := func() bool {
		return r.isPaused() != call.Gate.Paused || len(r.control.Rebuilds.Requests) != len(call.Rebuilds.Requests)
	}
	if workflow.Await(ctx, func() bool { return future.IsReady() || outdated() || r.shouldGiveUp(call.Seen) }) == nil && !future.IsReady() {
		cancel()
	}
	err = future.Get(ctx, outcome)
	return running.Err() != nil, err
}

// perform is do for an activity that has no value.
func perform[In any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, activities.Nothing], input In) error {
	_, err := execute(ctx, r, summary, activity, input)
	return err
}

// withoutCancel is for work that must be finished whether or not the upgrade is aborted.
func withoutCancel(ctx workflow.Context) workflow.Context {
	disconnected, _ := workflow.NewDisconnectedContext(ctx)
	return disconnected
}

// inParallel runs a step for each item side by side, and returns once all have ended.
func inParallel[T any](ctx workflow.Context, items []T, step func(workflow.Context, T) error) error {
	errs, left := make([]error, len(items)), len(items)
	for i, item := range items {
		workflow.Go(ctx, func(ctx workflow.Context) {
			errs[i] = step(ctx, item)
			left--
		})
	}
	awaitWithoutCancel(ctx, func() bool { return left == 0 })
	return mostSevere(errs...)
}

// awaitWithoutCancel waits for a condition whether or not the upgrade is aborted.
func awaitWithoutCancel(ctx workflow.Context, condition func() bool) {
	_ = workflow.Await(withoutCancel(ctx), condition) // it fails only if its context is cancelled
}
