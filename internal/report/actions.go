package report

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/upgrade"
)

// Action is something that a person or a program did to the run.
type Action struct {
	// Action is upgrade.ActionStart, ActionCancel, ActionTerminate, or the name of a signal.
	Action string    `json:"action"`
	At     time.Time `json:"at"`
	// By is the name that the sender gave, or else what its Temporal client calls itself.
	By string `json:"by,omitempty"`
	// Checked is true if one of the run's workers gave the name: its API's caller, its guard, or a hook that it watches.
	Checked bool `json:"checked"`
	// Node is the one that a node-done or a rebuild names, and Dead the sender's word that its machine is off.
	Node string `json:"node,omitempty"`
	Dead bool   `json:"dead,omitempty"`
	// Reason is the sender's, for a cancel or a terminate.
	Reason string `json:"reason,omitempty"`
	// Ignored is true of an approve or a node-done that nothing was waiting for. Unread is true if no worker has read the signal.
	Ignored bool `json:"ignored,omitempty"`
	Unread  bool `json:"unread,omitempty"`
}

// The actions that go to Temporal itself.
const (
	ActionCancel    = "cancel"
	ActionTerminate = "terminate"
)

var peoplesSignals = []string{
	upgrade.SignalPause, upgrade.SignalResume, upgrade.SignalApprove, upgrade.SignalAbort, upgrade.SignalNodeDone, upgrade.SignalRebuild, upgrade.SignalRemoveGhosts,
}

// commandLine ends the names that the command line gives. With --local it is a worker too, and still checks nothing.
const commandLine = " (command line)"

// actionsOf reads the events, and not the status, which keeps only the signals that took effect, and only so many.
func actionsOf(h Histories, top *board) []Action {
	workers := workersOf(h)
	signed := func(action Action, name, identity string) Action {
		action.By, action.Checked = cmp.Or(name, identity), name != "" && workers[identity] && !strings.HasSuffix(name, commandLine)
		return action
	}
	start := h.own[0].start()
	starter, _ := loosely(start.GetMemo().GetFields()[upgrade.MemoStartedBy]).(string)
	actions := []Action{signed(Action{Action: upgrade.ActionStart, At: top.span.From}, starter, start.GetIdentity())}
	for _, run := range h.own {
		effects := effectsOf(run, top.waits)
		for i, event := range run {
			if signal := event.GetWorkflowExecutionSignaledEventAttributes(); slices.Contains(peoplesSignals, signal.GetSignalName()) {
				action, name := readSignal(event)
				effects.judge(&action, run[i:])
				actions = append(actions, signed(action, name, signal.GetIdentity()))
			} else if cancel := event.GetWorkflowExecutionCancelRequestedEventAttributes(); cancel != nil {
				actions = append(actions, Action{Action: ActionCancel, At: timeOf(event), By: cancel.GetIdentity(), Reason: cancel.GetCause()})
			} else if end := event.GetWorkflowExecutionTerminatedEventAttributes(); end != nil {
				actions = append(actions, Action{Action: ActionTerminate, At: timeOf(event), By: end.GetIdentity(), Reason: end.GetReason()})
			}
		}
	}
	for _, action := range cmp.Or(top.status, &upgrade.Status{}).Actions {
		sent := func(a Action) bool { return a.Action == action.Action && a.By == action.By }
		if action.By == upgrade.ByUncordon && !slices.ContainsFunc(actions, sent) { // the workflow saw that itself, so there is no signal
			actions = append(actions, Action{Action: action.Action, At: action.At.UTC(), By: action.By})
		}
	}
	slices.SortStableFunc(actions, func(a, b Action) int { return a.At.Compare(b.At) })
	return actions
}

// workersOf is the identities of the processes that worked on the run. A worker's API sends its signals under the same one.
func workersOf(h Histories) map[string]bool {
	workers := map[string]bool{}
	for _, run := range slices.Concat(h.own, h.children) {
		for _, event := range run {
			workers[event.GetWorkflowTaskStartedEventAttributes().GetIdentity()+event.GetActivityTaskStartedEventAttributes().GetIdentity()] = true
		}
	}
	delete(workers, "")
	return workers
}

// loosely decodes what a person sent, which may be anything.
func loosely(payload *commonpb.Payload) (value any) {
	_ = json.Unmarshal(payload.GetData(), &value) // as in the workflow, what is malformed names nothing
	return value
}

func readSignal(event *historypb.HistoryEvent) (action Action, sender string) {
	signal := event.GetWorkflowExecutionSignaledEventAttributes()
	action = Action{Action: signal.GetSignalName(), At: timeOf(event)}
	argument := loosely(nth(signal.GetInput(), 0))
	fields, isObject := argument.(map[string]any)
	if !isObject {
		fields = map[string]any{"node": argument}
	}
	if action.Action == upgrade.SignalNodeDone || action.Action == upgrade.SignalRebuild {
		action.Node, _ = fields["node"].(string)
		action.Dead, _ = fields["dead"].(bool)
	}
	sender, _ = fields["by"].(string)
	return action, sender
}

// effects tell whether a signal was heeded, by what the workflow task that read it went on to do.
type effects struct {
	waits []Wait
	// approvedBy is the task that first told a child of an approval, and passedOn has the nodes that each task said were done.
	approvedBy int64
	passedOn   map[int64][]string
	approved   bool
}

func effectsOf(run history, waits []Wait) *effects {
	e := &effects{waits: waits, passedOn: map[int64][]string{}}
	for _, event := range run {
		sent := event.GetSignalExternalWorkflowExecutionInitiatedEventAttributes()
		task := sent.GetWorkflowTaskCompletedEventId()
		switch argument := loosely(nth(sent.GetInput(), 0)).(type) {
		case string:
			e.passedOn[task] = append(e.passedOn[task], argument)
		case map[string]any:
			if argument["approved"] == true {
				e.approvedBy = cmp.Or(e.approvedBy, task)
			}
		}
	}
	return e
}

func (e *effects) judge(action *Action, since history) {
	task := readerOf(since)
	switch {
	case task == nil:
		action.Unread = true
	case action.Action == upgrade.SignalApprove:
		awaited := slices.ContainsFunc(e.waits, func(wait Wait) bool {
			return wait.Phase == upgrade.PhaseAwaitingApproval && wait.From.Before(action.At) && !wait.Until.Before(action.At)
		})
		action.Ignored = e.approved || !awaited && e.approvedBy != task.GetEventId()
		e.approved = e.approved || !action.Ignored
	case action.Action == upgrade.SignalNodeDone:
		nodes := e.passedOn[task.GetEventId()]
		if action.Node == "" && len(nodes) > 0 {
			action.Node = nodes[0]
		}
		action.Ignored = !slices.Contains(nodes, action.Node)
	}
}

// readerOf finds the end of the first workflow task that began after the first of the events.
func readerOf(since history) *historypb.HistoryEvent {
	for _, event := range since {
		if event.GetEventType() == enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED && event.GetWorkflowTaskCompletedEventAttributes().GetStartedEventId() > since[0].GetEventId() {
			return event
		}
	}
	return nil
}
