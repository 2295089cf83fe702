package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/upgrade"
)

// taskEntry is a task in the form in which it is reported to the top workflow. Some JSON names differ from their
// fields, because stored histories use those names.
type taskEntry struct {
	Task upgrade.Task `json:"task"`
	// IsClusterTask is true if the status lists the task under Clusters, and false if under Nodes.
	IsClusterTask bool `json:"ofGroup,omitempty"`
	// Revision orders the reports of one task, which may come from a group first and from a node's workflow later.
	Revision int `json:"serial"`
	// RebuildNumber is set on a task that a rebuild request adds to the status. It distinguishes that task from other
	// tasks with the same name.
	RebuildNumber int `json:"again,omitempty"`
	// TimedSteps are the steps of a finished node in a large pool, whose Task omits them. Only the estimate of the time
	// remaining reads them.
	TimedSteps []upgrade.StepRecord `json:"timedSteps,omitempty"`
	// ReturnNumber is like RebuildNumber, for the task in which a broker returns to the first rack of a chain.
	ReturnNumber int `json:"return,omitempty"`
}

// key identifies the task across all its reports.
func (e taskEntry) key() string {
	if e.ReturnNumber > 0 {
		return fmt.Sprintf("%s#return-%d", e.Task.Name, e.ReturnNumber)
	}
	if e.RebuildNumber == 0 {
		return e.Task.Name
	}
	return fmt.Sprintf("%s#%d", e.Task.Name, e.RebuildNumber)
}

// task is one row of the status, such as a node or a group. It records the steps, and embeds the runner of their activities.
type task struct {
	*runner
	taskEntry
	workflow *childWorkflow
	trace    *tracing.TaskRecorder
	result   ChildResult
	// endState is the final state of a task that is skipped or set aside.
	endState upgrade.TaskState
	// failedProofs counts the proofs that have failed, and lastProofFailure says why the last one failed.
	failedProofs     int
	lastProofFailure string
	separations      []*activeSeparation
}

// beginStep ends the current step and starts the given step. It does nothing if ctx is cancelled, or if the given step
// is already the current step.
func (t *task) beginStep(ctx workflow.Context, step upgrade.Step) {
	if ctx.Err() != nil || t.Task.Current() == step {
		return
	}
	t.endStep(ctx, false)
	t.Task.State, t.Task.Steps = upgrade.TaskRunning, append(t.Task.Steps, upgrade.StepRecord{Step: step, StartedAt: workflow.Now(ctx)})
	if i := slices.Index(t.Task.Ahead, step); i >= 0 {
		t.Task.Ahead = t.Task.Ahead[i+1:]
	}
	t.workflow.publish(ctx, t, routineChange)
}

func (t *task) endStep(ctx workflow.Context, interrupted bool) {
	if t.Task.Current() != "" {
		last := &t.Task.Steps[len(t.Task.Steps)-1]
		last.FinishedAt, last.Interrupted = workflow.Now(ctx), interrupted
		recordStepDuration(ctx, *last)
	}
	t.Task.Wait, t.Task.Awaited = upgrade.Wait{}, false
}

func (t *task) setWait(ctx workflow.Context, wait upgrade.Wait) {
	kind := routineChange
	if len(wait.Blockers)+len(t.Task.Blockers) > 0 {
		kind = urgentChange
	}
	t.Task.Wait = wait
	t.workflow.publish(ctx, t, kind)
}

// shownWhileWaiting returns a runner that begins the given step in the status only if its activity has to wait. An
// activity that finishes at once is not shown.
func (t *task) shownWhileWaiting(step upgrade.Step) *runner {
	r := *t.runner
	r.onWait = func(ctx workflow.Context, wait upgrade.Wait) {
		t.beginStep(ctx, step)
		t.setWait(ctx, wait)
	}
	return &r
}

// recordAndCheckProof records the proof, or the reason why it failed, and reports whether it passed.
func (t *task) recordAndCheckProof(ctx workflow.Context, verdict activities.Verdict) bool {
	t.recordProof(ctx, verdict.Proof)
	t.lastProofFailure = cmp.Or(verdict.Refusal, t.lastProofFailure)
	return verdict.Refusal == ""
}

func (t *task) recordProof(ctx workflow.Context, proof *upgrade.Proof) {
	if proof != nil {
		t.Task.Proofs = append(t.Task.Proofs, *proof)
		t.trace.RecordChanges(ctx, t.Task, t.Revision)
	}
}

// addNote adds a note to the status at once. A note tells people about something that Decant leaves for them to do.
func (t *task) addNote(ctx workflow.Context, text string) {
	t.Task.Notes = append(t.Task.Notes, text)
	t.workflow.publish(ctx, t, urgentChange)
}

// endCurrentStep ends the current step, if any, and reports that change.
func (t *task) endCurrentStep(ctx workflow.Context) {
	if t.Task.Current() != "" {
		t.endStep(ctx, ctx.Err() != nil)
		t.workflow.publish(ctx, t, routineChange)
	}
}

// end gives the task its final state.
func (t *task) end(ctx workflow.Context, err error) {
	if !endedWithoutRollback(err) {
		// Wait for late writes, because none may arrive after the locks are released, which happens after the last
		// task. The wait fails only if the upgrade has ended.
		_ = t.awaitInFlightWrites(ctx)
	}
	t.endStep(ctx, false)
	t.Task.Ahead = nil
	switch {
	case temporal.IsCanceledError(err):
		t.Task.State = upgrade.TaskAborted
	case err != nil:
		t.Task.State = upgrade.TaskFailed
	default:
		t.Task.State = cmp.Or(t.endState, upgrade.TaskDone)
	}
	t.result.Upgraded = t.Task.Upgraded
	t.workflow.publish(ctx, t, finalChange)
}

// recordStepDuration records the duration metric of a step, unless the step was interrupted. This is safe in a replay,
// because a metric is not a Temporal command, and the SDK drops it then.
func recordStepDuration(ctx workflow.Context, record upgrade.StepRecord) {
	if !record.Interrupted {
		tagged := workflow.GetMetricsHandler(ctx).WithTags(map[string]string{upgrade.MetricTagStep: string(record.Step)})
		tagged.Timer(upgrade.MetricStepDuration).Record(record.FinishedAt.Sub(record.StartedAt))
	}
}
