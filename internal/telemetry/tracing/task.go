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

// TaskRecorder records the changes of one task while one workflow runs it. The methods of a nil TaskRecorder do
// nothing.
type TaskRecorder struct {
	workflow *workflowInterceptor
	// node is empty unless the task is for a node.
	node, key string
	recorded  upgrade.Task
	// stepSpan is the span of the step in progress, or nil.
	stepSpan trace.Span
	// serial is the number of the task's latest update, and eventCount is the number of Events recorded for that
	// update.
	serial, eventCount int
}

// NewTaskRecorder returns a recorder of the changes that follow the task's current state. The key must be unique among
// all the tasks of all upgrades.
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
	t.recorded = task
	t.recorded.Steps = slices.Clone(task.Steps) // the workflow modifies the last step in place
}

func (t *TaskRecorder) location() location {
	return location{Upgrade: t.workflow.upgradeID, Node: t.node, Step: string(t.recorded.Current())}
}

// RecordChanges records what has changed in the task since the last call. serial numbers the task's updates, across all
// the workflows that have run it.
//
//workflowcheck:ignore it has no effect on the workflow
func (t *TaskRecorder) RecordChanges(ctx workflow.Context, task upgrade.Task, serial int) {
	if t == nil {
		return
	}
	if serial != t.serial {
		t.serial, t.eventCount = serial, 0
	}
	changes, movedToOtherWorkflow := taskChanges(t.recorded, task), task.WorkflowID != t.recorded.WorkflowID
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
		name, key := t.recorded.Name+": "+loc.Step, fmt.Sprint(t.key, t.serial)
		t.stepSpan = wf.startSpan(ctx, wf.span.SpanContext(), name, key, c.startedStep.StartedAt, loc.attributes()...)
	case c.endedStep == nil && t.stepSpan == nil:
		addSpanEvent(ctx, wf.span, c.logMessage, append([]string{"task", t.recorded.Name}, c.details...))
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
		fields = logFields("task", t.recorded.Name)
	}
	if c.startedStep == nil && c.endedStep == nil {
		fields = append(fields, logFields("step", string(t.recorded.Current()))...)
	}
	fields = append(fields, logFields(c.details...)...)
	if c.warning {
		workflow.GetLogger(ctx).Warn(c.logMessage, fields...)
	} else {
		workflow.GetLogger(ctx).Info(c.logMessage, fields...)
	}
}

func (t *TaskRecorder) emitEvent(ctx workflow.Context, c taskChange) {
	if t.node == "" || c.reason == "" {
		return
	}
	at := workflow.Now(ctx)
	if c.startedStep != nil {
		at = c.startedStep.StartedAt
	}
	digest := sha256.Sum256([]byte(t.key))
	t.eventCount++
	t.workflow.queueEvent(ctx, c.event(t.location(), t.workflow.traceID(), fmt.Sprintf("%x-%05d-%03d", digest[:4], t.serial, t.eventCount), at))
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
	// reason and message are for the node's Event. A change without a reason gets no Event.
	reason, message string
	// startedStep or endedStep is set if the change is the start or the end of a step.
	startedStep, endedStep *upgrade.StepRecord
}

func (c taskChange) event(loc location, traceID, id string, at time.Time) telemetry.Event {
	return telemetry.Event{
		Node: loc.Node, ID: id, At: at, Warning: c.warning, Reason: c.reason,
		Message: fmt.Sprintf("%s (upgrade %.100s)", telemetry.CleanText(c.message), loc.Upgrade), Upgrade: loc.Upgrade, TraceID: traceID,
	}
}

// taskChanges lists, in order, the changes between two states of a task.
func taskChanges(before, after upgrade.Task) (changes []taskChange) {
	for _, proof := range after.Proofs[min(len(before.Proofs), len(after.Proofs)):] {
		changes = append(changes, taskChange{
			logMessage: "Recorded a safety proof.", details: []string{"subject", proof.Subject, "evidence", proof.Evidence},
			reason: "ProvenSafe", message: "Proof for " + proof.Subject + ": " + proof.Evidence,
		})
	}
	for _, blocker := range blockersNotIn(before.Blockers, after.Blockers) {
		changes = append(changes, taskChange{
			logMessage: "No longer blocked.", details: []string{"reason", string(blocker.Reason), "subject", blocker.Subject},
			reason: "Unblocked", message: fmt.Sprintf("No longer blocked by %s [%s]", blocker.Subject, blocker.Reason),
		})
	}
	changes = append(changes, stepChanges(before, after)...)
	for _, blocker := range blockersNotIn(after.Blockers, before.Blockers) {
		changes = append(changes, blockedChange(blocker))
	}
	// Progress is recorded only when it passes another 10%.
	if progress := after.Progress; progress != nil && (before.Progress == nil || progress.Percent()/10 > before.Progress.Percent()/10) {
		changes = append(changes, taskChange{
			logMessage: "Moving replicas.", details: []string{"progress", progress.String()}, reason: "Moving", message: progress.String(),
		})
	}
	if after.Awaited && !before.Awaited {
		changes = append(changes, taskChange{
			logMessage: "The machine is ready for you to upgrade.", reason: "AwaitingMachine", message: "The machine is ready for you to upgrade",
		})
	}
	for _, note := range after.Notes[min(len(before.Notes), len(after.Notes)):] {
		changes = append(changes, taskChange{
			logMessage: "Something needs manual attention.", details: []string{"note", note}, warning: true, reason: "NeedsAttention", message: note,
		})
	}
	if end, ended := finalStateChanges[after.State]; ended && after.State != before.State {
		end.logMessage, end.details = "Ended the task.", []string{"state", string(after.State), "why", after.Why}
		if after.Why != "" {
			end.message += ": " + after.Why
		}
		changes = append(changes, end)
	}
	return changes
}

var finalStateChanges = map[upgrade.TaskState]taskChange{
	upgrade.TaskDone:     {reason: "UpgradeDone", message: "The work on the node is done"},
	upgrade.TaskSkipped:  {reason: "UpgradeSkipped", message: "The node is skipped"},
	upgrade.TaskSetAside: {reason: "UpgradeSetAside", message: "The node is set aside, to be tried again at the end", warning: true},
	upgrade.TaskAborted:  {reason: "UpgradeAborted", message: "The work on the node was aborted", warning: true},
	upgrade.TaskFailed:   {reason: "UpgradeFailed", message: "The work on the node failed; `decant status` says why", warning: true},
}

func stepChanges(before, after upgrade.Task) (changes []taskChange) {
	for i, record := range after.Steps {
		step, known := string(record.Step), i < len(before.Steps)
		if !known {
			changes = append(changes, taskChange{
				logMessage: "Began a step.", details: []string{"step", step}, startedStep: &record,
				reason: "UpgradeStep", message: "Step: " + record.Step.Label(),
			})
		}
		if record.FinishedAt.IsZero() || known && !before.Steps[i].FinishedAt.IsZero() {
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
		reason: "Blocked", message: fmt.Sprintf("%s [%s]. %s", b, b.Reason, b.Fix),
	}
}

// reminderChange describes the current state of a long step.
func reminderChange(step string, wait upgrade.Wait) taskChange {
	switch {
	case len(wait.Blockers) > 0:
		return blockedChange(wait.Blockers[0])
	case wait.Progress != nil:
		return taskChange{reason: "Moving", message: wait.Progress.String()}
	}
	message := fmt.Sprintf("Step: %s, waiting for %s", upgrade.Step(step).Label(), cmp.Or(wait.WaitingFor, "an answer"))
	return taskChange{reason: "StillWaiting", message: message}
}
