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

// Where a cluster's own account of its members differs from what the pods showed.

// UncountedBrokerBlockers blocks on a cluster that has brokers in pods which were not counted as its own, or that was found twice under two names.
// Such a broker would be drained like any pod, or restarted while the rest of its cluster is being upgraded.
func UncountedBrokerBlockers(s observed.Snapshot, found *observed.DiscoveredCluster) []upgrade.Blocker {
	strays := uncountedBrokers(s, found)
	if len(strays) == 0 {
		return nil
	}
	var names []string
	pods, kept := slices.Clone(found.Pods), found
	for _, pod := range strays {
		names, pods = append(names, inventory.NameOf(pod)), append(pods, pod.Name)
	}
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: found.Ref.String(),
		Message: fmt.Sprintf("this cluster also has brokers in %s, which Decant does not count among its pods", wording.Enumerate(names)),
		Fix:     "Upgrade these nodes by other means. Decant needs all the brokers of a cluster in one namespace.",
	}
	if slices.ContainsFunc(strays, func(pod *corev1.Pod) bool { return pod.Namespace != found.Ref.Namespace }) {
		return []upgrade.Blocker{blocker}
	}
	// Both names of one cluster must offer the same entry, so that it is pasted once.
	for _, other := range s.Clusters {
		preferred := cmp.Or(lists.FalseFirst(!other.Configured, !kept.Configured), strings.Compare(other.Ref.Name, kept.Ref.Name)) < 0
		if preferred && slices.ContainsFunc(strays, other.IsBrokerPod) {
			kept = other
		}
	}
	blocker.Fix = "To make them one cluster, " + BrokersAdvice(s.Objects, kept.Ref, pods)
	return []upgrade.Blocker{blocker}
}

// uncountedBrokers lists the pods that answer with the cluster's id under another name, and those that run
// beside a pod at one of its brokers' addresses, in the same cluster or under the same owner.
func uncountedBrokers(s observed.Snapshot, found *observed.DiscoveredCluster) (strays []*corev1.Pod) {
	var listed []*corev1.Pod
	for _, broker := range found.State.Brokers {
		for i := 0; broker.Pod == "" && broker.Alive && i < len(s.Pods); i++ {
			if pod := &s.Pods[i]; !found.IsBrokerPod(pod) && !inventory.PodFinished(pod) && isAt(pod, found.Ref.Namespace, broker.Host) {
				listed = append(listed, pod)
			}
		}
	}
	for _, other := range s.Clusters {
		// Clusters in two namespaces often share an id that was copied from an example, so only an address ties those together.
		twin := found.State.ID != "" && other.Err == nil && other.State.ID == found.State.ID && other.Ref.Namespace == found.Ref.Namespace
		if !other.Ref.Is(found.Ref) && (twin || slices.ContainsFunc(listed, other.IsBrokerPod)) {
			strays = lists.AppendNew(strays, observed.PodsNamed(s.Objects, other, other.Pods)...)
		}
	}
	for _, stray := range listed {
		owner := metav1.GetControllerOfNoCopy(stray)
		if slices.Contains(strays, stray) {
			continue
		}
		for pod := range s.AllPods {
			if sibling := owner != nil && metav1.IsControlledBy(pod, &metav1.ObjectMeta{UID: owner.UID}); pod == stray || sibling && !found.MayHaveMember(s.Objects, pod) {
				strays = lists.AppendNew(strays, pod)
			}
		}
	}
	return strays
}

// isAt is HasAddress for a pod of any namespace, whose name alone proves nothing. Many pods share the IP address of a node.
func isAt(pod *corev1.Pod, namespace, host string) bool {
	if host == pod.Status.PodIP {
		return host != "" && !pod.Spec.HostNetwork
	}
	return inventory.HasAddress(pod, host) && (pod.Namespace == namespace || slices.Contains(strings.Split(host, ".")[1:], pod.Namespace))
}

