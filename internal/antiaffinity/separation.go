// Package antiaffinity keeps a member's new pod in its rack and off the nodes of its cluster's other members, where the
// pod's own rules do not. It decides which nodes get the temporary taints of a [model.Separation], and for how long.
package antiaffinity

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// RecordConstraints records in the member where its next pod may run: whether the scheduler could put it on the node of
// another broker or voter, and which rack it must stay in.
func RecordConstraints(snapshot observed.Snapshot, member *model.Member, cluster *observed.DiscoveredCluster, pod *corev1.Pod) {
	var voters []string
	for _, voter := range cluster.State.Voters {
		if member.Voter != nil && voter.Pod != "" && voter.Pod != pod.Name {
			voters = append(voters, voter.Pod)
		}
	}
	others := voters
	if !member.VoterOnly {
		others = slices.Concat(voters, cluster.Pods)
	}
	member.LacksAntiAffinity, member.OtherVoters = IsMissing(snapshot.Objects, pod, others), voters
	if node := snapshot.Node(member.Node); !member.VoterOnly && node != nil {
		if key := observed.RackLabel(cluster, snapshot); node.Labels[key] != "" {
			member.RackLabel, member.MayLeaveRack = map[string]string{key: node.Labels[key]}, !inventory.NodeReady(node)
		}
	}
}

// IsMissing reports whether the pod lacks required anti-affinity against any of the named pods of its namespace.
func IsMissing(objects inventory.Objects, pod *corev1.Pod, others []string) bool {
	return slices.ContainsFunc(others, func(name string) bool {
		other := objects.Pod(pod.Namespace, name)
		return other != nil && !alwaysAvoids(objects, pod, other) && !alwaysAvoids(objects, other, pod)
	})
}

// alwaysAvoids reports whether the required anti-affinity of both the pod and its replacement selects the other pod.
// The two can differ, because a StatefulSet with the OnDelete strategy may have lost the rule since it created the pod.
func alwaysAvoids(objects inventory.Objects, pod, other *corev1.Pod) bool {
	set := objects.StatefulSetOf(pod)
	return antiAffinitySelects(objects, pod.Spec.Affinity, other) &&
		(set == nil || antiAffinitySelects(objects, set.Spec.Template.Spec.Affinity, other))
}

// antiAffinitySelects reports whether a required anti-affinity term selects the other pod. It assumes that no topology
// domain is smaller than a machine.
func antiAffinitySelects(objects inventory.Objects, affinity *corev1.Affinity, other *corev1.Pod) bool {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		inScope := len(term.Namespaces) == 0 && term.NamespaceSelector == nil || slices.Contains(term.Namespaces, other.Namespace)
		host := objects.Node(other.Spec.NodeName) // the scheduler ignores a term on a node that lacks its topology key
		return err == nil && inScope && selector.Matches(labels.Set(other.Labels)) && (host == nil || host.Labels[term.TopologyKey] != "")
	})
}

// newPodNames returns the current names of the separation's new pods.
func newPodNames(objects inventory.Objects, separation model.Separation) []string {
	if separation.Replaces != nil {
		return []string{objects.WithCurrentPod(*separation.Replaces).Pod}
	}
	return separation.Pods
}

