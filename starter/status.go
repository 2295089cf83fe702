package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/upgrade"
)

const (
	// queryTimeout leaves time for a second worker to answer. For the first 5 s, Temporal sends a query only to the
	// worker that last ran the workflow, and that worker may be dead.
	queryTimeout  = 8 * time.Second
	watchInterval = 500 * time.Millisecond
	// estimateTimeout is short, because the status already has a slightly older estimate.
	estimateTimeout = 2 * time.Second
)

// workflowsWithStatus are the workflow types whose ids the Client accepts.
var workflowsWithStatus = []string{upgrade.WorkflowName, upgrade.CleanupWorkflowName, upgrade.GhostsWorkflowName, upgrade.HeldGhostsWorkflowName}

func (c *Client) describeRun(ctx context.Context, id, run string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	described, err := c.temporal.DescribeWorkflow(ctx, id, run)
	if err != nil {
		return nil, err
	}
	return described.RawResponse, nil
}

// describe returns Temporal's description of the latest upgrade with the id. The error wraps ErrNotFound if no workflow
// has the id, or if the workflow's type is not in workflowsWithStatus.
func (c *Client) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := c.describeRun(ctx, id, "")
	info := described.GetWorkflowExecutionInfo()
	_, missing := errors.AsType[*serviceerror.NotFound](err)
	if missing || err == nil && !slices.Contains(workflowsWithStatus, info.GetType().GetName()) {
		return nil, fmt.Errorf("%w: %s; run `decant list` to see the ids", ErrNotFound, id)
	}
	return info, temporalError(err)
}

// describeIfExists is like describe, but returns nil and no error for an id that belongs to no upgrade.
func (c *Client) describeIfExists(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	info, err := c.describe(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return info, err
}

func isRunning(info *workflowpb.WorkflowExecutionInfo) bool {
	return info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
}

// Running reports whether an upgrade with the id exists and has not ended. It needs no worker.
func (c *Client) Running(ctx context.Context, id string) (bool, error) {
	info, err := c.describeIfExists(ctx, id)
	return isRunning(info), err
}

// Knows reports whether this Temporal server has a record of a run, and whether the run is still in progress. A run
// that this server does not know may be in progress on another server.
func (c *Client) Knows(ctx context.Context, run upgrade.Run) (known, running bool, err error) {
	info, err := c.describeIfExists(ctx, run.Upgrade)
	if err != nil {
		return false, false, err
	}
	if info != nil && info.GetFirstRunId() == run.Run {
		return true, isRunning(info), nil
	}
	_, err = c.describeRun(ctx, run.Upgrade, run.Run) // the run is not the id's latest, so if it exists, it has ended
	return err == nil, false, nil
}

// Status returns an upgrade's status, including the live progress of its current steps. It needs a worker only while
// the upgrade is running.
func (c *Client) Status(ctx context.Context, id string) (upgrade.Status, error) {
	info, err := c.describe(ctx, id)
	if err != nil {
		return upgrade.Status{}, err
	}
	if !isRunning(info) {
		return c.finalStatus(ctx, info)
	}
	queryCtx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var status upgrade.Status
	answer, err := c.temporal.QueryWorkflow(queryCtx, id, info.GetExecution().GetRunId(), upgrade.QueryStatus)
	_, timedOut := errors.AsType[*serviceerror.DeadlineExceeded](err)
	_, noPoller := errors.AsType[*serviceerror.FailedPrecondition](err)
	if err != nil && ctx.Err() == nil && (timedOut || noPoller || queryCtx.Err() != nil) {
		return status, fmt.Errorf("upgrade %s is waiting: %w", id, ErrNoWorker)
	}
	if err == nil {
		err = answer.Get(&status)
	}
	if err != nil {
		return status, temporalError(err)
	}
	c.addLiveState(ctx, &status)
	return status, nil
}

// addLiveState updates the status with what the top workflow does not know yet: the latest heartbeats of the running
// activities and, if there are more than LargePool nodes, the running tasks of the child workflows. If a call to
// Temporal fails, the status keeps its older values.
func (c *Client) addLiveState(ctx context.Context, status *upgrade.Status) {
	if len(status.Nodes) > upgrade.LargePool {
		c.updateTasksFromChildren(ctx, status)
	}
	pending := map[string][]*workflowpb.PendingActivityInfo{}
	for _, tasks := range [][]upgrade.Task{status.Nodes, status.Clusters} {
		for i, task := range tasks {
			if task.State != upgrade.TaskRunning || task.Current() == "" {
				continue
			}
			if _, alreadyDescribed := pending[task.WorkflowID]; !alreadyDescribed {
				described, _ := c.describeRun(ctx, task.WorkflowID, task.RunID)
				pending[task.WorkflowID] = described.GetPendingActivities()
			}
			for _, activity := range pending[task.WorkflowID] {
				var wait upgrade.Wait
				details := activity.GetHeartbeatDetails()
				if strings.HasPrefix(activity.GetActivityId(), task.Activity) && details != nil &&
					converter.GetDefaultDataConverter().FromPayloads(details, &wait) == nil {
					tasks[i].Wait = wait
				}
			}
		}
	}
	if len(pending) > 0 && !status.Phase.Ended() {
		status.RollUp(upgrade.Wait{})
		c.updateTimeRemaining(ctx, status)
	}
}

// updateTimeRemaining has the top workflow estimate again, with the live state of the running tasks.
func (c *Client) updateTimeRemaining(ctx context.Context, status *upgrade.Status) {
	if status.TimeRemaining == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, estimateTimeout)
	defer cancel()
	var estimate progress.Estimate
	answer, err := c.temporal.QueryWorkflow(ctx, status.ID, "", upgrade.QueryTimeRemaining, progress.LiveTasksOf(*status, time.Now()))
	if err == nil && answer.Get(&estimate) == nil && estimate.TimeRemaining != nil {
		status.TimeRemaining, status.TimeRemainingAssumed = estimate.TimeRemaining, estimate.Assumed
	}
}

