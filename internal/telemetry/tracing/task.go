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

// TaskRecorder tells the story of one task, for as long as one workflow has it. A nil Task does nothing.
type TaskRecorder struct {
	workflow *workflowInterceptor
	// node is empty unless the task is a node's.
	node, key string
	recorded  upgrade.Task
	// stepSpan is the span of the step under way, or nil.
	stepSpan trace.Span
	// eventCount counts those of the task's latest serial.
	serial, eventCount int
}

// NewTaskRecorder takes a task up as it stands. The key must tell it from every other task, of any upgrade.
func NewTaskRecorder(ctx workflow.Context, key string, task upgrade.Task, isNode bool) *TaskRecorder {
	r := interceptorFrom(ctx)
	if r == nil {
		return nil
	}
	t := &TaskRecorder{workflow: r, key: key}
	if t.remember(task); isNode {
		t.node = task.Name
	}
	if task.Activity != "" {
		r.tasks[task.Activity] = t
	}
	return t
}

func (t *TaskRecorder) remember(task upgrade.Task) {
	t.recorded = task
	t.recorded.Steps = slices.Clone(task.Steps) // the workflow ends a step in place
}

func (t *TaskRecorder) location() location {
	return location{Upgrade: t.workflow.upgrade, Node: t.node, Step: string(t.recorded.Current())}
}

// RecordChanges tells whatever is new in the task. The serial counts its changes, in all the workflows that have had it.
//
//workflowcheck:ignore nothing that it does comes back to the workflow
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
	if handedOver && t.stepSpan != nil {
		t.workflow.endSpan(ctx, t.stepSpan, workflow.Now(ctx))
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) trace(ctx workflow.Context, c change) {
	switch r := t.workflow; {
	case c.startedStep != nil:
		at := location{Upgrade: r.upgrade, Node: t.node, Step: string(c.startedStep.Step)}
		t.stepSpan = r.startSpan(ctx, r.span.SpanContext(), t.recorded.Name+": "+at.Step, fmt.Sprint(t.key, t.serial), c.startedStep.StartedAt, at.attributes()...)
	case c.endedStep == nil && t.stepSpan == nil:
		addSpanEvent(ctx, r.span, c.logMessage, append([]string{"task", t.recorded.Name}, c.details...))
	case c.endedStep == nil:
		addSpanEvent(ctx, t.stepSpan, c.logMessage, c.details)
	case t.stepSpan != nil:
		r.endSpan(ctx, t.stepSpan, c.endedStep.FinishedAt)
		t.stepSpan = nil
	}
}

func (t *TaskRecorder) log(ctx workflow.Context, c change) {
	subject := logFields("node", t.node)
	if t.node == "" {
		subject = logFields("task", t.recorded.Name)
	}
	if c.startedStep == nil && c.endedStep == nil {
		subject = append(subject, logFields("step", string(t.recorded.Current()))...)
	}
	if message := append(subject, logFields(c.details...)...); c.warning {
		workflow.GetLogger(ctx).Warn(c.logMessage, message...)
	} else {
		workflow.GetLogger(ctx).Info(c.logMessage, message...)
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

// RecordUpgradeEvent tells of something that concerns the whole upgrade, in the log and on the workflow's span. The details are pairs.
//
//workflowcheck:ignore nothing that it does comes back to the workflow
func RecordUpgradeEvent(ctx workflow.Context, message string, details ...string) {
	if r := interceptorFrom(ctx); r != nil {
		workflow.GetLogger(ctx).Info(message, logFields(details...)...)
		addSpanEvent(ctx, r.span, message, details)
	}
}

// addSpanEvent adds an event to a span, which keeps the last 128.
func addSpanEvent(ctx workflow.Context, span trace.Span, message string, details []string) {
	var attributes []attribute.KeyValue
	for pair := range slices.Chunk(details, 2) {
		if pair[1] != "" {
			attributes = append(attributes, attribute.String(pair[0], telemetry.CleanText(pair[1])))
		}
	}
	span.AddEvent(message, trace.WithTimestamp(workflow.Now(ctx)), trace.WithAttributes(attributes...))
}
