package workflows

import (
	"encoding/json"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// RemoveGhostsUnderLockInput is the input of RemoveGhostsUnderLock.
type RemoveGhostsUnderLockInput struct {
	Owner   activities.Owner `json:"owner"`
	Request json.RawMessage  `json:"request"`
}

// RemoveGhostsUnderLock is RemoveGhosts for the run that holds the lock. Even its abort may wait for
// a healthy cluster, so without this a run that a ghost blocks could never give the lock up.
func RemoveGhostsUnderLock(ctx workflow.Context, in RemoveGhostsUnderLockInput) (upgrade.Status, error) {
	return runGhostRemoval(ctx, in.Owner, true, []json.RawMessage{in.Request})
}

// handleRemoveGhosts runs one removal at a time, on a signal. It ignores one that comes while the run is at other work.
func (u *upgradeRun) handleRemoveGhosts(ctx workflow.Context) {
	options := workflow.SignalChannelOptions{Description: `While blocked or paused, remove the proven ghosts of a cluster that this run holds. Takes {"cluster": "NAMESPACE/NAME"}.`}
	onSignal(ctx, upgrade.SignalRemoveGhosts, options, func(request json.RawMessage) {
		if u.removingGhosts || u.status.Phase == upgrade.PhaseRunning {
			workflow.GetLogger(ctx).Warn("Ignored remove-ghosts, as this run is at work.")
			return
		}
		u.removingGhosts = true
		workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
			var argument any
			//workflowcheck:ignore the same bytes decode the same way every time
			_ = json.Unmarshal(request, &argument) // the child refuses what is malformed
			u.recordAction(ctx, upgrade.SignalRemoveGhosts, senderOf(argument))
			ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
				WorkflowID: upgrade.GhostsUnder(u.status.ID), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
				StaticSummary: "Remove ghosts", Memo: map[string]any{upgrade.MemoStartedBy: senderOf(argument)},
			})
			// It has a status of its own, and its failure is not this run's.
			_ = workflow.ExecuteChildWorkflow(ctx, upgrade.HeldGhostsWorkflowName, RemoveGhostsUnderLockInput{u.runner.owner, request}).Get(ctx, nil)
			u.removingGhosts = false
		})
	})
}

// awaitGhostRemoval keeps the locks for as long as a removal acts under them.
func (u *upgradeRun) awaitGhostRemoval(ctx workflow.Context) {
	if u.removingGhosts {
		u.announce(ctx, "waiting for "+upgrade.GhostsUnder(u.status.ID)+" to end")
		awaitWithoutCancel(ctx, func() bool { return !u.removingGhosts })
	}
}
