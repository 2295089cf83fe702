package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
)

// awaitMembers waits until the members are back in their clusters, and checks their identities. It restores the quorum
// membership of rebuilt voters, and the leadership of brokers that were not emptied. In a rollback, it does not wait
// for a broker to catch up, and accepts a broker that has lost its disk.
func (n *nodeRun) awaitMembers(ctx workflow.Context, members []model.Member, rollingBack bool) error {
	for _, member := range members {
		if slices.Contains(n.rejoinedMembers, member.String()) {
			continue
		}
		if err := n.awaitMember(ctx, member, rollingBack); err != nil {
			return err
		}
		n.rejoinedMembers = append(n.rejoinedMembers, member.String())
	}
	return nil
}

func (n *nodeRun) awaitMember(ctx workflow.Context, member model.Member, rollingBack bool) error {
	wiped := n.isWiped(member)
	if wiped && member.WillBeScaledDown() {
		return n.recordReplacement(ctx, member, nil)
	}
	rejoined, err := n.awaitRejoin(ctx, n.runner, member, rollingBack)
	if rejoined.NodeInOtherRack != "" && n.decision.RackChange == nil && usesNewBehavior(ctx, changeChainRacks) {
		n.recordMissedRack(ctx, member, rejoined.NodeInOtherRack)
	}
	if err == nil && wiped && member.Voter != nil {
		err = perform(ctx, n.runner, "restore the quorum membership of "+member.Pod, activities.ReplaceVoter, member)
	}
	switch {
	case err != nil || member.VoterOnly || rejoined.ScaledDown:
		return err
	case wiped && member.RebuildsBroker():
		return n.awaitRebuild(ctx, member, rejoined.ID)
	case wiped:
		return n.recordReplacement(ctx, member, &rejoined.ID)
	case member.MovesReplicas() || member.IDUnknown:
		return nil
	case rejoined.DiskLost != "":
		n.addNote(ctx, rejoined.DiskLost+".")
	case !rollingBack:
		if err := perform(ctx, n.runner, "wait for "+member.Pod+" to catch up", activities.AwaitCatchUp, member); err != nil {
			return err
		}
	}
	return n.restoreLeadership(ctx, member)
}

func (n *nodeRun) awaitRejoin(ctx workflow.Context, r *runner, member model.Member, rollingBack bool) (activities.RejoinResult, error) {
	peers := slices.DeleteFunc(slices.Clone(n.wave.Peers[member.Cluster.String()]), func(peer model.Peer) bool { return peer.Pod == member.Pod })
	in := activities.Rejoin{Member: member, DiskDeleted: n.isWiped(member), Peers: peers, AcceptsLostDisk: rollingBack}
	if in.DiskDeleted {
		in.Member = n.decision.ForNextPod(member)
	}
	return execute(ctx, r, "wait for "+member.Pod+" to join", activities.AwaitRejoin, in)
}

func (n *nodeRun) restoreLeadership(ctx workflow.Context, member model.Member) error {
	if err := n.awaitStopWritesAsFormat1(ctx); err != nil {
		return err
	}
	return perform(ctx, n.runner, "restore the leadership of "+member.Pod, activities.RestoreLeadership, member)
}

// recordReplacement records which broker received the replicas of a broker whose disk was deleted, and which broker
// replaces it. The group needs both to restore the replica placement. It also unregisters the old broker id, unless the
// replacement has the same id. newID is nil if the broker has no replacement.
func (n *nodeRun) recordReplacement(ctx workflow.Context, member model.Member, newID *int32) error {
	if newID == nil || *newID != member.ID {
		if err := unregister(ctx, n.runner, member); err != nil {
			return err
		}
	}
	replacement := model.Replacement{OldID: member.ID, Rack: n.decision.Rack, NewID: newID}
	if target, named := n.wave.Evacuations[member.Cluster.String()].Targets[member.ID]; named {
		replacement.Target = &target
	}
	n.result.Replacements = append(n.result.Replacements, ClusterReplacement{replacement, member.Cluster})
	return nil
}
