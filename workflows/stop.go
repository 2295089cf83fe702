package workflows

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file has the steps that stop a node's members, and either delete or keep their disks. To wipe a member is to
// stop it and delete its disks.

func (n *nodeRun) stopInput(members []model.Member) activities.MemberStop {
	return activities.MemberStop{Machine: n.decision.Machine, Members: members, AllowOutage: n.workflow.Request.AllowOutage}
}

// deleteDisks stops the members that lose their disks, and deletes their PVCs. Brokers that have successors
// (FateReplace) go first, because their removal waits for an operator, and no voter should be down during that wait.
func (n *nodeRun) deleteDisks(ctx workflow.Context) error {
	if err := n.deleteDisksOf(ctx, n.decision.MembersWith(upgrade.FateReplace)); err != nil {
		return err
	}
	return n.deleteDisksOf(ctx, n.membersToWipe())
}

// deleteDisksOf repeats tryWipe until the members are wiped. If a proof fails at the last moment, for example because a
// broker has received a new topic, the members are restarted and emptied again.
func (n *nodeRun) deleteDisksOf(ctx workflow.Context, members []model.Member) error {
	for len(n.notYetWiped(members)) > 0 {
		n.beginStep(ctx, upgrade.StepDeleteClaims)
		if err := n.tryWipe(ctx, n.gatedRunner(), n.notYetWiped(members)); err != nil || len(n.notYetWiped(members)) == 0 {
			return err
		}
		if len(n.decision.MovingBrokers()) > 0 {
			n.beginStep(ctx, upgrade.StepMove)
		}
		// Let the members run on their old disks again.
		if err := inSequence(ctx, n.undoScaleDown, n.allowMembersBack); err != nil {
			return err
		}
		// Back off first and move afterwards, so that the move includes the topics that were created during the
		// back-off.
		first, second := n.backOffAfterFailedProof, n.awaitMovement
		if !usesNewBehavior(ctx, changeBackOffBeforeMove) {
			first, second = second, first
		}
		if err := inSequence(ctx, first, second); err != nil {
			return err
		}
	}
	return nil
}

// tryWipe makes one attempt to stop the members and delete their PVCs. A failed proof is not an error, so the caller
// must read n.wiped to learn which members were wiped. The runner r may have a gate. tryWipe uses r only until the
// first member has stopped, so that no pause or gate can keep a stopped member down.
func (n *nodeRun) tryWipe(ctx workflow.Context, r *runner, members []model.Member) error {
	if err := n.separateMembers(ctx, r, members); err != nil {
		return err
	}
	n.wipeBegun = true
	if evicted := slices.DeleteFunc(slices.Clone(members), model.Member.WillBeScaledDown); len(evicted) > 0 {
		verdict, err := execute(ctx, n.withRehearsal(r), "prove that no data is lost, and stop "+podsOf(evicted),
			activities.StopMembers, n.stopInput(evicted))
		if err != nil || !n.recordAndCheckProof(ctx, verdict) {
			return err
		}
		r = n.runner
	}
	for _, member := range members {
		if member.WillBeScaledDown() {
			if verdict, err := scaleDown(ctx, n.withRehearsal(r), member); err != nil || !n.recordAndCheckProof(ctx, verdict) {
				return err
			}
			r = n.runner
		}
		if deleted, err := n.deletePVCs(ctx, n.withRehearsal(n.runner), member); err != nil || !deleted {
			return err
		}
		n.wiped = append(n.wiped, member)
		if change := n.decision.RackChange; change != nil && change.TakesOver != "" {
			n.Task.NewMachine = change.TakesOver // not earlier, because a rebuild would need a machine of its own
		}
		if err := n.awaitPVCsGone(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// allowMembersBack lets the stopped members be scheduled onto their cordoned node again. It runs the Cordon activity,
// which resets the node's stage. In that stage, every later activity keeps the members' pods scheduled. It does nothing
// if the provider may be about to remove or reboot the machine.
func (n *nodeRun) allowMembersBack(ctx workflow.Context) error {
	if n.removalOrReboot.sent {
		return nil
	}
	_, err := execute(ctx, n.runner, "allow members back onto "+n.Task.Name, activities.Cordon, n.decision.Machine)
	return err
}

func (n *nodeRun) undoScaleDown(ctx workflow.Context) error {
	for _, member := range n.notYetWiped(n.decision.MembersWith(upgrade.FateRetire, upgrade.FateReplace)) {
		if err := undoScaleDown(ctx, n.runner, member); err != nil {
			return err
		}
	}
	return nil
}

// stopMembersThatKeepDisks transfers leadership away from the members that keep their disks, and stops them all together. Their
// new pods stay Pending until the node is uncordoned.
func (n *nodeRun) stopMembersThatKeepDisks(ctx workflow.Context) error {
	r, stop := n.gatedRunner(), n.stopInput(n.membersKeepingDisks())
	if err := n.separateMembers(ctx, r, stop.Members); err != nil {
		return err
	}
	n.stopBegun = true
	for stopped := false; !stopped; r = n.runner {
		verdict, err := execute(ctx, n.withRehearsal(r), "transfer leadership and stop "+podsOf(stop.Members), activities.StopMembers, stop)
		if err != nil {
			return err
		}
		n.recordProof(ctx, verdict.Proof)
		if stopped, err = execute(ctx, n.runner, "wait for "+podsOf(stop.Members)+" to stop", activities.AwaitStopped, stop); err != nil {
			return err
		}
	}
	return nil
}

// The functions below empty and remove one broker, which may be a surge broker or the broker of an old node.

func startMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	return perform(ctx, r, fmt.Sprintf("decommission broker %d (%s)", in.Member.ID, in.Member.Pod), activities.Decommission, in)
}

// awaitMove waits until the broker is empty. It then removes Decant's throttle at once, because that is possible only
// while the broker runs. If other brokers are being emptied too, it removes only this broker's throttle.
func awaitMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	err := perform(ctx, r, fmt.Sprintf("wait for partition movement off broker %d", in.Member.ID), activities.AwaitEmpty, in)
	if err != nil || !in.Throttle.IsSetByDecant() {
		return err
	}
	if len(in.Evacuation.Leaving) > 1 {
		return unthrottle(ctx, r, in.Member.Cluster, in.Member.ID)
	}
	return unthrottle(ctx, r, in.Member.Cluster)
}

func unthrottle(ctx workflow.Context, r *runner, cluster model.ClusterRef, onlyBrokers ...int32) error {
	return perform(ctx, r, "restore the throttles", activities.Unthrottle, activities.LeavingBrokers{Cluster: cluster, Brokers: onlyBrokers})
}

func scaleDown(ctx workflow.Context, r *runner, member model.Member) (activities.Verdict, error) {
	return execute(ctx, r, "prove that "+member.Pod+" is empty, and scale it down", activities.ScaleDown, member)
}

func undoScaleDown(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "undo any scale-down of "+member.Pod, activities.UndoScaleDown, member)
}

