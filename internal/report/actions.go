package report

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	historypb "go.temporal.io/api/history/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Action is something that a person or a program did to the run. Some JSON names differ from their fields' names,
// because the JSON names are already released and must not change.
type Action struct {
	// Action is upgrade.ActionStart, ActionCancel, ActionTerminate, or the name of a signal.
	Action string    `json:"action"`
	At     time.Time `json:"at"`
	// By is the name that the sender gave. If the sender gave none, it is the identity of the sender's Temporal client.
	By string `json:"by,omitempty"`
	// Verified is true if the name in By can be trusted, because one of the run's workers recorded it. A worker does so
	// on behalf of an HTTP API caller, the guard or a lifecycle hook.
	Verified bool `json:"checked"`
	// Node is the node that a node-done or rebuild signal names. Dead is true if the sender declared that the node's
	// machine is permanently off.
	Node string `json:"node,omitempty"`
	Dead bool   `json:"dead,omitempty"`
	// Reason is the reason that the sender gave for cancelling or terminating the workflow.
	Reason string `json:"reason,omitempty"`
	// Ignored is true for an approve or node-done signal that the run was not waiting for. Unprocessed is true if no
	// worker has processed the signal yet.
	Ignored     bool `json:"ignored,omitempty"`
	Unprocessed bool `json:"unread,omitempty"`
}

// The actions that Temporal carries out itself, as opposed to signals.
const (
	ActionCancel    = "cancel"
	ActionTerminate = "terminate"
)

var userSignals = []string{
	upgrade.SignalPause, upgrade.SignalResume, upgrade.SignalApprove, upgrade.SignalAbort,
	upgrade.SignalNodeDone, upgrade.SignalRebuild, upgrade.SignalRemoveGhosts,
}

// commandLineSuffix is at the end of every user name that the decant command records. Such a name never counts as
// verified. The suffix must be checked because a command with --local runs its own worker, and so has a worker's
// Temporal identity.
const commandLineSuffix = " (command line)"

// actionsOf lists what people and programs did to the run. It reads the history events, because the status keeps only a
// limited number of signals, and only the signals that took effect.
func actionsOf(h Histories, root *rootRecord) []Action {
	workers := workerIdentities(h)
	withSender := func(action Action, name, identity string) Action {
		action.By, action.Verified = cmp.Or(name, identity), name != "" && workers[identity] && !strings.HasSuffix(name, commandLineSuffix)
		return action
	}
	start := h.root[0].start()
	startedBy, _ := decodeUserInput(start.GetMemo().GetFields()[upgrade.MemoStartedBy]).(string)
	actions := []Action{withSender(Action{Action: upgrade.ActionStart, At: root.span.From}, startedBy, start.GetIdentity())}
	for _, run := range h.root {
		effects := signalEffectsOf(run, root.waits)
		for i, event := range run {
			if signal := event.GetWorkflowExecutionSignaledEventAttributes(); slices.Contains(userSignals, signal.GetSignalName()) {
				action, name := readSignal(event)
				effects.classify(&action, run[i:])
				actions = append(actions, withSender(action, name, signal.GetIdentity()))
			} else if cancel := event.GetWorkflowExecutionCancelRequestedEventAttributes(); cancel != nil {
				actions = append(actions, Action{Action: ActionCancel, At: timeOf(event), By: cancel.GetIdentity(), Reason: cancel.GetCause()})
			} else if end := event.GetWorkflowExecutionTerminatedEventAttributes(); end != nil {
				actions = append(actions, Action{Action: ActionTerminate, At: timeOf(event), By: end.GetIdentity(), Reason: end.GetReason()})
			}
		}
	}
	for _, action := range cmp.Or(root.status, &upgrade.Status{}).Actions {
		isSameAction := func(a Action) bool { return a.Action == action.Action && a.By == action.By }
		// In an upgrade that a drain triggered, uncordoning the node acts like a signal. If the workflow noticed the
		// uncordon by itself, the history has no signal, so the action is taken from the status.
		if action.By == upgrade.ByUncordon && !slices.ContainsFunc(actions, isSameAction) {
			actions = append(actions, Action{Action: action.Action, At: action.At.UTC(), By: action.By})
		}
	}
	slices.SortStableFunc(actions, func(a, b Action) int { return a.At.Compare(b.At) })
	return actions
}

