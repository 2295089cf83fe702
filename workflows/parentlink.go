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
	signalControl = "control" // from the top, to any child
	signalReady   = "ready"   // from a node to its group: it wants to go out of service
	signalTurn    = "turn"    // the answer
)

var internalSignal = workflow.SignalChannelOptions{Description: "Sent by Decant's own workflows; not for people."}

// control is what people have asked of the upgrade, as the top workflow passes it on.
type control struct {
	// Revision counts the pauses, resumes, approvals and rebuilds. Sent orders the signals to one workflow.
	Revision int            `json:"serial,omitempty"`
	Sequence int            `json:"sent,omitempty"`
	Paused   bool           `json:"paused,omitempty"`
	Resumes  int            `json:"resumes,omitempty"`
	Approved bool           `json:"approved,omitempty"`
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// Unavailable are the nodes that earlier batches still have out of service.
	Unavailable []model.PoolNode `json:"busy,omitempty"`
}

// report is a child workflow's news.
type report struct {
	From    string      `json:"from"`
	Entries []taskEntry `json:"entries,omitempty"`
	// AppliedRevision is the serial of the last control that has taken effect there.
	AppliedRevision int `json:"heard,omitempty"`
	// AllStarted is true once a batch has started all its nodes, and Out are those that are not back.
	AllStarted  bool             `json:"dispatched,omitempty"`
	Unavailable []model.PoolNode `json:"out,omitempty"`
	Ended       bool             `json:"ended,omitempty"`
}

// changeKind is how soon a change must be reported.
type changeKind int

const (
	routineChange changeKind = iota
	finalChange
	urgentChange
)

// parentLink is a child workflow's link to the top one: it takes in what people ask, and sends out what its tasks do.
type parentLink struct {
	ChildInput
	sharedState
	endedTasks         int
	tasks, changed     []*task
	nextReport         report
	reportDue, sending bool
	nodesDone          []string
}

func newParentLink(ctx workflow.Context, input ChildInput) *parentLink {
	l := &parentLink{ChildInput: input, sharedState: sharedState{control: input.Control, namesLosses: input.NamesLosses}, reportDue: true}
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

// onSignal handles every signal of a name from now on, after an abort too.
func onSignal[T any](ctx workflow.Context, name string, options workflow.SignalChannelOptions, handle func(T)) {
	channel := workflow.GetSignalChannelWithOptions(ctx, name, options)
	workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
		for {
			var value T
			channel.Receive(ctx, &value)
			handle(value)
		}
	})
}

// newTask makes a task this workflow's.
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

func (l *parentLink) publish(ctx workflow.Context, t *task, w changeKind) {
	t.Revision++
	t.trace.RecordChanges(ctx, t.Task, t.Revision)
	if !slices.Contains(l.changed, t) {
		l.changed = append(l.changed, t)
	}
	if w == finalChange {
		l.endedTasks++
	}
	// The first of a batch's changes is reported in any case, so that a reader of the status knows whom to ask for the rest.
	l.reportDue = l.reportDue || l.ReportEvery == 0 || t.IsClusterTask || t == l.tasks[0] && t.Revision == 1 || w == urgentChange || w == finalChange && (l.endedTasks%l.ReportEvery == 0 || l.nextReport.AllStarted || l.inCanary())

	page := ""
	for _, task := range l.runningTasks() {
		if len(page) < maxDetailBytes {
			page += describeTask(ctx, task)
		}
	}
	workflow.SetCurrentDetails(ctx, page)
}

func (l *parentLink) inCanary() bool { return l.Request.Canary > 0 && !l.control.Approved }

// pauseInEffect is true once no activity runs that could start something in spite of a pause.
func (l *parentLink) pauseInEffect() bool { return !l.control.Paused || l.unpausedActivities == 0 }

// reportLoop has one report on its way at a time, so that they arrive in order and a burst of changes makes few.
func (l *parentLink) reportLoop(ctx workflow.Context) {
	for {
		awaitWithoutCancel(ctx, func() bool {
			return l.reportDue || l.control.Paused && l.pauseInEffect() && l.nextReport.AppliedRevision < l.control.Revision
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
		_ = workflow.SignalExternalWorkflow(ctx, l.TopWorkflow, "", name, update).Get(ctx, nil) // if the top has ended, so will this workflow
		l.sending = false
	}
}

// abridge keeps a large pool's status small. The whole record stays in this workflow's history.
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

// finish sends the last report, and closes the workflow once that has arrived.
func (l *parentLink) finish(ctx workflow.Context, result ChildResult, err error) (ChildResult, error) {
	l.nextReport.Ended, l.nextReport.Unavailable, l.reportDue = true, nil, true
	awaitWithoutCancel(ctx, func() bool { return !l.reportDue && !l.sending })
	return childOutcome(result, err)
}
