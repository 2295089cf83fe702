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

// decideCordon records in the decision whether the upgrade uses the early cordon. It also records the pods that have
// local disks, because each must still be able to restart on its node after that node is cordoned.
func decideCordon(decision *model.Decision, request upgrade.Request, nodes []model.NodeDecision, snapshot observed.Snapshot) {
	early, notes := shouldCordonEarly(snapshot, request, nodes)
	decision.Plan.EarlyCordon = early
	decision.AddFindings(nil, notes)
	for _, node := range nodes {
		if early || len(node.Clusters) > 0 {
			decision.NodeLocalPods = append(decision.NodeLocalPods, snapshot.NodeLocalPodsOn(snapshot.Node(node.Plan.Name))...)
		}
		for _, member := range node.Members {
			if member.Storage == model.StorageLocalPVC && snapshot.StatefulWorkloadOf(snapshot.PodOf(member)) == nil {
				decision.NodeLocalPods = append(decision.NodeLocalPods, member.AsNodeLocalPod())
			}
		}
	}
}

// shouldCordonEarly decides whether all the nodes to upgrade are cordoned before the first one is drained. That keeps
// evicted pods off nodes that are drained later, but needs room for the pods elsewhere.
func shouldCordonEarly(snapshot observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision) (early bool, notes []string) {
	newMachineComesFirst := snapshot.MachineAction == model.MachineReplace && request.Strategy == upgrade.StrategyEager
	switch request.EarlyCordon {
	case upgrade.False:
		return false, nil
	case upgrade.True:
		if !newMachineComesFirst && !podsFitOutsidePool(snapshot, nodes) {
			notes = append(notes, "The evicted pods do not all fit on the nodes outside this upgrade. With the early cordon, "+
				"some pods stay Pending until upgraded nodes come back.")
		}
		if len(nodes) > 1 && slices.ContainsFunc(nodes, hasNetworkDiskMember) {
			notes = append(notes, "With the early cordon, a broker or voter on a network disk can restart only on a free node in its zone, "+
				"outside this upgrade. If there is no such node, the upgrade waits for one.")
		}
		return true, notes
	}
	// Some drains wait for an operator to fail over, and an operator fails over only to a pod on an uncordoned node.
	awaitsOperator := func(node model.NodeDecision) bool {
		return drain.NeedsOperatorFailover(snapshot.Objects, node.Plan.Name)
	}
	if len(nodes) <= 1 || slices.ContainsFunc(nodes, hasNetworkDiskMember) || slices.ContainsFunc(nodes, awaitsOperator) {
		return false, nil
	}
	return newMachineComesFirst || snapshot.MachineAction != model.MachineReboot && podsFitOutsidePool(snapshot, nodes), nil
}

// hasNetworkDiskMember reports whether a member on the node has a network disk. The early cordon is risky for such a
// member: if its pod restarted while every node of its zone was cordoned, the pod would stay Pending. Decant adds a
// toleration for the cordon only to a pod that a local disk ties to one node.
func hasNetworkDiskMember(node model.NodeDecision) bool {
	return slices.ContainsFunc(node.Members, func(m model.Member) bool { return m.Storage == model.StorageNetwork })
}

// podsFitOutsidePool reports whether every pod that leaves the nodes to upgrade can be scheduled on the other nodes.
func podsFitOutsidePool(snapshot observed.Snapshot, nodes []model.NodeDecision) bool {
	outside := snapshot.NodesWhere(func(node *corev1.Node) bool { return !snapshot.Unfinished.Has(node.Name) })
	// Start without the pods of the nodes to upgrade, so that a pod's anti-affinity does not match the pod itself.
	afterEvictions := snapshot.Objects
	afterEvictions.Pods = slices.DeleteFunc(slices.Clone(snapshot.Pods), func(pod corev1.Pod) bool { return snapshot.Unfinished.Has(pod.Spec.NodeName) })
	afterEvictions = afterEvictions.Indexed()
	nextNode := 0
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
			for ; tried < len(outside) && !scheduling.Fits(afterEvictions, outside[nextNode], pod); tried++ {
				nextNode = (nextNode + 1) % len(outside)
			}
			if tried == len(outside) {
				return false
			}
			host := outside[nextNode].Name
			moved := *pod
			moved.Spec.NodeName = host
			afterEvictions.Pods, afterEvictions.PodsByNode[host] = append(afterEvictions.Pods, moved), append(afterEvictions.PodsByNode[host], &moved)
			nextNode = (nextNode + 1) % len(outside) // spread the pods, as the scheduler does
		}
	}
	return len(outside) > 0
}
