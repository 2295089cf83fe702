package temporal

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	"go.temporal.io/sdk/converter"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// maxCancelDelay is how long a worker can take to learn, from the reply to a heartbeat, that an attempt is cancelled.
const maxCancelDelay = time.Second

// activity is the server's record of a scheduled activity.
type activity struct {
	server    *Server
	execution *execution
	name      string
	arguments []json.RawMessage
	options   workflow.ActivityOptions
	ctx       workflow.Context
	outcome   workflow.Settable

	scheduledAt time.Time
	// currentAttempt is the attempt whose result the server will accept, and is nil between attempts. latestAttempt is
	// the attempt that started last.
	currentAttempt, latestAttempt *Attempt
	// heartbeat is the last heartbeat that arrived from an earlier attempt.
	heartbeat                 any
	cancelRequested, resolved bool
}

// dispatch starts an attempt after a delay. If no worker is running by then, it waits for one.
func (a *activity) dispatch(delay time.Duration) {
	a.server.timeline.After(delay, func() {
		switch {
		case a.resolved || a.server.terminated:
		case a.server.worker == nil:
			a.dispatch(time.Second)
		default:
			a.server.startAttempt(a)
		}
	})
}

// cancelActivities cancels each activity whose context is cancelled or whose workflow has ended.
func (s *Server) cancelActivities() {
	for _, a := range slices.Clone(s.pendingActivities) {
		if a.cancelRequested && !a.execution.ended || a.ctx.Err() == nil && !a.execution.ended {
			continue
		}
		a.cancelRequested = true
		a.execution.history.add(1, 0)
		if attempt := a.currentAttempt; attempt != nil {
			s.timeline.After(s.random.For(attempt.ID).Between(0, maxCancelDelay), attempt.deliverCancellation)
		}
		if a.currentAttempt == nil || a.execution.ended || !a.options.WaitForCancellation {
			a.resolve(nil, sdk.NewCanceledError())
		}
	}
}

// finishAttempt resolves or retries the activity when an attempt ends. It ignores every attempt other than the current
// one.
func (a *activity) finishAttempt(attempt *Attempt, result any, err error) {
	if a.currentAttempt != attempt {
		return
	}
	a.currentAttempt, a.heartbeat = nil, attempt.lastHeartbeat()
	failure, _ := errors.AsType[*sdk.ApplicationError](err)
	switch {
	case err == nil:
		a.resolve(result, nil)
	case a.cancelRequested && errors.Is(err, context.Canceled):
		a.resolve(nil, sdk.NewCanceledError())
	case a.cancelRequested, failure != nil && failure.NonRetryable():
		a.resolve(nil, err)
	case failure != nil && failure.NextRetryDelay() > 0:
		a.dispatch(failure.NextRetryDelay())
	default:
		policy := a.options.RetryPolicy
		a.dispatch(min(policy.MaximumInterval, policy.InitialInterval<<min(attempt.Number-1, 10)))
	}
}

// scheduleHeartbeatTimeout makes an attempt fail once the activity's heartbeat timeout has passed, counted from now.
func (a *activity) scheduleHeartbeatTimeout(attempt *Attempt) {
	a.server.timeline.After(a.options.HeartbeatTimeout, func() {
		a.finishAttempt(attempt, nil, sdk.NewTimeoutError(enumspb.TIMEOUT_TYPE_HEARTBEAT, nil))
	})
}

// resolve ends the activity, and delivers the result to its workflow.
func (a *activity) resolve(result any, err error) {
	s := a.server
	a.currentAttempt, a.resolved = nil, true
	s.pendingActivities = slices.DeleteFunc(s.pendingActivities, func(other *activity) bool { return other == a })
	encoded := encode(result)
	if a.latestAttempt != nil {
		s.OnResult(a.latestAttempt, encoded, err)
	}
	if err != nil {
		failures := sdk.GetDefaultFailureConverter()
		err = failures.FailureToError(&failurepb.Failure{
			Message: "activity error", Cause: failures.ErrorToFailure(err),
			FailureInfo: &failurepb.Failure_ActivityFailureInfo{
				ActivityFailureInfo: &failurepb.ActivityFailureInfo{ActivityType: &commonpb.ActivityType{Name: a.name}},
			},
		})
	}
	a.execution.history.add(2, len(encoded))
	payload := &commonpb.Payload{Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingJSON)}, Data: encoded}
	s.notify(a.execution, func() { a.outcome.Set(&commonpb.Payloads{Payloads: []*commonpb.Payload{payload}}, err) })
}
