package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file is the rollback of a node, after an abort or a failure. undo has its steps in order:
//
//  1. Recommission each broker that is being emptied, or, past the point of no return, finish deleting its disk.
//  2. Let an operation that a provider has accepted finish, and send no other.
//  3. Uncordon the node, unless its machine may still be removed.
//  4. Wait for the members that were stopped.
//
// The node's group then restores the replicas' placement and removes the surge brokers, as it does after a success:
// see restore.go. The top workflow releases the locks last. cleanup.go does all this for a run that was terminated.

// finishOrRollBack winds up after a failure or an abort.
func (n *nodeRun) finishOrRollBack(ctx workflow.Context, err error) error {
	if err != nil {
		err = n.rollBack(ctx, err)
	}
	n.endSeparations(ctx)
	return err
}

func (n *nodeRun) rollBack(ctx workflow.Context, err error) error {
	n.rebuildsSeen = n.control.Rebuilds.Count(n.Task.Name)
	n.rebuilding = n.rebuilding && n.rollingBack // an abort calls off a rebuild that was asked for before it
	if undoErr := n.withRebuildInterrupt(withoutCancel(ctx), n.undo); undoErr != nil {
		return abandon(n.owner.Upgrade, n.Task.Name, undoErr)
	}
	return err
}

// undo follows an abort or a failure. It undoes what can be undone and finishes what
// cannot, so that the node is open and its members run. No pause, window or gate holds it.
func (n *nodeRun) undo(ctx workflow.Context) error {
	n.endStep(ctx, true)
	n.Task.Ahead, n.rollingBack = nil, true

	if err := n.recommissionOrFinish(ctx); err != nil {
		return err
	}
	usable, err := n.finishMachineOperation(ctx)
	if err != nil {
		return err
	}
	n.result.Abort = upgrade.AbortRolledBack
	if len(n.wiped) > 0 || n.Task.Upgraded || n.operation.accepted && !n.operation.failed {
		n.result.Abort = upgrade.AbortRolledForward
	}
	if !usable {
		return n.awaitMembersUnlessBlocked(ctx)
	}
	n.beginStep(ctx, upgrade.StepUncordon)
	if err := n.uncordon(ctx); err != nil {
		return err
	}
	if err := n.deletePVCsIfReplaced(ctx); err != nil || len(n.possiblyStopped()) == 0 {
		return err
	}
	n.beginStep(ctx, upgrade.StepWaitHealthy)
	if err := n.undoScaleDown(ctx); err != nil {
		return err
	}
	return n.awaitMembers(ctx, n.possiblyStopped(), true)
}

// possiblyStopped are the members that Decant may have stopped.
func (n *nodeRun) possiblyStopped() []model.Member {
	var members []model.Member
	if n.wipeBegun || n.stopBegun { // one that was stopped to be kept may have been doomed since, by a rebuild
		members = n.toWipe()
	}
	if n.stopBegun {
		members = append(members, n.keepingDisks()...)
	}
	return members
}

