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

// RecordConstraints records whether the scheduler could put the member's next pod beside another broker, or another voter.
func RecordConstraints(s observed.Snapshot, member *model.Member, found *observed.DiscoveredCluster, pod *corev1.Pod) {
	var voters []string
	for _, voter := range found.State.Voters {
		if member.Voter != nil && voter.Pod != "" && voter.Pod != pod.Name {
			voters = append(voters, voter.Pod)
		}
	}
	others := voters
	if !member.VoterOnly {
		others = slices.Concat(voters, found.Pods)
	}
	member.LacksAntiAffinity, member.OtherVoters = IsMissing(s.Objects, pod, others), voters
	if node := s.Node(member.Node); !member.VoterOnly && node != nil {
		if key := observed.RackLabel(found, s); node.Labels[key] != "" {
			member.RackLabel, member.MayLeaveRack = map[string]string{key: node.Labels[key]}, !inventory.NodeReady(node)
		}
	}
}

// IsMissing reports whether a pod like the given one could be scheduled beside any of the named pods of its namespace.
func IsMissing(o inventory.Objects, pod *corev1.Pod, others []string) bool {
	return slices.ContainsFunc(others, func(name string) bool {
		other := o.Pod(pod.Namespace, name)
		return other != nil && !repels(o, pod, other) && !repels(o, other, pod)
	})
}

// repels reports whether a pod's required anti-affinity selects another pod of its namespace, and that of the pod which
// replaces it will too: a StatefulSet that is updated on deletion can have lost the rule since.
func repels(o inventory.Objects, pod, other *corev1.Pod) bool {
	set := o.StatefulSetOf(pod)
	return selectsAway(o, pod.Spec.Affinity, other) && (set == nil || selectsAway(o, set.Spec.Template.Spec.Affinity, other))
}

// selectsAway takes any topology domain to be at least a machine.
func selectsAway(o inventory.Objects, affinity *corev1.Affinity, other *corev1.Pod) bool {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		inScope := len(term.Namespaces) == 0 && term.NamespaceSelector == nil || slices.Contains(term.Namespaces, other.Namespace)
		host := o.Node(other.Spec.NodeName) // the scheduler ignores a term on a node that lacks its topology key
		return err == nil && inScope && selector.Matches(labels.Set(other.Labels)) && (host == nil || host.Labels[term.TopologyKey] != "")
	})
}

// newPodNames names the pods that the separation is for, as they are called now.
func newPodNames(o inventory.Objects, separation model.Separation) []string {
	if separation.Replaces != nil {
		return []string{o.WithCurrentPod(*separation.Replaces).Pod}
	}
	return separation.Pods
}

