package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// shouldCordonEarly decides whether all the nodes to upgrade are cordoned before the first one is drained. That keeps
// evicted pods off nodes that are drained later, but needs room for the pods elsewhere.
func shouldCordonEarly(snapshot observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision) (early bool, notes []string) {
	replacementComesFirst := snapshot.MachineAction == model.MachineReplace && request.Strategy == upgrade.StrategyEager
	switch request.EarlyCordon {
	case upgrade.False:
		return false, nil
	case upgrade.True:
		if !replacementComesFirst && !podsFitOutsidePool(snapshot, nodes) {
			notes = append(notes, "The evicted pods do not all fit on the nodes outside this upgrade. With the early cordon, "+
				"some pods stay Pending until upgraded nodes come back.")
		}
		if len(nodes) > 1 && slices.ContainsFunc(nodes, hasNetworkDiskMember) {
			notes = append(notes, "With the early cordon, a broker or voter on a network disk can restart only on a free node in its zone, "+
				"outside this upgrade. If there is no such node, the upgrade waits for one.")
		}
		return true, notes
	}
	// An operator fails over only to a pod on a node that is not cordoned.
	awaitsOperator := func(node model.NodeDecision) bool { return drain.AwaitsOperator(snapshot.Objects, node.Plan.Name) }
	if len(nodes) <= 1 || slices.ContainsFunc(nodes, hasNetworkDiskMember) || slices.ContainsFunc(nodes, awaitsOperator) {
		return false, nil
	}
	return replacementComesFirst || snapshot.MachineAction != model.MachineReboot && podsFitOutsidePool(snapshot, nodes), nil
}

// hasNetworkDiskMember reports whether a member on the node has a network disk. If such a pod restarts after the
// cordon, Decant cannot let it back onto just one node. With every node of its zone cordoned, it would stay Pending.
func hasNetworkDiskMember(node model.NodeDecision) bool {
	return slices.ContainsFunc(node.Members, func(m model.Member) bool { return m.Storage == model.StorageNetwork })
}

// podsFitOutsidePool reports whether every pod that leaves the nodes to upgrade can be scheduled on the other nodes.
func podsFitOutsidePool(snapshot observed.Snapshot, nodes []model.NodeDecision) bool {
	var outside []*corev1.Node
	for i := range snapshot.Nodes {
		if !snapshot.Unfinished.Has(snapshot.Nodes[i].Name) {
			outside = append(outside, &snapshot.Nodes[i])
		}
	}
	// Leave out the pods that move, so that a pod's anti-affinity does not match the pod itself.
	after := snapshot.Objects
	after.Pods = slices.DeleteFunc(slices.Clone(snapshot.Pods), func(pod corev1.Pod) bool { return snapshot.Unfinished.Has(pod.Spec.NodeName) })
	after = after.Indexed()
	next := 0
	for _, node := range nodes {
		for _, pod := range snapshot.PodsOn(node.Plan.Name) {
			needsNoOtherNode := slices.ContainsFunc(node.Members, func(m model.Member) bool {
				keepsLocalDisk := m.DiskAction == upgrade.FateKeep && m.Storage != model.StorageNetwork
				return m.String() == inventory.NameOf(pod) && (m.DiskAction == upgrade.FateRetire || keepsLocalDisk)
			})
			if needsNoOtherNode || drain.StaysOnNode(pod) || inventory.PodFinished(pod) {
				continue
			}
			tried := 0
			for ; tried < len(outside) && !scheduling.Fits(after, outside[next], pod); tried++ {
				next = (next + 1) % len(outside)
			}
			if tried == len(outside) {
				return false
			}
			host := outside[next].Name
			moved := *pod
			moved.Spec.NodeName = host
			after.Pods, after.PodsByNode[host] = append(after.Pods, moved), append(after.PodsByNode[host], &moved)
			next = (next + 1) % len(outside) // spread the pods, as the scheduler does
		}
	}
	return len(outside) > 0
}
