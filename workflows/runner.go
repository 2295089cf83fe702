package workflows

import (
	"cmp"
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

// attemptTimeout exists only because Temporal requires a timeout. An attempt that reaches it is retried like any other.
const attemptTimeout = 365 * 24 * time.Hour

// sharedState is the state that all the runners of one workflow share.
type sharedState struct {
	control control
	// unpausedActivities counts the running activities that have a gate and were started while the upgrade was not
	// paused. A pause is not in effect until they have ended.
	unpausedActivities int
	// onHeldByPause, unless nil, is told of each change in the number of a task's activities that wait for a resume.
	onHeldByPause func(ctx workflow.Context, task string, change int)
	// activityCount numbers the activity ids.
	activityCount int
	// tracksDataLoss is true if the run records the data that other workloads lose: see changeTrackDataLoss.
	tracksDataLoss bool
	// lineage lists this workflow and its ancestors. An activity writes only while all those workflows run.
	lineage []activities.Execution
	inFlightWrites
	// format1StopUnansweredAt is when the activity StopMembers last left a write unanswered. Only versions.go uses it,
	// for histories of format 1.
	format1StopUnansweredAt time.Time
}

// runner runs the activities of one task, which is one row of the status, such as a node. Methods such as withGate
// return a changed copy of the runner.
type runner struct {
	*sharedState
	owner activities.Owner
	// name is the prefix of the activity ids, so a replay depends on it.
	name string
	// podsToKeepScheduled are the node-local pods that every activity keeps running on their cordoned nodes.
	podsToKeepScheduled []model.NodeLocalPod
	// waveMembers are the members of the wave in progress, which the activities expect to be down.
	waveMembers []model.WaveMember
	// onWait is called when an activity reports what it is waiting for.
	onWait func(workflow.Context, upgrade.Wait)
	// surplusAllowances say which data may be lost when Decant removes a machine that it added and no longer needs.
	surplusAllowances model.Allowances
	// rehearsal, unless nil, is the work that an activity rehearses again before it decommissions or stops a member, or
	// deletes the member's disk.
	rehearsal *preflight.Work

	gate          *activities.Gate
	stopCondition func(last upgrade.Wait) bool
}

// withGate returns a runner whose activities disrupt nothing during a pause, or while the gate is closed.
func (r runner) withGate(gate activities.Gate) *runner {
	r.gate = &gate
	return &r
}

// waitingOnlyUntil returns a runner that cancels its activity, and returns errStoppedWaiting, once the condition is
// true. The condition receives what the activity last reported that it is waiting for.
func (r runner) waitingOnlyUntil(condition func(last upgrade.Wait) bool) *runner {
	r.stopCondition = condition
	return &r
}

// inBackground returns a runner for an activity that runs at the same time as the current step. The status does not
// show that activity's waits. name becomes the prefix of its activity ids.
func (r runner) inBackground(name string) *runner {
	r.name, r.onWait = name, func(workflow.Context, upgrade.Wait) {}
	return &r
}

func (r *runner) shouldStopWaiting(last upgrade.Wait) bool {
	return r.stopCondition != nil && r.stopCondition(last)
}

func (r *runner) isPaused() bool { return r.gate != nil && r.control.Paused }

// execute runs an activity until it is done, however long that takes, and shows in the status what the activity is
// waiting for. Even if ctx is cancelled, execute returns only after the activity has stopped, so a rollback never races
// with the step that it undoes.
func execute[In, Out any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In) (Out, error) {
	value, _, err := executeAndDetectUnanswered(ctx, r, summary, activity, input)
	return value, err
}

// perform is execute for an activity that returns no value.
func perform[In any](ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, activities.Nothing], input In) error {
	_, err := execute(ctx, r, summary, activity, input)
	return err
}

// executeAndDetectUnanswered is execute, but also reports whether the activity left a write unanswered.
func executeAndDetectUnanswered[In, Out any](
	ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In,
) (value Out, unanswered bool, err error) {
	mayBeDelayed := !slices.Contains(neverDelayed, activity.Name)
	if ctx.Err() == nil && mayBeDelayed && r.lastDelayingWriteAt.After(r.waitedThrough) {
		if err := r.awaitInFlightWrites(ctx); err != nil {
			return value, false, err
		}
	}
	value, unansweredAt, err := repeatUntilDone(ctx, r, summary, activity, input)
	if !r.mayWrite(activity.Name) {
		return value, false, err
	}
	r.lastUnansweredAt = latest(r.lastUnansweredAt, unansweredAt)
	if mayBeDelayed {
		r.lastDelayingWriteAt = latest(r.lastDelayingWriteAt, unansweredAt)
	}
	return value, !unansweredAt.IsZero(), mostSevere(err, r.awaitWritesAsFormat1(ctx, activity.Name, unansweredAt))
}

// repeatUntilDone schedules an activity again and again until the activity says that it is done. An activity returns
// unfinished whenever it has progress or a blocker to report, because a workflow cannot see heartbeats.
func repeatUntilDone[In, Out any](
	ctx workflow.Context, r *runner, summary string, activity activities.Activity[In, Out], input In,
) (value Out, unansweredAt time.Time, _ error) {
	call := activities.Call{
		Owner: r.owner, KeepScheduled: r.podsToKeepScheduled, WaveMembers: r.waveMembers, TracksDataLoss: r.tracksDataLoss,
		SurplusAllowances: r.surplusAllowances, Lineage: r.lineage, Rehearsal: r.rehearsal,
	}
	for ctx.Err() == nil {
		if r.shouldStopWaiting(call.LastReport) {
			return value, unansweredAt, errStoppedWaiting
		}
		var outcome activities.Outcome[Out]
		cancelled, err := r.scheduleOnce(ctx, summary, activity.Name, call, input, &outcome)
		if err != nil {
			unansweredAt = cmp.Or(unansweredAtOf(ctx, err), unansweredAt)
			if cancelled {
				continue
			}
			return value, unansweredAt, err
		}
		unansweredAt = cmp.Or(outcome.UnansweredAt, unansweredAt)
		if call.ReportCount > 0 || !outcome.Done {
			r.onWait(ctx, outcome.Wait)
		}
		if outcome.Done {
			return outcome.Value, unansweredAt, nil
		}
		call.LastReport, call.ReportCount = outcome.Wait, call.ReportCount+1
	}
	return value, unansweredAt, ctx.Err()
}

// scheduleOnce runs an activity once. It cancels the activity if the runner's stop condition comes true, or if a pause,
// a resume or a rebuild request has made the activity's input outdated. An activity can succeed although it was
// cancelled.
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
		call.Gate.Paused = r.isPaused()
		if !call.Gate.Paused {
			r.unpausedActivities++
			defer func() { r.unpausedActivities-- }()
		} else if r.onHeldByPause != nil {
			r.onHeldByPause(ctx, r.name, 1)
			defer r.onHeldByPause(ctx, r.name, -1)
		}
	}
	future := workflow.ExecuteActivity(running, activity, call, input)
	outdated := func() bool {
		return r.isPaused() != call.Gate.Paused || len(r.control.Rebuilds.Requests) != len(call.Rebuilds.Requests)
	}
	awaitErr := workflow.Await(ctx, func() bool { return future.IsReady() || outdated() || r.shouldStopWaiting(call.LastReport) })
	if awaitErr == nil && !future.IsReady() {
		cancel()
	}
	err = future.Get(ctx, outcome)
	return running.Err() != nil, err
}
