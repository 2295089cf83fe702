package plan

import (
	"fmt"
	"slices"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// DecideChainEnd decides what must happen before the replica placement is restored after a chain. It needs only the
// chain and the live state, so it decides the same after a success, after an abort and in a cleanup. The snapshot must
// have the identities of the links' pods.
//
// It waits with blockers until the cluster is healthy. If the chain's first rack is then a broker short, it returns a
// model.BrokerReturn for the emptiest replacement in a rack that has a broker too many. Otherwise it returns the
// replacements of the chain's brokers.
func DecideChainEnd(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, chain model.Chain) (model.ChainEnd, []upgrade.Blocker) {
	if blockers := health.ClusterBlockers(snapshot, cluster); len(blockers) > 0 {
		return model.ChainEnd{}, blockers
	}
	var end model.ChainEnd
	var replaced []model.Link
	gained := map[string]int{}
	for _, link := range chain.Links {
		if !snapshot.DisksAreDeleted(model.Member{Cluster: cluster.Ref, PVCs: link.PVCs}) {
			continue
		}
		if nodeOfPod(snapshot, cluster, link.Pod) == nil || !brokerIn(cluster, link.Pod).Alive {
			return model.ChainEnd{}, []upgrade.Blocker{{
				Reason: upgrade.ReasonUnhealthy, Subject: cluster.Ref.Namespace + "/" + link.Pod,
				Message: "this pod's disk was deleted, and no broker runs in the pod yet", Fix: "Get the pod scheduled and running.",
			}}
		}
		replaced = append(replaced, link)
		gained[link.From]--
		gained[nodeOfPod(snapshot, cluster, link.Pod).Labels[chain.RackKey]]++
	}
	// Count by the nodes' labels, because a broker whose rack does not follow its node reports the rack that it has left.
	rackOfNode := func(link model.Link) string { return nodeOfPod(snapshot, cluster, link.Pod).Labels[chain.RackKey] }
	candidates := lists.Filter(replaced, func(link model.Link) bool { return gained[rackOfNode(link)] > 0 })
	if gained[chain.FirstRack()] < 0 {
		// Only a planned chain keeps a machine free in its first rack. Waiting for another could block an abort for good.
		isInFirstRack := func(name string) bool { return snapshot.Node(name).Labels[chain.RackKey] == chain.FirstRack() }
		if !chain.CrossesRacks() && !slices.ContainsFunc(antiaffinity.FreeNodesFor(snapshot, cluster.Ref), isInFirstRack) {
			return model.ChainEnd{ShortRack: chain.FirstRack()}, nil
		}
		counts := cluster.State.ReplicaCounts()
		slices.Reverse(candidates) // of two equally empty brokers, the newer one returns
		emptiest := slices.MinFunc(candidates, func(a, b model.Link) int {
			return counts[brokerIn(cluster, a.Pod).ID] - counts[brokerIn(cluster, b.Pod).ID]
		})
		var blockers []upgrade.Blocker
		end.Return, blockers = decideReturn(snapshot, cluster, chain, emptiest.Pod)
		return end, blockers
	}
	for _, link := range replaced {
		broker := brokerIn(cluster, link.Pod)
		if broker.Rack != rackOfNode(link) {
			return model.ChainEnd{}, []upgrade.Blocker{{
				Reason: upgrade.ReasonRacks, Subject: cluster.Ref.Namespace + "/" + link.Pod,
				Message: fmt.Sprintf("this broker reports the rack %q, but its node has the label %s=%s", broker.Rack, chain.RackKey, rackOfNode(link)),
				Fix:     "Correct the broker's rack setting or the node's label, and restart the pod.",
			}}
		}
		replacement := model.Replacement{OldID: link.ID, Rack: link.From, NewID: &broker.ID, InChain: chain.CrossesRacks()}
		// A target that has since returned to the first rack has given the replicas up again.
		if link.Target != nil {
			if target, _ := cluster.State.Broker(*link.Target); target.Rack == link.From {
				replacement.Target = link.Target
			}
		}
		end.Replacements = append(end.Replacements, replacement)
	}
	return end, nil
}

// decideReturn plans how the broker in a pod is emptied, and restarts on an empty disk in the chain's first rack.
func decideReturn(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, chain model.Chain, pod string) (*model.BrokerReturn, []upgrade.Blocker) {
	node := nodeOfPod(snapshot, cluster, pod)
	if holder, locked := snapshot.Locks[node.Name]; locked {
		return nil, []upgrade.Blocker{observed.InProgressBlocker(node.Name, holder)}
	}
	member, blockers := membership.Record(snapshot, cluster, snapshot.Pod(cluster.Ref.Namespace, pod))
	member.DiskAction = upgrade.FateMove
	rack := brokerIn(cluster, pod).Rack
	return &model.BrokerReturn{
		Node: model.NodeDecision{
			Plan: upgrade.NodePlan{Name: node.Name}, Machine: model.MachineOf(node), Rack: rack, Members: []model.Member{member},
			RackChange: &model.RackChange{RackKey: chain.RackKey, To: chain.FirstRack(), EndsChain: true, KeepsNode: true},
		},
		AwaitsUpgrade: snapshot.Unfinished.Has(node.Name),
		Evacuation:    model.Evacuation{Leaving: []int32{member.ID}, KeepsRacks: true},
		Peers:         membership.PeersOf(snapshot, cluster),
	}, blockers
}
