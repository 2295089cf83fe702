package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/upgrade"
)

// removalStartTimeout is how long the run that has a cluster's lock may take to start a ghost removal after the signal.
const removalStartTimeout = 30 * time.Second

// RemoveGhosts starts a ghost removal, unless a removal is already running, and returns the id of the removal's
// workflow. holder is the id of the run that has the cluster's lock, or "" if the cluster is not locked. Only the
// holder may change a locked cluster, so RemoveGhosts asks the holder to do the removal.
func (c *Client) RemoveGhosts(ctx context.Context, removal upgrade.GhostRemoval, holder string) (string, error) {
	id := upgrade.GhostsID(removal.Cluster)
	if holder == "" {
		err := c.start(ctx, c.startOptions(id, "Remove the ghost brokers of "+removal.Cluster), upgrade.GhostsWorkflowName, removal)
		if _, alreadyRunning := errors.AsType[*RunningError](err); alreadyRunning {
			err = nil
		}
		return id, err
	}
	// A cleanup takes over the lock of the run that it cleans up, and the lock still names that run. So look for both.
	for _, workflowID := range []string{holder, holder + ".cleanup"} {
		info, err := c.describeIfExists(ctx, workflowID)
		switch {
		case err != nil:
			return "", err
		case !isRunning(info):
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
	previousRemoval, err := c.describeIfExists(ctx, id)
	if err != nil || isRunning(previousRemoval) {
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
	err = wait.PollUntilContextCancel(ctx, watchInterval, true, func(ctx context.Context) (started bool, _ error) {
		info, err := c.describe(ctx, id)
		return err == nil && info.GetExecution().GetRunId() != previousRemoval.GetExecution().GetRunId(), nil
	})
	if err != nil {
		return fmt.Errorf("%[1]s has not started the ghost removal; run `decant status %[1]s` to see what it is doing: %[2]w", holder, err)
	}
	return nil
}
