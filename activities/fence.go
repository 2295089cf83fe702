package activities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// AwaitInFlightWrites waits until a write that got no answer at the given time must have arrived or been dropped.
func (a *Activities) AwaitInFlightWrites(ctx context.Context, call Call, unansweredAt time.Time) (Outcome[Nothing], error) {
	// Never wait longer than LateWriteLimit, although unansweredAt may come from a worker whose clock is ahead.
	deadline := a.Clock.Now().Add(a.LateWriteLimit - max(0, a.Clock.Since(unansweredAt)))
	return poll(ctx, a, call, func(context.Context) (Nothing, error) {
		if a.Clock.Now().Before(deadline) {
			return Nothing{}, a.awaitingInFlightWrite()
		}
		return Nothing{}, nil
	})
}

func (a *Activities) awaitingInFlightWrite() waitError {
	waitingFor := fmt.Sprintf("a write that got no answer to arrive or be dropped, which takes at most %s", a.LateWriteLimit)
	return waitError{waitingFor: waitingFor, alwaysReported: true}
}

// newFence creates the fence of an attempt. Before every write, Temporal must then confirm that no later attempt has
// taken over, and that all the parent workflows are still running.
func (a *Activities) newFence(ctx context.Context, call Call, heartbeats *heartbeater) (context.Context, *fence.Fence) {
	ctx, attemptFence := fence.New(ctx, a.Clock.Now)
	fence.Require(ctx, "running workflows", func(ctx context.Context) error { return requireRunning(ctx, call, call.ancestors()...) })
	fence.Require(ctx, "current attempt", func(ctx context.Context) error { return requireCurrentAttempt(ctx, heartbeats.current()) })
	if activity.GetInfo(ctx).Attempt > 1 {
		// On a retry, assume that the previous attempt left a write in flight.
		fence.RecordUnanswered(ctx)
	}
	return ctx, attemptFence
}

// requireCurrentAttempt returns an error unless Temporal confirms that no later attempt has taken over. It sends a
// heartbeat and waits for the answer, which activity.RecordHeartbeat does not do. An attempt that is being cancelled
// still counts as current, because its workflow waits for it to stop.
func requireCurrentAttempt(ctx context.Context, wait upgrade.Wait) error {
	err := activity.GetClient(ctx).RecordActivityHeartbeat(ctx, activity.GetInfo(ctx).TaskToken, wait)
	if err == nil || temporal.IsCanceledError(err) {
		return nil
	}
	return temporalError(fmt.Sprintf("Temporal may have given this step to another worker, so nothing is changed: %v", err))
}

// writeToProvider checks the fence, and then calls write, which changes something at the named provider. It describes a
// failure as a blocker, and records the write as unanswered unless the provider has refused it.
func writeToProvider(ctx context.Context, name string, write func() error) error {
	if err := fence.Check(ctx); err != nil {
		return err
	}
	err := write()
	if err != nil && !provider.IsRefusal(err) {
		fence.RecordUnanswered(ctx)
	}
	return providerError(name, err)
}

// withUnansweredWrite adds the time of the last unanswered write to an error that ends the activity, because Temporal
// drops the Outcome of an activity that fails.
func withUnansweredWrite(err error, unansweredAt time.Time) error {
	details := Outcome[Nothing]{UnansweredAt: unansweredAt}
	if errors.Is(err, context.Canceled) {
		return temporal.NewCanceledError(details)
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.NonRetryable() && !unansweredAt.IsZero() {
		return temporal.NewNonRetryableApplicationError(failure.Message(), failure.Type(), nil, details)
	}
	return err
}

// The rest of this file makes sure that an upgrade which has ended destroys nothing, which Temporal does not guarantee.
// A workflow reset leaves the earlier run's children running, and repeats steps although the cluster has changed since.
// A child workflow also learns late that its parent has ended.

// ErrorEnded is the error type of an activity whose upgrade has ended. The workflow must then change nothing more, not
// even to roll back.
const ErrorEnded = "Abandoned"

var errEnded = errors.New("the upgrade has ended")

// Execution identifies a workflow by its id, and by the run id with which it was started.
type Execution struct {
	ID    string `json:"id"`
	RunID string `json:"runID"`
}

// runningCache remembers for a moment which workflows are running, so that not every poll has to ask Temporal.
type runningCache struct {
	mutex     sync.Mutex
	clearedAt time.Time
	runs      map[Execution]bool
}

func (c *runningCache) has(run Execution, now time.Time) bool {
	const freshFor = 2 * time.Second
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if now.Sub(c.clearedAt) > freshFor {
		c.clearedAt, c.runs = now, map[Execution]bool{}
	}
	return c.runs[run]
}

func (c *runningCache) add(run Execution) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.runs[run] = true
}

