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

// This file is the rollback of a node, after an abort or a failure. The function undo runs these steps in order:
//
//  1. Recommission each broker that is being emptied, or, past the point of no return, finish deleting its disk.
//  2. If the provider has accepted a removal or a reboot, wait for it. Request no new one.
//  3. Uncordon the node, unless its machine may still be removed.
//  4. Wait for the members that were stopped.
//
// The node's group then restores the replica placement and removes the surge brokers, as it does after a success
// (restore.go). The top workflow releases the locks last. cleanup.go does all this for a run that was terminated.

// finishOrRollBack takes the result of a node's steps, and rolls the node back if the steps failed or were aborted.
// Either way, it removes the node's separation taints. It returns err unless the rollback fails.
func (n *nodeRun) finishOrRollBack(ctx workflow.Context, err error) error {
	if err != nil {
		n.rebuildRequestsSeen = n.control.Rebuilds.CountFor(n.Task.Name)
		// An abort ends a rebuild, unless this run was created in order to rebuild the node during a rollback.
		n.rebuilding = n.rebuilding && n.rollingBack
		// Only a new rebuild request can interrupt the rollback.
		if undoErr := n.withRebuildInterrupt(withoutCancel(ctx), n.undo); undoErr != nil {
			err = failWithoutRollback(n.owner.Upgrade, n.Task.Name, undoErr)
		}
	}
	n.endSeparations(ctx)
	return err
}

// undo reverses what can be reversed and finishes what cannot, so that the node is uncordoned and its members run. No
// pause, maintenance window or gate blocks it.
func (n *nodeRun) undo(ctx workflow.Context) error {
	n.endStep(ctx, true)
	n.Task.Ahead, n.rollingBack = nil, true

	if err := n.recommissionOrWipe(ctx); err != nil {
		return err
	}
	mayUncordon, err := n.finishMachineOperation(ctx)
	if err != nil {
		return err
	}
	n.result.Abort = upgrade.AbortRolledBack
	machineChanged := n.Task.Upgraded || n.removalOrReboot.accepted && !n.removalOrReboot.failed
	if len(n.wiped) > 0 || machineChanged {
		n.result.Abort = upgrade.AbortRolledForward
	}
	if !mayUncordon {
		return n.awaitMembersUnlessBlocked(ctx)
	}
	n.beginStep(ctx, upgrade.StepUncordon)
	if err := n.uncordon(ctx); err != nil {
		return err
	}
	if err := n.deletePVCsIfReplaced(ctx); err != nil || len(n.possiblyStoppedMembers()) == 0 {
		return err
	}
	n.beginStep(ctx, upgrade.StepWaitHealthy)
	if err := n.undoScaleDown(ctx); err != nil {
		return err
	}
	return n.awaitMembers(ctx, n.possiblyStoppedMembers(), true)
}

// possiblyStoppedMembers returns the members that Decant may have stopped.
func (n *nodeRun) possiblyStoppedMembers() []model.Member {
	var members []model.Member
	// stopBegun counts too: a member that was stopped under `disk: keep` may since have been switched to a rebuild.
	if n.wipeBegun || n.stopBegun {
		members = n.membersToWipe()
	}
	if n.stopBegun {
		members = append(members, n.membersKeepingDisks()...)
	}
	return members
}

