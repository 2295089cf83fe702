package tracing

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/telemetry"
)

// eventResendWindow is how far back a worker repeats a workflow's Kubernetes Events after it has replayed the workflow.
// The previous worker may have stopped before it sent its last Events.
const eventResendWindow = time.Minute

func (w *workerInterceptor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	wf := &workflowInterceptor{worker: w, span: noop.Span{}, tasks: map[string]*TaskRecorder{}}
	wf.WorkflowInboundInterceptorBase.Next = next
	return wf
}

// workflowInterceptor is both the inbound and the outbound interceptor of one workflow run.
type workflowInterceptor struct {
	interceptor.WorkflowInboundInterceptorBase
	interceptor.WorkflowOutboundInterceptorBase
	worker    *workerInterceptor
	upgradeID string
	span      trace.Span
	// openSpans are the spans that have not ended. A parent comes before its children.
	openSpans []trace.Span
	// tasks has the recorder of each task, such as the upgrade of one node. The key is the prefix that the ids of the
	// task's activities share: the task's name and "#".
	tasks map[string]*TaskRecorder
	// pendingEvents are the most recent Kubernetes Events that a replay has produced. They are sent when the replay
	// ends.
	pendingEvents []telemetry.Event
}

type interceptorKey struct{}

// interceptorFrom returns the workflow's interceptor, or nil if the worker has none, as in the simulation.
func interceptorFrom(ctx workflow.Context) *workflowInterceptor {
	wf, _ := ctx.Value(interceptorKey{}).(*workflowInterceptor)
	return wf
}

// TraceID returns the id of the workflow's trace, or "" if the workflow is not traced.
func TraceID(ctx workflow.Context) string {
	if wf := interceptorFrom(ctx); wf != nil {
		return wf.traceID()
	}
	return ""
}

func (wf *workflowInterceptor) traceID() string { return telemetry.TraceIDOf(wf.span.SpanContext()) }

func (wf *workflowInterceptor) Init(outbound interceptor.WorkflowOutboundInterceptor) error {
	wf.WorkflowOutboundInterceptorBase.Next = outbound
	return wf.WorkflowInboundInterceptorBase.Init(wf)
}

// ExecuteWorkflow wraps the workflow run in a span. It does not end the spans with defer, because deferred calls also
// run when an unfinished workflow is evicted from the worker's cache.
func (wf *workflowInterceptor) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	info := workflow.GetInfo(ctx)
	loc, parent := header(interceptor.WorkflowHeader(ctx)).read()
	wf.upgradeID = cmp.Or(loc.Upgrade, info.WorkflowExecution.ID)
	wf.span = wf.startSpan(ctx, parent, "RunWorkflow:"+info.WorkflowType.Name, "", info.WorkflowStartTime, telemetry.UpgradeKey.String(wf.upgradeID),
		attribute.String("temporalWorkflowID", info.WorkflowExecution.ID), attribute.String("temporalRunID", info.WorkflowExecution.RunID))

	result, err := wf.WorkflowInboundInterceptorBase.ExecuteWorkflow(workflow.WithValue(ctx, interceptorKey{}, wf), in)
	recordOutcome(wf.span, err)
	for len(wf.openSpans) > 0 {
		wf.endSpan(ctx, wf.openSpans[0], workflow.Now(ctx))
	}
	wf.flushEvents(ctx)
	return result, err
}

// startSpan starts a span, even during a replay. The span's id is derived from name, key and at, which together must be
// unique in the workflow.
func (wf *workflowInterceptor) startSpan(
	ctx workflow.Context, parent trace.SpanContext, name, key string, at time.Time, attributes ...attribute.KeyValue,
) trace.Span {
	if wf.worker.tracer == nil {
		return noop.Span{}
	}
	info := workflow.GetInfo(ctx)
	// The seed uses the original run id, because that id stays the same after a workflow reset. Temporal's test
	// environment does not set it, so the current run id is the fallback.
	seed := fmt.Sprintln(info.WorkflowExecution.ID, cmp.Or(info.OriginalRunID, info.WorkflowExecution.RunID), name, key, at.UnixNano())
	_, span := wf.worker.tracer.Start(telemetry.WithIDSeed(trace.ContextWithSpanContext(context.Background(), parent), seed), name,
		trace.WithTimestamp(at), trace.WithAttributes(attributes...))
	if span.IsRecording() {
		wf.openSpans = append(wf.openSpans, span)
	}
	return span
}

