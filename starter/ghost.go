package starter

import (
	"context"
	"errors"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"

	"github.com/decant/decant/upgrade"
)

// errandTimeout is how long the holder of a lock may take to start a removal.
const errandTimeout = 30 * time.Second

// RemoveGhosts starts a removal, unless one runs already, and returns the id under which it is followed.
// holder is the run that has the cluster's lock, or "". Only that run can then remove them, and it is asked to.
func (c *Client) RemoveGhosts(ctx context.Context, removal upgrade.GhostRemoval, holder string) (string, error) {
	id := upgrade.GhostsID(removal.Cluster)
	if holder == "" {
		err := c.start(ctx, c.options(id, "Remove the ghosts of "+removal.Cluster), upgrade.GhostsWorkflowName, removal)
		if _, begun := errors.AsType[*RunningError](err); begun {
			err = nil
		}
		return id, err
	}
	// A cleanup holds the lock under the name of the run that it undoes.
	for _, actor := range []string{holder, holder + ".cleanup"} {
		info, err := c.describe(ctx, actor)
		switch {
		case err != nil && !errors.Is(err, ErrNotFound):
			return "", err
		case info.GetStatus() != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING:
		case info.GetType().GetName() == upgrade.GhostsWorkflowName:
			return actor, nil
		default:
			return upgrade.GhostsUnder(actor), c.sendErrand(ctx, actor, removal)
		}
	}
	return "", fmt.Errorf("cluster %[1]s is held by %[2]s, which does not run on this Temporal; use the one on which it does, or if it has ended, `decant cleanup %[2]s`", removal.Cluster, holder)
}

// sendErrand returns once the holder has started the removal.
func (c *Client) sendErrand(ctx context.Context, holder string, removal upgrade.GhostRemoval) error {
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
		return fmt.Errorf("cluster %[1]s is held by %[2]s, which is at work; wait until it ends or is blocked, or run `decant pause %[2]s` first", removal.Cluster, holder)
	}
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	removal.By = c.by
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
			return fmt.Errorf("%[1]s has not started the removal; `decant status %[1]s` shows what it is at: %[2]w", holder, ctx.Err())
		}
	}
}
