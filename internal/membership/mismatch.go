package membership

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file has the blockers for a mismatch between the members that a cluster reports and the pods that were
// discovered.

// UncountedBrokerBlockers returns a blocker if a cluster has brokers in pods that Decant does not count among that
// cluster's pods. That includes a cluster that was discovered under two names. Such a broker would be drained like an
// ordinary pod, or restarted while the rest of its cluster is being upgraded.
func UncountedBrokerBlockers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	uncounted := uncountedBrokers(snapshot, cluster)
	if len(uncounted) == 0 {
		return nil
	}
	var names []string
	pods, clusterToKeep := slices.Clone(cluster.Pods), cluster
	for _, pod := range uncounted {
		names, pods = append(names, inventory.NameOf(pod)), append(pods, pod.Name)
	}
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: cluster.Ref.String(),
		Message: fmt.Sprintf("this cluster also has brokers in %s, which Decant does not count among its pods", wording.Enumerate(names)),
		Fix:     "Upgrade these nodes by other means. Decant needs all the brokers of a cluster in one namespace.",
	}
	if slices.ContainsFunc(uncounted, func(pod *corev1.Pod) bool { return pod.Namespace != cluster.Ref.Namespace }) {
		return []upgrade.Blocker{blocker}
	}
	// A cluster that was discovered under two names gets a blocker under each name. Both blockers must suggest the same
	// configuration entry, so that a person adds only one entry.
	for _, other := range snapshot.Clusters {
		configuredFirst := lists.FalseFirst(!other.Configured, !clusterToKeep.Configured)
		preferred := cmp.Or(configuredFirst, strings.Compare(other.Ref.Name, clusterToKeep.Ref.Name)) < 0
		if preferred && slices.ContainsFunc(uncounted, other.IsBrokerPod) {
			clusterToKeep = other
		}
	}
	blocker.Fix = "To make them one cluster, " + BrokersAdvice(snapshot.Objects, clusterToKeep.Ref, pods)
	return []upgrade.Blocker{blocker}
}

// uncountedBrokers lists the pods that belong to the cluster but are missing from cluster.Pods. There are two kinds:
// the pods of another discovered cluster that reports the same cluster id, and any pod at the address of one of the
// cluster's brokers. For a pod of the second kind, the other pods of its discovered cluster are listed too. If it is in
// no discovered cluster, the other pods of its controlling owner are listed.
func uncountedBrokers(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) (uncounted []*corev1.Pod) {
	var atBrokerAddress []*corev1.Pod
	for _, broker := range cluster.State.Brokers {
		if broker.Pod == "" && broker.Alive {
			atBrokerAddress = append(atBrokerAddress, snapshot.PodsWhere(func(pod *corev1.Pod) bool {
				return !cluster.IsBrokerPod(pod) && !inventory.PodFinished(pod) && hasAddressInAnyNamespace(pod, cluster.Ref.Namespace, broker.Host)
			})...)
		}
	}
	for _, other := range snapshot.Clusters {
		// Compare cluster ids only within a namespace. Unrelated clusters in two namespaces often share an id that was
		// copied from an example.
		sameID := cluster.State.ID != "" && other.Err == nil && other.State.ID == cluster.State.ID && other.Ref.Namespace == cluster.Ref.Namespace
		if !other.Ref.Is(cluster.Ref) && (sameID || slices.ContainsFunc(atBrokerAddress, other.IsBrokerPod)) {
			uncounted = lists.AppendNew(uncounted, observed.PodsNamed(snapshot.Objects, other, other.Pods)...)
		}
	}
	for _, brokerPod := range atBrokerAddress {
		owner := metav1.GetControllerOfNoCopy(brokerPod)
		if slices.Contains(uncounted, brokerPod) {
			continue
		}
		for pod := range snapshot.AllPods {
			sameOwner := owner != nil && metav1.IsControlledBy(pod, &metav1.ObjectMeta{UID: owner.UID})
			if pod == brokerPod || sameOwner && !cluster.PodMayBeMember(snapshot.Objects, pod) {
				uncounted = lists.AppendNew(uncounted, pod)
			}
		}
	}
	return uncounted
}

// hasAddressInAnyNamespace is like inventory.HasAddress, but for a pod that may be outside the cluster's namespace. For
// such a pod, the host name must also contain the pod's namespace. The IP address of a pod on the host network does not
// count, because many pods share that address.
func hasAddressInAnyNamespace(pod *corev1.Pod, namespace, host string) bool {
	if host == pod.Status.PodIP {
		return host != "" && !pod.Spec.HostNetwork
	}
	return inventory.HasAddress(pod, host) && (pod.Namespace == namespace || slices.Contains(strings.Split(host, ".")[1:], pod.Namespace))
}

