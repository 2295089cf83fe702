package tracing

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/workflow"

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
	// serial is the task's latest serial number, and eventCount is the number of Events recorded under it.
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
	changes, handedOver := taskChanges(t.recorded, task), task.WorkflowID != t.recorded.WorkflowID
	t.remember(task)
	for _, c := range changes {
		t.trace(ctx, c)
		t.log(ctx, c)
		t.emitEvent(ctx, c)
	}
	// Another workflow has taken over the task, and will not end this workflow's span.
	if handedOver && t.stepSpan != nil {
		t.workflow.endSpan(ctx, t.stepSpan, workflow.Now(ctx))
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) trace(ctx workflow.Context, c change) {
	switch wf := t.workflow; {
	case c.startedStep != nil:
		at := location{Upgrade: wf.upgradeID, Node: t.node, Step: string(c.startedStep.Step)}
		name, key := t.recorded.Name+": "+at.Step, fmt.Sprint(t.key, t.serial)
		t.stepSpan = wf.startSpan(ctx, wf.span.SpanContext(), name, key, c.startedStep.StartedAt, at.attributes()...)
	case c.endedStep == nil && t.stepSpan == nil:
		addSpanEvent(ctx, wf.span, c.logMessage, append([]string{"task", t.recorded.Name}, c.details...))
	case c.endedStep == nil:
		addSpanEvent(ctx, t.stepSpan, c.logMessage, c.details)
	case t.stepSpan != nil:
		wf.endSpan(ctx, t.stepSpan, c.endedStep.FinishedAt)
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) log(ctx workflow.Context, c change) {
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

func (t *TaskRecorder) emitEvent(ctx workflow.Context, c change) {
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
	var attributes []attribute.KeyValue
	for pair := range slices.Chunk(details, 2) {
		if pair[1] != "" {
			attributes = append(attributes, attribute.String(pair[0], telemetry.CleanText(pair[1])))
		}
	}
	span.AddEvent(message, trace.WithTimestamp(workflow.Now(ctx)), trace.WithAttributes(attributes...))
}
