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

// retellFor is how far back a worker that takes a workflow over repeats its Events, which the last one may have had in its queue.
const retellFor = time.Minute

func (n *narrator) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	r := &run{narrator: n, span: noop.Span{}, tasks: map[string]*TaskRecorder{}}
	r.WorkflowInboundInterceptorBase.Next = next
	return r
}

// run stands on both sides of one run of a workflow.
type run struct {
	interceptor.WorkflowInboundInterceptorBase
	interceptor.WorkflowOutboundInterceptorBase
	narrator *narrator
	upgrade  string
	span     trace.Span
	// open are the spans that have not ended, each after its parent.
	open []trace.Span
	// tasks are by the prefix of their activities' ids.
	tasks map[string]*TaskRecorder
	// replayed are the last Events that the history has led to.
	replayed []telemetry.Event
}

type runKey struct{}

// runOf returns nil where the worker has no interceptor, as in a simulation.
func runOf(ctx workflow.Context) *run {
	r, _ := ctx.Value(runKey{}).(*run)
	return r
}

// TraceID is empty unless the workflow is being traced.
func TraceID(ctx workflow.Context) string {
	if r := runOf(ctx); r != nil {
		return r.traceID()
	}
	return ""
}

func (r *run) traceID() string { return telemetry.TraceIDOf(r.span.SpanContext()) }

func (r *run) Init(outbound interceptor.WorkflowOutboundInterceptor) error {
	r.WorkflowOutboundInterceptorBase.Next = outbound
	return r.WorkflowInboundInterceptorBase.Init(r)
}

// ExecuteWorkflow defers nothing, since a workflow that only leaves the worker's cache runs what it has deferred.
func (r *run) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	info := workflow.GetInfo(ctx)
	at, parent := header(interceptor.WorkflowHeader(ctx)).read()
	r.upgrade = cmp.Or(at.Upgrade, info.WorkflowExecution.ID)
	r.span = r.start(ctx, parent, "RunWorkflow:"+info.WorkflowType.Name, "", info.WorkflowStartTime, telemetry.UpgradeKey.String(r.upgrade),
		attribute.String("temporalWorkflowID", info.WorkflowExecution.ID), attribute.String("temporalRunID", info.WorkflowExecution.RunID))

	result, err := r.WorkflowInboundInterceptorBase.ExecuteWorkflow(workflow.WithValue(ctx, runKey{}, r), in)
	conclude(r.span, err)
	for len(r.open) > 0 {
		r.end(ctx, r.open[0], workflow.Now(ctx))
	}
	r.retell(ctx)
	return result, err
}

// start begins a span, in a replay too. Its name, its key and its time must tell it from the workflow's others.
func (r *run) start(ctx workflow.Context, parent trace.SpanContext, name, key string, at time.Time, attributes ...attribute.KeyValue) trace.Span {
	if r.narrator.tracer == nil {
		return noop.Span{}
	}
	info := workflow.GetInfo(ctx)
	// The original run's id outlasts a reset. A test environment has none.
	seed := fmt.Sprintln(info.WorkflowExecution.ID, cmp.Or(info.OriginalRunID, info.WorkflowExecution.RunID), name, key, at.UnixNano())
	_, span := r.narrator.tracer.Start(telemetry.WithIDSeed(trace.ContextWithSpanContext(context.Background(), parent), seed), name,
		trace.WithTimestamp(at), trace.WithAttributes(attributes...))
	if span.IsRecording() {
		r.open = append(r.open, span)
	}
	return span
}

// end exports a span, unless this is a replay: then the worker that was there has.
func (r *run) end(ctx workflow.Context, span trace.Span, at time.Time) {
	if !span.IsRecording() {
		return
	}
	if r.open = slices.DeleteFunc(r.open, func(other trace.Span) bool { return other == span }); !workflow.IsReplaying(ctx) {
		span.End(trace.WithTimestamp(at))
	}
}

// conclude does not count a cancellation as a failure: a pause, an abort and the end of a wait all come as one.
func conclude(span trace.Span, err error) {
	if temporal.IsCanceledError(err) {
		span.SetAttributes(attribute.Bool("decant.canceled", true))
	} else {
		telemetry.Fail(span, err)
	}
}

// ExecuteActivity gives the activity one span, from now until its result, however many attempts and workers that takes.
func (r *run) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	r.retell(ctx)
	options := workflow.GetActivityOptions(ctx)
	at, parent := place{Upgrade: r.upgrade}, r.span
	if task := r.tasks[options.ActivityID[:strings.LastIndexByte(options.ActivityID, '#')+1]]; task != nil {
		at, parent = task.place(), cmp.Or(task.step, parent)
	}
	span := r.start(ctx, parent.SpanContext(), "RunActivity:"+name, cmp.Or(options.ActivityID, options.Summary), workflow.Now(ctx),
		append(at.attributes(), attribute.String("decant.summary", options.Summary), attribute.String("temporalActivityID", options.ActivityID))...)
	header(interceptor.WorkflowHeader(ctx)).write(at, span.SpanContext())
	future := r.WorkflowOutboundInterceptorBase.ExecuteActivity(ctx, name, arguments...)
	if span.IsRecording() {
		workflow.Go(ctx, func(ctx workflow.Context) {
			conclude(span, future.Get(ctx, nil))
			r.end(ctx, span, workflow.Now(ctx))
		})
	}
	return future
}

func (r *run) ExecuteChildWorkflow(ctx workflow.Context, name string, arguments ...any) workflow.ChildWorkflowFuture {
	header(interceptor.WorkflowHeader(ctx)).write(place{Upgrade: r.upgrade}, r.span.SpanContext())
	return r.WorkflowOutboundInterceptorBase.ExecuteChildWorkflow(ctx, name, arguments...)
}

func (r *run) GetLogger(ctx workflow.Context) log.Logger {
	return log.With(r.WorkflowOutboundInterceptorBase.GetLogger(ctx), fields("upgrade", r.upgrade, telemetry.TraceField, r.traceID())...)
}

// announce holds an Event back during a replay, which may be for a mere query.
func (r *run) announce(ctx workflow.Context, event telemetry.Event) {
	since := workflow.Now(ctx).Add(-retellFor)
	if workflow.IsReplaying(ctx) {
		r.replayed = slices.DeleteFunc(r.replayed, func(earlier telemetry.Event) bool { return earlier.At.Before(since) })
	}
	r.replayed = append(r.replayed, event)
	r.retell(ctx)
}

func (r *run) retell(ctx workflow.Context) {
	if workflow.IsReplaying(ctx) {
		return
	}
	for _, event := range r.replayed {
		r.narrator.announce(event)
	}
	r.replayed = nil
}
