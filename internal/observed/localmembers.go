package observed

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

// LocalMember is a broker or a voter whose pod runs on a node, or whose disk is on the node.
type LocalMember struct {
	Cluster *DiscoveredCluster
	Pod     *corev1.Pod
}

// LocalMembersOn lists the members that run on the node, or that are down and have their disk on it. A controller whose
// pod shows no sign of Kafka is listed only after its cluster has been asked.
func (s Snapshot) LocalMembersOn(node *corev1.Node) []LocalMember {
	var locals []LocalMember
	tiedPods := s.PodsTiedTo(node)
	for _, cluster := range s.Clusters {
		for _, pod := range tiedPods {
			listsPod := func(other *DiscoveredCluster) bool { return other.ListsPod(pod) }
			if cluster.ListsPod(pod) {
				locals = append(locals, LocalMember{cluster, pod})
			} else if cluster.mayHaveController(s.Objects, pod) && !slices.ContainsFunc(s.Clusters, listsPod) {
				locals = append(locals, LocalMember{s.OwnerOfControllers(cluster), pod})
			}
		}
	}
	return locals
}

// OwnerOfControllers returns the cluster whose blockers cover the given cluster's controllers. That is normally the
// given cluster. Controllers that were found without brokers most likely belong to an unreadable cluster in the same
// namespace, so that cluster is returned: a second blocker for the controllers would only mislead.
func (s Snapshot) OwnerOfControllers(cluster *DiscoveredCluster) *DiscoveredCluster {
	for _, other := range s.Clusters {
		if cluster.HasOnlyControllers() && other.Err != nil && other.mayOwnControllersOf(cluster) {
			return other
		}
	}
	return cluster
}

// UnlistedControllers names the cluster's controllers that no cluster lists as a voter.
func (s Snapshot) UnlistedControllers(cluster *DiscoveredCluster) []string {
	return slices.DeleteFunc(slices.Clone(cluster.Controllers), func(name string) bool {
		return slices.ContainsFunc(s.Clusters, func(other *DiscoveredCluster) bool {
			return other.mayOwnControllersOf(cluster) && other.State.VoterIn(name) != nil
		})
	})
}

// MayHostMembers reports whether anything on the node could be a broker or a voter. If not, a decision about the node
// needs only the node's own pods.
func (s Snapshot) MayHostMembers(node *corev1.Node) bool {
	stateful := slices.ContainsFunc(s.PodsOn(node.Name), func(pod *corev1.Pod) bool {
		return s.Kinds.IsStateful(pod) || len(inventory.PVCNames(pod)) > 0
	})
	return stateful || len(s.LocalMembersOn(node)) > 0 || len(s.PVCsOn(node)) > 0
}

// MayHaveMembersOn reports whether a cluster must be asked before any of the nodes is changed. That is so if the
// cluster has a member on one of the nodes, or if a controller or a stateful pod there may turn out to be its member.
func (s Snapshot) MayHaveMembersOn(cluster *DiscoveredCluster, nodes []string) bool {
	for _, name := range nodes {
		node := s.Node(name)
		if node == nil {
			continue
		}
		locals := s.LocalMembersOn(node)
		for _, local := range locals {
			unconfirmed := !local.Cluster.ListsPod(local.Pod) && !s.Kinds.LabelsOf(local.Pod).IsMember
			if local.Cluster == cluster || unconfirmed && cluster.mayOwnControllersOf(local.Cluster) {
				return true
			}
		}
		if cluster.HasOnlyControllers() {
			continue // the cluster has no broker to ask
		}
		for _, pod := range s.PodsTiedTo(node) {
			isMember := slices.ContainsFunc(locals, func(local LocalMember) bool { return local.Pod == pod })
			if pod.Namespace == cluster.Ref.Namespace && !isMember && s.StatefulWorkloadOf(pod) != nil {
				return true
			}
		}
	}
	return false
}

// IsStatefulOrMember reports whether a pod is stateful, or may be a member of a cluster whatever its owner is.
func (s Snapshot) IsStatefulOrMember(pod *corev1.Pod) bool {
	return s.Kinds.IsStateful(pod) ||
		slices.ContainsFunc(s.Clusters, func(cluster *DiscoveredCluster) bool { return cluster.MayHaveMember(s.Objects, pod) })
}

// StatefulPodsOn names the stateful pods and the members that run on a node, or that are down and have their disks on it.
func (s Snapshot) StatefulPodsOn(node *corev1.Node) []string {
	var names []string
	for _, pod := range s.PodsTiedTo(node) {
		if s.IsStatefulOrMember(pod) {
			names = append(names, inventory.NameOf(pod))
		}
	}
	return names
}

// mayOwnControllersOf reports whether another cluster's controllers could turn out to be this cluster's voters.
func (d *DiscoveredCluster) mayOwnControllersOf(other *DiscoveredCluster) bool {
	return !d.HasOnlyControllers() && d.Ref.Namespace == other.Ref.Namespace && d.Ref.System == other.Ref.System
}
