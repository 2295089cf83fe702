// Package antiaffinity keeps a member's new pod in its rack and off the nodes of its cluster's other members, if the
// pod's own scheduling rules do not ensure that. A [model.Separation] describes one such case. This package decides
// which nodes get that separation's temporary taint, and for how long.
package antiaffinity

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// RecordConstraints records in the member where its next pod may run: whether the scheduler could put that pod on the
// node of another broker or voter, and which rack the pod must stay in.
func RecordConstraints(snapshot observed.Snapshot, member *model.Member, cluster *observed.DiscoveredCluster, pod *corev1.Pod) {
	var voters []string
	for _, voter := range cluster.State.Voters {
		if member.Voter != nil && voter.Pod != "" && voter.Pod != pod.Name {
			voters = append(voters, voter.Pod)
		}
	}
	peers := voters
	if !member.VoterOnly {
		peers = slices.Concat(voters, cluster.Pods)
	}
	member.LacksAntiAffinity, member.OtherVoters = IsMissing(snapshot.Objects, pod, peers), voters
	if node := snapshot.Node(member.Node); !member.VoterOnly && node != nil {
		if key := observed.RackLabel(cluster, snapshot); node.Labels[key] != "" {
			member.RackLabel, member.MayLeaveRack = map[string]string{key: node.Labels[key]}, !inventory.NodeReady(node)
		}
	}
}

// IsMissing reports whether required anti-affinity is missing between the pod and any of the peers, so that the two
// could share a node. peers names other pods in the pod's namespace.
func IsMissing(objects inventory.Objects, pod *corev1.Pod, peers []string) bool {
	return slices.ContainsFunc(peers, func(name string) bool {
		other := objects.Pod(pod.Namespace, name)
		return other != nil && !alwaysAvoids(objects, pod, other) && !alwaysAvoids(objects, other, pod)
	})
}

// alwaysAvoids reports whether the pod has a required anti-affinity against the other pod, and its StatefulSet's
// template has one too. The pod and the template can differ: with the OnDelete strategy, the rule may have been removed
// from the template after the pod was created.
func alwaysAvoids(objects inventory.Objects, pod, other *corev1.Pod) bool {
	set := objects.StatefulSetOf(pod)
	return antiAffinitySelects(objects, pod.Spec.Affinity, other) &&
		(set == nil || antiAffinitySelects(objects, set.Spec.Template.Spec.Affinity, other))
}

// antiAffinitySelects reports whether a required anti-affinity term selects the other pod. Any topology key counts, on
// the assumption that no topology domain is smaller than a machine.
func antiAffinitySelects(objects inventory.Objects, affinity *corev1.Affinity, other *corev1.Pod) bool {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		inScope := len(term.Namespaces) == 0 && term.NamespaceSelector == nil || slices.Contains(term.Namespaces, other.Namespace)
		host := objects.Node(other.Spec.NodeName) // the scheduler ignores a term on a node that lacks its topology key
		return inScope && inventory.LabelsMatch(term.LabelSelector, other) && (host == nil || host.Labels[term.TopologyKey] != "")
	})
}

// newPodNames returns the current names of the separation's new pods.
func newPodNames(objects inventory.Objects, separation model.Separation) []string {
	if separation.Replaces != nil {
		return []string{objects.WithCurrentPodName(*separation.Replaces).Pod}
	}
	return separation.Pods
}

