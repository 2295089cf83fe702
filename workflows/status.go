package workflows

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/upgrade"
)

// These bound what the record of people's actions adds to the status.
const (
	maxActions    = 100
	maxNameLength = 200
)

// statusTracker is the upgrade as people see it: its status, and its page in the web UI.
type statusTracker struct {
	status upgrade.Status
	// doing is what the upgrade itself is at, and own is what holds that up.
	doing string
	own   upgrade.Wait
	// serials and places say, by a task's key, which report of it was the last and where it stands in the status.
	serials map[string]int
	places  map[string]int
	// headline and memo are as last recorded.
	headline string
	memo     upgrade.Summary
	notifier notifier
	trace    *tracing.TaskRecorder
	// firstNode is the first one with a member in the plan that was approved, until such a node has begun.
	firstNode string
	// epilogue, if set, words the end of a run that is about no nodes.
	finalMessage func(upgrade.Status) string
}

func newStatusTracker(ctx workflow.Context) *statusTracker {
	info := workflow.GetInfo(ctx)
	b := &statusTracker{
		status:  upgrade.Status{ID: info.WorkflowExecution.ID, Phase: upgrade.PhaseRunning, StartedAt: info.WorkflowStartTime, Nodes: []upgrade.Task{}},
		serials: map[string]int{}, places: map[string]int{},
	}
	b.status.Actions = []upgrade.Action{{Action: upgrade.ActionStart, By: startedBy(info), At: info.WorkflowStartTime}}
	b.status.TraceID, b.trace = tracing.TraceID(ctx), tracing.NewTaskRecorder(ctx, "", upgrade.Task{Name: "upgrade"}, false)
	tracing.RecordUpgradeEvent(ctx, "Began the upgrade.", "by", startedBy(info))
	return b
}

func startedBy(info *workflow.Info) (by string) {
	if memo := info.Memo.GetFields()[upgrade.MemoStartedBy]; memo != nil {
		//workflowcheck:ignore a string decodes the same way every time
		_ = json.Unmarshal(memo.GetData(), &by) // anything but a name leaves the starter unnamed
	}
	return fmt.Sprintf("%.*s", maxNameLength, by)
}

// record keeps the start, the first approval and the first abort, however often a pipeline pauses, resumes or says node-done.
func (b *statusTracker) record(ctx workflow.Context, action, by string) {
	actions := b.status.Actions
	if len(actions) >= maxActions {
		oldest := slices.IndexFunc(actions, func(a upgrade.Action) bool {
			decisive := a.Action == upgrade.ActionStart || a.Action == upgrade.SignalApprove || a.Action == upgrade.SignalAbort
			return !decisive || a != actions[slices.IndexFunc(actions, func(first upgrade.Action) bool { return first.Action == a.Action })]
		})
		oldest = max(oldest, 1)
		actions = slices.Delete(actions, oldest, oldest+1)
	}
	b.status.Actions = append(actions, upgrade.Action{Action: action, By: fmt.Sprintf("%.*s", maxNameLength, by), At: workflow.Now(ctx)})
	tracing.RecordUpgradeEvent(ctx, "Took a signal.", "signal", action, "by", fmt.Sprintf("%.*s", maxNameLength, by))
}

// setPlannedNodes puts the planned nodes on the board, in place of those of an earlier plan.
func (b *statusTracker) setPlannedNodes(ctx workflow.Context, planned upgrade.Plan) {
	b.status.Nodes = []upgrade.Task{}
	add := func(task upgrade.Task) {
		b.places[task.Name] = len(b.status.Nodes)
		b.status.Nodes = append(b.status.Nodes, task)
	}
	_, b.firstNode = plan.SplitFingerprint(b.status.Request.PlanFingerprint)
	if b.firstNode == "" {
		_, b.firstNode = plan.SplitFingerprint(planned.Fingerprint)
	}
	for _, name := range planned.Skipped {
		add(upgrade.Task{Name: name, State: upgrade.TaskSkipped, Why: model.SkipUpgraded})
	}
	for _, node := range planned.Nodes {
		if len(planned.Nodes) > upgrade.LargePool {
			node.Steps = nil
		}
		add(upgrade.Task{Name: node.Name, State: upgrade.TaskPending, Ahead: node.Steps})
	}
	tracing.RecordUpgradeEvent(ctx, "Planned the upgrade.", "targets", b.status.Request.Targets(), "nodes", strconv.Itoa(len(planned.Nodes)))
	b.refresh(ctx)
}

