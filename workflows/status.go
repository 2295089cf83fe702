package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/telemetry/tracing"
	"github.com/decant/decant/upgrade"
)

// These limit what the record of people's actions adds to the status.
const (
	maxActions      = 100
	maxSenderLength = 200
)

// statusTracker keeps the status of a top workflow, and everything derived from it: the web UI, the memo and the notifications.
type statusTracker struct {
	status upgrade.Status
	// currentWork is what the top workflow itself is doing, and ownWait is what that work is waiting for.
	currentWork string
	ownWait     upgrade.Wait
	// taskRevisions and taskIndexes map a task's key to its latest revision, and to its index in status.Nodes or
	// status.Clusters.
	taskRevisions map[string]int
	taskIndexes   map[string]int
	// headline is the label on the web UI's timeline, and memo is the summary in the workflow's memo, as last written
	// to the history.
	headline string
	memo     upgrade.Summary
	notifier notifier
	trace    *tracing.TaskRecorder
	// plannedFirstNode is the node with members that the approved plan upgrades first. A note says so if the run begins
	// with a different one. The field is cleared once any node with members has begun.
	plannedFirstNode string
	// work and log are the inputs of the time remaining. work is nil until the plan is made.
	work *progress.Work
	log  progress.Log
	// finalMessage, if set, replaces the status's usual last message. A removal of ghost brokers sets it, because that
	// run upgrades no nodes.
	finalMessage func(upgrade.Status) string
}

func newStatusTracker(ctx workflow.Context) *statusTracker {
	info := workflow.GetInfo(ctx)
	s := &statusTracker{
		status:        upgrade.Status{ID: info.WorkflowExecution.ID, Phase: upgrade.PhaseRunning, StartedAt: info.WorkflowStartTime},
		taskRevisions: map[string]int{}, taskIndexes: map[string]int{},
	}
	s.status.Nodes = []upgrade.Task{} // so that the JSON has a list, and not null
	s.status.Actions = []upgrade.Action{{Action: upgrade.ActionStart, By: startedBy(info), At: info.WorkflowStartTime}}
	s.status.TraceID, s.trace = tracing.TraceID(ctx), tracing.NewTaskRecorder(ctx, "", upgrade.Task{Name: "upgrade"}, false)
	tracing.RecordUpgradeEvent(ctx, "Began the upgrade.", "by", startedBy(info))
	return s
}

func startedBy(info *workflow.Info) (by string) {
	if memo := info.Memo.GetFields()[upgrade.MemoStartedBy]; memo != nil {
		//workflowcheck:ignore a string decodes the same way every time
		_ = json.Unmarshal(memo.GetData(), &by) // anything but a string leaves the name empty
	}
	return fmt.Sprintf("%.*s", maxSenderLength, by)
}

// recordAction adds a person's action to the status. When the list is full, it drops the oldest action, but always
// keeps the start, the first approval and the first abort.
func (s *statusTracker) recordAction(ctx workflow.Context, action, by string) {
	actions := s.status.Actions
	if len(actions) >= maxActions {
		oldest := slices.IndexFunc(actions, func(a upgrade.Action) bool {
			mustKeep := a.Action == upgrade.ActionStart || a.Action == upgrade.SignalApprove || a.Action == upgrade.SignalAbort
			first := slices.IndexFunc(actions, func(other upgrade.Action) bool { return other.Action == a.Action })
			return !mustKeep || a != actions[first]
		})
		oldest = max(oldest, 1)
		actions = slices.Delete(actions, oldest, oldest+1)
	}
	by = fmt.Sprintf("%.*s", maxSenderLength, by)
	s.status.Actions = append(actions, upgrade.Action{Action: action, By: by, At: workflow.Now(ctx)})
	tracing.RecordUpgradeEvent(ctx, "Took a signal.", "signal", action, "by", by)
}

