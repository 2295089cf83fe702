package tracing

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// TaskRecorder records the changes of one task as spans, log lines and Kubernetes Events. A task is an upgrade's work
// on one node or one cluster. A task can move between workflows, and each workflow has its own recorder for it. The
// methods of a nil TaskRecorder do nothing.
type TaskRecorder struct {
	workflow *workflowInterceptor
	// node is the node's name, or "" if the task is not for a node. key is unique to the task.
	node, key string
	lastSeen  upgrade.Task
	// stepSpan is the span of the step in progress, or nil.
	stepSpan trace.Span
	// revision is the number of the task's latest update, and eventCount is the number of Events recorded for that
	// update. Both are part of an Event's id.
	revision, eventCount int
}

// NewTaskRecorder returns a recorder that starts from the task's current state, and records only later changes. It
// returns nil if the worker lacks this package's interceptor. The key must be unique among all the tasks of all
// upgrades.
func NewTaskRecorder(ctx workflow.Context, key string, task upgrade.Task, isNode bool) *TaskRecorder {
	wf := interceptorFrom(ctx)
	if wf == nil {
		return nil
	}
	t := &TaskRecorder{workflow: wf, key: key}
	t.remember(task)
	if isNode {
		t.node = task.Name
	}
	if task.Activity != "" {
		wf.tasks[task.Activity] = t
	}
	return t
}

func (t *TaskRecorder) remember(task upgrade.Task) {
	t.lastSeen = task
	t.lastSeen.Steps = slices.Clone(task.Steps) // the workflow modifies the last step in place
}

func (t *TaskRecorder) location() location {
	return location{Upgrade: t.workflow.upgradeID, Node: t.node, Step: string(t.lastSeen.Current())}
}

