package observed

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
)

// This file finds which pods and PVCs on a node belong to brokers and voters, or may do so.

// LocalMember is a broker or a voter whose pod runs on a node, or whose disk is on the node.
type LocalMember struct {
	Cluster *DiscoveredCluster
	Pod     *corev1.Pod
}

// LocalMembersOn lists the members that run on the node, or that are down and have their disk on it. If nothing in a
// KRaft controller's pod identifies it as Kafka, that controller is listed only after its cluster has reported it as a
// voter.
func (s Snapshot) LocalMembersOn(node *corev1.Node) []LocalMember {
	var locals []LocalMember
	tiedPods := s.PodsTiedTo(node)
	for _, cluster := range s.Clusters {
		for _, pod := range tiedPods {
			listsPod := func(other *DiscoveredCluster) bool { return other.ListsPod(pod) }
			if cluster.ListsPod(pod) {
				locals = append(locals, LocalMember{cluster, pod})
			} else if cluster.podMayBeController(s.Objects, pod) && !slices.ContainsFunc(s.Clusters, listsPod) {
				locals = append(locals, LocalMember{s.LikelyClusterOfControllers(cluster), pod})
			}
		}
	}
	return locals
}

// LikelyClusterOfControllers returns the cluster that the given cluster's KRaft controllers most likely belong to. That
// is normally the given cluster. But if the controllers were found without brokers, and a cluster in the same namespace
// is unreadable, it is the unreadable cluster. That cluster already has a blocker, and a second blocker for the
// controllers would only mislead.
func (s Snapshot) LikelyClusterOfControllers(cluster *DiscoveredCluster) *DiscoveredCluster {
	for _, other := range s.Clusters {
		if cluster.HasOnlyControllers() && other.Err != nil && other.mayOwnControllersOf(cluster) {
			return other
		}
	}
	return cluster
}

// UnlistedControllers names the pods that look like the cluster's KRaft controllers, but that no cluster lists as
// voters.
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

// MayHaveMembersOn reports whether a cluster has, or may have, a member on one of the nodes. A KRaft controller or a
// stateful pod may turn out to be a member. If the result is true, the cluster must be read before the nodes are
// changed.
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

// IsStatefulOrMember reports whether a pod is stateful, or may be a member of a cluster. A possible member counts
// whichever kind of workload owns its pod.
func (s Snapshot) IsStatefulOrMember(pod *corev1.Pod) bool {
	return s.Kinds.IsStateful(pod) ||
		slices.ContainsFunc(s.Clusters, func(cluster *DiscoveredCluster) bool { return cluster.PodMayBeMember(s.Objects, pod) })
}

// StatefulPodsOn names the stateful pods and the members that run on a node, or that are down and have their disks on it.
func (s Snapshot) StatefulPodsOn(node *corev1.Node) []string {
	return lists.Map(lists.Filter(s.PodsTiedTo(node), s.IsStatefulOrMember), func(pod *corev1.Pod) string { return inventory.NameOf(pod) })
}

// mayOwnControllersOf reports whether the other cluster's KRaft controllers could turn out to be this cluster's voters.
func (d *DiscoveredCluster) mayOwnControllersOf(other *DiscoveredCluster) bool {
	return !d.HasOnlyControllers() && d.Ref.Namespace == other.Ref.Namespace && d.Ref.System == other.Ref.System
}

// MemberPVCOwner names the workload or the cluster that owns a PVC, if the PVC may belong to a broker or a voter. It
// returns "" for any other PVC. A request can never allow the loss of a member's PVC, not even with allowLocalDataLoss.
func (s Snapshot) MemberPVCOwner(pvc *corev1.PersistentVolumeClaim) string {
	owner := s.PVCCreator(pvc)
	if owner != "" && (s.Format1Defaults || s.LooksLikeMember == nil || s.Kinds.LabelsOf(pvc).Operator != "") {
		return owner
	}
	if set, pod := s.StatefulSetOfPVC(pvc); set != nil && s.LooksLikeMember(inventory.PodFromTemplate(set, pod)) {
		return owner
	}
	if cluster := s.LikelyClusterOfPVC(pvc); cluster != "" {
		return cmp.Or(owner, "cluster "+cluster)
	}
	return ""
}

// HasClusterIn reports whether a cluster was discovered in the namespace.
func (s Snapshot) HasClusterIn(namespace string) bool {
	return slices.ContainsFunc(s.Clusters, func(cluster *DiscoveredCluster) bool { return cluster.Ref.Namespace == namespace })
}

// LikelyClusterOfPVC names the cluster whose members' PVCs resemble the given PVC, or returns "". PVCs resemble each
// other if they have the same controlling owner, or names that differ only in the number at the end.
func (s Snapshot) LikelyClusterOfPVC(pvc *corev1.PersistentVolumeClaim) string {
	if cluster := pvc.Labels["kafka_cr"]; cluster != "" {
		return pvc.Namespace + "/" + cluster // Koperator's label names the cluster even when no pod is left
	}
	owner := metav1.GetControllerOfNoCopy(pvc)
	for _, cluster := range s.Clusters {
		if cluster.Ref.Namespace != pvc.Namespace {
			continue
		}
		for _, pod := range append(PodsOf(s.Objects, cluster), PodsNamed(s.Objects, cluster, cluster.Controllers)...) {
			for _, name := range inventory.PVCNames(pod) {
				other := s.PVC(pvc.Namespace, name)
				sameOwner := owner != nil && other != nil && metav1.IsControlledBy(other, &metav1.ObjectMeta{UID: owner.UID})
				if sameOwner || inventory.WithoutOrdinal(name) == inventory.WithoutOrdinal(pvc.Name) {
					return cluster.Ref.String()
				}
			}
		}
	}
	return ""
}
