package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"

	"github.com/decant/decant/upgrade"
)

// removalStartTimeout is how long the holder of a cluster's lock may take to start a ghost removal.
const removalStartTimeout = 30 * time.Second

// RemoveGhosts starts a ghost removal, unless one is already running, and returns the id of the removal's workflow.
// holder is the id of the run that has the cluster's lock, or "". Only that run can change the cluster, so RemoveGhosts
// asks it to do the removal.
func (c *Client) RemoveGhosts(ctx context.Context, removal upgrade.GhostRemoval, holder string) (string, error) {
	id := upgrade.GhostsID(removal.Cluster)
	if holder == "" {
		err := c.start(ctx, c.options(id, "Remove the ghost brokers of "+removal.Cluster), upgrade.GhostsWorkflowName, removal)
		if _, alreadyRunning := errors.AsType[*RunningError](err); alreadyRunning {
			err = nil
		}
		return id, err
	}
	// A cleanup has the lock under the id of the run that it cleans up.
	for _, workflowID := range []string{holder, holder + ".cleanup"} {
		info, err := c.describe(ctx, workflowID)
		switch {
		case err != nil && !errors.Is(err, ErrNotFound):
			return "", err
		case info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING:
		case info.GetType().GetName() == upgrade.GhostsWorkflowName:
			return workflowID, nil
		default:
			return upgrade.GhostsUnder(workflowID), c.askLockHolder(ctx, workflowID, removal)
		}
	}
	return "", fmt.Errorf("cluster %[1]s is locked by %[2]s, which is not running on this Temporal server; "+
		"connect to the server that runs it, or, if it has ended, run `decant cleanup %[2]s`", removal.Cluster, holder)
}

// askLockHolder signals the holder of the cluster's lock to remove the ghosts, and waits until the removal has started.
func (c *Client) askLockHolder(ctx context.Context, holder string, removal upgrade.GhostRemoval) error {
	id := upgrade.GhostsUnder(holder)
	earlier, err := c.describe(ctx, id)
	if err != nil && !errors.Is(err, ErrNotFound) || earlier.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return err
	}
	status, err := c.Status(ctx, holder)
	if err != nil {
		return err
	}
	if status.Phase == upgrade.PhaseRunning {
		return fmt.Errorf("cluster %[1]s is locked by %[2]s, which is running; "+
			"wait until it ends or is blocked, or run `decant pause %[2]s` first", removal.Cluster, holder)
	}
	ctx, cancel := context.WithTimeout(ctx, removalStartTimeout)
	defer cancel()
	removal.By = c.sender
	if err := c.temporal.SignalWorkflow(ctx, holder, "", upgrade.SignalRemoveGhosts, removal); err != nil {
		return temporalError(err)
	}
	for {
		if info, err := c.describe(ctx, id); err == nil && info.GetExecution().GetRunId() != earlier.GetExecution().GetRunId() {
			return nil
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
			return fmt.Errorf("%[1]s has not started the ghost removal; run `decant status %[1]s` to see what it is doing: %[2]w", holder, ctx.Err())
		}
	}
}
