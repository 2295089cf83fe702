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

// eventResendWindow is how far back a worker that takes a workflow over repeats its Events, which the last one may have had in its queue.
const eventResendWindow = time.Minute

func (n *workerInterceptor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	r := &workflowInterceptor{worker: n, span: noop.Span{}, tasks: map[string]*TaskRecorder{}}
	r.WorkflowInboundInterceptorBase.Next = next
	return r
}

// workflowInterceptor stands on both sides of one run of a workflow.
type workflowInterceptor struct {
	interceptor.WorkflowInboundInterceptorBase
	interceptor.WorkflowOutboundInterceptorBase
	worker  *workerInterceptor
	upgrade string
	span    trace.Span
	// openSpans are the spans that have not ended, each after its parent.
	openSpans []trace.Span
	// tasks are by the prefix of their activities' ids.
	tasks map[string]*TaskRecorder
	// pendingEvents are the last Events that the history has led to.
	pendingEvents []telemetry.Event
}

type interceptorKey struct{}

// interceptorFrom returns nil where the worker has no interceptor, as in a simulation.
func interceptorFrom(ctx workflow.Context) *workflowInterceptor {
	r, _ := ctx.Value(interceptorKey{}).(*workflowInterceptor)
	return r
}

// TraceID is empty unless the workflow is being traced.
func TraceID(ctx workflow.Context) string {
	if r := interceptorFrom(ctx); r != nil {
		return r.traceID()
	}
	return ""
}

func (r *workflowInterceptor) traceID() string { return telemetry.TraceIDOf(r.span.SpanContext()) }

func (r *workflowInterceptor) Init(outbound interceptor.WorkflowOutboundInterceptor) error {
	r.WorkflowOutboundInterceptorBase.Next = outbound
	return r.WorkflowInboundInterceptorBase.Init(r)
}

// ExecuteWorkflow defers nothing, since a workflow that only leaves the worker's cache runs what it has deferred.
func (r *workflowInterceptor) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	info := workflow.GetInfo(ctx)
	at, parent := header(interceptor.WorkflowHeader(ctx)).read()
	r.upgrade = cmp.Or(at.Upgrade, info.WorkflowExecution.ID)
	r.span = r.startSpan(ctx, parent, "RunWorkflow:"+info.WorkflowType.Name, "", info.WorkflowStartTime, telemetry.UpgradeKey.String(r.upgrade),
		attribute.String("temporalWorkflowID", info.WorkflowExecution.ID), attribute.String("temporalRunID", info.WorkflowExecution.RunID))

	result, err := r.WorkflowInboundInterceptorBase.ExecuteWorkflow(workflow.WithValue(ctx, interceptorKey{}, r), in)
	recordOutcome(r.span, err)
	for len(r.openSpans) > 0 {
		r.endSpan(ctx, r.openSpans[0], workflow.Now(ctx))
	}
	r.flushEvents(ctx)
	return result, err
}

// startSpan begins a span, in a replay too. Its name, its key and its time must tell it from the workflow's others.
func (r *workflowInterceptor) startSpan(ctx workflow.Context, parent trace.SpanContext, name, key string, at time.Time, attributes ...attribute.KeyValue) trace.Span {
	if r.worker.tracer == nil {
		return noop.Span{}
	}
	info := workflow.GetInfo(ctx)
	// The original run's id outlasts a reset. A test environment has none.
	seed := fmt.Sprintln(info.WorkflowExecution.ID, cmp.Or(info.OriginalRunID, info.WorkflowExecution.RunID), name, key, at.UnixNano())
	_, span := r.worker.tracer.Start(telemetry.WithIDSeed(trace.ContextWithSpanContext(context.Background(), parent), seed), name,
		trace.WithTimestamp(at), trace.WithAttributes(attributes...))
	if span.IsRecording() {
		r.openSpans = append(r.openSpans, span)
	}
	return span
}

// endSpan exports a span, unless this is a replay: then the worker that was there has.
func (r *workflowInterceptor) endSpan(ctx workflow.Context, span trace.Span, at time.Time) {
	if !span.IsRecording() {
		return
	}
	if r.openSpans = slices.DeleteFunc(r.openSpans, func(other trace.Span) bool { return other == span }); !workflow.IsReplaying(ctx) {
		span.End(trace.WithTimestamp(at))
	}
}

// recordOutcome does not count a cancellation as a failure: a pause, an abort and the end of a wait all come as one.
func recordOutcome(span trace.Span, err error) {
	if temporal.IsCanceledError(err) {
		span.SetAttributes(attribute.Bool("decant.canceled", true))
	} else {
		telemetry.SetError(span, err)
	}
}

// ExecuteActivity gives the activity one span, from now until its result, however many attempts and workers that takes.
func (r *workflowInterceptor) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	r.flushEvents(ctx)
	options := workflow.GetActivityOptions(ctx)
	at, parent := location{Upgrade: r.upgrade}, r.span
	if task := r.tasks[options.ActivityID[:strings.LastIndexByte(options.ActivityID, '#')+1]]; task != nil {
		at, parent = task.location(), cmp.Or(task.stepSpan, parent)
	}
	span := r.startSpan(ctx, parent.SpanContext(), "RunActivity:"+name, cmp.Or(options.ActivityID, options.Summary), workflow.Now(ctx),
		append(at.attributes(), attribute.String("decant.summary", options.Summary), attribute.String("temporalActivityID", options.ActivityID))...)
	header(interceptor.WorkflowHeader(ctx)).write(at, span.SpanContext())
	future := r.WorkflowOutboundInterceptorBase.ExecuteActivity(ctx, name, arguments...)
	if span.IsRecording() {
		workflow.Go(ctx, func(ctx workflow.Context) {
			recordOutcome(span, future.Get(ctx, nil))
			r.endSpan(ctx, span, workflow.Now(ctx))
		})
	}
	return future
}

func (r *workflowInterceptor) ExecuteChildWorkflow(ctx workflow.Context, name string, arguments ...any) workflow.ChildWorkflowFuture {
	header(interceptor.WorkflowHeader(ctx)).write(location{Upgrade: r.upgrade}, r.span.SpanContext())
	return r.WorkflowOutboundInterceptorBase.ExecuteChildWorkflow(ctx, name, arguments...)
}

func (r *workflowInterceptor) GetLogger(ctx workflow.Context) log.Logger {
	return log.With(r.WorkflowOutboundInterceptorBase.GetLogger(ctx), logFields("upgrade", r.upgrade, telemetry.TraceField, r.traceID())...)
}

// queueEvent holds an Event back during a replay, which may be for a mere query.
func (r *workflowInterceptor) queueEvent(ctx workflow.Context, event telemetry.Event) {
	since := workflow.Now(ctx).Add(-eventResendWindow)
	if workflow.IsReplaying(ctx) {
		r.pendingEvents = slices.DeleteFunc(r.pendingEvents, func(earlier telemetry.Event) bool { return earlier.At.Before(since) })
	}
	r.pendingEvents = append(r.pendingEvents, event)
	r.flushEvents(ctx)
}

func (r *workflowInterceptor) flushEvents(ctx workflow.Context) {
	if workflow.IsReplaying(ctx) {
		return
	}
	for _, event := range r.pendingEvents {
		r.worker.recordEvent(event)
	}
	r.pendingEvents = nil
}
