package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// cordonsEarly decides whether the whole pool is cordoned before its first drain.
func (s Snapshot) cordonsEarly(request upgrade.Request, nodes []NodeDecision) (early bool, notes []string) {
	arrivesFirst := s.MachineAction == MachineReplace && request.Strategy == upgrade.StrategyEager
	switch request.EarlyCordon {
	case upgrade.False:
		return false, nil
	case upgrade.True:
		if !arrivesFirst && !s.othersHoldThePool(nodes) {
			notes = []string{"The nodes outside the pool cannot hold its pods, so with the early cordon some will be Pending until upgraded nodes come back."}
		}
		if len(nodes) > 1 && slices.ContainsFunc(nodes, NodeDecision.hasRoamingMember) {
			notes = append(notes, "With the early cordon, a member on a network disk that restarts needs a free node of its zone outside the pool. The upgrade waits until it has one.")
		}
		return true, notes
	}
	// An operator hands over only to a pod on a node that is not cordoned.
	awaitsOperator := func(node NodeDecision) bool { return s.AwaitsOperator(node.Plan.Name) }
	if len(nodes) <= 1 || slices.ContainsFunc(nodes, NodeDecision.hasRoamingMember) || slices.ContainsFunc(nodes, awaitsOperator) {
		return false, nil
	}
	return arrivesFirst || s.MachineAction != MachineReboot && s.othersHoldThePool(nodes), nil
}

// hasRoamingMember is true of a member on a network disk. If its pod restarted behind a cordon, it could not be let
// back to one node alone, and with every node of its zone closed the upgrade would wait for it for ever.
func (d NodeDecision) hasRoamingMember() bool {
	return slices.ContainsFunc(d.Members, func(m Member) bool { return m.Storage == StorageNetwork })
}

// othersHoldThePool places every pod that will leave the pool on the nodes outside it, one after another.
func (s Snapshot) othersHoldThePool(nodes []NodeDecision) bool {
	var outside []*corev1.Node
	for i := range s.Nodes {
		if !s.Waiting[s.Nodes[i].Name] {
			outside = append(outside, &s.Nodes[i])
		}
	}
	// Without the pool's pods, since a pod's anti-affinity must not count the pod itself.
	after := s.Objects
	after.Pods = slices.DeleteFunc(slices.Clone(s.Pods), func(pod corev1.Pod) bool { return s.Waiting[pod.Spec.NodeName] })
	after = after.Indexed()
	next := 0
	for _, node := range nodes {
		for _, pod := range s.PodsOn(node.Plan.Name) {
			staysOrEnds := slices.ContainsFunc(node.Members, func(m Member) bool {
				return m.String() == NameOf(pod) && (m.Fate == upgrade.FateRetire || m.Fate == upgrade.FateKeep && m.Storage != StorageNetwork)
			})
			if staysOrEnds || staysOnNode(pod) || Finished(pod) {
				continue
			}
			tried := 0
			for ; tried < len(outside) && !after.fits(outside[next], pod); tried++ {
				next = (next + 1) % len(outside)
			}
			if tried == len(outside) {
				return false
			}
			host := outside[next].Name
			moved := *pod
			moved.Spec.NodeName = host
			after.Pods, after.podsByNode[host] = append(after.Pods, moved), append(after.podsByNode[host], &moved)
			next = (next + 1) % len(outside) // the scheduler spreads them too
		}
	}
	return len(outside) > 0
}
