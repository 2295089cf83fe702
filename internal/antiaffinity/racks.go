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
func FreeNodesFor(s observed.Snapshot, cluster model.ClusterRef) []string {
	var names []string
	for _, found := range s.Clusters {
		if !found.Ref.Is(cluster) || found.HasOnlyControllers() {
			continue
		}
		for i := range s.Nodes {
			if scheduling.Fits(s.Objects, &s.Nodes[i], s.Pod(cluster.Namespace, found.Pods[0])) {
				names = append(names, s.Nodes[i].Name)
			}
		}
	}
	return names
}

// NodesOutsideRack lists the nodes that lack a rack's label and could take a broker of the cluster, now or in a moment.
func NodesOutsideRack(s observed.Snapshot, cluster model.ClusterRef, within map[string]string) []string {
	free, rack := FreeNodesFor(s, cluster), labels.SelectorFromSet(within)
	var names []string
	for i := range s.Nodes {
		if node := &s.Nodes[i]; !rack.Matches(labels.Set(node.Labels)) && (IsTemporarilyUnschedulable(node) || slices.Contains(free, node.Name)) {
			names = append(names, node.Name)
		}
	}
	return names
}

// IsTemporarilyUnschedulable is true of a node that is closed only by a cordon or a condition, which may end before the surge broker is scheduled.
func IsTemporarilyUnschedulable(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "node.kubernetes.io/") })
}
