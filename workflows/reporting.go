package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/upgrade"
)

// The signals between an upgrade's own workflows.
const (
	signalControl = "control" // from the top workflow to any child
	signalReady   = "ready"   // from a node to its group: the node is ready to go out of service
	signalTurn    = "turn"    // from the group to the node: the node may go out of service
)

var internalSignal = workflow.SignalChannelOptions{Description: "Internal to Decant's workflows. Do not send it."}

// control is the payload of the control signal: the current effect of all the signals that people have sent. Some JSON
// names here and in report differ from their fields, because stored histories use those names.
type control struct {
	// Revision counts the pauses, resumes, approvals and rebuild requests.
	Revision int `json:"serial,omitempty"`
	// Sequence orders the control signals that one child receives.
	Sequence int            `json:"sent,omitempty"`
	Paused   bool           `json:"paused,omitempty"`
	Resumes  int            `json:"resumes,omitempty"`
	Approved bool           `json:"approved,omitempty"`
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// Unavailable are the nodes that earlier batches still have out of service.
	Unavailable []model.PoolNode `json:"busy,omitempty"`
}

// report is the payload of the report signal: the child's tasks (its rows in the status) that have changed, and the
// child's own state.
type report struct {
	From    string      `json:"from"`
	Entries []taskEntry `json:"entries,omitempty"`
	// AppliedRevision is the last control.Revision that has taken effect in the child.
	AppliedRevision int `json:"heard,omitempty"`
	// AllNodesStarted is true once a batch has started all its nodes. Unavailable then lists the nodes still out of
	// service.
	AllNodesStarted bool             `json:"dispatched,omitempty"`
	Unavailable     []model.PoolNode `json:"out,omitempty"`
	Ended           bool             `json:"ended,omitempty"`
}

// changeKind decides whether a change of a task is reported at once in a large pool: see ChildInput.ReportEvery.
type changeKind int

const (
	routineChange changeKind = iota // such as a new step; it waits for the next report
	finalChange                     // the end of a task; every ReportEvery-th of these causes a report
	urgentChange                    // such as a blocker or a note; it is reported at once
)

// childWorkflow is the state that every child workflow has. It receives the control signal from the top workflow, and
// reports the changes of the child's tasks. Its counterpart in the top workflow is coordinator.
type childWorkflow struct {
	ChildInput
	sharedState
	// tasks are all the tasks of this workflow. changed are the tasks that have changed since the last report.
	tasks, changed []*task
	endedTasks     int
	nextReport     report
	// reportDue makes reportLoop send a report. sending is true until Temporal has accepted that report.
	reportDue, sending bool
	// nodeDoneSignals lists the node name of each node-done signal that the top workflow has forwarded.
	nodeDoneSignals []string
	stepTimer
}

func newChildWorkflow(ctx workflow.Context, input ChildInput) *childWorkflow {
	c := &childWorkflow{ChildInput: input, reportDue: true}
	c.startTimingSteps()
	c.control, c.tracksDataLoss = input.Control, input.TracksDataLoss
	c.control.Sequence, c.lineage = 0, lineageOf(ctx, input.Ancestors)
	c.nextReport = report{From: workflow.GetInfo(ctx).WorkflowExecution.ID, AppliedRevision: c.control.Revision}
	onSignal(ctx, signalControl, internalSignal, func(next control) {
		if next.Sequence > c.control.Sequence && next.Revision >= c.control.Revision {
			c.control = next
		}
	})
	onSignal(ctx, upgrade.SignalNodeDone, internalSignal, func(node string) { c.nodeDoneSignals = append(c.nodeDoneSignals, node) })
	workflow.Go(withoutCancel(ctx), c.reportLoop)
	if err := workflow.SetQueryHandler(ctx, upgrade.QueryTasks, func() ([]upgrade.Task, error) { return c.runningTasks(), nil }); err != nil {
		workflow.GetLogger(ctx).Warn("Cannot answer the tasks query.", "error", err)
	}
	return c
}

// newTask starts to track a task in this workflow. The task may have begun in another workflow.
func (c *childWorkflow) newTask(ctx workflow.Context, e taskEntry) *task {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	e.Task.WorkflowID, e.Task.RunID, e.Task.Activity = execution.ID, execution.RunID, e.Task.Name+"#"
	t := &task{taskEntry: e, workflow: c, trace: tracing.NewTaskRecorder(ctx, c.Owner.Run+" "+e.key(), e.Task, !e.IsClusterTask)}
	t.runner = &runner{sharedState: &c.sharedState, owner: c.Owner, name: e.Task.Name, onWait: t.setWait}
	c.tasks = append(c.tasks, t)
	return t
}

