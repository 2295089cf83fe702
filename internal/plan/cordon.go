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

// cordonsEarly decides whether the whole pool is cordoned before its first drain.
func cordonsEarly(s observed.Snapshot, request upgrade.Request, nodes []model.NodeDecision) (early bool, notes []string) {
	arrivesFirst := s.MachineAction == model.MachineReplace && request.Strategy == upgrade.StrategyEager
	switch request.EarlyCordon {
	case upgrade.False:
		return false, nil
	case upgrade.True:
		if !arrivesFirst && !othersHoldThePool(s, nodes) {
			notes = []string{"The nodes outside the pool cannot hold its pods, so with the early cordon some will be Pending until upgraded nodes come back."}
		}
		if len(nodes) > 1 && slices.ContainsFunc(nodes, hasNetworkDiskMember) {
			notes = append(notes, "With the early cordon, a member on a network disk that restarts needs a free node of its zone outside the pool. The upgrade waits until it has one.")
		}
		return true, notes
	}
	// An operator hands over only to a pod on a node that is not cordoned.
	awaitsOperator := func(node model.NodeDecision) bool { return drain.AwaitsOperator(s.Objects, node.Plan.Name) }
	if len(nodes) <= 1 || slices.ContainsFunc(nodes, hasNetworkDiskMember) || slices.ContainsFunc(nodes, awaitsOperator) {
		return false, nil
	}
	return arrivesFirst || s.MachineAction != model.MachineReboot && othersHoldThePool(s, nodes), nil
}

// hasNetworkDiskMember is true of a member on a network disk. If its pod restarted behind a cordon, it could not be let
// back to one node alone, and with every node of its zone closed the upgrade would wait for it for ever.
func hasNetworkDiskMember(d model.NodeDecision) bool {
	return slices.ContainsFunc(d.Members, func(m model.Member) bool { return m.Storage == model.StorageNetwork })
}

// othersHoldThePool places every pod that will leave the pool on the nodes outside it, one after another.
func othersHoldThePool(s observed.Snapshot, nodes []model.NodeDecision) bool {
	var outside []*corev1.Node
	for i := range s.Nodes {
		if !s.Unfinished.Has(s.Nodes[i].Name) {
			outside = append(outside, &s.Nodes[i])
		}
	}
	// Without the pool's pods, since a pod's anti-affinity must not count the pod itself.
	after := s.Objects
	after.Pods = slices.DeleteFunc(slices.Clone(s.Pods), func(pod corev1.Pod) bool { return s.Unfinished.Has(pod.Spec.NodeName) })
	after = after.Indexed()
	next := 0
	for _, node := range nodes {
		for _, pod := range s.PodsOn(node.Plan.Name) {
			staysOrEnds := slices.ContainsFunc(node.Members, func(m model.Member) bool {
				return m.String() == inventory.NameOf(pod) && (m.DiskAction == upgrade.FateRetire || m.DiskAction == upgrade.FateKeep && m.Storage != model.StorageNetwork)
			})
			if staysOrEnds || drain.StaysOnNode(pod) || inventory.PodFinished(pod) {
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
			next = (next + 1) % len(outside) // the scheduler spreads them too
		}
	}
	return len(outside) > 0
}