// setPlannedNodes puts the plan's nodes in the status, replacing the nodes of any earlier plan.
func (top *topWorkflow) setPlannedNodes(ctx workflow.Context, planned upgrade.Plan) {
	top.estimateFromPlan(ctx)
	s := top.statusTracker
	s.status.Nodes = []upgrade.Task{}
	add := func(task upgrade.Task) {
		s.taskIndexes[task.Name] = len(s.status.Nodes)
		s.status.Nodes = append(s.status.Nodes, task)
	}
	_, s.plannedFirstNode = plan.SplitFingerprint(s.status.Request.PlanFingerprint)
	if s.plannedFirstNode == "" {
		_, s.plannedFirstNode = plan.SplitFingerprint(planned.Fingerprint)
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
	tracing.RecordUpgradeEvent(ctx, "Planned the upgrade.", "targets", s.status.Request.Targets(), "nodes", strconv.Itoa(len(planned.Nodes)))
	s.refresh(ctx)
}

// showCurrentWork shows what the top workflow itself is doing.
func (s *statusTracker) showCurrentWork(ctx workflow.Context, doing string) {
	s.currentWork = doing
	s.setWait(ctx, upgrade.Wait{})
}

func (s *statusTracker) setWait(ctx workflow.Context, wait upgrade.Wait) {
	s.ownWait = wait
	s.trace.RecordChanges(ctx, upgrade.Task{Name: "upgrade", Wait: wait}, 0)
	s.refresh(ctx)
}

// raiseAlarm adds an alarm to the status, unless the status has an alarm of that kind already.
func (s *statusTracker) raiseAlarm(ctx workflow.Context, kind upgrade.AlarmKind, message string) {
	if slices.ContainsFunc(s.status.Alarms, func(alarm upgrade.Alarm) bool { return alarm.Kind == kind }) {
		return
	}
	workflow.GetLogger(ctx).Error("ALARM: "+message+".", "kind", kind)
	s.status.Alarms = append(s.status.Alarms, upgrade.Alarm{Kind: kind, Message: message, At: workflow.Now(ctx)})
	s.refresh(ctx)
}

// applyEntry puts a reported task in the status, unless a later revision of the task has arrived first.
func (s *statusTracker) applyEntry(e taskEntry) (accepted bool) {
	hasNothingToShow := e.IsClusterTask && len(e.Task.Steps)+len(e.Task.Notes) == 0
	if e.Revision <= s.taskRevisions[e.key()] || hasNothingToShow {
		return false
	}
	s.taskRevisions[e.key()] = e.Revision
	tasks := &s.status.Nodes
	if e.IsClusterTask {
		tasks = &s.status.Clusters
	}
	if index, known := s.taskIndexes[e.key()]; known {
		(*tasks)[index] = e.Task
	} else {
		s.taskIndexes[e.key()], *tasks = len(*tasks), append(*tasks, e.Task)
	}
	s.logEntry(e)
	if s.plannedFirstNode != "" && len(e.Task.Members) > 0 && e.Task.State == upgrade.TaskRunning {
		if e.Task.Name != s.plannedFirstNode {
			s.status.Notes = append(s.status.Notes, fmt.Sprintf("The plan began with %s, but the run has begun with %s. Each wave is decided again "+
				"when it starts, and a leader, a blocker or a node has changed since the plan.", s.plannedFirstNode, e.Task.Name))
		}
		s.plannedFirstNode = ""
	}
	s.status.Notes = lists.AppendNew(s.status.Notes, e.Task.Notes...)
	return true
}

func (s *statusTracker) nodesIn(states ...upgrade.TaskState) []upgrade.Task {
	return lists.Filter(s.status.Nodes, func(node upgrade.Task) bool { return slices.Contains(states, node.State) })
}

// refresh updates the status, the notifications, the web UI and the memo.
func (s *statusTracker) refresh(ctx workflow.Context) {
	if !s.status.Phase.Ended() {
		own := upgrade.Wait{WaitingFor: s.currentWork, Blockers: s.ownWait.Blockers}
		if s.ownWait.WaitingFor != "" && len(own.Blockers) == 0 {
			own.WaitingFor += ": waiting for " + s.ownWait.WaitingFor
		}
		s.status.RollUp(own)
	}
	estimate := s.estimate(s.log, workflow.Now(ctx))
	s.status.TimeRemaining, s.status.TimeRemainingAssumed = estimate.TimeRemaining, estimate.Assumed
	s.status.BlockedSince = blockedSince(s.status, workflow.Now(ctx))
	s.notifier.observe(ctx, s.status)
	workflow.SetCurrentDetails(ctx, describeUpgrade(ctx, s.status))
	// The side effect exists only for its marker, whose summary is shown on the web UI's timeline.
	if headline := describeHeadline(s.status); headline != s.headline {
		s.headline = headline
		workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: headline}, func(workflow.Context) any { return headline })
	}
	if summary := s.status.Summary(); summary != s.memo {
		if summary.Phase != s.memo.Phase && s.memo.Phase != "" {
			tracing.RecordUpgradeEvent(ctx, "The upgrade is in a new phase.", "phase", string(summary.Phase), "why", s.status.Message)
		}
		s.memo = summary
		if err := workflow.UpsertMemo(ctx, map[string]any{upgrade.MemoSummary: summary}); err != nil {
			workflow.GetLogger(ctx).Warn("Could not update the memo.", "error", err)
		}
	}
}