// runs is false for a task that has ended, or that has gone on to another workflow.
func (c *childWorkflow) runs(t *task) bool {
	return t.Task.State == upgrade.TaskRunning && t.Task.WorkflowID == c.nextReport.From
}

func (c *childWorkflow) runningTasks() []upgrade.Task {
	tasks := []upgrade.Task{}
	for _, t := range c.tasks {
		if c.runs(t) {
			tasks = append(tasks, t.Task)
		}
	}
	return tasks
}

// publish records a change of a task for the next report, and updates this workflow's page in the web UI.
func (c *childWorkflow) publish(ctx workflow.Context, t *task, kind changeKind) {
	t.Revision++
	c.timeSteps(ctx, t)
	t.trace.RecordChanges(ctx, t.Task, t.Revision)
	if !slices.Contains(c.changed, t) {
		c.changed = append(c.changed, t)
	}
	if kind == finalChange {
		c.endedTasks++
	}
	// The workflow's first change is always reported. That puts the workflow's id in the status, so that a reader can
	// query the workflow for the changes that are not reported.
	isFirstChange := t == c.tasks[0] && t.Revision == 1
	if c.ReportEvery == 0 || t.IsClusterTask || isFirstChange || kind == urgentChange {
		c.reportDue = true
	} else if kind == finalChange {
		c.reportDue = c.reportDue || c.endedTasks%c.ReportEvery == 0 || c.nextReport.AllNodesStarted || c.inCanary()
	}

	page := ""
	for _, task := range c.runningTasks() {
		if len(page) < maxPageBytes {
			page += describeTask(ctx, task)
		}
	}
	workflow.SetCurrentDetails(ctx, page)
}

func (c *childWorkflow) inCanary() bool { return c.Request.Canary > 0 && !c.control.Approved }

// hasAppliedControl reports whether the last control signal has taken effect. Only a pause takes time: it is in effect
// once every disruptive activity that started before the pause has ended.
func (c *childWorkflow) hasAppliedControl() bool {
	return !c.control.Paused || c.unpausedActivities == 0
}

// reportLoop sends one report at a time, so that the reports arrive in order and a burst of changes needs few reports.
func (c *childWorkflow) reportLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool {
			pauseUnconfirmed := c.control.Paused && c.hasAppliedControl() && c.nextReport.AppliedRevision < c.control.Revision
			return c.reportDue || pauseUnconfirmed
		})
		if c.hasAppliedControl() {
			c.nextReport.AppliedRevision = c.control.Revision
		}
		update := c.nextReport
		hasTimedSteps := false
		for _, t := range c.changed {
			e := c.abridge(t.taskEntry)
			// One node in each report is enough for the estimate of the time remaining, and keeps the history small.
			if !hasTimedSteps && t.Task.State == upgrade.TaskDone && len(e.Task.Steps) == 0 {
				e.TimedSteps, hasTimedSteps = t.Task.Steps, true
			}
			update.Entries = append(update.Entries, e)
		}
		c.changed, c.reportDue, c.sending = nil, false, true
		name := model.ReportSignal
		if c.UsesNamedReports && usesNewBehavior(ctx, changeNamedReports) {
			name = update.signalName()
		}
		// The signal fails only if the top workflow has ended, and Temporal then ends this workflow too.
		_ = workflow.SignalExternalWorkflow(ctx, c.TopWorkflowID, "", name, update).Get(ctx, nil)
		c.sending = false
	}
}

// abridge shortens a node's entry in a large pool, to keep the status small. The full record stays in this workflow's history.
func (c *childWorkflow) abridge(e taskEntry) taskEntry {
	switch {
	case c.ReportEvery == 0 || e.IsClusterTask:
	case e.Task.State == upgrade.TaskRunning:
		e.Task.Steps, e.Task.Ahead, e.Task.Proofs = e.Task.Steps[max(0, len(e.Task.Steps)-1):], nil, nil
	default:
		t := e.Task
		e.Task = upgrade.Task{Name: t.Name, State: t.State, Why: t.Why, NewMachine: t.NewMachine, Upgraded: t.Upgraded, Notes: t.Notes}
	}
	return e
}

// finish sends the last report, waits until it has arrived, and returns the result of the workflow.
func (c *childWorkflow) finish(ctx workflow.Context, result ChildResult, err error) (ChildResult, error) {
	c.nextReport.Ended, c.nextReport.Unavailable, c.reportDue = true, nil, true
	awaitWithoutCancel(ctx, func() bool { return !c.reportDue && !c.sending })
	return childOutcome(result, err)
}
