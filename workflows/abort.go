package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// windUp follows an abort or a failure. It undoes what can be undone and finishes what
// cannot, so that the node is open and its broker runs.
func (n *nodeRun) windUp(ctx workflow.Context) error {
	// A provider that may have accepted the order will destroy the machine whatever Decant does now.
	machineCommitted := n.machineBegun && (n.machineDone || !n.refusedByProvider())
	n.endStep(ctx, true)
	n.Task.Ahead = nil

	if n.moveBegun && !n.diskGone {
		if err := n.recall(ctx); err != nil {
			return err
		}
	}
	if machineCommitted && (!n.machineDone || n.decision.Action == plan.MachineReplace && n.newMachine == "") {
		n.begin(ctx, upgrade.StepUpgradeMachine)
		if err := n.upgradeMachine(ctx); err != nil {
			return err
		}
	}
	if n.newMachine != "" && !n.machineDone {
		n.result.Spares = append(n.result.Spares, n.newMachine)
	}

	n.result.Abort = upgrade.AbortRolledBack
	if n.diskGone || n.machineDone {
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
	tooLate, err := do(ctx, n.runner, "call off the move", acts.Recall, *n.decision.Member)
	if err != nil || !tooLate {
		return err
	}
	return n.deleteDisk(ctx)
}
