package antiaffinity

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
)

// FreeNodesFor lists the nodes on which one more broker of a cluster could be scheduled.
func FreeNodesFor(snapshot observed.Snapshot, ref model.ClusterRef) []string {
	var names []string
	for _, cluster := range snapshot.Clusters {
		if !cluster.Ref.Is(ref) || cluster.HasOnlyControllers() {
			continue
		}
		for i := range snapshot.Nodes {
			if scheduling.Fits(snapshot.Objects, &snapshot.Nodes[i], snapshot.Pod(ref.Namespace, cluster.Pods[0])) {
				names = append(names, snapshot.Nodes[i].Name)
			}
		}
	}
	return names
}

// NodesOutsideRack lists the nodes without the rack's label that could take a broker of the cluster, now or soon.
func NodesOutsideRack(snapshot observed.Snapshot, ref model.ClusterRef, rackLabel map[string]string) []string {
	free, rack := FreeNodesFor(snapshot, ref), labels.SelectorFromSet(rackLabel)
	var names []string
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		if !rack.Matches(labels.Set(node.Labels)) && (IsTemporarilyUnschedulable(node) || slices.Contains(free, node.Name)) {
			names = append(names, node.Name)
		}
	}
	return names
}

// IsTemporarilyUnschedulable reports whether the node has a taint for a cordon or a node condition. Such a taint may be
// gone by the time that a surge broker is scheduled.
func IsTemporarilyUnschedulable(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "node.kubernetes.io/") })
}
