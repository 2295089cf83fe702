package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// The steps that stop a node's brokers and voters, and see them back.

func (n *nodeRun) keepingDisks() []model.Member { return n.decision.MembersWith(upgrade.FateKeep) }

// toWipe are the members whose disks are to be deleted.
func (n *nodeRun) toWipe() []model.Member {
	return n.decision.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace, upgrade.FateRebuild)
}

func (n *nodeRun) isWiped(member model.Member) bool {
	return slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.String() == member.String() })
}

// notYetWiped leaves out the members whose disks are gone.
func (n *nodeRun) notYetWiped(members []model.Member) []model.Member {
	return slices.DeleteFunc(slices.Clone(members), n.isWiped)
}

func (n *nodeRun) stopInput(members []model.Member) activities.Stop {
	return activities.Stop{Machine: n.decision.Machine, Members: members, AllowOutage: n.parent.Request.AllowOutage}
}

// deleteDisks begins with the brokers that have successors. Their removal waits on an operator, and no voter should be down meanwhile.
func (n *nodeRun) deleteDisks(ctx workflow.Context) error {
	if err := n.deleteDisksOf(ctx, n.decision.MembersWith(upgrade.FateReplace)); err != nil {
		return err
	}
	return n.deleteDisksOf(ctx, n.toWipe())
}

// deleteDisksOf stops the members and deletes their claims. If a proof fails at the last
// moment, as when a broker receives a new topic, they are revived and emptied again.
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
		// The emptying comes last, so that the next proof does not meet the topics that were created during the pause.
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

// tryWipe makes one try. The members whose proofs held are in n.wiped afterwards.
func (n *nodeRun) tryWipe(ctx workflow.Context, r *runner, members []model.Member) error {
	if err := n.separateMembers(ctx, r, members); err != nil {
		return err
	}
	n.wipeBegun = true
	if evicted := slices.DeleteFunc(slices.Clone(members), model.Member.IsScaledDown); len(evicted) > 0 {
		verdict, err := execute(ctx, n.withRehearsal(r), "stop "+podsOf(evicted)+", proven dispensable", activities.StopMembers, n.stopInput(evicted))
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

// restartStopped lets the members that were stopped in vain back onto their disks. Every later activity tends them.
func (n *nodeRun) restartStopped(ctx workflow.Context) error {
	if err := n.undoScaleDown(ctx); err != nil {
		return err
	}
	return n.allowBackOnNode(ctx)
}

// allowBackOnNode lets no member onto a machine for which an order may be on its way.
func (n *nodeRun) allowBackOnNode(ctx workflow.Context) error {
	if n.operation.sent {
		return nil
	}
	_, err := execute(ctx, n.runner, "let the members of "+n.Task.Name+" back", activities.Cordon, n.decision.Machine)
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

// stopKeepingDisks moves leadership off the members and stops them all together. Their pods then stay Pending, and nothing waits for them.
func (n *nodeRun) stopKeepingDisks(ctx workflow.Context) error {
	r, stop := n.gated(), n.stopInput(n.keepingDisks())
	if err := n.separateMembers(ctx, r, stop.Members); err != nil {
		return err
	}
	n.stopBegun = true
	for stopped := false; !stopped; r = n.runner {
		verdict, err := execute(ctx, n.withRehearsal(r), "move leadership off and stop "+podsOf(stop.Members), activities.StopMembers, stop)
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

// showMembers shows them in the node's task.
func (n *nodeRun) showMembers() {
	members := n.decision.Members
	if n.Task.Members = nil; len(members) > 0 {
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
		if !slices.Contains(clusters, member.Cluster) {
			clusters = append(clusters, member.Cluster)
		}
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
