package tracing

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"

	"github.com/decant/decant/internal/telemetry"
	"github.com/decant/decant/upgrade"
)

// remindEvery is half the time for which Kubernetes keeps an Event, so that a node in a long step always has one.
const remindEvery = 30 * time.Minute

func (n *narrator) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	a := &attempt{narrator: n}
	a.ActivityInboundInterceptorBase.Next = next
	return a
}

// attempt stands on both sides of one attempt of an activity.
type attempt struct {
	interceptor.ActivityInboundInterceptorBase
	interceptor.ActivityOutboundInterceptorBase
	narrator *narrator
	place
	traceID   string
	scheduled time.Time
	reminders atomic.Int64
}

func (a *attempt) Init(outbound interceptor.ActivityOutboundInterceptor) error {
	a.ActivityOutboundInterceptorBase.Next = outbound
	return a.ActivityInboundInterceptorBase.Init(a)
}

func (a *attempt) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	info := activity.GetInfo(ctx)
	at, parent := header(interceptor.Header(ctx)).read()
	a.place, a.scheduled = at, info.ScheduledTime
	// Without a parent, each look would be a trace of its own.
	if a.narrator.tracer == nil || !parent.IsValid() {
		return a.ActivityInboundInterceptorBase.ExecuteActivity(ctx, in)
	}
	a.traceID = telemetry.TraceIDOf(parent)
	ctx, work := telemetry.BeginAttempt(telemetry.WithTracer(trace.ContextWithSpanContext(ctx, parent), a.narrator.tracer), int(info.Attempt), at.attributes()...)
	result, err := a.ActivityInboundInterceptorBase.ExecuteActivity(ctx, in)
	if ctx.Err() != nil {
		work.End(nil) // it was called off, as the activity's span says
	} else {
		work.End(err)
	}
	return result, err
}

func (a *attempt) GetLogger(ctx context.Context) log.Logger {
	return log.With(a.ActivityOutboundInterceptorBase.GetLogger(ctx), fields("upgrade", a.Upgrade, "node", a.Node, "step", a.Step, telemetry.TraceField, a.traceID)...)
}

// RecordHeartbeat also reminds of a step that lasts, of which the workflow hears nothing.
func (a *attempt) RecordHeartbeat(ctx context.Context, details ...any) {
	a.ActivityOutboundInterceptorBase.RecordHeartbeat(ctx, details...)
	if a.Node == "" || a.Step == "" || len(details) == 0 {
		return
	}
	wait, _ := details[0].(upgrade.Wait)
	if due := int64(time.Since(a.scheduled) / remindEvery); due > 0 && a.reminders.Swap(due) != due {
		at := a.scheduled.Add(time.Duration(due) * remindEvery)
		reminder := stillAt(a.Step, wait)
		a.narrator.announce(reminder.event(a.place, a.traceID, fmt.Sprint("still-", at.Unix()), at))
	}
}