// controllerOutsideQuorumBlockers returns a blocker for each pod that looks like a cluster's KRaft controller but is
// not a voter in its quorum. No safety check would cover stopping such a pod or deleting its disk. A pod that an
// operator labels as a voter is skipped, because Record already returns a blocker for it.
func controllerOutsideQuorumBlockers(snapshot observed.Snapshot, locals []observed.LocalMember) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, local := range locals {
		cluster, pod := local.Cluster, local.Pod
		if cluster.Err != nil || cluster.State.ID == "" || cluster.ListsPod(pod) || snapshot.Kinds.LabelsOf(pod).IsVoter {
			continue
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(pod),
			Message: fmt.Sprintf("this pod looks like a KRaft controller, and the quorum of %s has no voter at its address", cluster.Ref),
			Fix: "Add the controller to the quorum as a voter, under its pod's DNS name. " +
				NonMemberAdvice(snapshot, cluster, snapshot.UnlistedControllers(cluster)),
		})
	}
	return blockers
}

// unmountedMemberPVCBlockers returns a blocker for each unmounted PVC on the node that looks like a member's PVC. It is
// for members that have no StatefulSet: an operator such as Koperator leaves a broker's PVC unmounted while it
// recreates the pod.
func unmountedMemberPVCBlockers(snapshot observed.Snapshot, node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pvc := range snapshot.PVCsOn(node) {
		if len(snapshot.PodsMounting(pvc.Namespace, pvc.Name)) > 0 || pvc.DeletionTimestamp != nil || snapshot.PVCCreator(pvc) != "" {
			continue
		}
		if cluster := snapshot.LikelyClusterOfPVC(pvc); cluster != "" {
			blockers = append(blockers, UnmountedPVCBlocker(pvc, "cluster "+cluster, node))
		}
	}
	return blockers
}

// UnknownMemberBlockers returns blockers while Decant cannot know which members are on the named node. That happens if
// a cluster may have a member on the node, and that cluster is unreadable or reports members that do not match the
// discovered pods and PVCs.
func UnknownMemberBlockers(snapshot observed.Snapshot, name string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, cluster := range snapshot.Clusters {
		var clusterBlockers []upgrade.Blocker
		if cluster.Err != nil {
			clusterBlockers = append(clusterBlockers, observed.UnreachableBlocker(cluster.Ref, cluster.Err))
		} else {
			clusterBlockers = UncountedBrokerBlockers(snapshot, cluster)
		}
		if len(clusterBlockers) > 0 && snapshot.MayHaveMembersOn(cluster, []string{name}) {
			blockers = append(blockers, clusterBlockers...)
		}
	}
	if node := snapshot.Node(name); node != nil {
		blockers = slices.Concat(blockers,
			controllerOutsideQuorumBlockers(snapshot, snapshot.LocalMembersOn(node)), unmountedMemberPVCBlockers(snapshot, node))
	}
	return blockers
}

// PVCAwaitingPodBlockers returns a blocker for each PVC on the node whose pod is about to be recreated and may turn out
// to be a member. In a namespace that has a cluster, the pod of any StatefulSet may be a member, because a voter may be
// recognizable only by its address in the quorum.
func PVCAwaitingPodBlockers(snapshot observed.Snapshot, node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pvc := range snapshot.PVCsOn(node) {
		workload := snapshot.PVCCreator(pvc)
		if workload == "" || snapshot.IsLeftByScaleDown(pvc) || len(snapshot.PodsMounting(pvc.Namespace, pvc.Name)) > 0 {
			continue
		}
		if owner := snapshot.MemberPVCOwner(pvc); owner != "" || snapshot.HasClusterIn(pvc.Namespace) {
			blockers = append(blockers, UnmountedPVCBlocker(pvc, cmp.Or(owner, workload), node))
		}
	}
	return blockers
}

// UnmountedPVCBlocker is the blocker for a PVC that may be a member's disk and whose pod is not on the node.
func UnmountedPVCBlocker(pvc *corev1.PersistentVolumeClaim, owner string, node *corev1.Node) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLocalData, Subject: inventory.NameOf(pvc),
		Message: fmt.Sprintf("this PVC of %s is on node %s while its pod is not, so it may be the disk of a broker or a voter that is down",
			owner, node.Name),
		Fix: "Get the pod running, or delete the PVC if its data is not needed. No setting in the request permits the loss of this PVC.",
	}
}

// CheckExpectedMembers returns a blocker if the node has a member that is not in kept, so that the node is not drained.
// kept lists the members that are expected on the node, because they only stop and keep their disks.
func CheckExpectedMembers(snapshot observed.Snapshot, node *corev1.Node, kept []model.Member) []upgrade.Blocker {
	kept = snapshot.WithCurrentPodNames(kept)
	for _, local := range snapshot.LocalMembersOn(node) {
		if !slices.ContainsFunc(kept, func(m model.Member) bool { return m.String() == inventory.NameOf(local.Pod) }) {
			return []upgrade.Blocker{UnexpectedMemberBlocker(local.Pod, node.Name)}
		}
	}
	return nil
}

// UnexpectedMemberBlocker is the blocker for a member that is on a node where the upgrade has neither emptied it nor
// planned to stop it.
func UnexpectedMemberBlocker(pod *corev1.Pod, node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
		Message: fmt.Sprintf("this broker, or its disk, is on %s, where the plan did not expect it", node),
		Fix:     "Abort and start again, so that the new plan includes this broker.",
	}
}
