package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file has the steps that stop a node's members, and either delete or keep their disks.

func (n *nodeRun) keepingDisks() []model.Member { return n.decision.MembersWith(upgrade.FateKeep) }

// toWipe returns the members whose disks are to be deleted.
func (n *nodeRun) toWipe() []model.Member {
	return n.decision.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace, upgrade.FateRebuild)
}

func (n *nodeRun) isWiped(member model.Member) bool {
	return slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.String() == member.String() })
}

// notYetWiped returns those of the given members whose disks have not been deleted.
func (n *nodeRun) notYetWiped(members []model.Member) []model.Member {
	return slices.DeleteFunc(slices.Clone(members), n.isWiped)
}

// stopsWithData reports whether a member that loses its disk is not emptied first. Its cluster lacks a voter, or a
// copy of some partitions, until the member is back.
func stopsWithData(member model.Member) bool { return member.IsVoter() || member.RebuildsBroker() }

func (n *nodeRun) stopInput(members []model.Member) activities.MemberStop {
	return activities.MemberStop{Machine: n.decision.Machine, Members: members, AllowOutage: n.parent.Request.AllowOutage}
}

// deleteDisks stops the members that lose their disks, and deletes their PVCs. Brokers that have successors go first,
// because their removal waits for an operator, and no voter should be down during that wait.
func (n *nodeRun) deleteDisks(ctx workflow.Context) error {
	if err := n.deleteDisksOf(ctx, n.decision.MembersWith(upgrade.FateReplace)); err != nil {
		return err
	}
	return n.deleteDisksOf(ctx, n.toWipe())
}

// deleteDisksOf repeats tryWipe until the members are wiped. If a proof fails at the last moment, for example because a
// broker has received a new topic, the members are restarted and emptied again.
func (n *nodeRun) deleteDisksOf(ctx workflow.Context, members []model.Member) error {
	for len(n.notYetWiped(members)) > 0 {
		n.beginStep(ctx, upgrade.StepDeleteClaims)
		if err := n.tryWipe(ctx, n.gated(), n.notYetWiped(members)); err != nil || len(n.notYetWiped(members)) == 0 {
			return err
		}
		if len(n.decision.MovingBrokers()) > 0 {
			n.beginStep(ctx, upgrade.StepMove)
		}
		if err := n.restartStopped(ctx); err != nil {
			return err
		}
		// The move comes last, so that it includes the topics that were created during the back-off.
		steps := []func(workflow.Context) error{n.backOffAfterFailedProof, n.awaitMovement}
		if !backsOffBeforeMoving(ctx) {
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// tryWipe makes one attempt to stop the members and delete their PVCs. A failed proof is not an error: the members
// whose proofs passed are in n.wiped afterwards. The gate of r applies only until the first member has stopped.
func (n *nodeRun) tryWipe(ctx workflow.Context, r *runner, members []model.Member) error {
	if err := n.separateMembers(ctx, r, members); err != nil {
		return err
	}
	n.wipeBegun = true
	if evicted := slices.DeleteFunc(slices.Clone(members), model.Member.IsScaledDown); len(evicted) > 0 {
		verdict, err := execute(ctx, n.withRehearsal(r), "prove that no data is lost, and stop "+podsOf(evicted),
			activities.StopMembers, n.stopInput(evicted))
		if err != nil || !n.proofPassed(ctx, verdict) {
			return err
		}
		r = n.runner
	}
	for _, member := range members {
		if member.IsScaledDown() {
			if verdict, err := scaleDown(ctx, n.withRehearsal(r), member); err != nil || !n.proofPassed(ctx, verdict) {
				return err
			}
			r = n.runner
		}
		if deleted, err := n.deletePVCs(ctx, n.withRehearsal(n.runner), member); err != nil || !deleted {
			return err
		}
		n.wiped = append(n.wiped, member)
		if err := n.awaitPVCsGone(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// restartStopped lets the members run on their old disks again after a failed proof.
func (n *nodeRun) restartStopped(ctx workflow.Context) error {
	if err := n.undoScaleDown(ctx); err != nil {
		return err
	}
	return n.allowBackOnNode(ctx)
}

// allowBackOnNode lets the stopped members be scheduled onto their cordoned node again. The Cordon activity resets the
// node's stage, and every later activity then keeps their pods scheduled. No member is allowed back onto a machine that
// the provider may be about to remove or reboot.
func (n *nodeRun) allowBackOnNode(ctx workflow.Context) error {
	if n.operation.sent {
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

// stopKeepingDisks transfers leadership away from the members that keep their disks, and stops them all together. Their
// new pods stay Pending until the node is uncordoned.
func (n *nodeRun) stopKeepingDisks(ctx workflow.Context) error {
	r, stop := n.gated(), n.stopInput(n.keepingDisks())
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

// showMembers lists the node's members in its task, for the status.
func (n *nodeRun) showMembers() {
	members := n.decision.Members
	n.Task.Members = nil
	if len(members) > 0 {
		n.Task.Broker = members[0].Cluster.Namespace + "/" + podsOf(members)
	}
	for _, member := range members {
		n.Task.Members = append(n.Task.Members, member.String())
	}
}

func podsOf(members []model.Member) string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Pod
	}
	return wording.Enumerate(names)
}

func clustersOf(members []model.Member) []model.ClusterRef {
	var clusters []model.ClusterRef
	for _, member := range members {
		clusters = lists.AppendNew(clusters, member.Cluster)
	}
	return clusters
}

func nodeLocalPodsOf(members []model.Member) []model.NodeLocalPod {
	var pods []model.NodeLocalPod
	for _, member := range members {
		if member.Storage == model.StorageLocalPVC {
			pods = append(pods, member.AsNodeLocalPod())
		}
	}
	return pods
}
