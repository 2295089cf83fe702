package workflows

import (
	"context"
	"errors"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// acts only names the activities. Temporal calls them on the worker's instance.
var acts *activities.Activities

// attemptLimit is there because Temporal wants one. An attempt that reaches it is retried like any other.
const attemptLimit = 365 * 24 * time.Hour

// runner runs the activities of one workflow.
type runner struct {
	owner activities.Owner
	// tend is a broker that every activity keeps running, or nil.
	tend   *plan.Member
	onWait func(workflow.Context, upgrade.Wait)
}

// do runs an activity to its end, however long that takes, and passes on its news meanwhile.
// It returns only once the activity has stopped, so that undoing never races with doing.
func do[In, Out any](ctx workflow.Context, r *runner, summary string, activity func(context.Context, activities.Call, In) (activities.Outcome[Out], error), input In) (Out, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		Summary:             summary,
		StartToCloseTimeout: attemptLimit,
		HeartbeatTimeout:    activities.HeartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 5 * time.Second},
	})
	var none Out
	for call := (activities.Call{Owner: r.owner, Tend: r.tend}); ctx.Err() == nil; call.Round++ {
		var outcome activities.Outcome[Out]
		err := workflow.ExecuteActivity(ctx, activity, call, input).Get(ctx, &outcome)
		if err != nil && ctx.Err() == nil {
			return none, err
		}
		if err == nil && (call.Round > 0 || !outcome.Done) {
			r.onWait(ctx, outcome.Wait)
		}
		if outcome.Done {
			return outcome.Value, nil
		}
		call.Seen = outcome.Wait
	}
	return none, ctx.Err()
}

// act is do for an activity that has no value.
func act[In any](ctx workflow.Context, r *runner, summary string, activity func(context.Context, activities.Call, In) (activities.Outcome[activities.Nothing], error), input In) error {
	_, err := do(ctx, r, summary, activity, input)
	return err
}

// uninterruptible is for work that must be finished whether or not the upgrade is aborted.
func uninterruptible(ctx workflow.Context) workflow.Context {
	disconnected, _ := workflow.NewDisconnectedContext(ctx)
	return disconnected
}

// Assignment is what every child workflow is told.
type Assignment struct {
	Owner   activities.Owner `json:"owner"`
	Request upgrade.Request  `json:"request"`
	// Cluster is nil for plain nodes.
	Cluster *plan.ClusterRef `json:"cluster,omitempty"`
}

// Result is what a child workflow tells its parent. If the child is aborted or fails, it is in the error's details.
type Result struct {
	// Spares are machines that were added, and are to be returned.
	Spares []string `json:"spares,omitempty"`
	// Succession is set if the broker came back under another id.
	Succession *Succession          `json:"succession,omitempty"`
	Abort      upgrade.AbortOutcome `json:"abort,omitempty"`
}

// Succession links a broker's id to its replacement's.
type Succession struct {
	From int32 `json:"from"`
	To   int32 `json:"to"`
}

// errorAbandoned is the type of failure after which nothing may be undone, because a
// child ended without winding up and the state of its broker is unknown.
const errorAbandoned = "Abandoned"

func abandon(subject string, cause error) error {
	message := subject + " ended without winding up, so cordons, surge brokers and locks are left as they are: " + causeOf(cause)
	return temporal.NewNonRetryableApplicationError(message, errorAbandoned, nil)
}

func abandoned(err error) bool {
	failure, ok := errors.AsType[*temporal.ApplicationError](err)
	return ok && failure.Type() == errorAbandoned
}

// runChild runs a child workflow. An abort is passed on to it, and waits for it to wind up.
func runChild[In any](ctx workflow.Context, child func(workflow.Context, In) (Result, error), id, summary string, input In) (Result, error) {
	var result Result
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: id, StaticSummary: summary, WaitForCancellation: true,
		WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
	})
	err := workflow.ExecuteChildWorkflow(ctx, child, input).Get(ctx, &result)
	if err == nil || abandoned(err) {
		return result, err
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok {
		_ = canceled.Details(&result) // there are none if the child never started
		return result, err
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.Type() == upgrade.ErrorFailed && failure.Details(&result) == nil {
		return result, err
	}
	return result, abandon("workflow "+id, err)
}

// ending closes a child workflow that has wound up.
func ending(result Result, err error) (Result, error) {
	switch {
	case err == nil || abandoned(err):
		return result, err
	case temporal.IsCanceledError(err):
		return result, temporal.NewCanceledError(result)
	}
	return result, temporal.NewNonRetryableApplicationError(causeOf(err), upgrade.ErrorFailed, nil, result)
}

// causeOf strips Temporal's wrappers from an error's message.
func causeOf(err error) string {
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return failure.Message()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return causeOf(cause)
	}
	return err.Error()
}
