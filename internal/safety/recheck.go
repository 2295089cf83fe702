package safety

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/upgrade"
)

// stillIs blocks unless the cluster is healthy and the pinned broker answers from its pinned disk.
func stillIs(s observed.Snapshot, found *observed.DiscoveredCluster, member model.Member) []upgrade.Blocker {
	if blockers := health.ClusterBlockers(s, found); len(blockers) > 0 {
		return blockers
	}
	return membership.CheckIdentity(s, found, member)
}

// MayDecommission blocks a decommission that could not finish.
func MayDecommission(s observed.Snapshot, found *observed.DiscoveredCluster, member model.Member, route model.Route) []upgrade.Blocker {
	if blockers := stillIs(s, found, member); len(blockers) > 0 {
		return blockers
	}
	_, shortfall := placement.Evacuate(found.State, route, s.MinFreePercent)
	return shortfall.Blockers(member.String(), "Add a broker in the same rack or free some disk, or abort and start again.")
}

// Vacated blocks the giving up of a machine that still has a member, a disk that would be lost, or a pod that the drain should have evicted.
func Vacated(s observed.Snapshot, node *corev1.Node, allow model.Allowances, kept []model.Member) []upgrade.Blocker {
	for _, member := range s.WithCurrentPods(kept) {
		if pod := s.Pod(member.Cluster.Namespace, member.Pod); pod != nil && pod.Spec.NodeName == node.Name {
			if !inventory.NodeReady(node) { // where deleting the pod would not end it
				return []upgrade.Blocker{health.NodeDown(node.Name)}
			}
			return []upgrade.Blocker{{
				Reason: upgrade.ReasonInterference, Subject: member.String(),
				Message: "this pod runs on " + node.Name + " again, after Decant had stopped it", Fix: "Check that the cluster can do without it, and delete the pod; or abort.",
			}}
		}
	}
	if !allow.DiskSurvives {
		kept = nil
	}
	if blockers := membership.UnexpectedMembers(s, node, kept); len(blockers) > 0 {
		return blockers
	}
	toDrain := drain.PlanFor(s, node, nil, allow)
	for _, pod := range toDrain.Evict {
		// A pod that tolerates the cordon comes back however often it is evicted.
		if !inventory.Tolerates(&pod.Spec, inventory.CordonTaint) {
			toDrain.Blockers = append(toDrain.Blockers, upgrade.Blocker{
				Reason: upgrade.ReasonInterference, Subject: inventory.NameOf(pod),
				Message: "this pod arrived on " + node.Name + " after the drain", Fix: "Delete the pod.",
			})
		}
	}
	return toDrain.Blockers
}

// WhyMachineIsInUse says what keeps a spare machine from being drained and returned, or returns "".
func WhyMachineIsInUse(s observed.Snapshot, node *corev1.Node, allow model.Allowances) string {
	if locals := s.LocalMembersOn(node); len(locals) > 0 {
		return "it hosts " + inventory.NameOf(locals[0].Pod)
	}
	for _, pod := range s.PodsOn(node.Name) {
		nearBrokers := slices.ContainsFunc(s.Clusters, func(found *observed.DiscoveredCluster) bool { return found.Ref.Namespace == pod.Namespace })
		if nearBrokers && s.SetOf(pod) != nil {
			return "it hosts " + inventory.NameOf(pod) + ", which may be a voter"
		}
	}
	if blockers := drain.PlanFor(s, node, nil, allow).Blockers; len(blockers) > 0 {
		return blockers[0].String()
	}
	return ""
}