// failIfUpgradeEnded runs before every poll, and fails if the activity's workflow was reset or a parent has ended.
// After a reset, it first terminates the earlier run's children. If Temporal does not say whether a parent is running,
// the poll continues, because the fence asks again before every write.
func (a *Activities) failIfUpgradeEnded(ctx context.Context, call Call) error {
	if len(call.Lineage) == 0 {
		return nil
	}
	own := call.Lineage[len(call.Lineage)-1]
	if activity.GetInfo(ctx).WorkflowExecution.RunID != own.RunID {
		if _, err := terminateChildren(ctx, own.ID, own.RunID); err != nil {
			return err
		}
		return endedError(call, "workflow "+own.ID+" was reset")
	}
	for _, ancestor := range call.ancestors() {
		if a.runningWorkflows.has(ancestor, a.Clock.Now()) {
			continue
		}
		shortCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
		err := requireRunning(shortCtx, call, ancestor)
		cancel()
		if errors.Is(err, errEnded) {
			return err
		}
		a.runningWorkflows.add(ancestor)
	}
	return nil
}

// requireRunning returns an error unless Temporal confirms that all the workflows are running.
func requireRunning(ctx context.Context, call Call, runs ...Execution) error {
	for _, run := range runs {
		described, err := describeWorkflow(ctx, run.ID, run.RunID)
		if err != nil {
			return err
		}
		if !isRunning(described) {
			return endedError(call, "workflow "+run.ID+" was reset, was terminated or has timed out")
		}
	}
	return nil
}

func endedError(call Call, why string) error {
	return fmt.Errorf("%w, because %s. Nothing more is changed. "+
		"If the upgrade has left locks, cordons or surge brokers, `decant cleanup %s` removes them", errEnded, why, upgrade.ShellWord(call.Owner.Upgrade))
}

// describeWorkflow describes a run, or the workflow's latest run if runID is empty. It returns nil for an unknown run.
func describeWorkflow(ctx context.Context, id, runID string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	described, err := activity.GetClient(ctx).DescribeWorkflow(ctx, id, runID)
	_, isUnknown := errors.AsType[*serviceerror.NotFound](err)
	if _, isMalformed := errors.AsType[*serviceerror.InvalidArgument](err); isUnknown || isMalformed {
		return nil, nil
	}
	if err != nil {
		return nil, temporalError(fmt.Sprintf("cannot find out whether workflow %s is running: %v", id, err))
	}
	return described.RawResponse, nil
}

func isRunning(described *workflowservice.DescribeWorkflowExecutionResponse) bool {
	return described.GetWorkflowExecutionInfo().GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}

// terminateChildren terminates the descendants of a closed run that are still running. It spares the notification
// workflows, so that they can finish their deliveries. lastEndedAt is the latest close time of the run and its
// descendants.
func terminateChildren(ctx context.Context, id, runID string) (lastEndedAt time.Time, _ error) {
	parent, err := describeWorkflow(ctx, id, runID)
	if err != nil {
		return lastEndedAt, err
	}
	lastEndedAt = parent.GetWorkflowExecutionInfo().GetCloseTime().AsTime()
	for _, child := range parent.GetPendingChildren() {
		if child.ParentClosePolicy == enumspb.PARENT_CLOSE_POLICY_ABANDON || child.RunId == "" {
			continue
		}
		runs := []string{child.RunId}
		latest, err := describeWorkflow(ctx, child.WorkflowId, "")
		if info := latest.GetWorkflowExecutionInfo(); info.GetFirstRunId() == child.RunId && err == nil {
			runs = slices.Compact(append(runs, info.GetExecution().GetRunId())) // the child may have been reset too
			if isRunning(latest) {
				err = activity.GetClient(ctx).TerminateWorkflow(ctx, child.WorkflowId, runs[len(runs)-1], "its upgrade has ended")
			}
		}
		for _, run := range runs {
			endedAt, endErr := terminateChildren(ctx, child.WorkflowId, run)
			err = cmp.Or(err, endErr)
			lastEndedAt = laterOf(lastEndedAt, endedAt)
		}
		if err != nil {
			return lastEndedAt, temporalError(fmt.Sprintf("cannot terminate workflow %s: %v", child.WorkflowId, err))
		}
	}
	return lastEndedAt, nil
}

func laterOf(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
