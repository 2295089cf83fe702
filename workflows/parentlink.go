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

var ownSignal = workflow.SignalChannelOptions{Description: "Sent by Decant's own workflows; not for people."}

// control is what people have asked of the upgrade, as the top workflow passes it on.
type control struct {
	// Serial counts the pauses, resumes, approvals and rebuilds. Sent orders the signals to one workflow.
	Serial   int            `json:"serial,omitempty"`
	Sent     int            `json:"sent,omitempty"`
	Paused   bool           `json:"paused,omitempty"`
	Resumes  int            `json:"resumes,omitempty"`
	Approved bool           `json:"approved,omitempty"`
	Rebuilds model.Rebuilds `json:"rebuilds,omitzero"`
	// Busy are the nodes that earlier batches still have out of service.
	Busy []model.PoolNode `json:"busy,omitempty"`
}

// report is a child workflow's news.
type report struct {
	From    string  `json:"from"`
	Entries []entry `json:"entries,omitempty"`
	// Heard is the serial of the last control that has taken effect there.
	Heard int `json:"heard,omitempty"`
	// Dispatched is true once a batch has started all its nodes, and Out are those that are not back.
	Dispatched bool             `json:"dispatched,omitempty"`
	Out        []model.PoolNode `json:"out,omitempty"`
	Ended      bool             `json:"ended,omitempty"`
}

// weight is how soon a change must be reported.
type weight int

const (
	routine weight = iota
	final
	urgent
)

// parentLink is a child workflow's link to the top one: it takes in what people ask, and sends out what its tasks do.
type parentLink struct {
	Assignment
	callState
	endings        int
	tasks, changed []*task
	pending        report
	due, sending   bool
	nodesDone      []string
}

func newParentLink(ctx workflow.Context, assignment Assignment) *parentLink {
	l := &parentLink{Assignment: assignment, callState: callState{control: assignment.Control, namesLosses: assignment.NamesLosses}, due: true}
	l.control.Sent, l.lineage = 0, lineageOf(ctx, assignment.Ancestors)
	l.pending = report{From: workflow.GetInfo(ctx).WorkflowExecution.ID, Heard: l.control.Serial}
	onSignal(ctx, signalControl, ownSignal, func(next control) {
		if next.Sent > l.control.Sent && next.Serial >= l.control.Serial {
			l.control = next
		}
	})
	onSignal(ctx, upgrade.SignalNodeDone, ownSignal, func(node string) { l.nodesDone = append(l.nodesDone, node) })
	workflow.Go(uninterruptible(ctx), l.keepReporting)
	if err := workflow.SetQueryHandler(ctx, upgrade.QueryTasks, func() ([]upgrade.Task, error) { return l.inWork(), nil }); err != nil {
		workflow.GetLogger(ctx).Warn("Cannot answer the tasks query.", "error", err)
	}
	return l
}

// onSignal handles every signal of a name from now on, after an abort too.
func onSignal[T any](ctx workflow.Context, name string, options workflow.SignalChannelOptions, handle func(T)) {
	channel := workflow.GetSignalChannelWithOptions(ctx, name, options)
	workflow.Go(uninterruptible(ctx), func(ctx workflow.Context) {
		for {
			var value T
			channel.Receive(ctx, &value)
			handle(value)
		}
	})
}

// newTask makes a task this workflow's.
func (l *parentLink) newTask(ctx workflow.Context, e entry) *task {
	execution := workflow.GetInfo(ctx).WorkflowExecution
	e.Task.WorkflowID, e.Task.RunID, e.Task.Activity = execution.ID, execution.RunID, e.Task.Name+"#"
	t := &task{entry: e, parent: l, trace: tracing.NewTaskRecorder(ctx, l.Owner.Run+" "+e.key(), e.Task, !e.OfGroup)}
	t.runner = &runner{callState: &l.callState, owner: l.Owner, name: e.Task.Name, onWait: t.setWait}
	l.tasks = append(l.tasks, t)
	return t
}

func (l *parentLink) inWork() []upgrade.Task {
	tasks := []upgrade.Task{}
	for _, t := range l.tasks {
		if t.Task.State == upgrade.TaskRunning && t.Task.WorkflowID == l.pending.From {
			tasks = append(tasks, t.Task)
		}
	}
	return tasks
}

func (l *parentLink) publish(ctx workflow.Context, t *task, w weight) {
	t.Serial++
	t.trace.RecordChanges(ctx, t.Task, t.Serial)
	if !slices.Contains(l.changed, t) {
		l.changed = append(l.changed, t)
	}
	if w == final {
		l.endings++
	}
	// The first of a batch's changes is reported in any case, so that a reader of the status knows whom to ask for the rest.
	l.due = l.due || l.ReportEvery == 0 || t.OfGroup || t == l.tasks[0] && t.Serial == 1 || w == urgent || w == final && (l.endings%l.ReportEvery == 0 || l.pending.Dispatched || l.inCanary())

	page := ""
	for _, task := range l.inWork() {
		if len(page) < maxDetailBytes {
			page += describeTask(ctx, task)
		}
	}
	workflow.SetCurrentDetails(ctx, page)
}

func (l *parentLink) inCanary() bool { return l.Request.Canary > 0 && !l.control.Approved }

// pauseInEffect is true once no activity runs that could start something in spite of a pause.
func (l *parentLink) pauseInEffect() bool { return !l.control.Paused || l.unpausedActivities == 0 }

// keepReporting has one report on its way at a time, so that they arrive in order and a burst of changes makes few.
func (l *parentLink) keepReporting(ctx workflow.Context) {
	for {
		awaitAnyway(ctx, func() bool {
			return l.due || l.control.Paused && l.pauseInEffect() && l.pending.Heard < l.control.Serial
		})
		if l.pauseInEffect() {
			l.pending.Heard = l.control.Serial
		}
		news := l.pending
		for _, t := range l.changed {
			news.Entries = append(news.Entries, l.brief(t.entry))
		}
		l.changed, l.due, l.sending = nil, false, true
		name := model.ReportSignal
		if l.NamesReports && namesReports(ctx) {
			name = news.signalName()
		}
		_ = workflow.SignalExternalWorkflow(ctx, l.TopWorkflow, "", name, news).Get(ctx, nil) // if the top has ended, so will this workflow
		l.sending = false
	}
}

// brief keeps a large pool's status small. The whole record stays in this workflow's history.
func (l *parentLink) brief(e entry) entry {
	switch {
	case l.ReportEvery == 0 || e.OfGroup:
	case e.Task.State == upgrade.TaskRunning:
		e.Task.Steps, e.Task.Ahead, e.Task.Proofs = e.Task.Steps[max(0, len(e.Task.Steps)-1):], nil, nil
	default:
		t := e.Task
		e.Task = upgrade.Task{Name: t.Name, State: t.State, Why: t.Why, NewMachine: t.NewMachine, Upgraded: t.Upgraded, Notes: t.Notes}
	}
	return e
}

// finish sends the last report, and closes the workflow once that has arrived.
func (l *parentLink) finish(ctx workflow.Context, result Result, err error) (Result, error) {
	l.pending.Ended, l.pending.Out, l.due = true, nil, true
	awaitAnyway(ctx, func() bool { return !l.due && !l.sending })
	return ending(result, err)
}