// endSpan ends a span, which exports it. During a replay, endSpan only drops the span, because the worker that first
// ran this part of the workflow has exported it.
func (wf *workflowInterceptor) endSpan(ctx workflow.Context, span trace.Span, at time.Time) {
	if !span.IsRecording() {
		return
	}
	wf.openSpans = slices.DeleteFunc(wf.openSpans, func(other trace.Span) bool { return other == span })
	if !workflow.IsReplaying(ctx) {
		span.End(trace.WithTimestamp(at))
	}
}

// recordOutcome marks a span as cancelled or failed, according to err. A cancellation is not a failure, because Decant
// routinely cancels activities: on a pause, on an abort, and when it no longer needs to wait.
func recordOutcome(span trace.Span, err error) {
	if temporal.IsCanceledError(err) {
		span.SetAttributes(attribute.Bool("decant.canceled", true))
	} else {
		telemetry.SetError(span, err)
	}
}

// ExecuteActivity gives the activity one span from its scheduling to its result, however many attempts and workers that
// takes.
func (wf *workflowInterceptor) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	wf.flushEvents(ctx)
	options := workflow.GetActivityOptions(ctx)
	loc, parent := location{Upgrade: wf.upgradeID}, wf.span
	idPrefix := options.ActivityID[:strings.LastIndexByte(options.ActivityID, '#')+1]
	if task := wf.tasks[idPrefix]; task != nil {
		loc, parent = task.location(), cmp.Or(task.stepSpan, parent)
	}
	span := wf.startSpan(ctx, parent.SpanContext(), "RunActivity:"+name, cmp.Or(options.ActivityID, options.Summary), workflow.Now(ctx),
		append(loc.attributes(), attribute.String("decant.summary", options.Summary), attribute.String("temporalActivityID", options.ActivityID))...)
	header(interceptor.WorkflowHeader(ctx)).write(loc, span.SpanContext())
	future := wf.WorkflowOutboundInterceptorBase.ExecuteActivity(ctx, name, arguments...)
	if span.IsRecording() {
		workflow.Go(ctx, func(ctx workflow.Context) {
			recordOutcome(span, future.Get(ctx, nil))
			wf.endSpan(ctx, span, workflow.Now(ctx))
		})
	}
	return future
}

func (wf *workflowInterceptor) ExecuteChildWorkflow(ctx workflow.Context, name string, arguments ...any) workflow.ChildWorkflowFuture {
	header(interceptor.WorkflowHeader(ctx)).write(location{Upgrade: wf.upgradeID}, wf.span.SpanContext())
	return wf.WorkflowOutboundInterceptorBase.ExecuteChildWorkflow(ctx, name, arguments...)
}

func (wf *workflowInterceptor) GetLogger(ctx workflow.Context) log.Logger {
	return log.With(wf.WorkflowOutboundInterceptorBase.GetLogger(ctx), logFields("upgrade", wf.upgradeID, telemetry.TraceField, wf.traceID())...)
}

// queueEvent sends a Kubernetes Event to the worker's recordEvent. During a replay, it keeps the Event until the replay
// ends, because a replay that merely answers a query must send nothing.
func (wf *workflowInterceptor) queueEvent(ctx workflow.Context, event telemetry.Event) {
	since := workflow.Now(ctx).Add(-eventResendWindow)
	if workflow.IsReplaying(ctx) {
		wf.pendingEvents = slices.DeleteFunc(wf.pendingEvents, func(earlier telemetry.Event) bool { return earlier.At.Before(since) })
	}
	wf.pendingEvents = append(wf.pendingEvents, event)
	wf.flushEvents(ctx)
}

func (wf *workflowInterceptor) flushEvents(ctx workflow.Context) {
	if workflow.IsReplaying(ctx) {
		return
	}
	for _, event := range wf.pendingEvents {
		wf.worker.recordEvent(event)
	}
	wf.pendingEvents = nil
}
