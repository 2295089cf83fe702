package activities

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"

	"github.com/decant/decant/upgrade"
)

// fakeTemporal answers what an activity asks of Temporal.
type fakeTemporal struct {
	interceptor.WorkerInterceptorBase
	attemptIsStale atomic.Bool
	heartbeat      atomic.Value
	// runs are the runs of the only workflow that the fake knows, with the latest first.
	runs []*workflowpb.WorkflowExecutionInfo
}

// activityContext returns a context in which a test can call an activity as a plain function.
func activityContext(t *testing.T) (lockedByOther context.Context, server *fakeTemporal) {
	server = &fakeTemporal{}
	environment := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
	environment.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{server}})
	take := func(ctx context.Context) error {
		lockedByOther = context.WithoutCancel(ctx)
		return nil
	}
	environment.RegisterActivity(take)
	_, err := environment.ExecuteActivity(take)
	require.NoError(t, err)
	return lockedByOther, server
}

func (s *fakeTemporal) lastWait() upgrade.Wait {
	wait, _ := s.heartbeat.Load().(upgrade.Wait)
	return wait
}

func (s *fakeTemporal) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	calls := newFakeInterceptor(interceptor.ActivityOutboundInterceptor.GetClient)
	calls.server, calls.ActivityInboundInterceptorBase.Next = s, next
	return calls
}

// newFakeInterceptor infers the type that GetClient returns, which the SDK does not export.
func newFakeInterceptor[Client any](func(interceptor.ActivityOutboundInterceptor, context.Context) Client) *fakeInterceptor[Client] {
	return &fakeInterceptor[Client]{}
}

type fakeInterceptor[Client any] struct {
	interceptor.ActivityInboundInterceptorBase
	interceptor.ActivityOutboundInterceptorBase
	server *fakeTemporal
}

func (c *fakeInterceptor[Client]) Init(outbound interceptor.ActivityOutboundInterceptor) error {
	c.ActivityOutboundInterceptorBase.Next = outbound
	return c.ActivityInboundInterceptorBase.Init(any(c).(interceptor.ActivityOutboundInterceptor))
}

func (c *fakeInterceptor[Client]) RecordHeartbeat(_ context.Context, details ...any) {
	c.server.heartbeat.Store(details[0])
}

func (*fakeInterceptor[Client]) GetWorkerStopChannel(context.Context) <-chan struct{} { return nil }

func (c *fakeInterceptor[Client]) GetClient(context.Context) Client {
	return any(fakeClient{server: c.server}).(Client)
}

type fakeClient struct {
	client.Client
	server *fakeTemporal
}

func (c fakeClient) RecordActivityHeartbeat(context.Context, []byte, ...any) error {
	if c.server.attemptIsStale.Load() {
		return serviceerror.NewNotFound("activity already timed out")
	}
	return nil
}

func (c fakeClient) DescribeWorkflow(_ context.Context, _, run string) (*client.WorkflowExecutionDescription, error) {
	i := slices.IndexFunc(c.server.runs, func(info *workflowpb.WorkflowExecutionInfo) bool { return run == "" || run == info.GetFirstRunId() })
	if i < 0 {
		return nil, serviceerror.NewNotFound("workflow not found")
	}
	return &client.WorkflowExecutionDescription{RawResponse: &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: c.server.runs[i]}}, nil
}
