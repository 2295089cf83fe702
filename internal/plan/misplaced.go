package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/upgrade"
)

// Where a cluster's own account of its members differs from what the pods showed.

// Misplaced blocks on a cluster that has brokers in pods which were not counted as its own, or that was found twice under two names.
// Such a broker would be drained like any pod, or restarted while the rest of its cluster is being upgraded.
func (s Snapshot) Misplaced(found *Found) []upgrade.Blocker {
	strays := s.straysOf(found)
	if len(strays) == 0 {
		return nil
	}
	var names []string
	pods, kept := slices.Clone(found.Pods), found
	for _, pod := range strays {
		names, pods = append(names, NameOf(pod)), append(pods, pod.Name)
	}
	blocker := upgrade.Blocker{
		Reason: upgrade.ReasonLayout, Subject: found.Ref.String(),
		Message: fmt.Sprintf("this cluster also has brokers in %s, which Decant does not count among its pods", Enumerate(names)),
		Fix:     "Upgrade these nodes by other means. Decant needs all the brokers of a cluster in one namespace.",
	}
	if slices.ContainsFunc(strays, func(pod *corev1.Pod) bool { return pod.Namespace != found.Ref.Namespace }) {
		return []upgrade.Blocker{blocker}
	}
	// Both names of one cluster must offer the same entry, so that it is pasted once.
	for _, other := range s.Clusters {
		preferred := cmp.Or(falseFirst(!other.Configured, !kept.Configured), strings.Compare(other.Ref.Name, kept.Ref.Name)) < 0
		if preferred && slices.ContainsFunc(strays, other.isBrokerPod) {
			kept = other
		}
	}
	blocker.Fix = "To make them one cluster, " + s.BrokersAdvice(kept.Ref, pods)
	return []upgrade.Blocker{blocker}
}

// straysOf lists the pods that answer with the cluster's id under another name, and those that run
// beside a pod at one of its brokers' addresses, in the same cluster or under the same owner.
func (s Snapshot) straysOf(found *Found) (strays []*corev1.Pod) {
	var listed []*corev1.Pod
	for _, broker := range found.State.Brokers {
		for i := 0; broker.Pod == "" && broker.Alive && i < len(s.Pods); i++ {
			if pod := &s.Pods[i]; !found.isBrokerPod(pod) && !Finished(pod) && isAt(pod, found.Ref.Namespace, broker.Host) {
				listed = append(listed, pod)
			}
		}
	}
	for _, other := range s.Clusters {
		// Clusters in two namespaces often share an id that was copied from an example, so only an address ties those together.
		twin := found.State.ID != "" && other.Err == nil && other.State.ID == found.State.ID && other.Ref.Namespace == found.Ref.Namespace
		if !other.Ref.Is(found.Ref) && (twin || slices.ContainsFunc(listed, other.isBrokerPod)) {
			strays = appendNew(strays, s.podsNamed(other, other.Pods)...)
		}
	}
	for _, stray := range listed {
		owner := metav1.GetControllerOfNoCopy(stray)
		if slices.Contains(strays, stray) {
			continue
		}
		for i := range s.Pods {
			pod := &s.Pods[i]
			if sibling := owner != nil && metav1.IsControlledBy(pod, &metav1.ObjectMeta{UID: owner.UID}); pod == stray || sibling && !found.has(pod) {
				strays = appendNew(strays, pod)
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
	return HasAddress(pod, host) && (pod.Namespace == namespace || slices.Contains(strings.Split(host, ".")[1:], pod.Namespace))
}

// unseated blocks on the pods that look like a cluster's controllers and that its quorum does not list.
// Nothing would guard their stop, or the loss of their disks.
func (s Snapshot) unseated(residents []Resident) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, resident := range residents {
		found, pod := resident.Cluster, resident.Pod
		if found.Err != nil || found.State.ID == "" || found.lists(pod) || strimziController(pod) { // pinning blocks on one of Strimzi's
			continue
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonVoter, Subject: NameOf(pod),
			Message: fmt.Sprintf("this pod looks like a KRaft controller, and the quorum of %s has no voter at its address", found.Ref),
			Fix:     "Make it a voter, under its pod's DNS name. " + s.NoBrokerAdvice(found, s.Unlisted(found)),
		})
	}
	return blockers
}

// unattended blocks on the PVCs on a node that no pod mounts and that resemble those of members which have no StatefulSet.
// An operator such as Koperator leaves a broker's PVC like that between two of its pods.
func (s Snapshot) unattended(node *corev1.Node) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	living := s.podsLivingOn(node)
	for _, claim := range s.ClaimsOn(node) {
		mounted := slices.ContainsFunc(living, func(pod *corev1.Pod) bool {
			return pod.Namespace == claim.Namespace && slices.Contains(ClaimNames(pod), claim.Name)
		})
		if mounted || claim.DeletionTimestamp != nil || s.setThatMade(claim) != "" {
			continue
		}
		if cluster := s.likelyOwnerOf(claim); cluster != "" {
			blockers = append(blockers, podAway(claim, "cluster "+cluster, node))
		}
	}
	return blockers
}

// likelyOwnerOf names the cluster whose members have PVCs with the same owner, or with the same name but for its numbers.
func (s Snapshot) likelyOwnerOf(claim *corev1.PersistentVolumeClaim) string {
	if cluster := claim.Labels["kafka_cr"]; cluster != "" {
		return claim.Namespace + "/" + cluster // Koperator's label tells even when no pod is left
	}
	owner := metav1.GetControllerOfNoCopy(claim)
	for _, found := range s.Clusters {
		if found.Ref.Namespace != claim.Namespace {
			continue
		}
		for _, pod := range append(s.podsOf(found), s.podsNamed(found, found.Controllers)...) {
			for _, name := range ClaimNames(pod) {
				other := s.Claim(claim.Namespace, name)
				if withoutOrdinal(name) == withoutOrdinal(claim.Name) || owner != nil && other != nil && metav1.IsControlledBy(other, &metav1.ObjectMeta{UID: owner.UID}) {
					return found.Ref.String()
				}
			}
		}
	}
	return ""
}