func unregister(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "unregister the old broker id of "+member.Pod, activities.UnregisterBroker, member)
}

func (t *task) awaitFenced(ctx workflow.Context, member model.Member) (activities.Verdict, error) {
	return execute(ctx, t.runner, "wait until "+member.Pod+" is fenced or removed", activities.AwaitFenced, member)
}

// deletePVCs waits until a stopped member is out of its cluster, and deletes its PVCs. It returns false if a proof failed.
func (t *task) deletePVCs(ctx workflow.Context, r *runner, member model.Member) (bool, error) {
	verdict, err := t.awaitFenced(ctx, member)
	if err != nil || !t.recordAndCheckProof(ctx, verdict) {
		return false, err
	}
	verdict, err = execute(ctx, r, "prove again, and delete the PVC of "+member.Pod, activities.DeletePVCs, member)
	if err != nil || !t.recordAndCheckProof(ctx, verdict) {
		return false, err
	}
	for _, pvc := range member.PVCs {
		if pvc.Retained {
			t.addNote(ctx, fmt.Sprintf("Volume %s of pod %s stays Released because its reclaim policy is Retain. "+
				"Wipe the volume before it is used again.", pvc.Volume, member.Pod))
		}
	}
	return true, nil
}

// backOffAfterFailedProof waits before the next try of a failed proof. The delay doubles with each failure, so that a
// proof which keeps failing cannot fill the history. It runs an activity during the delay, because the node's pods are
// kept scheduled only while an activity runs.
func (t *task) backOffAfterFailedProof(ctx workflow.Context) error {
	const maxDoublings = 10
	delay := time.Second << min(t.failedProofs, maxDoublings)
	timer := workflow.NewTimerWithOptions(ctx, delay, workflow.TimerOptions{Summary: "the proof failed; pause before the next try"})
	t.failedProofs++
	failures := activities.FailedProofs{Subject: t.Task.Name, Count: t.failedProofs, LastReason: t.lastProofFailure}
	r := t.waitingOnlyUntil(func(upgrade.Wait) bool { return timer.IsReady() })
	err := perform(ctx, r, "wait for the next try", activities.BackOff, failures)
	t.setWait(ctx, upgrade.Wait{})
	return ignoreStoppedWaiting(err)
}

func (t *task) awaitPVCsGone(ctx workflow.Context, member model.Member) error {
	return perform(ctx, t.runner, "wait for the PVC of "+member.Pod+" to be deleted", activities.AwaitPVCsGone, member)
}
