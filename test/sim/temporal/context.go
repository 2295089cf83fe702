package temporal

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"go.temporal.io/api/serviceerror"
	sdk "go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	sdktemporal "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
)

type attemptKey struct{}

// AttemptOf returns the attempt that a context belongs to, or nil.
func AttemptOf(ctx context.Context) *Attempt {
	attempt, _ := ctx.Value(attemptKey{}).(*Attempt)
	return attempt
}

// activityContext is the base context of every attempt. The functions of the SDK's activity package accept it, and pass
// their calls to activityCalls. Only the SDK can create such a context, so it is captured from a trivial activity.
var activityContext = func() context.Context {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(discardLogger)
	env := suite.NewTestActivityEnvironment()
	env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{&activityInterceptor{}}})
	var captured context.Context
	capture := func(ctx context.Context) error {
		captured = context.WithoutCancel(ctx)
		return nil
	}
	env.RegisterActivity(capture)
	if _, err := env.ExecuteActivity(capture); err != nil {
		panic(err)
	}
	return captured
}()

type activityInterceptor struct {
	interceptor.WorkerInterceptorBase
}

func (*activityInterceptor) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	calls := newActivityCalls(interceptor.ActivityOutboundInterceptor.GetClient)
	calls.ActivityInboundInterceptorBase.Next = next
	return calls
}

// newActivityCalls returns an activityCalls. Its argument, the method GetClient, serves only to infer the type Client,
// which the SDK does not export.
func newActivityCalls[Client any](func(interceptor.ActivityOutboundInterceptor, context.Context) Client) *activityCalls[Client] {
	return &activityCalls[Client]{}
}

// activityCalls answers an activity's calls to the SDK from the state of its Attempt.
type activityCalls[Client any] struct {
	interceptor.ActivityInboundInterceptorBase
	interceptor.ActivityOutboundInterceptorBase
}

func (c *activityCalls[Client]) Init(outbound interceptor.ActivityOutboundInterceptor) error {
	c.ActivityOutboundInterceptorBase.Next = outbound
	return c.ActivityInboundInterceptorBase.Init(any(c).(interceptor.ActivityOutboundInterceptor))
}

func (c *activityCalls[Client]) GetInfo(ctx context.Context) sdk.Info {
	info := c.ActivityOutboundInterceptorBase.GetInfo(ctx)
	if attempt := AttemptOf(ctx); attempt != nil {
		info.ActivityType.Name, info.Attempt, info.TaskToken = attempt.Activity, int32(attempt.Number), []byte(attempt.ID)
	}
	return info
}

func (*activityCalls[Client]) RecordHeartbeat(ctx context.Context, details ...any) {
	attempt := AttemptOf(ctx)
	attempt.mutex.Lock()
	defer attempt.mutex.Unlock()
	if !attempt.disconnected {
		attempt.heartbeat = details[0]
	}
}

func (*activityCalls[Client]) HasHeartbeatDetails(ctx context.Context) bool {
	return AttemptOf(ctx).previousHeartbeat != nil
}

func (*activityCalls[Client]) GetHeartbeatDetails(ctx context.Context, details ...any) error {
	return json.Unmarshal(encode(AttemptOf(ctx).previousHeartbeat), details[0])
}

func (*activityCalls[Client]) GetWorkerStopChannel(ctx context.Context) <-chan struct{} {
	return AttemptOf(ctx).stopping
}

func (*activityCalls[Client]) GetClient(context.Context) Client {
	return any(activityClient{}).(Client)
}

// activityClient implements the Temporal client calls that the activities of an upgrade and of a cleanup make. Any other
// call panics.
type activityClient struct{ client.Client }

// DescribeWorkflow answers only for the ids of triggered upgrades, which the simulation never starts, and for a
// cleanup, which runs on another Server than its upgrade did.
func (activityClient) DescribeWorkflow(ctx context.Context, id, _ string) (*client.WorkflowExecutionDescription, error) {
	isCleanup := AttemptOf(ctx).Activity == "FindRemains"
	if !strings.HasPrefix(id, "drain-") && !strings.HasPrefix(id, "hold-") && !isCleanup {
		panic("the simulated Temporal cannot describe workflow " + id)
	}
	return nil, serviceerror.NewNotFound("workflow not found for ID: " + id)
}

func (activityClient) RecordActivityHeartbeat(ctx context.Context, _ []byte, _ ...any) error {
	attempt := AttemptOf(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case attempt.Superseded():
		return serviceerror.NewNotFound("invalid activityID or activity already timed out or invoking workflow is completed")
	case attempt.disconnected:
		return errors.New("the server cannot be reached")
	case attempt.activity.cancelRequested:
		return sdktemporal.NewCanceledError()
	}
	return nil
}