// RecordChanges records what has changed in the task since the last call. revision is the number of the task's latest
// update. The numbering continues when the task moves to another workflow.
//
//workflowcheck:ignore it has no effect on the workflow
func (t *TaskRecorder) RecordChanges(ctx workflow.Context, task upgrade.Task, revision int) {
	if t == nil {
		return
	}
	if revision != t.revision {
		t.revision, t.eventCount = revision, 0
	}
	changes, movedToOtherWorkflow := taskChanges(t.lastSeen, task), task.WorkflowID != t.lastSeen.WorkflowID
	t.remember(task)
	for _, c := range changes {
		t.trace(ctx, c)
		t.log(ctx, c)
		t.emitEvent(ctx, c)
	}
	// Another workflow has taken over the task. That workflow cannot end the step's span, so the span ends here.
	if movedToOtherWorkflow && t.stepSpan != nil {
		t.workflow.endSpan(ctx, t.stepSpan, workflow.Now(ctx))
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) trace(ctx workflow.Context, c taskChange) {
	switch wf := t.workflow; {
	case c.startedStep != nil:
		loc := location{Upgrade: wf.upgradeID, Node: t.node, Step: string(c.startedStep.Step)}
		name, key := t.lastSeen.Name+": "+loc.Step, fmt.Sprint(t.key, t.revision)
		t.stepSpan = wf.startSpan(ctx, wf.span.SpanContext(), name, key, c.startedStep.StartedAt, loc.attributes()...)
	case c.endedStep == nil && t.stepSpan == nil:
		addSpanEvent(ctx, wf.span, c.logMessage, append([]string{"task", t.lastSeen.Name}, c.details...))
	case c.endedStep == nil:
		addSpanEvent(ctx, t.stepSpan, c.logMessage, c.details)
	case t.stepSpan != nil:
		wf.endSpan(ctx, t.stepSpan, c.endedStep.FinishedAt)
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) log(ctx workflow.Context, c taskChange) {
	fields := logFields("node", t.node)
	if t.node == "" {
		fields = logFields("task", t.lastSeen.Name)
	}
	if c.startedStep == nil && c.endedStep == nil {
		fields = append(fields, logFields("step", string(t.lastSeen.Current()))...)
	}
	fields = append(fields, logFields(c.details...)...)
	if c.warning {
		workflow.GetLogger(ctx).Warn(c.logMessage, fields...)
	} else {
		workflow.GetLogger(ctx).Info(c.logMessage, fields...)
	}
}

func (t *TaskRecorder) emitEvent(ctx workflow.Context, c taskChange) {
	if t.node == "" || c.eventReason == "" {
		return
	}
	at := workflow.Now(ctx)
	if c.startedStep != nil {
		at = c.startedStep.StartedAt
	}
	digest := sha256.Sum256([]byte(t.key))
	t.eventCount++
	t.workflow.queueEvent(ctx, c.event(t.location(), t.workflow.traceID(), fmt.Sprintf("%x-%05d-%03d", digest[:4], t.revision, t.eventCount), at))
}

// RecordUpgradeEvent records something about the whole upgrade in the log and on the workflow's span. The details are
// key-value pairs.
//
//workflowcheck:ignore it has no effect on the workflow
func RecordUpgradeEvent(ctx workflow.Context, message string, details ...string) {
	if wf := interceptorFrom(ctx); wf != nil {
		workflow.GetLogger(ctx).Info(message, logFields(details...)...)
		addSpanEvent(ctx, wf.span, message, details)
	}
}

// addSpanEvent adds an event to a span. A span keeps only its last 128 events.
func addSpanEvent(ctx workflow.Context, span trace.Span, message string, details []string) {
	span.AddEvent(message, trace.WithTimestamp(workflow.Now(ctx)), trace.WithAttributes(telemetry.Attributes(details...)...))
}

// taskChange is one change in a task's state, described for the log, the trace and the node's Events.
type taskChange struct {
	// logMessage and details are for the log and the trace. details are key-value pairs.
	logMessage string
	details    []string
	warning    bool
	// eventReason and eventMessage are for the Kubernetes Event on the node. A change without an eventReason gets no
	// Event.
	eventReason, eventMessage string
	// startedStep or endedStep is set if the change is the start or the end of a step.
	startedStep, endedStep *upgrade.StepRecord
}

func (c taskChange) event(loc location, traceID, id string, at time.Time) telemetry.Event {
	return telemetry.Event{
		Node: loc.Node, ID: id, At: at, Warning: c.warning, Reason: c.eventReason,
		Message: fmt.Sprintf("%s (upgrade %.100s)", telemetry.CleanText(c.eventMessage), loc.Upgrade), Upgrade: loc.Upgrade, TraceID: traceID,
	}
}

// taskChanges lists, in order, the changes between two states of a task.
func taskChanges(before, after upgrade.Task) (changes []taskChange) {
	for _, proof := range after.Proofs[min(len(before.Proofs), len(after.Proofs)):] {
		changes = append(changes, taskChange{
			logMessage: "Recorded a safety proof.", details: []string{"subject", proof.Subject, "evidence", proof.Evidence},
			eventReason: "ProvenSafe", eventMessage: "Proof for " + proof.Subject + ": " + proof.Evidence,
		})
	}
	for _, blocker := range blockersNotIn(before.Blockers, after.Blockers) {
		changes = append(changes, taskChange{
			logMessage: "No longer blocked.", details: []string{"reason", string(blocker.Reason), "subject", blocker.Subject},
			eventReason: "Unblocked", eventMessage: fmt.Sprintf("No longer blocked by %s [%s]", blocker.Subject, blocker.Reason),
		})
	}
	changes = append(changes, stepChanges(before, after)...)
	for _, blocker := range blockersNotIn(after.Blockers, before.Blockers) {
		changes = append(changes, blockedChange(blocker))
	}
	// A replica move's progress is recorded when the move starts, and each time that it reaches another multiple of
	// 10%.
	if progress := after.Progress; progress != nil && (before.Progress == nil || progress.Percent()/10 > before.Progress.Percent()/10) {
		changes = append(changes, taskChange{
			logMessage: "Moving replicas.", details: []string{"progress", progress.String()}, eventReason: "Moving", eventMessage: progress.String(),
		})
	}
	if after.Awaited && !before.Awaited {
		changes = append(changes, taskChange{
			logMessage: "The machine is ready for you to upgrade.", eventReason: "AwaitingMachine", eventMessage: "The machine is ready for you to upgrade",
		})
	}
	for _, note := range after.Notes[min(len(before.Notes), len(after.Notes)):] {
		changes = append(changes, taskChange{
			logMessage: "Something needs manual attention.", details: []string{"note", note}, warning: true,
			eventReason: "NeedsAttention", eventMessage: note,
		})
	}
	if end, ended := finalStateChanges[after.State]; ended && after.State != before.State {
		end.logMessage, end.details = "Ended the task.", []string{"state", string(after.State), "why", after.Why}
		if after.Why != "" {
			end.eventMessage += ": " + after.Why
		}
		changes = append(changes, end)
	}
	return changes
}

var finalStateChanges = map[upgrade.TaskState]taskChange{
	upgrade.TaskDone:     {eventReason: "UpgradeDone", eventMessage: "The work on the node is done"},
	upgrade.TaskSkipped:  {eventReason: "UpgradeSkipped", eventMessage: "The node is skipped"},
	upgrade.TaskSetAside: {eventReason: "UpgradeSetAside", eventMessage: "The node is set aside, to be tried again at the end", warning: true},
	upgrade.TaskAborted:  {eventReason: "UpgradeAborted", eventMessage: "The work on the node was aborted", warning: true},
	upgrade.TaskFailed:   {eventReason: "UpgradeFailed", eventMessage: "The work on the node failed; `decant status` says why", warning: true},
}

func stepChanges(before, after upgrade.Task) (changes []taskChange) {
	for i, record := range after.Steps {
		step, startedEarlier := string(record.Step), i < len(before.Steps)
		if !startedEarlier {
			changes = append(changes, taskChange{
				logMessage: "Began a step.", details: []string{"step", step}, startedStep: &record,
				eventReason: "UpgradeStep", eventMessage: "Step: " + record.Step.Label(),
			})
		}
		if record.FinishedAt.IsZero() || startedEarlier && !before.Steps[i].FinishedAt.IsZero() {
			continue
		}
		took := record.FinishedAt.Sub(record.StartedAt).Round(time.Millisecond)
		end := taskChange{logMessage: "Ended a step.", details: []string{"step", step, "took", took.String()}, endedStep: &record}
		if record.Interrupted {
			end.logMessage = "Interrupted a step."
		}
		changes = append(changes, end)
	}
	return changes
}

// blockersNotIn returns the blockers that are not among the others. It compares the reason and subject, and ignores the
// message.
func blockersNotIn(blockers, others []upgrade.Blocker) []upgrade.Blocker {
	return lists.Filter(blockers, func(b upgrade.Blocker) bool {
		return !slices.ContainsFunc(others, func(other upgrade.Blocker) bool { return other.Reason == b.Reason && other.Subject == b.Subject })
	})
}

func blockedChange(b upgrade.Blocker) taskChange {
	return taskChange{
		logMessage: "Blocked.", details: []string{"reason", string(b.Reason), "subject", b.Subject, "why", b.Message, "fix", b.Fix}, warning: true,
		eventReason: "Blocked", eventMessage: fmt.Sprintf("%s [%s]. %s", b, b.Reason, b.Fix),
	}
}

// reminderChange describes the current state of a long step, for the Event that is repeated while the step lasts.
func reminderChange(step string, wait upgrade.Wait) taskChange {
	switch {
	case len(wait.Blockers) > 0:
		return blockedChange(wait.Blockers[0])
	case wait.Progress != nil:
		return taskChange{eventReason: "Moving", eventMessage: wait.Progress.String()}
	}
	message := fmt.Sprintf("Step: %s, waiting for %s", upgrade.Step(step).Label(), cmp.Or(wait.WaitingFor, "an answer"))
	return taskChange{eventReason: "StillWaiting", eventMessage: message}
}