func (b *statusTracker) announce(ctx workflow.Context, doing string) {
	b.doing = doing
	b.setWait(ctx, upgrade.Wait{})
}

func (b *statusTracker) setWait(ctx workflow.Context, wait upgrade.Wait) {
	b.own = wait
	b.trace.RecordChanges(ctx, upgrade.Task{Name: "upgrade", Wait: wait}, 0)
	b.refresh(ctx)
}

// alarm raises each kind once.
func (b *statusTracker) alarm(ctx workflow.Context, kind upgrade.AlarmKind, message string) {
	if slices.ContainsFunc(b.status.Alarms, func(alarm upgrade.Alarm) bool { return alarm.Kind == kind }) {
		return
	}
	workflow.GetLogger(ctx).Error("ALARM: "+message+".", "kind", kind)
	b.status.Alarms = append(b.status.Alarms, upgrade.Alarm{Kind: kind, Message: message, At: workflow.Now(ctx)})
	b.refresh(ctx)
}

// applyReport puts a task's report on the board, unless a later one came first.
func (b *statusTracker) applyReport(e entry) (taken bool) {
	if e.Serial <= b.serials[e.key()] || e.OfGroup && len(e.Task.Steps)+len(e.Task.Notes) == 0 {
		return false
	}
	b.serials[e.key()] = e.Serial
	tasks := &b.status.Nodes
	if e.OfGroup {
		tasks = &b.status.Clusters
	}
	if place, placed := b.places[e.key()]; placed {
		(*tasks)[place] = e.Task
	} else {
		b.places[e.key()], *tasks = len(*tasks), append(*tasks, e.Task)
	}
	if b.firstNode != "" && len(e.Task.Members) > 0 && e.Task.State == upgrade.TaskRunning {
		if e.Task.Name != b.firstNode {
			b.status.Notes = append(b.status.Notes, fmt.Sprintf("The plan began with %s, and the run has begun with %s. Each wave is decided afresh, and a leader, a blocker or a node has changed since the plan.", b.firstNode, e.Task.Name))
		}
		b.firstNode = ""
	}
	for _, note := range e.Task.Notes {
		if !slices.Contains(b.status.Notes, note) {
			b.status.Notes = append(b.status.Notes, note)
		}
	}
	return true
}

// nodesIn lists the nodes in one of the given states.
func (b *statusTracker) nodesIn(states ...upgrade.TaskState) []upgrade.Task {
	var tasks []upgrade.Task
	for _, task := range b.status.Nodes {
		if slices.Contains(states, task.State) {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// refresh brings the status, the web UI and the listing up to date.
func (b *statusTracker) refresh(ctx workflow.Context) {
	if !b.status.Phase.Ended() {
		own := upgrade.Wait{WaitingFor: b.doing, Blockers: b.own.Blockers}
		if b.own.WaitingFor != "" && len(own.Blockers) == 0 {
			own.WaitingFor += ": waiting for " + b.own.WaitingFor
		}
		b.status.RollUp(own)
	}
	b.status.BlockedSince = blockedSince(b.status, workflow.Now(ctx))
	b.notifier.observe(ctx, b.status)
	workflow.SetCurrentDetails(ctx, describeUpgrade(ctx, b.status))
	// The UI opens on the timeline, where a signal shows only its name. A marker can have a label.
	if headline := describeHeadline(b.status); headline != b.headline {
		b.headline = headline
		workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: headline}, func(workflow.Context) any { return headline })
	}
	if summary := b.status.Summary(); summary != b.memo {
		if summary.Phase != b.memo.Phase && b.memo.Phase != "" {
			tracing.RecordUpgradeEvent(ctx, "The upgrade is in a new phase.", "phase", string(summary.Phase), "why", b.status.Message)
		}
		b.memo = summary
		if err := workflow.UpsertMemo(ctx, map[string]any{upgrade.MemoSummary: summary}); err != nil {
			workflow.GetLogger(ctx).Warn("Could not update the listing.", "error", err)
		}
	}
}