// recommissionOrWipe cancels the move of each member. For a member that is past the point of no return, it finishes the
// wipe instead: it stops the member and deletes its disk. The group restores the throttles later, after it has restored
// the replica placement.
func (n *nodeRun) recommissionOrWipe(ctx workflow.Context) error {
	if n.rebuilding { // the rollback cannot end until a rebuild that was requested during it is done
		if err := n.deleteDisks(ctx); err != nil || len(n.membersKeepingDisks()) == 0 || !n.decision.RebuiltWhileDown {
			return err
		}
		return n.stopMembersThatKeepDisks(ctx)
	}
	if !n.moveBegun && !n.wipeBegun {
		return nil
	}
	if n.wipeBegun && slices.ContainsFunc(n.notYetWiped(n.membersToWipe()), stopsWithData) {
		// A voter, or a broker that still has replicas, may have been stopped. Let it run again first, because its
		// cluster may be unable to answer without it.
		if err := n.allowMembersBack(ctx); err != nil {
			return err
		}
	}
	for i, member := range n.decision.Members {
		if member.DiskAction == upgrade.FateRetire && !n.wipeBegun {
			// Do not scale this broker away, because it might not be its StatefulSet's last pod. If the broker is past
			// the point of no return, it restarts on an empty disk instead.
			n.decision.Members[i].DiskAction = upgrade.FateMove
		}
	}
	for _, member := range n.notYetWiped(n.membersToWipe()) {
		n.beginStep(ctx, upgrade.StepRecall)
		in := activities.RecommissionInput{Member: member, WipeBegun: n.wipeBegun}
		pastNoReturn, err := execute(ctx, n.runner, "cancel the move of "+member.Pod, activities.Recommission, in)
		if err == nil && pastNoReturn {
			err = n.finishWipe(ctx, member)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// finishWipe deletes the disks of members that are past the point of no return. It tries again after a failed proof.
func (n *nodeRun) finishWipe(ctx workflow.Context, members ...model.Member) (err error) {
	for err == nil && len(n.notYetWiped(members)) > 0 {
		n.beginStep(ctx, upgrade.StepDeleteClaims)
		err = n.tryWipe(ctx, n.runner, n.notYetWiped(members))
		if err == nil && len(n.notYetWiped(members)) > 0 {
			err = n.backOffAfterFailedProof(ctx)
		}
	}
	return err
}

// finishMachineOperation waits for a removal or reboot that the provider has accepted, unless that wait is blocked. It
// sends no new removal or reboot. mayUncordon is false if a request was sent and its outcome is unknown, because that
// request may still destroy the machine.
func (n *nodeRun) finishMachineOperation(ctx workflow.Context) (mayUncordon bool, err error) {
	if n.removalOrReboot.accepted && !n.Task.Upgraded {
		n.beginStep(ctx, upgrade.StepUpgradeMachine)
		if err := n.upgradeMachine(ctx); !errors.Is(err, errStoppedWaiting) {
			return true, err
		}
		if n.removalOrReboot.failed {
			return true, nil
		}
	}
	if n.removalOrReboot.sent && !n.Task.Upgraded {
		name := n.Task.Name
		staysCordoned, err := execute(ctx, n.runner, "leave "+name+" cordoned if its machine may still go down",
			activities.KeepCordonIfRemovalRequested, name)
		if staysCordoned {
			n.addNote(ctx, staysCordonedNote(name, "provider "+n.workflow.Request.Provider))
		}
		if n.removalOrReboot.accepted && !staysCordoned && n.Task.NewMachine != "" {
			n.addNote(ctx, fmt.Sprintf("Machine %s, which replaces %s, has not been confirmed to be usable.", n.Task.NewMachine, name))
		}
		if staysCordoned || n.removalOrReboot.accepted {
			return false, err
		}
	}
	if n.Task.NewMachine != "" && !n.Task.Upgraded {
		n.result.SurplusMachines = append(n.result.SurplusMachines, n.Task.NewMachine)
	}
	return true, nil
}

func staysCordonedNote(node, provider string) string {
	return fmt.Sprintf("Node %s stays cordoned: %s may have received the request to remove or reboot its machine, and may still carry it out. "+
		"Once you know that the machine is safe, run `kubectl uncordon %[1]s`.", node, provider)
}

// awaitMembersUnlessBlocked waits for the stopped members of a node that the rollback does not uncordon. If a member is
// blocked, it adds a note and stops waiting. Otherwise it might wait forever, because the member may need this node or
// a machine that never arrives.
//
// There are two exceptions, both for a member that has lost its disk and has no node to run on. The wait continues if
// the member is being rebuilt, because its partitions lack a copy. It also continues if the member lacks anti-affinity,
// because the end of the wait would remove the taints that keep it off another member's machine.
func (n *nodeRun) awaitMembersUnlessBlocked(ctx workflow.Context) error {
	original := n.runner
	defer func() { n.runner = original }()
	for _, member := range n.possiblyStoppedMembers() {
		needsNode := n.isWiped(member) && (member.LacksAntiAffinity || member.RebuildsBroker()) && usesNewBehavior(ctx, changeRollbackAwaitsNode)
		n.runner = original.waitingOnlyUntil(func(last upgrade.Wait) bool {
			return len(last.Blockers) > 0 && (!needsNode || !hasBlocker(last, upgrade.ReasonNowhereToSchedule))
		})
		n.beginStep(ctx, upgrade.StepWaitHealthy)
		err := n.awaitMembers(ctx, []model.Member{member}, true)
		if errors.Is(err, errStoppedWaiting) {
			note := fmt.Sprintf("%s has not come back. Once it has, run `decant ghosts` to see whether its old broker id is left behind.", member)
			if slices.Contains(n.membersWithOldIDLeaving, member.String()) {
				note = fmt.Sprintf("%s is back under a new id. The decommission of its old id, broker %d, has begun but has not finished. "+
					"Run `decant ghosts` to follow it.", member, member.ID)
			}
			n.addNote(ctx, note)
			err = nil
			if !member.MovesReplicas() && member.HasID() {
				err = ignoreStoppedWaiting(n.restoreLeadership(ctx, member))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deletePVCsIfReplaced handles an abort under the external provider, where somebody may just have replaced the drained
// machine. It deletes the other workloads' PVCs on that machine, but only with proof that the machine is gone.
func (n *nodeRun) deletePVCsIfReplaced(ctx workflow.Context) error {
	if !n.removalOrReboot.offered || n.Task.Upgraded || len(n.otherWorkloadsPVCs) == 0 || !usesNewBehavior(ctx, changeRollbackDeletesPVCs) {
		return nil
	}
	return n.deleteLostPVCs(ctx)
}

// requeueNodes is called if a wave could not start. It puts the wave's nodes back in the group's queue, and shows them
// as pending.
func (g *groupRun) requeueNodes(ctx workflow.Context, nodes []*nodeRun) error {
	for _, n := range nodes {
		in := activities.Postponement{Node: n.Task.Name, KeepCordon: g.workflow.EarlyCordon}
		if err := perform(ctx, n.runner, "postpone "+n.Task.Name, activities.Postpone, in); err != nil {
			return failWithoutRollback(n.owner.Upgrade, n.Task.Name, err)
		}
		n.resetToPending(ctx)
		g.remainingNodes = append(g.remainingNodes, n.taskEntry)
	}
	return nil
}
