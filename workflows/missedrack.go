package workflows

import (
	"cmp"
	"fmt"

	"go.temporal.io/sdk/workflow"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file handles a replacement broker that has started in the wrong rack. Taints cannot prevent that, because the
// scheduler can use a node that has just joined before Decant has seen it. The racks are then as they would be after a
// chain that has ended early, so the group records such a chain, and endChain returns the broker.

// recordMissedRack notes that a member's replacement runs on a node of another rack. It asks the group to return the
// replacement if a chain could have moved that broker: it was emptied, has a local PVC, and is no voter.
func (n *nodeRun) recordMissedRack(ctx workflow.Context, member model.Member, node string) {
	n.addNote(ctx, fmt.Sprintf("The new pod of %s was scheduled on node %s, which lacks the label %s.", member, node, labels.Set(member.RackLabel)))
	suitsChain := member.DiskAction == upgrade.FateMove && member.Storage == model.StorageLocalPVC && member.Voter == nil
	if suitsChain && !member.MayLeaveRack && member.RackLabel[member.RackKey()] == n.decision.Rack {
		n.result.MissedRack = append(n.result.MissedRack, member)
	} else {
		n.addNote(ctx, shortRackNote(member.Cluster, n.decision.Rack))
	}
}

func shortRackNote(cluster model.ClusterRef, rack string) string {
	return fmt.Sprintf("Rack %s of %s is now one broker short, and Decant does not correct that.", rack, cluster)
}

// recordMissedRacks begins a chain with the wave's brokers whose replacements have missed their rack. A chain that has
// begun already has a link for each such broker of its cluster. A chain has only one cluster, so the others get a note.
func (g *groupRun) recordMissedRacks(ctx workflow.Context, nodes []*nodeRun, evacuations map[string]model.Evacuation) error {
	var missed []model.NodeDecision
	cluster := g.chain.Cluster
	for _, n := range nodes {
		for _, member := range n.result.MissedRack {
			cluster = cmp.Or(cluster, member.Cluster)
			switch {
			case !usesNewBehavior(ctx, changeChainRacks):
			case !member.Cluster.Is(cluster):
				g.addNote(ctx, shortRackNote(member.Cluster, n.decision.Rack))
			case !g.chain.HasBegun():
				toOwnRack := &model.RackChange{RackKey: member.RackKey(), To: n.decision.Rack}
				missed = append(missed, model.NodeDecision{Rack: n.decision.Rack, Members: []model.Member{member}, RackChange: toOwnRack})
			}
		}
	}
	if len(missed) == 0 {
		return nil
	}
	return g.extendChain(ctx, missed, evacuations)
}
