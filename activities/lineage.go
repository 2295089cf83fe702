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

	"github.com/decant/decant/upgrade"
)

// This file makes sure that an upgrade which has ended destroys nothing. Temporal does not guarantee that. A reset
// leaves the earlier run's children running, and repeats steps although the cluster has changed since. And a child
// workflow learns late that its parent has ended.

// ErrorEnded is the error type of an activity whose upgrade has ended. The workflow must not do or undo anything after
// it.
const ErrorEnded = "Abandoned"

var errEnded = errors.New("the upgrade has ended")

// Execution is a workflow, and the run id with which it was started.
type Execution struct {
	ID    string `json:"id"`
	RunID string `json:"runID"`
}

// runningCache remembers for a moment which workflows are running, so that not every poll has to ask Temporal.
type runningCache struct {
	mutex sync.Mutex
	since time.Time
	runs  map[Execution]bool
}

func (c *runningCache) has(run Execution, now time.Time) bool {
	const freshFor = 2 * time.Second
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if now.Sub(c.since) > freshFor {
		c.since, c.runs = now, map[Execution]bool{}
	}
	return c.runs[run]
}

func (c *runningCache) add(run Execution) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.runs[run] = true
}

// failIfUpgradeEnded runs before every poll, and fails if the activity's workflow was reset or a parent has ended. If
// Temporal does not answer about a parent, the poll continues, because the fence asks again before every write.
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
		bounded, cancel := context.WithTimeout(ctx, 3*time.Second)
		err := requireRunning(bounded, call, ancestor)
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
	_, unknown := errors.AsType[*serviceerror.NotFound](err)
	if _, malformed := errors.AsType[*serviceerror.InvalidArgument](err); unknown || malformed {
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

func temporalError(message string) error {
	return &blockerError{Blocker: upgrade.Blocker{
		Reason: upgrade.ReasonUnreachable, Subject: "Temporal", Message: message, Fix: "Check that the worker can reach Temporal.",
	}}
}

// terminateChildren terminates the workflows that still run below a closed run, and returns when the last workflow of
// that tree ended. It leaves the notification workflows running, so that they can finish their deliveries.
func terminateChildren(ctx context.Context, id, runID string) (last time.Time, _ error) {
	parent, err := describeWorkflow(ctx, id, runID)
	if err != nil {
		return last, err
	}
	last = parent.GetWorkflowExecutionInfo().GetCloseTime().AsTime()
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
			ended, endErr := terminateChildren(ctx, child.WorkflowId, run)
			err = cmp.Or(err, endErr)
			if ended.After(last) {
				last = ended
			}
		}
		if err != nil {
			return last, temporalError(fmt.Sprintf("cannot terminate workflow %s: %v", child.WorkflowId, err))
		}
	}
	return last, nil
}