// NodesToAvoid lists the nodes to taint for a separation: the nodes of the members that the new pods must avoid and,
// for a pod that replaces a member's, the free nodes of other racks.
func NodesToAvoid(snapshot observed.Snapshot, separation model.Separation, cluster *observed.DiscoveredCluster) []string {
	nodes := map[string]bool{}
	if member := separation.Replaces; member != nil {
		inRack, elsewhere := freeNodesByRack(snapshot, *member)
		for _, node := range elsewhere {
			// While the member's rack has a free node, a decant/avoid- taint is enough to keep the pod off this node.
			hasAvoidTaint := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "decant/avoid-") })
			if inRack && !hasAvoidTaint || !inRack && !member.MayLeaveRack {
				nodes[node.Name] = true
			}
		}
		if separation.IsReservation && (inRack || !member.MayDisplace) {
			return slices.Sorted(maps.Keys(nodes))
		}
	}
	others := separation.Voters
	if separation.AvoidBrokers {
		others = slices.Concat(others, cluster.Pods)
	}
	exempt := slices.Concat(newPodNames(snapshot.Objects, separation), separation.MayShareWith)
	for _, name := range others {
		pod := snapshot.Pod(separation.Cluster.Namespace, name)
		if pod == nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range snapshot.Nodes { // a pod that has no node yet returns to its disk
			node := &snapshot.Nodes[i]
			if pod.Spec.NodeName == node.Name || pod.Spec.NodeName == "" && slices.Contains(snapshot.PodsTiedTo(node), pod) {
				nodes[node.Name] = true
			}
		}
	}
	// A member whose pod has not been recreated yet also returns to its disk.
	for _, name := range slices.Concat(separation.Voters, observed.AbsentBrokers(snapshot.Objects, cluster)) {
		if snapshot.Pod(separation.Cluster.Namespace, name) != nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range snapshot.Nodes {
			if slices.ContainsFunc(snapshot.PVCsOn(&snapshot.Nodes[i]), func(pvc *corev1.PersistentVolumeClaim) bool {
				return pvc.Namespace == separation.Cluster.Namespace && strings.HasSuffix(pvc.Name, "-"+name)
			}) {
				nodes[snapshot.Nodes[i].Name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// freeNodesByRack reports whether a node in the member's rack could take its next pod now. It also lists the nodes of
// other racks that could take the pod, now or soon.
func freeNodesByRack(snapshot observed.Snapshot, member model.Member) (inRack bool, elsewhere []*corev1.Node) {
	next, known := scheduling.ReplacementPod(snapshot.Objects, member)
	taken, now := NodesOfPeers(snapshot, member), scheduling.Changes{}
	for i := 0; known && i < len(snapshot.Nodes); i++ {
		switch node := &snapshot.Nodes[i]; {
		case taken[node.Name]:
		case member.InRack(node):
			inRack = inRack || scheduling.WhyUnschedulable(snapshot.Objects, inventory.WithoutTaints(node, "decant/apart-"), next, now) == ""
		case scheduling.WhyNotSelected(snapshot.Objects, node, next, now) == "" &&
			scheduling.WhyNotAccepting(snapshot.Objects, inventory.AsSchedulable(node), next, now) == "":
			elsewhere = append(elsewhere, node)
		}
	}
	return inRack, elsewhere
}

// NoNodeBlockers blocks if the member's new pod is unschedulable, and would be even without the separation taints.
// Nodes of other racks do not count if Decant keeps the pod off them.
func NoNodeBlockers(snapshot observed.Snapshot, member model.Member) []upgrade.Blocker {
	pod := snapshot.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || inventory.WhyNotRunning(pod) == "" {
		return nil
	}
	inRack := ""
	if member.MayLeaveRack {
		member.RackLabel = nil
	} else if member.RackLabel != nil {
		inRack = " with " + labels.Set(member.RackLabel).String()
	}
	if free, _ := freeNodesByRack(snapshot, member); free {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonNowhereToSchedule, Subject: member.String(),
		Message: "no node" + inRack + " can take this pod, and the upgrade will not add one",
		Fix:     "Add a node" + inRack + " that runs no other member of this cluster, or make such a node schedulable.",
	}}
}

// WouldFitWithoutTaints reports whether the pod is unschedulable, and only Decant's taints keep it off the named node.
func WouldFitWithoutTaints(objects inventory.Objects, pod *corev1.Pod, name string) bool {
	node := objects.Node(name)
	return inventory.WhyNotRunning(pod) != "" && inventory.NodeReady(node) && !node.Spec.Unschedulable &&
		scheduling.WhyUnschedulable(objects, inventory.AsSchedulable(node), scheduling.NextPod{Pod: withoutPVCs(pod)}, scheduling.Changes{}) == ""
}

// withoutPVCs returns a copy of the pod without volumes, for a pod in a namespace whose PVCs Decant has not read.
func withoutPVCs(pod *corev1.Pod) *corev1.Pod {
	stripped := *pod
	stripped.Spec.Volumes = nil
	return &stripped
}

// AllScheduled reports whether every new pod of the separation has a node. Neither the pod that is being replaced
// counts, nor a restart of that pod on its old disk or its cordoned node.
func AllScheduled(objects inventory.Objects, separation model.Separation) bool {
	return !slices.ContainsFunc(newPodNames(objects, separation), func(name string) bool {
		pod, old := objects.Pod(separation.Cluster.Namespace, name), separation.Replaces
		if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			return true
		}
		if old == nil {
			return false
		}
		node := objects.Node(pod.Spec.NodeName)
		onCordonedOldNode := node != nil && node.UID == old.NodeUID && node.Spec.Unschedulable
		return onCordonedOldNode || pod.UID == old.PodUID || len(old.PVCs) > 0 && objects.Mounts(pod, old.PVCs)
	})
}

// UnscheduledPod names a new pod of the separation that is waiting for a node or is about to be created, or returns "".
func UnscheduledPod(objects inventory.Objects, separation model.Separation) string {
	for _, name := range newPodNames(objects, separation) {
		pod := objects.Pod(separation.Cluster.Namespace, name)
		if pod == nil {
			if separation.Replaces != nil {
				return name
			}
		} else if node := objects.Node(pod.Spec.NodeName); pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil && node != nil && inventory.NodeReady(node) {
			return name
		}
	}
	return ""
}

// MayOvertake reports whether the member of the second separation may stop before the first's pod has been scheduled.
// It may if its node is down and the first's pod is still tied to its old disk. That disk is not deleted until the down
// node has been rebuilt, so waiting for the pod would be a deadlock.
func MayOvertake(objects inventory.Objects, first, second model.Separation) bool {
	member := first.Replaces
	return member != nil && member.Storage == model.StorageLocalPVC && len(objects.UndeletedPVCs(*member)) > 0 &&
		!inventory.NodeReady(objects.Node(second.Replaces.Node))
}

// NodesOfPeers returns the nodes that a member's new pod must avoid. A broker avoids the nodes of its cluster's other
// brokers, and a voter avoids those of the other voters.
func NodesOfPeers(snapshot observed.Snapshot, member model.Member) map[string]bool {
	peers, hosts := slices.Clone(member.OtherVoters), map[string]bool{}
	for _, cluster := range snapshot.Clusters {
		if cluster.Ref.Is(member.Cluster) && !member.VoterOnly {
			peers = append(peers, cluster.Pods...)
		}
	}
	for pod := range snapshot.AllPods {
		if pod.Namespace == member.Cluster.Namespace && pod.Name != member.Pod && slices.Contains(peers, pod.Name) {
			hosts[snapshot.HostOf(pod)] = true
		}
	}
	return hosts
}