// NodesToAvoid lists the nodes that get a separation's taint. These are the nodes of the members that the new pods must
// avoid. If the new pod replaces a member's pod, the free nodes of other racks are listed too.
func NodesToAvoid(snapshot observed.Snapshot, separation model.Separation, cluster *observed.DiscoveredCluster) []string {
	nodes := sets.New[string]()
	if member := separation.Replaces; member != nil {
		rackHasFreeNode, inOtherRacks := freeNodesByRack(snapshot, *member)
		for _, node := range inOtherRacks {
			// A member that changes racks must not start in any other rack. Its own node stays untainted, because the
			// member returns to its old disk if a proof fails.
			if member.ChangesRack {
				if node.Name != member.Node {
					nodes.Insert(node.Name)
				}
				continue
			}
			// A PreferNoSchedule taint is not enough, even if the member's rack has a free node: that node may have
			// such a taint too, and the scheduler weighs it against its other preferences.
			if rackHasFreeNode || !member.MayLeaveRack {
				nodes.Insert(node.Name)
			}
		}
		if separation.IsReservation && (rackHasFreeNode || !member.MayDisplace) {
			return slices.Sorted(maps.Keys(nodes))
		}
	}
	peers := separation.Voters
	if separation.AvoidBrokers {
		peers = slices.Concat(peers, cluster.Pods)
	}
	exempt := slices.Concat(newPodNames(snapshot.Objects, separation), separation.MayShareWith)
	for _, name := range peers {
		pod := snapshot.Pod(separation.Cluster.Namespace, name)
		if pod == nil || slices.Contains(exempt, name) {
			continue
		}
		nodes.Insert(snapshot.NodeNamesWhere(func(node *corev1.Node) bool { // an unscheduled pod will return to the node of its disk
			return pod.Spec.NodeName == node.Name || pod.Spec.NodeName == "" && slices.Contains(snapshot.PodsTiedTo(node), pod)
		})...)
	}
	// A member whose pod has not been recreated yet will also return to the node of its disk.
	for _, name := range slices.Concat(separation.Voters, observed.AbsentBrokers(snapshot.Objects, cluster)) {
		if snapshot.Pod(separation.Cluster.Namespace, name) != nil || slices.Contains(exempt, name) {
			continue
		}
		belongsToMember := func(pvc *corev1.PersistentVolumeClaim) bool {
			return pvc.Namespace == separation.Cluster.Namespace && strings.HasSuffix(pvc.Name, "-"+name)
		}
		nodes.Insert(snapshot.NodeNamesWhere(func(node *corev1.Node) bool { return slices.ContainsFunc(snapshot.PVCsOn(node), belongsToMember) })...)
	}
	return slices.Sorted(maps.Keys(nodes))
}

// freeNodesByRack reports whether a node in the member's rack could take its next pod now. It also lists the nodes of
// other racks that could take the pod, now or soon.
func freeNodesByRack(snapshot observed.Snapshot, member model.Member) (rackHasFreeNode bool, inOtherRacks []*corev1.Node) {
	next, hasNextPod := scheduling.ReplacementPod(snapshot.Objects, member)
	peerNodes, candidates := NodesOfPeers(snapshot, member), append(podsOfEarlierTemplates(snapshot.Objects, member), next.Pod)
	for i := 0; hasNextPod && i < len(snapshot.Nodes); i++ {
		switch node := &snapshot.Nodes[i]; {
		case peerNodes[node.Name]:
		case member.InRack(node):
			untainted := inventory.WithoutTaints(node, "decant/apart-")
			rackHasFreeNode = rackHasFreeNode || scheduling.WhyUnschedulable(snapshot.Objects, untainted, next, scheduling.Changes{}) == ""
		case slices.ContainsFunc(candidates, func(pod *corev1.Pod) bool {
			return scheduling.WhyNotSelected(snapshot.Objects, node, pod) == "" && scheduling.WhyNotAccepting(inventory.AsSchedulable(node), pod) == ""
		}):
			inOtherRacks = append(inOtherRacks, node)
		}
	}
	return rackHasFreeNode, inOtherRacks
}

// podsOfEarlierTemplates returns the member's current pod and one scheduled pod of the same workload, if they exist.
// The present template alone does not show where the member may land. A Pending pod keeps the template that it was
// created from, and a change of the template may be undone between two polls.
func podsOfEarlierTemplates(objects inventory.Objects, member model.Member) (pods []*corev1.Pod) {
	own := objects.PodOf(objects.WithCurrentPodName(member))
	if own != nil {
		pods = append(pods, own)
	}
	for pod := range objects.AllPods {
		if pod.Namespace != member.Cluster.Namespace || pod == own || pod.Spec.NodeName == "" {
			continue
		}
		if workload, other := objects.WorkloadOf(pod), (model.Member{Cluster: member.Cluster}); workload != nil {
			if workload.FillInMember(&other, pod); other.Workload() == member.Workload() {
				return append(pods, pod)
			}
		}
	}
	return pods
}

// NoNodeBlockers returns a blocker if the member's new pod is unschedulable, and would be unschedulable even without
// the separation taints. Nodes of other racks count only if the member may leave its rack.
func NoNodeBlockers(snapshot observed.Snapshot, member model.Member) []upgrade.Blocker {
	pod := snapshot.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || inventory.WhyNotRunning(pod) == "" {
		return nil
	}
	withLabel := ""
	if member.MayLeaveRack {
		member.RackLabel = nil
	} else if member.RackLabel != nil {
		withLabel = " with " + labels.Set(member.RackLabel).String()
	}
	if hasFreeNode, _ := freeNodesByRack(snapshot, member); hasFreeNode {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonNowhereToSchedule, Subject: member.String(),
		Message: "no node" + withLabel + " can take this pod, and the upgrade will not add one",
		Fix:     "Add a node" + withLabel + " that runs no other member of this cluster, or make such a node schedulable.",
	}}
}