func (c *Client) updateTasksFromChildren(ctx context.Context, status *upgrade.Status) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	asked := map[string]bool{}
	for _, node := range slices.Clone(status.Nodes) {
		if node.State != upgrade.TaskRunning || asked[node.WorkflowID] {
			continue
		}
		asked[node.WorkflowID] = true
		var live []upgrade.Task
		if answer, err := c.temporal.QueryWorkflow(ctx, node.WorkflowID, node.RunID, upgrade.QueryTasks); err != nil || answer.Get(&live) != nil {
			continue
		}
		for _, task := range live {
			if i := slices.IndexFunc(status.Nodes, func(t upgrade.Task) bool { return t.Name == task.Name }); i >= 0 {
				status.Nodes[i] = task
			}
		}
	}
}

// finalStatus returns the status with which an upgrade ended. A terminated workflow has no result, so for such an
// upgrade finalStatus builds a status that tells the user to run `decant cleanup`.
func (c *Client) finalStatus(ctx context.Context, info *workflowpb.WorkflowExecutionInfo) (upgrade.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var status upgrade.Status
	id := info.GetExecution().GetWorkflowId()
	err := c.temporal.GetWorkflow(ctx, id, info.GetExecution().GetRunId()).Get(ctx, &status)
	if _, endedWithError := errors.AsType[*temporal.WorkflowExecutionError](err); !endedWithError {
		return status, temporalError(err)
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.Details(&status) == nil {
		return status, nil
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.Details(&status) == nil {
		return status, nil
	}
	return upgrade.Status{
		ID: id, Phase: upgrade.PhaseFailed, Nodes: []upgrade.Task{},
		StartedAt: info.GetStartTime().AsTime(), FinishedAt: info.GetCloseTime().AsTime(),
		Message: fmt.Sprintf("the workflow ended without rolling back (%v), so it may have left cordons, surge brokers and locks; "+
			"run `decant cleanup %s` to undo them", errors.Unwrap(err), upgrade.ShellWord(strings.TrimSuffix(id, ".cleanup"))),
	}, nil
}

// Await polls the status until reached returns true or the upgrade has ended. It keeps polling while no worker is
// running or Temporal is unreachable, and passes each such error to onError.
func (c *Client) Await(ctx context.Context, id string, reached func(upgrade.Status) bool, onError func(error)) (upgrade.Status, error) {
	for {
		status, err := c.Status(ctx, id)
		switch {
		case ctx.Err() != nil:
			return status, ctx.Err()
		case errors.Is(err, ErrNotFound):
			return status, err
		case err != nil:
			onError(err)
		case reached(status) || status.Phase.Ended():
			return status, nil
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
		}
	}
}
