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

// control is the payload of the control signal: the current effect of all the signals that people have sent.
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

// report is the payload of the report signal: the tasks of a child that have changed, and the child's own state.
type report struct {
	From    string      `json:"from"`
	Entries []taskEntry `json:"entries,omitempty"`
	// AppliedRevision is the revision of the last control that has taken effect in the child.
	AppliedRevision int `json:"heard,omitempty"`
	// AllStarted is true once a batch has started all its nodes. Unavailable then lists those still out of service.
	AllStarted  bool             `json:"dispatched,omitempty"`
	Unavailable []model.PoolNode `json:"out,omitempty"`
	Ended       bool             `json:"ended,omitempty"`
}

// changeKind decides whether a change of a task is reported at once in a large pool: see ChildInput.ReportEvery.
type changeKind int

const (
	routineChange changeKind = iota
	finalChange
	urgentChange
)

// parentLink is a child workflow's link to the top workflow. It receives the control signal, and reports the changes of
// the child's tasks.
type parentLink struct {
	ChildInput
	sharedState
	// tasks are all the tasks of this workflow, and changed are those that have changed since the last report.
	tasks, changed     []*task
	endedTasks         int
	nextReport         report
	reportDue, sending bool
	// nodesDone lists the node-done signals that the top workflow has forwarded.
	nodesDone []string
}

func newParentLink(ctx workflow.Context, input ChildInput) *parentLink {
	l := &parentLink{ChildInput: input, reportDue: true}
	l.control, l.namesLosses = input.Control, input.NamesLosses
	l.control.Sequence, l.lineage = 0, lineageOf(ctx, input.Ancestors)
	l.nextReport = report{From: workflow.GetInfo(ctx).WorkflowExecution.ID, AppliedRevision: l.control.Revision}
	onSignal(ctx, signalControl, internalSignal, func(next control) {
		if next.Sequence > l.control.Sequence && next.Revision >= l.control.Revision {
			l.control = next
		}
	})
	onSignal(ctx, upgrade.SignalNodeDone, internalSignal, func(node string) { l.nodesDone = append(l.nodesDone, node) })
	workflow.Go(withoutCancel(ctx), l.reportLoop)
	if err := workflow.SetQueryHandler(ctx, upgrade.QueryTasks, func() ([]upgrade.Task, error) { return l.runningTasks(), nil }); err != nil {
		workflow.GetLogger(ctx).Warn("Cannot answer the tasks query.", "error", err)
	}
	return l
}

// newTask starts to track a task in this workflow. The task may have begun in another workflow.
func (l *parentLink) newTask(ctx workflow.Context, e taskEntry) *task {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	e.Task.WorkflowID, e.Task.RunID, e.Task.Activity = execution.ID, execution.RunID, e.Task.Name+"#"
	t := &task{taskEntry: e, parent: l, trace: tracing.NewTaskRecorder(ctx, l.Owner.Run+" "+e.key(), e.Task, !e.IsClusterTask)}
	t.runner = &runner{sharedState: &l.sharedState, owner: l.Owner, name: e.Task.Name, onWait: t.setWait}
	l.tasks = append(l.tasks, t)
	return t
}

func (l *parentLink) runningTasks() []upgrade.Task {
	tasks := []upgrade.Task{}
	for _, t := range l.tasks {
		if t.Task.State == upgrade.TaskRunning && t.Task.WorkflowID == l.nextReport.From {
			tasks = append(tasks, t.Task)
		}
	}
	return tasks
}

// publish records a change of a task for the next report, and updates this workflow's page in the web UI.
func (l *parentLink) publish(ctx workflow.Context, t *task, kind changeKind) {
	t.Revision++
	t.trace.RecordChanges(ctx, t.Task, t.Revision)
	if !slices.Contains(l.changed, t) {
		l.changed = append(l.changed, t)
	}
	if kind == finalChange {
		l.endedTasks++
	}
	// The first change is always reported, so that a reader of the status knows which workflow to query for the rest.
	isFirstChange := t == l.tasks[0] && t.Revision == 1
	if l.ReportEvery == 0 || t.IsClusterTask || isFirstChange || kind == urgentChange {
		l.reportDue = true
	} else if kind == finalChange {
		l.reportDue = l.reportDue || l.endedTasks%l.ReportEvery == 0 || l.nextReport.AllStarted || l.inCanary()
	}

	page := ""
	for _, task := range l.runningTasks() {
		if len(page) < maxDetailBytes {
			page += describeTask(ctx, task)
		}
	}
	workflow.SetCurrentDetails(ctx, page)
}

func (l *parentLink) inCanary() bool { return l.Request.Canary > 0 && !l.control.Approved }

// pauseInEffect reports whether no activity is running that could start something in spite of a pause.
func (l *parentLink) pauseInEffect() bool { return !l.control.Paused || l.unpausedActivities == 0 }

// reportLoop sends one report at a time, so that the reports arrive in order and a burst of changes needs few reports.
func (l *parentLink) reportLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool {
			pauseUnconfirmed := l.control.Paused && l.pauseInEffect() && l.nextReport.AppliedRevision < l.control.Revision
			return l.reportDue || pauseUnconfirmed
		})
		if l.pauseInEffect() {
			l.nextReport.AppliedRevision = l.control.Revision
		}
		update := l.nextReport
		for _, t := range l.changed {
			update.Entries = append(update.Entries, l.abridge(t.taskEntry))
		}
		l.changed, l.reportDue, l.sending = nil, false, true
		name := model.ReportSignal
		if l.NamesReports && namesReports(ctx) {
			name = update.signalName()
		}
		_ = workflow.SignalExternalWorkflow(ctx, l.TopWorkflow, "", name, update).Get(ctx, nil) // if the top workflow has ended, this one will too
		l.sending = false
	}
}

// abridge shortens a node's entry in a large pool, to keep the status small. The full record stays in this workflow's history.
func (l *parentLink) abridge(e taskEntry) taskEntry {
	switch {
	case l.ReportEvery == 0 || e.IsClusterTask:
	case e.Task.State == upgrade.TaskRunning:
		e.Task.Steps, e.Task.Ahead, e.Task.Proofs = e.Task.Steps[max(0, len(e.Task.Steps)-1):], nil, nil
	default:
		t := e.Task
		e.Task = upgrade.Task{Name: t.Name, State: t.State, Why: t.Why, NewMachine: t.NewMachine, Upgraded: t.Upgraded, Notes: t.Notes}
	}
	return e
}

// finish sends the last report, waits until it has arrived, and returns the result of the workflow.
func (l *parentLink) finish(ctx workflow.Context, result ChildResult, err error) (ChildResult, error) {
	l.nextReport.Ended, l.nextReport.Unavailable, l.reportDue = true, nil, true
	awaitWithoutCancel(ctx, func() bool { return !l.reportDue && !l.sending })
	return childOutcome(result, err)
}