// workerIdentities returns the Temporal identities of the workers that took part in the run. A worker's HTTP API sends
// its signals under the worker's identity.
func workerIdentities(h Histories) map[string]bool {
	workers := map[string]bool{}
	for _, run := range slices.Concat(h.root, h.children) {
		for _, event := range run {
			workers[event.GetWorkflowTaskStartedEventAttributes().GetIdentity()+event.GetActivityTaskStartedEventAttributes().GetIdentity()] = true
		}
	}
	delete(workers, "")
	return workers
}

// decodeUserInput decodes a payload that a person sent, which may hold any JSON value.
func decodeUserInput(payload *commonpb.Payload) (value any) {
	_ = json.Unmarshal(payload.GetData(), &value) // like the workflow, treat malformed input as no input
	return value
}

func readSignal(event *historypb.HistoryEvent) (action Action, sender string) {
	signal := event.GetWorkflowExecutionSignaledEventAttributes()
	action = Action{Action: signal.GetSignalName(), At: timeOf(event)}
	argument := decodeUserInput(payloadAt(signal.GetInput(), 0))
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

// signalEffects works out whether a user's approve or node-done signal took effect. Its evidence is the signals that
// the root workflow then sent to its children, and the periods in which the run awaited approval.
type signalEffects struct {
	waits []Wait
	// approvalWorkflowTask is the Temporal workflow task that first forwarded an approval to a child.
	// doneNodesByWorkflowTask lists the nodes for which each workflow task forwarded node-done. Both identify a
	// workflow task by the id of its WorkflowTaskCompleted event.
	approvalWorkflowTask    int64
	doneNodesByWorkflowTask map[int64][]string
	isAlreadyApproved       bool
}

func signalEffectsOf(run history, waits []Wait) *signalEffects {
	e := &signalEffects{waits: waits, doneNodesByWorkflowTask: map[int64][]string{}}
	for _, event := range run {
		sent := event.GetSignalExternalWorkflowExecutionInitiatedEventAttributes()
		workflowTask := sent.GetWorkflowTaskCompletedEventId()
		switch argument := decodeUserInput(payloadAt(sent.GetInput(), 0)).(type) {
		case string:
			e.doneNodesByWorkflowTask[workflowTask] = append(e.doneNodesByWorkflowTask[workflowTask], argument)
		case map[string]any:
			if argument["approved"] == true {
				e.approvalWorkflowTask = cmp.Or(e.approvalWorkflowTask, workflowTask)
			}
		}
	}
	return e
}

// classify sets the action's Unprocessed or Ignored, if either applies. For a node-done signal that named no node, it
// also fills in the node. eventsFromSignal is the rest of the history, beginning with the action's signal.
func (e *signalEffects) classify(action *Action, eventsFromSignal history) {
	// The workflow reads a signal in the first workflow task that starts after the signal has arrived.
	workflowTask, completed := lists.Find(eventsFromSignal, func(event *historypb.HistoryEvent) bool {
		return event.GetWorkflowTaskCompletedEventAttributes().GetStartedEventId() > eventsFromSignal[0].GetEventId()
	})
	switch {
	case !completed:
		action.Unprocessed = true
	case action.Action == upgrade.SignalApprove:
		awaited := slices.ContainsFunc(e.waits, func(wait Wait) bool {
			return wait.Phase == upgrade.PhaseAwaitingApproval && wait.From.Before(action.At) && !wait.Until.Before(action.At)
		})
		action.Ignored = e.isAlreadyApproved || !awaited && e.approvalWorkflowTask != workflowTask.GetEventId()
		e.isAlreadyApproved = e.isAlreadyApproved || !action.Ignored
	case action.Action == upgrade.SignalNodeDone:
		nodes := e.doneNodesByWorkflowTask[workflowTask.GetEventId()]
		if action.Node == "" && len(nodes) > 0 {
			action.Node = nodes[0]
		}
		action.Ignored = !slices.Contains(nodes, action.Node)
	}
}