// blockedSince returns, for each reason that blocks the upgrade now, the time at which that reason began to block it.
func blockedSince(status upgrade.Status, now time.Time) map[upgrade.Reason]time.Time {
	if len(status.Blockers) == 0 || status.Phase.Ended() {
		return nil
	}
	times := map[upgrade.Reason]time.Time{}
	for _, blocker := range status.Blockers {
		times[blocker.Reason] = cmp.Or(status.BlockedSince[blocker.Reason], now)
	}
	return times
}

// finish ends the top workflow. The final status is the workflow's result, or else the details of its error.
func (s *statusTracker) finish(work workflow.Context, err error) (upgrade.Status, error) {
	status := &s.status
	status.Phase, status.FinishedAt = upgrade.PhaseSucceeded, workflow.Now(work)
	status.Aborting, status.Pausing, status.Paused, status.AwaitingApproval = false, false, false, false
	status.Blockers, status.BlockedSince, status.Progress, status.AwaitingNodes = nil, nil, nil, nil
	done, total := status.Summary().NodesDone, status.Summary().NodesTotal
	switch {
	case temporal.IsCanceledError(err):
		if done > 0 && done == total {
			status.Abort = upgrade.AbortRolledForward
		}
		status.Phase, status.Abort = upgrade.PhaseAborted, cmp.Or(status.Abort, upgrade.AbortRolledBack)
		status.Message = fmt.Sprintf("%s; %d of %d nodes were upgraded", describeAbort(status.Abort), done, total)
	case err != nil:
		status.Phase, status.Message = upgrade.PhaseFailed, causeOf(err)
		err = temporal.NewNonRetryableApplicationError(status.Message, failureType(err), nil, *status)
	case status.Plan != nil && status.Plan.Blocked():
		status.Blockers, status.Message = status.Plan.Blockers, "dry run: the plan is blocked; nothing was changed"
	case status.Plan != nil:
		status.Message = "dry run: nothing was changed"
	case len(status.Nodes) == 0:
		status.Message = "cleaned up"
	default:
		status.Message = fmt.Sprintf("%d of %d nodes upgraded", done, total)
		if skipped := len(status.Nodes) - total; skipped > 0 {
			status.Message += fmt.Sprintf(", and %d skipped", skipped)
		}
	}
	if s.finalMessage != nil && status.Phase != upgrade.PhaseFailed {
		status.Message = s.finalMessage(*status)
	}
	if status.Phase == upgrade.PhaseAborted {
		err = temporal.NewCanceledError(*status)
	}
	s.refresh(work)
	s.notifier.close(work, *status)
	return *status, err
}

func describeAbort(outcome upgrade.AbortOutcome) string {
	if outcome == upgrade.AbortRolledForward {
		return "aborted after the point of no return: the lost disks or machines were replaced, and Decant's other changes were undone"
	}
	return "aborted before the point of no return: the nodes in progress kept their data, and Decant's changes to them were undone"
}