// recommissionOrFinish calls the moves off, or, for a member past the point of no return, finishes deleting the disk.
// The throttles are left to the group's workflow, which restores them after its hand-back.
func (n *nodeRun) recommissionOrFinish(ctx workflow.Context) error {
	if n.rebuilding { // to a rebuild that was asked for during the abort, which cannot end without it
		if err := n.deleteDisks(ctx); err != nil || len(n.keepingDisks()) == 0 || !n.decision.Down {
			return err
		}
		return n.stopKeepingDisks(ctx)
	}
	if !n.moveBegun && !n.wipeBegun {
		return nil
	}
	if n.wipeBegun && slices.ContainsFunc(n.notYetWiped(n.toWipe()), func(m model.Member) bool { return m.IsVoter() || m.RebuildsBroker() }) {
		// The cluster may answer nothing until a member that has data is back.
		if err := n.allowBackOnNode(ctx); err != nil {
			return err
		}
	}
	for i, member := range n.decision.Members {
		if member.DiskAction == upgrade.FateRetire && !n.wipeBegun {
			// It may not be its StatefulSet's last, so if it is past saving, it is replaced in place.
			n.decision.Members[i].DiskAction = upgrade.FateMove
		}
	}
	for _, member := range n.notYetWiped(n.toWipe()) {
		n.beginStep(ctx, upgrade.StepRecall)
		pastNoReturn, err := execute(ctx, n.runner, "call off the move of "+member.Pod, activities.Recommission, activities.RecommissionInput{Member: member, MayBeDeleting: n.wipeBegun})
		if err != nil {
			return err
		}
		for pastNoReturn && !n.isWiped(member) {
			n.beginStep(ctx, upgrade.StepDeleteClaims)
			if err = n.tryWipe(ctx, n.runner, []model.Member{member}); err == nil && !n.isWiped(member) {
				err = n.backOffAfterFailedProof(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// finishMachineOperation sees an accepted order through, as long as that is not blocked, and sends no other.
// An order that is left open may yet destroy the machine, so the node stays cordoned, and is not usable.
func (n *nodeRun) finishMachineOperation(ctx workflow.Context) (usable bool, err error) {
	if n.operation.accepted && !n.Task.Upgraded {
		n.beginStep(ctx, upgrade.StepUpgradeMachine)
		if err := n.upgradeMachine(ctx); !errors.Is(err, errGaveUp) {
			return true, err
		}
		if n.operation.failed {
			return true, nil
		}
	}
	if n.operation.sent && !n.Task.Upgraded {
		left, err := execute(ctx, n.runner, "leave "+n.Task.Name+" cordoned, if its machine may be going", activities.LeaveCordon, n.Task.Name)
		if left {
			n.addNote(ctx, fmt.Sprintf("Node %s stays cordoned: provider %s may have the order for its machine, and has not been seen to carry it out. Uncordon the node once you know that it is safe.", n.Task.Name, n.parent.Request.Provider))
		}
		if n.operation.accepted && !left && n.Task.NewMachine != "" {
			n.addNote(ctx, fmt.Sprintf("Machine %s, which takes the place of %s, has not been seen to be usable.", n.Task.NewMachine, n.Task.Name))
		}
		if left || n.operation.accepted {
			return false, err
		}
	}
	if n.Task.NewMachine != "" && !n.Task.Upgraded {
		n.result.SurplusMachines = append(n.result.SurplusMachines, n.Task.NewMachine)
	}
	return true, nil
}

// awaitMembersUnlessBlocked does not wait for the members that need the unusable node, or a machine that has not come, since that could be for ever.
// It does ask for a node for a broker whose partitions are a copy short, or that only Decant's taints keep off another member's machine.
func (n *nodeRun) awaitMembersUnlessBlocked(ctx workflow.Context) error {
	original := n.runner
	defer func() { n.runner = original }()
	for _, member := range n.possiblyStopped() {
		needsNode := n.isWiped(member) && (member.LacksAntiAffinity || member.RebuildsBroker()) &&
			rollbackAwaitsNode(ctx)
		n.runner = original.givingUpWhen(func(last upgrade.Wait) bool {
			return len(last.Blockers) > 0 && (!needsNode || !hasBlocker(last, upgrade.ReasonNowhereToSchedule))
		})
		n.beginStep(ctx, upgrade.StepWaitHealthy)
		err := n.awaitMembers(ctx, []model.Member{member}, true)
		if errors.Is(err, errGaveUp) {
			note := fmt.Sprintf("%s has not come back. Once it has, `decant ghosts` shows whether it has left an old id behind.", member)
			if slices.Contains(n.oldIDDecommissioned, member.String()) {
				note = fmt.Sprintf("%s is back under a new id. Decant has asked the cluster to decommission broker %d, its old id, and that has not finished. Follow it with `decant ghosts`.", member, member.ID)
			}
			n.addNote(ctx, note)
			if err = nil; !member.MovesReplicas() && member.HasID() {
				err = ignoreGaveUp(n.restoreLeadership(ctx, member))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deletePVCsIfReplaced follows an abort with the provider external, when somebody may just have replaced the drained machine.
// It deletes the other workloads' PVCs on that machine, but only on proof that the machine is gone.
func (n *nodeRun) deletePVCsIfReplaced(ctx workflow.Context) error {
	if !n.operation.offered || n.Task.Upgraded || len(n.lostPVCs) == 0 ||
		!rollbackDeletesLostPVCs(ctx) {
		return nil
	}
	return n.deleteLostPVCs(ctx)
}

// postpone puts the nodes of a wave that did not start back among those that remain.
func (g *groupRun) postpone(ctx workflow.Context, nodes []*nodeRun) error {
	for _, n := range nodes {
		if err := perform(ctx, n.runner, "uncordon "+n.Task.Name, activities.Postpone, activities.Postponement{Node: n.Task.Name, KeepCordon: g.parent.EarlyCordon}); err != nil {
			return abandon(n.owner.Upgrade, n.Task.Name, err)
		}
		n.resetToPending(ctx)
		g.remaining = append(g.remaining, n.taskEntry)
	}
	return nil
}
