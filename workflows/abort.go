package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/upgrade"
)

// windUp follows an abort or a failure. It undoes what can be undone and finishes what
// cannot, so that the node is open and its broker runs.
func (n *nodeRun) windUp(ctx workflow.Context) error {
	n.endStep(ctx, true)
	n.Task.Ahead = nil

	if n.moveBegun && !n.diskGone {
		if err := n.recall(ctx); err != nil {
			return err
		}
	}
	if err := n.settleMachine(ctx); err != nil {
		return err
	}

	n.result.Abort = upgrade.AbortRolledBack
	if n.diskGone || n.Task.Upgraded {
		n.result.Abort = upgrade.AbortRolledForward
	}
	n.begin(ctx, upgrade.StepUncordon)
	n.tend = nil
	if err := n.uncordon(ctx); err != nil || !n.stopBegun {
		return err
	}
	n.begin(ctx, upgrade.StepWaitHealthy)
	if !n.diskGone {
		n.tend = n.decision.Member // the node may still bear somebody else's cordon
	}
	return n.awaitBroker(ctx)
}

// recall calls the move off, or, past the point of no return, finishes deleting the disk.
// The throttles are left to the cluster's workflow, which restores them after its hand-back.
func (n *nodeRun) recall(ctx workflow.Context) error {
	n.begin(ctx, upgrade.StepRecall)
	tooLate, err := do(ctx, n.runner, "call off the move", acts.Recall, activities.Retreat{Member: *n.decision.Member, MayBeDeleting: n.stopBegun})
	if err != nil || !tooLate {
		return err
	}
	return n.deleteDisk(ctx)
}

// settleMachine sees an accepted order through, and sends no other. One that was sent and
// not confirmed may yet destroy the machine, so no broker is let back onto it.
func (n *nodeRun) settleMachine(ctx workflow.Context) error {
	switch {
	case n.Task.Upgraded:
	case n.orderAccepted:
		n.begin(ctx, upgrade.StepUpgradeMachine)
		return n.upgradeMachine(ctx)
	case n.orderSent:
		n.note(ctx, fmt.Sprintf("Node %s stays cordoned: provider %s may have received the order for its machine, and has not confirmed it. Uncordon the node once you know that it has not.", n.Name, n.Request.Provider))
		return act(ctx, n.runner, "leave "+n.Name+" cordoned", acts.LeaveCordon, n.Name)
	case n.newMachine != "":
		n.result.Spares = append(n.result.Spares, n.newMachine)
	}
	return nil
}
