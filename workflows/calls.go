package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// attemptLimit is there because Temporal wants one. An attempt that reaches it is retried like any other.
const attemptLimit = 365 * 24 * time.Hour

// errStopped ends a step whose runner had a reason to stop waiting.
var errStopped = errors.New("the wait was given up")

// callState is what all the runners of one workflow share.
type callState struct {
	control control
	// unheld counts the gated activities that run and know of no pause.
	unheld int
	calls  int
	// namesLosses is the same in all the workflows of one upgrade.
	namesLosses bool
	// lineage is the workflow and those above it. Its activities act only while all of them run.
	lineage []activities.Execution
}

// runner runs the activities of one task. Its methods return variants of it.
type runner struct {
	*callState
	owner activities.Owner
	name  string
	// tend are pods that every activity keeps running, and mates the members of the wave in work.
	tend   []plan.Anchor
	mates  []plan.Mate
	onWait func(workflow.Context, upgrade.Wait)
	// onSpares is the data that may go with a machine that is given back.
	onSpares plan.Allowances
	// unproven is as in activities.Call.
	unproven []string
	// rehearsal, unless nil, is repeated before a member is decommissioned, stopped or wiped.
	rehearsal *preflight.Work

	gate     *activities.Gate
	stopWhen func(last upgrade.Wait) bool
	outwaits bool
	// doubtedAt, unless nil, is told when a write was last left without an answer.
	doubtedAt *time.Time
}

// behind holds the activities back during a pause, and while the gate is closed.
func (r runner) behind(gate activities.Gate) *runner {
	r.gate = &gate
	return &r
}

// unless ends the activities with errStopped once the condition holds.
func (r runner) unless(condition func(last upgrade.Wait) bool) *runner {
	r.stopWhen = condition
	return &r
}

// aside is the runner of a wait that goes on beside the work, and is not shown as a step.
func (r runner) aside(name string) *runner {
	r.name, r.onWait = name, func(workflow.Context, upgrade.Wait) {}
	return &r
}

func (r *runner) stopped(last upgrade.Wait) bool { return r.stopWhen != nil && r.stopWhen(last) }

func (r *runner) paused() bool { return r.gate != nil && r.control.Paused }

// do runs an activity to its end, however long that takes, and passes on its news meanwhile.
// It returns only once the activity has stopped, so that undoing never races with doing.
func do[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In) (Out, error) {
	doubtedAt := cmp.Or(r.doubtedAt, new(time.Time))
	value, err := repeat(ctx, r, summary, activity, input, doubtedAt)
	if r.outwaits {
		err = gravest(err, r.outwait(ctx, *doubtedAt))
	}
	return value, err
}

func repeat[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In, doubtedAt *time.Time) (Out, error) {
	var none Out
	call := activities.Call{Owner: r.owner, Tend: r.tend, Mates: r.mates, NamesLosses: r.namesLosses, OnSpares: r.onSpares, Lineage: r.lineage, Rehearsal: r.rehearsal, Unproven: r.unproven}
	for ctx.Err() == nil {
		if r.stopped(call.Seen) {
			return none, errStopped
		}
		var outcome activities.Outcome[Out]
		calledOff, err := r.attempt(ctx, summary, activity.Name, call, input, &outcome)
		answered := err == nil
		if !answered {
			outcome.DoubtedAt = doubtBehind(ctx, err)
		}
		if *doubtedAt = cmp.Or(outcome.DoubtedAt, *doubtedAt); !answered && !calledOff {
			return none, err
		}
		if answered && (call.Round > 0 || !outcome.Done) {
			r.onWait(ctx, outcome.Wait)
		}
		if outcome.Done {
			return outcome.Value, nil
		}
		if answered {
			call.Seen, call.Round = outcome.Wait, call.Round+1
		}
	}
	return none, ctx.Err()
}

// attempt schedules an activity once. It calls it off if what it was told of a pause or of rebuilds no longer holds, or the runner is to stop.
// One that was called off may have finished all the same.
func (r *runner) attempt(ctx workflow.Context, summary, activity string, call activities.Call, input, outcome any) (calledOff bool, err error) {
	r.calls++
	running, cancel := workflow.WithCancel(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ActivityID:          fmt.Sprintf("%s#%d", r.name, r.calls),
		Summary:             summary,
		StartToCloseTimeout: attemptLimit,
		HeartbeatTimeout:    activities.HeartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 5 * time.Second},
	}))
	defer cancel()
	call.Rebuilds = r.control.Rebuilds
	if r.gate != nil {
		call.Gate = *r.gate
		if call.Gate.Paused = r.paused(); !call.Gate.Paused {
			r.unheld++
			defer func() { r.unheld-- }()
		}
	}
	future := workflow.ExecuteActivity(running, activity, call, input)
	outdated := func() bool {
		return r.paused() != call.Gate.Paused || len(r.control.Rebuilds.Asked) != len(call.Rebuilds.Asked)
	}
	if workflow.Await(ctx, func() bool { return future.IsReady() || outdated() || r.stopped(call.Seen) }) == nil && !future.IsReady() {
		cancel()
	}
	err = future.Get(ctx, outcome)
	return running.Err() != nil, err
}

// act is do for an activity that has no value.
func act[In any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, activities.Nothing], input In) error {
	_, err := do(ctx, r, summary, activity, input)
	return err
}

// uninterruptible is for work that must be finished whether or not the upgrade is aborted.
func uninterruptible(ctx workflow.Context) workflow.Context {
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
	awaitAnyway(ctx, func() bool { return left == 0 })
	return gravest(errs...)
}

// awaitAnyway waits for a condition whether or not the upgrade is aborted.
func awaitAnyway(ctx workflow.Context, condition func() bool) {
	_ = workflow.Await(uninterruptible(ctx), condition) // it fails only if its context is cancelled
}
