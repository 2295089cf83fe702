package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
)

// awaitMembers checks who came back, seats rebuilt voters again, and gives leadership back to the brokers that kept their disks.
func (n *nodeRun) awaitMembers(ctx workflow.Context, members []model.Member, rollingBack bool) error {
	for _, member := range members {
		if slices.Contains(n.rejoined, member.String()) {
			continue
		}
		if err := n.awaitMember(ctx, member, rollingBack); err != nil {
			return err
		}
		n.rejoined = append(n.rejoined, member.String())
	}
	return nil
}

func (n *nodeRun) awaitMember(ctx workflow.Context, member model.Member, rollingBack bool) error {
	wiped := n.isWiped(member)
	if wiped && member.IsScaledDown() {
		return n.recordReplacement(ctx, member, nil)
	}
	result, err := n.awaitRejoin(ctx, n.runner, member, rollingBack)
	if err == nil && wiped && member.Voter != nil {
		err = perform(ctx, n.runner, "seat "+member.Pod+" in its quorum", activities.ReplaceVoter, member)
	}
	switch {
	case err != nil || member.VoterOnly || result.ScaledAway:
		return err
	case wiped && member.RebuildsBroker():
		return n.awaitRebuild(ctx, member, result.ID)
	case wiped:
		return n.recordReplacement(ctx, member, &result.ID)
	case member.MovesReplicas() || member.Unregistered:
		return nil
	case result.DiskLost != "":
		n.addNote(ctx, result.DiskLost+".")
	case !rollingBack:
		if err := perform(ctx, n.runner, "wait for "+member.Pod+" to catch up", activities.AwaitCatchUp, member); err != nil {
			return err
		}
	}
	return n.restoreLeadership(ctx, member)
}

func (n *nodeRun) awaitRejoin(ctx workflow.Context, r *runner, member model.Member, rollingBack bool) (activities.Rejoined, error) {
	peers := slices.DeleteFunc(slices.Clone(n.wave.Peers[member.Cluster.String()]), func(peer model.Peer) bool { return peer.Pod == member.Pod })
	return execute(ctx, r, "wait for "+member.Pod+" to join", activities.AwaitRejoin, activities.Rejoin{Member: member, Replaced: n.isWiped(member), Peers: peers, AnyDisk: rollingBack})
}

func (n *nodeRun) restoreLeadership(ctx workflow.Context, member model.Member) error {
	if err := n.awaitStopWritesAsFormat1(ctx); err != nil {
		return err
	}
	return perform(ctx, n.runner, "give leadership back to "+member.Pod, activities.RestoreLeadership, member)
}

// recordReplacement records, for the hand-back, who has an emptied broker's replicas and who has its place.
func (n *nodeRun) recordReplacement(ctx workflow.Context, member model.Member, successor *int32) error {
	if successor == nil || *successor != member.ID {
		if err := unregister(ctx, n.runner, member); err != nil {
			return err
		}
	}
	replacement := model.Replacement{From: member.ID, Rack: n.decision.Rack, Successor: successor}
	if target, named := n.wave.Routes[member.Cluster.String()].Targets[member.ID]; named {
		replacement.Target = &target
	}
	n.result.Replacements = append(n.result.Replacements, ClusterReplacement{replacement, member.Cluster})
	return nil
}
