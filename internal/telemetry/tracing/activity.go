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

// reminderInterval is how often a long step records another Kubernetes Event on its node, as a reminder that the step
// is still running. It is half the time for which Kubernetes keeps an Event, so that the node always has an Event.
const reminderInterval = 30 * time.Minute

func (w *workerInterceptor) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	a := &activityInterceptor{worker: w}
	a.ActivityInboundInterceptorBase.Next = next
	return a
}

// activityInterceptor is both the inbound and the outbound interceptor of one attempt of an activity.
type activityInterceptor struct {
	interceptor.ActivityInboundInterceptorBase
	interceptor.ActivityOutboundInterceptorBase
	worker *workerInterceptor
	location
	traceID            string
	scheduledAt        time.Time
	lastReminderNumber atomic.Int64
}

func (a *activityInterceptor) Init(outbound interceptor.ActivityOutboundInterceptor) error {
	a.ActivityOutboundInterceptorBase.Next = outbound
	return a.ActivityInboundInterceptorBase.Init(a)
}

func (a *activityInterceptor) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	info := activity.GetInfo(ctx)
	loc, parent := header(interceptor.Header(ctx)).read()
	a.location, a.scheduledAt = loc, info.ScheduledTime
	// An activity without a parent span is not traced, because each of its polls would become a separate trace.
	if a.worker.tracer == nil || !parent.IsValid() {
		return a.ActivityInboundInterceptorBase.ExecuteActivity(ctx, in)
	}
	a.traceID = telemetry.TraceIDOf(parent)
	ctx = telemetry.WithTracer(trace.ContextWithSpanContext(ctx, parent), a.worker.tracer)
	ctx, work := telemetry.BeginAttempt(ctx, int(info.Attempt), loc.attributes()...)
	result, err := a.ActivityInboundInterceptorBase.ExecuteActivity(ctx, in)
	if ctx.Err() != nil {
		work.End(nil) // a cancellation is not a failure, and the workflow records it on the activity's span
	} else {
		work.End(err)
	}
	return result, err
}

func (a *activityInterceptor) GetLogger(ctx context.Context) log.Logger {
	fields := logFields("upgrade", a.Upgrade, "node", a.Node, "step", a.Step, telemetry.TraceField, a.traceID)
	return log.With(a.ActivityOutboundInterceptorBase.GetLogger(ctx), fields...)
}

// RecordHeartbeat sends the heartbeat, and also records a reminder Event once every reminderInterval. The workflow
// cannot record the reminders, because its code does not run while it waits for the activity.
func (a *activityInterceptor) RecordHeartbeat(ctx context.Context, details ...any) {
	a.ActivityOutboundInterceptorBase.RecordHeartbeat(ctx, details...)
	if a.Node == "" || a.Step == "" || len(details) == 0 {
		return
	}
	wait, _ := details[0].(upgrade.Wait)
	reminderNumber := int64(time.Since(a.scheduledAt) / reminderInterval)
	if reminderNumber > 0 && a.lastReminderNumber.Swap(reminderNumber) != reminderNumber {
		at := a.scheduledAt.Add(time.Duration(reminderNumber) * reminderInterval)
		reminder := reminderChange(a.Step, wait)
		a.worker.recordEvent(reminder.event(a.location, a.traceID, fmt.Sprint("still-", at.Unix()), at))
	}
}
