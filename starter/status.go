package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/decant/decant/upgrade"
)

const (
	// queryTimeout outlasts the 5 s for which Temporal offers a query only to the worker that ran the workflow last.
	queryTimeout  = 8 * time.Second
	watchInterval = 500 * time.Millisecond
)

func (c *Client) describeRun(ctx context.Context, id, run string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	described, err := c.temporal.DescribeWorkflow(ctx, id, run)
	if err != nil {
		return nil, err
	}
	return described.RawResponse, nil
}

func (c *Client) describe(ctx context.Context, id string) (*workflowpb.WorkflowExecutionInfo, error) {
	described, err := c.describeRun(ctx, id, "")
	info := described.GetWorkflowExecutionInfo()
	if _, missing := errors.AsType[*serviceerror.NotFound](err); missing || err == nil && info.GetType().GetName() != upgrade.WorkflowName {
		return nil, fmt.Errorf("%w: %s; `decant list` shows the ids", ErrNotFound, id)
	}
	return info, temporalError(err)
}

// Running reports whether an upgrade with the id exists and has not ended. It needs no worker.
func (c *Client) Running(ctx context.Context, id string) (bool, error) {
	info, err := c.describe(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING, err
}

// Status reads an upgrade's status, with the live figures of its current step. Only a running upgrade needs a worker for that.
func (c *Client) Status(ctx context.Context, id string) (upgrade.Status, error) {
	info, err := c.describe(ctx, id)
	if err != nil {
		return upgrade.Status{}, err
	}
	if info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return c.lastStatus(ctx, info)
	}
	querying, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var status upgrade.Status
	answer, err := c.temporal.QueryWorkflow(querying, id, info.GetExecution().GetRunId(), upgrade.QueryStatus)
	_, timedOut := errors.AsType[*serviceerror.DeadlineExceeded](err)
	_, noPoller := errors.AsType[*serviceerror.FailedPrecondition](err)
	if err != nil && ctx.Err() == nil && (timedOut || noPoller || querying.Err() != nil) {
		return status, fmt.Errorf("upgrade %s is waiting: %w", id, ErrNoWorker)
	}
	if err == nil {
		err = answer.Get(&status)
	}
	if err != nil {
		return status, temporalError(err)
	}
	c.freshen(ctx, &status)
	return status, nil
}

// freshen adds what the running tasks' activities said in their last heartbeat, which the workflow cannot see.
func (c *Client) freshen(ctx context.Context, status *upgrade.Status) {
	live := false
	for _, tasks := range [][]upgrade.Task{status.Nodes, status.Clusters} {
		for i, task := range tasks {
			if task.State != upgrade.TaskRunning || task.Current() == "" {
				continue
			}
			// Without an answer, the workflow's own older figures stand.
			described, _ := c.describeRun(ctx, task.WorkflowID, task.RunID)
			for _, pending := range described.GetPendingActivities() {
				var wait upgrade.Wait
				if details := pending.GetHeartbeatDetails(); details != nil && converter.GetDefaultDataConverter().FromPayloads(details, &wait) == nil {
					tasks[i].Wait, live = wait, true
				}
			}
		}
	}
	if live && !status.Phase.Ended() {
		status.RollUp(upgrade.Wait{})
	}
}

// lastStatus reads the status that an upgrade ended with. One that was terminated left none.
func (c *Client) lastStatus(ctx context.Context, info *workflowpb.WorkflowExecutionInfo) (upgrade.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var status upgrade.Status
	err := c.temporal.GetWorkflow(ctx, info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId()).Get(ctx, &status)
	if _, ended := errors.AsType[*temporal.WorkflowExecutionError](err); !ended {
		return status, temporalError(err)
	}
	if canceled, ok := errors.AsType[*temporal.CanceledError](err); ok && canceled.Details(&status) == nil {
		return status, nil
	}
	if failure, ok := errors.AsType[*temporal.ApplicationError](err); ok && failure.Details(&status) == nil {
		return status, nil
	}
	return upgrade.Status{
		ID: info.GetExecution().GetWorkflowId(), Phase: upgrade.PhaseFailed, Nodes: []upgrade.Task{},
		StartedAt: info.GetStartTime().AsTime(), FinishedAt: info.GetCloseTime().AsTime(),
		Message: fmt.Sprintf("it ended without winding up (%v), so any cordons, surge brokers and locks are left as they were", errors.Unwrap(err)),
	}, nil
}

// Await reads the status again and again until reached returns true or the upgrade has ended.
// It outlasts absent workers and an absent Temporal, and tells trouble of each failed reading.
func (c *Client) Await(ctx context.Context, id string, reached func(upgrade.Status) bool, trouble func(error)) (upgrade.Status, error) {
	for {
		status, err := c.Status(ctx, id)
		switch {
		case ctx.Err() != nil:
			return status, ctx.Err()
		case errors.Is(err, ErrNotFound):
			return status, err
		case err != nil:
			trouble(err)
		case reached(status) || status.Phase.Ended():
			return status, nil
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
		}
	}
}

// List returns up to limit upgrades, the running and the newest first. It needs no worker.
func (c *Client) List(ctx context.Context, limit int) ([]upgrade.Summary, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	summaries := []upgrade.Summary{}
	request := &workflowservice.ListWorkflowExecutionsRequest{Query: fmt.Sprintf("WorkflowType = '%s'", upgrade.WorkflowName)}
	for {
		page, err := c.temporal.ListWorkflow(ctx, request)
		if err != nil {
			return nil, temporalError(err)
		}
		for _, info := range page.GetExecutions() {
			summaries = append(summaries, summarize(info))
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 || len(summaries) >= limit {
			return summaries[:min(limit, len(summaries))], nil
		}
	}
}

func summarize(info *workflowpb.WorkflowExecutionInfo) upgrade.Summary {
	summary := upgrade.Summary{Phase: upgrade.PhaseRunning}
	if memo := info.GetMemo().GetFields()[upgrade.MemoSummary]; memo != nil {
		_ = converter.GetDefaultDataConverter().FromPayload(memo, &summary) // Temporal's own fields still say something
	}
	summary.ID, summary.StartedAt = info.GetExecution().GetWorkflowId(), info.GetStartTime().AsTime()
	if info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING && !summary.Phase.Ended() {
		summary.Phase = upgrade.PhaseFailed
	}
	return summary
}
