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
	run *run
	// node is empty unless the task is a node's.
	node, key string
	told      upgrade.Task
	// step is the span of the step under way, or nil.
	step trace.Span
	// events counts those of the task's latest serial.
	serial, events int
}

// NewTaskRecorder takes a task up as it stands. The key must tell it from every other task, of any upgrade.
func NewTaskRecorder(ctx workflow.Context, key string, task upgrade.Task, ofNode bool) *TaskRecorder {
	r := runOf(ctx)
	if r == nil {
		return nil
	}
	t := &TaskRecorder{run: r, key: key}
	if t.remember(task); ofNode {
		t.node = task.Name
	}
	if task.Activity != "" {
		r.tasks[task.Activity] = t
	}
	return t
}

func (t *TaskRecorder) remember(task upgrade.Task) {
	t.told = task
	t.told.Steps = slices.Clone(task.Steps) // the workflow ends a step in place
}

func (t *TaskRecorder) place() place {
	return place{Upgrade: t.run.upgrade, Node: t.node, Step: string(t.told.Current())}
}

// RecordChanges tells whatever is new in the task. The serial counts its changes, in all the workflows that have had it.
//
//workflowcheck:ignore nothing that it does comes back to the workflow
func (t *TaskRecorder) RecordChanges(ctx workflow.Context, task upgrade.Task, serial int) {
	if t == nil {
		return
	}
	if serial != t.serial {
		t.serial, t.events = serial, 0
	}
	moments, handedOver := between(t.told, task), task.WorkflowID != t.told.WorkflowID
	t.remember(task)
	for _, m := range moments {
		t.trace(ctx, m)
		t.log(ctx, m)
		t.announce(ctx, m)
	}
	if handedOver && t.step != nil {
		t.run.end(ctx, t.step, workflow.Now(ctx))
		t.step = nil
	}
}

func (t *TaskRecorder) trace(ctx workflow.Context, m moment) {
	switch r := t.run; {
	case m.begins != nil:
		at := place{Upgrade: r.upgrade, Node: t.node, Step: string(m.begins.Step)}
		t.step = r.start(ctx, r.span.SpanContext(), t.told.Name+": "+at.Step, fmt.Sprint(t.key, t.serial), m.begins.StartedAt, at.attributes()...)
	case m.ends == nil && t.step == nil:
		mark(ctx, r.span, m.line, append([]string{"task", t.told.Name}, m.details...))
	case m.ends == nil:
		mark(ctx, t.step, m.line, m.details)
	case t.step != nil:
		r.end(ctx, t.step, m.ends.FinishedAt)
		t.step = nil
	}
}

func (t *TaskRecorder) log(ctx workflow.Context, m moment) {
	whose := fields("node", t.node)
	if t.node == "" {
		whose = fields("task", t.told.Name)
	}
	if m.begins == nil && m.ends == nil {
		whose = append(whose, fields("step", string(t.told.Current()))...)
	}
	if line := append(whose, fields(m.details...)...); m.warning {
		workflow.GetLogger(ctx).Warn(m.line, line...)
	} else {
		workflow.GetLogger(ctx).Info(m.line, line...)
	}
}

func (t *TaskRecorder) announce(ctx workflow.Context, m moment) {
	if t.node == "" || m.reason == "" {
		return
	}
	at := workflow.Now(ctx)
	if m.begins != nil {
		at = m.begins.StartedAt
	}
	digest := sha256.Sum256([]byte(t.key))
	t.events++
	t.run.announce(ctx, m.event(t.place(), t.run.traceID(), fmt.Sprintf("%x-%05d-%03d", digest[:4], t.serial, t.events), at))
}

// RecordUpgradeEvent tells of something that concerns the whole upgrade, in the log and on the workflow's span. The details are pairs.
//
//workflowcheck:ignore nothing that it does comes back to the workflow
func RecordUpgradeEvent(ctx workflow.Context, line string, details ...string) {
	if r := runOf(ctx); r != nil {
		workflow.GetLogger(ctx).Info(line, fields(details...)...)
		mark(ctx, r.span, line, details)
	}
}

// mark adds an event to a span, which keeps the last 128.
func mark(ctx workflow.Context, span trace.Span, line string, details []string) {
	var attributes []attribute.KeyValue
	for pair := range slices.Chunk(details, 2) {
		if pair[1] != "" {
			attributes = append(attributes, attribute.String(pair[0], telemetry.Text(pair[1])))
		}
	}
	span.AddEvent(line, trace.WithTimestamp(workflow.Now(ctx)), trace.WithAttributes(attributes...))
}