// controllersOutsideQuorum blocks on the pods that look like a cluster's controllers and that its quorum does not list.
// Nothing would guard their stop, or the loss of their disks.
func controllersOutsideQuorum(s observed.Snapshot, locals []observed.LocalMember) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, local := range locals {
		found, pod := local.Cluster, local.Pod
		if found.Err != nil || found.State.ID == "" || found.ListsPod(pod) || s.Kinds.LabelsOf(pod).IsVoter { // Record blocks on one that an operator labels
			continue
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(pod),
			Message: fmt.Sprintf("this pod looks like a KRaft controller, and the quorum of %s has no voter at its address", found.Ref),
			Fix:     "Make it a voter, under its pod's DNS name. " + NoBrokerAdvice(s, found, s.UnlistedControllers(found)),
		})
	}
	return blockers
}

// unmountedMemberPVCs blocks on the PVCs on a node that no pod mounts and that resemble those of members which have no StatefulSet.
// An operator such as Koperator leaves a broker's PVC like that between two of its pods.
func unmountedMemberPVCs(s observed.Snapshot, node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pvc := range s.PVCsOn(node) {
		if len(s.PodsMounting(pvc.Namespace, pvc.Name)) > 0 || pvc.DeletionTimestamp != nil || s.PVCCreator(pvc) != "" {
			continue
		}
		if cluster := s.LikelyOwnerOf(pvc); cluster != "" {
			blockers = append(blockers, UnmountedPVCBlocker(pvc, "cluster "+cluster, node))
		}
	}
	return blockers
}

// UnknownMemberBlockers blocks a node while it is not known which members it has: a cluster that may
// have one on it cannot be asked, or gives another account than the pods do.
func UnknownMemberBlockers(s observed.Snapshot, name string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, found := range s.Clusters {
		var own []upgrade.Blocker
		if found.Err != nil {
			own = append(own, observed.UnreachableBlocker(found.Ref, found.Err))
		} else {
			own = UncountedBrokerBlockers(s, found)
		}
		if len(own) > 0 && s.MayHaveMembersOn(found, []string{name}) {
			blockers = append(blockers, own...)
		}
	}
	if node := s.Node(name); node != nil {
		blockers = slices.Concat(blockers, controllersOutsideQuorum(s, s.LocalMembersOn(node)), unmountedMemberPVCs(s, node))
	}
	return blockers
}

// PVCAwaitingPodBlockers blocks on the PVCs whose pods are about to be recreated, and may then turn out to be members.
// Beside a cluster that is any StatefulSet's, since a voter may be known only by its address in the quorum.
func PVCAwaitingPodBlockers(s observed.Snapshot, node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pvc := range s.PVCsOn(node) {
		set := s.PVCCreator(pvc)
		if set == "" || s.IsLeftByScaleDown(pvc) || len(s.PodsMounting(pvc.Namespace, pvc.Name)) > 0 {
			continue
		}
		if owner := s.MemberPVCOwner(pvc); owner != "" {
			blockers = append(blockers, UnmountedPVCBlocker(pvc, owner, node))
		} else if s.HasClusterIn(pvc.Namespace) {
			blockers = append(blockers, UnmountedPVCBlocker(pvc, set, node))
		}
	}
	return blockers
}

func UnmountedPVCBlocker(pvc *corev1.PersistentVolumeClaim, owner string, node *corev1.Node) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLocalData, Subject: inventory.NameOf(pvc),
		Message: fmt.Sprintf("this claim of %s is on node %s while its pod is not, so it may be the disk of a broker or a voter that is down", owner, node.Name),
		Fix:     "Get the pod running, or delete the claim if its data is not needed. No setting of the request covers it.",
	}
}

// CheckExpectedMembers blocks the drain of a node that hosts a member other than those that are to stop with their disks.
func CheckExpectedMembers(s observed.Snapshot, node *corev1.Node, kept []model.Member) []upgrade.Blocker {
	kept = s.WithCurrentPods(kept)
	for _, local := range s.LocalMembersOn(node) {
		if !slices.ContainsFunc(kept, func(m model.Member) bool { return m.String() == inventory.NameOf(local.Pod) }) {
			return []upgrade.Blocker{UnexpectedMemberBlocker(local.Pod, node.Name)}
		}
	}
	return nil
}

// UnexpectedMemberBlocker words the finding of a broker that no step has emptied.
func UnexpectedMemberBlocker(pod *corev1.Pod, node string) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
		Message: fmt.Sprintf("this broker, or its disk, is on %s, where the plan did not expect it", node),
		Fix:     "Abort and start again, so that the plan covers it.",
	}
}
