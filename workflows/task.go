package workflows

import (
	"cmp"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// signalReport is how a child workflow keeps the upgrade's status current.
const signalReport = "report"

type report struct {
	Task upgrade.Task `json:"task"`
	// OfGroup tells a group's task from a node's.
	OfGroup bool `json:"ofGroup,omitempty"`
	// Serial orders the reports of one task.
	Serial int `json:"serial"`
}

// task is a child workflow's record of its steps, and the runner of its activities.
type task struct {
	*runner
	report
	result Result
	sent   workflow.Future
	// refusals counts the proofs that have failed.
	refusals int
}

func newTask(ctx workflow.Context, owner activities.Owner, name string, ofGroup bool) *task {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	t := &task{report: report{OfGroup: ofGroup, Task: upgrade.Task{
		Name: name, State: upgrade.TaskRunning, WorkflowID: execution.ID, RunID: execution.RunID,
	}}}
	t.runner = &runner{owner: owner, onWait: func(ctx workflow.Context, wait upgrade.Wait) {
		t.Task.Wait = wait
		t.publish(ctx)
	}}
	return t
}

// begin ends the current step and starts another.
func (t *task) begin(ctx workflow.Context, step upgrade.Step) {
	if ctx.Err() != nil || t.Task.Current() == step {
		return
	}
	t.endStep(ctx, false)
	t.Task.Steps = append(t.Task.Steps, upgrade.StepRecord{Step: step, StartedAt: workflow.Now(ctx)})
	if i := slices.Index(t.Task.Ahead, step); i >= 0 {
		t.Task.Ahead = t.Task.Ahead[i+1:]
	}
	t.publish(ctx)
}

func (t *task) endStep(ctx workflow.Context, interrupted bool) {
	if t.Task.Current() != "" {
		last := &t.Task.Steps[len(t.Task.Steps)-1]
		last.FinishedAt, last.Interrupted = workflow.Now(ctx), interrupted
	}
	t.Task.Wait, t.Task.Awaited = upgrade.Wait{}, false
}

func (t *task) keepProof(proof *upgrade.Proof) {
	if proof != nil {
		t.Task.Proofs = append(t.Task.Proofs, *proof)
	}
}

// note tells people, at once, of something that is left to them.
func (t *task) note(ctx workflow.Context, text string) {
	t.Task.Notes = append(t.Task.Notes, text)
	t.publish(ctx)
}

func (t *task) publish(ctx workflow.Context) {
	t.Serial++
	workflow.SetCurrentDetails(ctx, describeTask(ctx, t.Task))
	t.sent = workflow.SignalExternalWorkflow(uninterruptible(ctx), t.owner.Upgrade, "", signalReport, t.report)
}

// finish sends the last report, and closes the workflow once that has arrived.
func (t *task) finish(ctx workflow.Context, err error) (Result, error) {
	t.endStep(ctx, false)
	t.Task.State, t.Task.Ahead = upgrade.TaskDone, nil
	if temporal.IsCanceledError(err) {
		t.Task.State = upgrade.TaskAborted
	} else if err != nil {
		t.Task.State = upgrade.TaskFailed
	}
	t.publish(ctx)
	return ending(t.result, cmp.Or(err, t.sent.Get(uninterruptible(ctx), nil)))
}
