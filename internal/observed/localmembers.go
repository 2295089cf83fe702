package observed

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
)

// Who lives on a node.

// LocalMember is a pod of a cluster that lives on a node.
type LocalMember struct {
	Cluster *DiscoveredCluster
	Pod     *corev1.Pod
}

// LocalMembersOn lists the members that run on the node, or that are down and have their disk on it.
// A controller whose pod shows nothing of Kafka is among them only once its cluster has been asked.
func (s Snapshot) LocalMembersOn(node *corev1.Node) []LocalMember {
	var locals []LocalMember
	living := s.PodsTiedTo(node)
	for _, found := range s.Clusters {
		for _, pod := range living {
			if found.ListsPod(pod) {
				locals = append(locals, LocalMember{found, pod})
			} else if found.mayHaveController(s.Objects, pod) && !slices.ContainsFunc(s.Clusters, func(other *DiscoveredCluster) bool { return other.ListsPod(pod) }) {
				locals = append(locals, LocalMember{s.OwnerOfControllers(found), pod})
			}
		}
	}
	return locals
}

// OwnerOfControllers is the cluster that blocks for these controllers. If no broker goes by their name, they
// most likely belong to a cluster beside them that cannot be asked, and a second blocker would only mislead.
func (s Snapshot) OwnerOfControllers(found *DiscoveredCluster) *DiscoveredCluster {
	for _, other := range s.Clusters {
		if found.HasOnlyControllers() && other.Err != nil && other.mayOwnControllersOf(found) {
			return other
		}
	}
	return found
}

// UnlistedControllers names the cluster's controllers that no cluster lists as a voter.
func (s Snapshot) UnlistedControllers(found *DiscoveredCluster) []string {
	return slices.DeleteFunc(slices.Clone(found.Controllers), func(name string) bool {
		return slices.ContainsFunc(s.Clusters, func(other *DiscoveredCluster) bool {
			return other.mayOwnControllersOf(found) && other.State.VoterIn(name) != nil
		})
	})
}

// MayHostMembers reports whether anything on the node could be a broker or a voter.
// If not, the node can be judged from its own pods alone.
func (s Snapshot) MayHostMembers(node *corev1.Node) bool {
	stateful := slices.ContainsFunc(s.PodsOn(node.Name), func(pod *corev1.Pod) bool {
		return s.Kinds.IsStateful(pod) || len(inventory.PVCNames(pod)) > 0
	})
	return stateful || len(s.LocalMembersOn(node)) > 0 || len(s.PVCsOn(node)) > 0
}

// MayHaveMembersOn reports whether a cluster must be asked before these nodes are touched:
// it has a member on one, or a neighbour there that may be one of its members.
func (s Snapshot) MayHaveMembersOn(found *DiscoveredCluster, nodes []string) bool {
	for _, name := range nodes {
		node := s.Node(name)
		if node == nil {
			continue
		}
		locals := s.LocalMembersOn(node)
		for _, r := range locals {
			if r.Cluster == found || !r.Cluster.ListsPod(r.Pod) && !s.Kinds.LabelsOf(r.Pod).IsMember && found.mayOwnControllersOf(r.Cluster) {
				return true
			}
		}
		if found.HasOnlyControllers() {
			continue // it has nobody to ask
		}
		for _, pod := range s.PodsTiedTo(node) {
			isMember := slices.ContainsFunc(locals, func(r LocalMember) bool { return r.Pod == pod })
			if pod.Namespace == found.Ref.Namespace && !isMember && s.StatefulWorkloadOf(pod) != nil {
				return true
			}
		}
	}
	return false
}

// IsStatefulOrMember reports whether a pod is stateful, or a member of a cluster whatever owns it.
func (s Snapshot) IsStatefulOrMember(pod *corev1.Pod) bool {
	return s.Kinds.IsStateful(pod) || slices.ContainsFunc(s.Clusters, func(found *DiscoveredCluster) bool { return found.MayHaveMember(s.Objects, pod) })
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

// mayOwnControllersOf reports whether another cluster's controllers could turn out to be this one's voters.
func (f *DiscoveredCluster) mayOwnControllersOf(other *DiscoveredCluster) bool {
	return !f.HasOnlyControllers() && f.Ref.Namespace == other.Ref.Namespace && f.Ref.System == other.Ref.System
}
