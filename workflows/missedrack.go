package workflows

import (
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
// replacement, unless that broker is being refilled with replicas, or was allowed to leave its rack.
func (n *nodeRun) recordMissedRack(ctx workflow.Context, member model.Member, node string) {
	note := fmt.Sprintf("The new pod of %s was scheduled on node %s, which lacks the label %s.", member, node, labels.Set(member.RackLabel))
	if member.DiskAction == upgrade.FateMove && !member.MayLeaveRack && member.RackLabel[member.RackKey()] == n.decision.Rack {
		n.result.MissedRack = append(n.result.MissedRack, member)
	} else {
		note += " That rack is now one broker short."
	}
	n.addNote(ctx, note)
}

// recordMissedRacks begins a chain with the wave's brokers whose replacements have missed their rack. A chain that has
// begun already has a link for each of them.
func (g *groupRun) recordMissedRacks(ctx workflow.Context, nodes []*nodeRun, evacuations map[string]model.Evacuation) error {
	var missed []model.NodeDecision
	for _, n := range nodes {
		for _, member := range n.result.MissedRack {
			if len(missed) == 0 || member.Cluster.Is(missed[0].Members[0].Cluster) { // a chain has only one cluster
				toOwnRack := &model.RackChange{RackKey: member.RackKey(), To: n.decision.Rack}
				missed = append(missed, model.NodeDecision{Rack: n.decision.Rack, Members: []model.Member{member}, RackChange: toOwnRack})
			}
		}
	}
	if len(missed) == 0 || g.chain.HasBegun() || !usesNewBehavior(ctx, changeChainRacks) {
		return nil
	}
	return g.extendChain(ctx, missed, evacuations)
}