// NodesToAvoid lists the nodes of the members that the new pods must not join, and for a replacement the free nodes of other racks.
func NodesToAvoid(s observed.Snapshot, separation model.Separation, found *observed.DiscoveredCluster) []string {
	nodes := map[string]bool{}
	if member := separation.Replaces; member != nil {
		inRack, elsewhere := freeNodesByRack(s, *member)
		for _, node := range elsewhere {
			// While its own rack has a free node, the taint with which Decant steers is enough.
			steered := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "decant/avoid-") })
			if inRack && !steered || !inRack && !member.MayLeaveRack {
				nodes[node.Name] = true
			}
		}
		if separation.IsReservation && (inRack || !member.MayDisplace) {
			return slices.Sorted(maps.Keys(nodes))
		}
	}
	others := separation.Voters
	if separation.Brokers {
		others = slices.Concat(others, found.Pods)
	}
	exempt := slices.Concat(newPodNames(s.Objects, separation), separation.MayShareWith)
	for _, name := range others {
		pod := s.Pod(separation.Cluster.Namespace, name)
		if pod == nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range s.Nodes { // a member that is between pods returns to its disk
			node := &s.Nodes[i]
			if pod.Spec.NodeName == node.Name || pod.Spec.NodeName == "" && slices.Contains(s.PodsTiedTo(node), pod) {
				nodes[node.Name] = true
			}
		}
	}
	for _, name := range slices.Concat(separation.Voters, observed.AbsentBrokers(s.Objects, found)) { // so does one whose pod has yet to be created again
		if s.Pod(separation.Cluster.Namespace, name) != nil || slices.Contains(exempt, name) {
			continue
		}
		for i := range s.Nodes {
			if slices.ContainsFunc(s.PVCsOn(&s.Nodes[i]), func(pvc *corev1.PersistentVolumeClaim) bool {
				return pvc.Namespace == separation.Cluster.Namespace && strings.HasSuffix(pvc.Name, "-"+name)
			}) {
				nodes[s.Nodes[i].Name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(nodes))
}

// freeNodesByRack reports whether a node of the member's rack could take its next pod now, and lists the nodes of other racks that could, now or in a moment.
func freeNodesByRack(s observed.Snapshot, member model.Member) (inRack bool, elsewhere []*corev1.Node) {
	next, known := scheduling.ReplacementPod(s.Objects, member)
	taken := NodesOfPeers(s, member)
	for i := 0; known && i < len(s.Nodes); i++ {
		switch node := &s.Nodes[i]; {
		case taken[node.Name]:
		case member.InRack(node):
			inRack = inRack || scheduling.WhyUnschedulable(s.Objects, inventory.WithoutTaints(node, "decant/apart-"), next, scheduling.Changes{}) == ""
		case scheduling.WhyNotSelected(s.Objects, node, next, scheduling.Changes{})+scheduling.WhyNotAccepting(s.Objects, inventory.AsSchedulable(node), next, scheduling.Changes{}) == "":
			elsewhere = append(elsewhere, node)
		}
	}
	return inRack, elsewhere
}

// NoNodeBlockers blocks on a replacement that the scheduler has found no node for, and that none would take even without the taints that keep members apart.
// A node of another rack does not count, since Decant keeps the pod off it.
func NoNodeBlockers(s observed.Snapshot, member model.Member) []upgrade.Blocker {
	pod := s.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || inventory.WhyNotRunning(pod) == "" {
		return nil
	}
	where := ""
	if member.MayLeaveRack {
		member.RackLabel = nil
	} else if member.RackLabel != nil {
		where = " with " + labels.Set(member.RackLabel).String()
	}
	if free, _ := freeNodesByRack(s, member); free {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonNowhereToSchedule, Subject: member.String(), Message: "no node" + where + " can take this pod, and the upgrade brings no other",
		Fix: "Add a node" + where + " on which no other member of its cluster runs, or make one schedulable.",
	}}
}

// WouldFitWithoutTaints reports whether the scheduler has found no node for a pod, and only Decant's taints keep it off the named one.
func WouldFitWithoutTaints(o inventory.Objects, pod *corev1.Pod, name string) bool {
	node := o.Node(name)
	return inventory.WhyNotRunning(pod) != "" && inventory.NodeReady(node) && !node.Spec.Unschedulable && scheduling.WhyUnschedulable(o, inventory.AsSchedulable(node), scheduling.NextPod{Pod: withoutPVCs(pod)}, scheduling.Changes{}) == ""
}

// withoutPVCs is for a pod of a namespace whose PVCs have not been read.
func withoutPVCs(pod *corev1.Pod) *corev1.Pod {
	bare := *pod
	bare.Spec.Volumes = nil
	return &bare
}

// AllScheduled reports whether every new pod has its node. The pod that is replaced does not count, nor a restart of it where it was.
func AllScheduled(o inventory.Objects, separation model.Separation) bool {
	return !slices.ContainsFunc(newPodNames(o, separation), func(name string) bool {
		pod, old := o.Pod(separation.Cluster.Namespace, name), separation.Replaces
		if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			return true
		}
		if old == nil {
			return false
		}
		node := o.Node(pod.Spec.NodeName)
		return node != nil && node.UID == old.NodeUID && node.Spec.Unschedulable || pod.UID == old.PodUID || len(old.PVCs) > 0 && o.Mounts(pod, old.PVCs)
	})
}

// UnscheduledPod names a new pod of the separation that is waiting for a node, or is about to be created. It returns "" if there is none.
func UnscheduledPod(o inventory.Objects, separation model.Separation) string {
	for _, name := range newPodNames(o, separation) {
		pod := o.Pod(separation.Cluster.Namespace, name)
		if pod == nil {
			if separation.Replaces != nil {
				return name
			}
		} else if node := o.Node(pod.Spec.NodeName); pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil && node != nil && inventory.NodeReady(node) {
			return name
		}
	}
	return ""
}

// MayOvertake reports whether the first separation's pod is still tied to its old disk while the second's member is on a node that is down.
// That disk is not deleted until the node has been rebuilt, so the rebuild must not wait for the pod.
func MayOvertake(o inventory.Objects, first, second model.Separation) bool {
	member := first.Replaces
	return member != nil && member.Storage == model.StorageLocalPVC && len(o.UndeletedPVCs(*member)) > 0 && !inventory.NodeReady(o.Node(second.Replaces.Node))
}

// NodesOfPeers are the nodes that a member's new pod must not share: those of its cluster's brokers, or for a voter alone, of the other voters.
func NodesOfPeers(s observed.Snapshot, member model.Member) map[string]bool {
	peers, hosts := slices.Clone(member.OtherVoters), map[string]bool{}
	for _, found := range s.Clusters {
		if found.Ref.Is(member.Cluster) && !member.VoterOnly {
			peers = append(peers, found.Pods...)
		}
	}
	for pod := range s.AllPods {
		if pod.Namespace == member.Cluster.Namespace && pod.Name != member.Pod && slices.Contains(peers, pod.Name) {
			hosts[s.HostOf(pod)] = true
		}
	}
	return hosts
}
