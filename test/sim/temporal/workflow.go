package temporal

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"
)

// signalWake is a signal that no workflow sees. It is sent to make the test environment run a workflow task.
const signalWake = "wake"

type workflowInterceptor struct {
	interceptor.WorkerInterceptorBase
	server *Server
}

func (w *workflowInterceptor) InterceptWorkflow(ctx workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	id := workflow.GetInfo(ctx).WorkflowExecution.ID
	e := &execution{server: w.server, id: id, history: History{Workflow: id}, queries: map[string]any{}}
	e.WorkflowInboundInterceptorBase.Next = next
	return e
}

// execution is one run of a workflow. It intercepts the calls between the workflow and the test environment.
type execution struct {
	interceptor.WorkflowInboundInterceptorBase
	interceptor.WorkflowOutboundInterceptorBase
	server  *Server
	id      string
	ended   bool
	history History
	queries map[string]any
}

func (e *execution) Init(outbound interceptor.WorkflowOutboundInterceptor) error {
	e.WorkflowOutboundInterceptorBase.Next = outbound
	return e.WorkflowInboundInterceptorBase.Init(e)
}

// ExecuteWorkflow runs a workflow once the timeline lets it start. That makes the order repeatable, whereas the test
// environment starts child workflows in a random order.
func (e *execution) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	started, start := workflow.NewFuture(ctx)
	e.server.timeline.Post(e.id, func() {
		e.server.executions = append(e.server.executions, e)
		e.server.notify(e, func() { start.Set(nil, nil) })
	})
	_ = started.Get(ctx, nil) // this future never fails
	result, err := e.WorkflowInboundInterceptorBase.ExecuteWorkflow(ctx, in)
	e.history.add(2, len(encode(in.Args))+len(encode(result)))
	e.ended = true
	return result, err
}

func encode(value any) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

func (e *execution) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	if in.SignalName == signalWake {
		return nil
	}
	return e.WorkflowInboundInterceptorBase.HandleSignal(ctx, in)
}

func (e *execution) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	future, outcome := workflow.NewFuture(ctx)
	a := &activity{server: e.server, execution: e, name: name, options: workflow.GetActivityOptions(ctx), scheduledAt: time.Now(), ctx: ctx, outcome: outcome}
	for _, argument := range arguments {
		a.arguments = append(a.arguments, encode(argument))
		e.history.add(0, len(a.arguments[len(a.arguments)-1]))
	}
	e.history.add(1, 0)
	e.server.timeline.Post(e.id, func() {
		e.server.pendingActivities = append(e.server.pendingActivities, a)
		a.dispatch(e.server.randomDelay(e.id))
	})
	return future
}

// SignalExternalWorkflow delivers a signal after a delay, so signals can overtake each other or arrive after their
// workflow has ended.
func (e *execution) SignalExternalWorkflow(ctx workflow.Context, id, _, name string, argument any) workflow.Future {
	future, outcome := workflow.NewFuture(ctx)
	encoded := encode(argument)
	e.history.add(2, len(encoded))
	e.server.timeline.Post(e.id, func() {
		var err error
		if !e.server.signal(id, name, encoded) {
			err = errors.New("unknown external workflow execution")
		}
		// The sender's future resolves only after the signal is in the receiver's history.
		e.server.timeline.After(100*time.Millisecond, func() { e.server.notify(e, func() { outcome.Set(nil, err) }) })
	})
	return future
}

func (e *execution) ExecuteChildWorkflow(ctx workflow.Context, name string, arguments ...any) workflow.ChildWorkflowFuture {
	e.history.add(3+2*eventsPerTask, len(encode(arguments)))
	// Set the server's default parent close policy, because the test environment does not apply it.
	options := workflow.GetChildWorkflowOptions(ctx)
	options.ParentClosePolicy = cmp.Or(options.ParentClosePolicy, enumspb.PARENT_CLOSE_POLICY_TERMINATE)
	return e.WorkflowOutboundInterceptorBase.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), name, arguments...)
}

func (e *execution) SideEffectWithOptions(ctx workflow.Context, options workflow.SideEffectOptions, f func(workflow.Context) any) converter.EncodedValue {
	e.history.add(1, 2*len(options.Summary))
	return e.WorkflowOutboundInterceptorBase.SideEffectWithOptions(ctx, options, f)
}

func (e *execution) UpsertMemo(ctx workflow.Context, memo map[string]any) error {
	e.history.add(1, len(encode(memo)))
	return e.WorkflowOutboundInterceptorBase.UpsertMemo(ctx, memo)
}

// NewTimerWithOptions implements every timer. The test environment fires timers, but its clock advances only when the
// timeline has something to deliver. An empty delivery is therefore scheduled for the time at which the timer is due.
func (e *execution) NewTimerWithOptions(ctx workflow.Context, delay time.Duration, options workflow.TimerOptions) workflow.Future {
	e.history.add(2, 0)
	due := workflow.Now(ctx).Add(delay)
	e.server.timeline.Post(e.id, func() {
		e.server.timeline.At(due, func() { e.server.notify(e, func() {}) })
	})
	return e.WorkflowOutboundInterceptorBase.NewTimerWithOptions(ctx, delay, options)
}

func (e *execution) NewTimer(ctx workflow.Context, delay time.Duration) workflow.Future {
	return e.NewTimerWithOptions(ctx, delay, workflow.TimerOptions{})
}

func (e *execution) Sleep(ctx workflow.Context, delay time.Duration) error {
	return e.NewTimer(ctx, delay).Get(ctx, nil)
}

func (e *execution) SetQueryHandler(_ workflow.Context, name string, handler any) error {
	e.queries[name] = handler
	return nil
}

func (e *execution) SetQueryHandlerWithOptions(ctx workflow.Context, name string, handler any, _ workflow.QueryHandlerOptions) error {
	return e.SetQueryHandler(ctx, name, handler)
}