// WouldFitWithoutTaints reports whether the pod is unschedulable, and only Decant's taints keep it off the named node.
func WouldFitWithoutTaints(objects inventory.Objects, pod *corev1.Pod, name string) bool {
	node, withoutPVCs := objects.Node(name), *pod
	withoutPVCs.Spec.Volumes = nil // Decant may not have read the PVCs of the pod's namespace
	return inventory.WhyNotRunning(pod) != "" && inventory.NodeReady(node) && !node.Spec.Unschedulable &&
		scheduling.WhyUnschedulable(objects, inventory.AsSchedulable(node), scheduling.NextPod{Pod: &withoutPVCs}, scheduling.Changes{}) == ""
}

// AllScheduled reports whether every new pod of the separation has a node. The pod that is being replaced does not
// count as a new pod, even if it has been recreated on its old disk or on its cordoned node.
func AllScheduled(objects inventory.Objects, separation model.Separation) bool {
	return lists.All(newPodNames(objects, separation), func(name string) bool {
		pod, old := objects.Pod(separation.Cluster.Namespace, name), separation.Replaces
		if pod == nil || pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			return false
		}
		if old == nil {
			return true
		}
		node := objects.Node(pod.Spec.NodeName)
		onCordonedOldNode := node != nil && node.UID == old.NodeUID && node.Spec.Unschedulable
		onOldDisk := len(old.PVCs) > 0 && objects.MountsRecordedPVCs(pod, old.PVCs)
		return pod.UID != old.PodUID && !onCordonedOldNode && !onOldDisk
	})
}

// UnscheduledPod names a new pod of the separation that is waiting for a node or is about to be created, or returns "".
func UnscheduledPod(objects inventory.Objects, separation model.Separation) string {
	unscheduled, _ := lists.Find(newPodNames(objects, separation), func(name string) bool {
		pod := objects.Pod(separation.Cluster.Namespace, name)
		if pod == nil {
			return separation.Replaces != nil
		}
		return pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil && inventory.NodeReady(objects.Node(pod.Spec.NodeName))
	})
	return unscheduled
}

// MayOvertake reports whether the later separation's member may be stopped while the earlier separation's new pod is
// still unscheduled. That is allowed if the later member's node is down, and the earlier member still has its old disk.
// Waiting would then be a deadlock: the new pod needs the old disk to be deleted, and that disk is not deleted until
// the later member's node has been rebuilt.
func MayOvertake(objects inventory.Objects, earlier, later model.Separation) bool {
	member := earlier.Replaces
	return member != nil && member.Storage == model.StorageLocalPVC && objects.HasUndeletedPVC(*member) &&
		!inventory.NodeReady(objects.Node(later.Replaces.Node))
}

// NodesOfPeers returns the nodes that a member's new pod must avoid. A broker avoids the nodes of its cluster's other
// brokers, and a voter avoids the nodes of the other voters.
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

// FreeNodesFor lists the nodes on which one more broker of a cluster could be scheduled.
func FreeNodesFor(snapshot observed.Snapshot, ref model.ClusterRef) (names []string) {
	for _, cluster := range snapshot.Clusters {
		if cluster.Ref.Is(ref) && !cluster.HasOnlyControllers() {
			pod := snapshot.Pod(ref.Namespace, cluster.Pods[0])
			names = append(names, snapshot.NodeNamesWhere(func(node *corev1.Node) bool { return scheduling.Fits(snapshot.Objects, node, pod) })...)
		}
	}
	return names
}

// NodesOutsideRack lists the nodes that lack the rack's label and could take a broker of the cluster, now or soon.
func NodesOutsideRack(snapshot observed.Snapshot, ref model.ClusterRef, rackLabel map[string]string) []string {
	free, rack := FreeNodesFor(snapshot, ref), labels.SelectorFromSet(rackLabel)
	return snapshot.NodeNamesWhere(func(node *corev1.Node) bool {
		return !rack.Matches(labels.Set(node.Labels)) && (IsTemporarilyUnschedulable(node) || slices.Contains(free, node.Name))
	})
}

// IsTemporarilyUnschedulable reports whether the node has a taint for a cordon or a node condition. Such a taint may be
// gone by the time that a surge broker is scheduled, so it does not reliably keep that broker off the node.
func IsTemporarilyUnschedulable(node *corev1.Node) bool {
	return inventory.HasTaint(node, "node.kubernetes.io/")
}
