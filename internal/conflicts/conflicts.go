package conflicts

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
	"github.com/decant/decant/upgrade"
)

// AddToDecision comes after the forecast, which says whose StatefulSets are scaled.
func AddToDecision(d *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) {
	if len(nodes) == 0 {
		return
	}
	d.Conflicts.ProtectedNodes = NodesToProtect(s, request, d.Clusters)
	checkAutoscalers(d, request, s)
	for _, stake := range affectedClusters(s, nodes, func(cluster model.ClusterRef) bool { return addsSurgeBrokers(d, cluster) }) {
		c := findConflicts(s, request, stake)
		d.Plan.Rivals, d.Conflicts.Pauses = append(d.Plan.Rivals, c.controllers...), append(d.Conflicts.Pauses, c.pauses...)
		d.AddFindings(c.blockers, c.notes)
	}
}

// BlockersFor blocks a wave that a controller would fight which has come since the plan, or would have let the planned waves be.
func BlockersFor(s observed.Snapshot, request upgrade.Request, wave model.Wave) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, stake := range affectedClusters(s, wave.Nodes, func(cluster model.ClusterRef) bool { return model.SurgeOf(wave.Surges, cluster).Brokers > 0 }) {
		blockers = append(blockers, findConflicts(s, request, stake).blockers...)
	}
	return blockers
}

func addsSurgeBrokers(d *model.Decision, cluster model.ClusterRef) bool {
	return slices.ContainsFunc(d.Plan.Nodes, func(node upgrade.NodePlan) bool {
		return slices.ContainsFunc(node.Members(), func(m upgrade.BrokerPlan) bool { return m.Cluster == cluster.String() && m.SurgeBrokers > 0 })
	})
}

// affectedCluster is what an upgrade does to a cluster that a controller may react to.
type affectedCluster struct {
	found *observed.DiscoveredCluster
	// scaled is true if a StatefulSet's replicas change.
	scaled bool
	// emptied are the brokers whose replicas are moved off, and joined is true if an empty broker joins for any of them.
	emptied []model.Member
	joined  bool
	// stranded are the pods that will be Pending, because their claims are on a cordoned node.
	stranded []*corev1.Pod
}

func affectedClusters(s observed.Snapshot, nodes []model.NodeDecision, surges func(model.ClusterRef) bool) []affectedCluster {
	var stakes []affectedCluster
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return slices.Contains(node.Clusters, found.Ref) }) {
			continue
		}
		at := affectedCluster{found: found, scaled: surges(found.Ref)}
		for _, node := range nodes {
			for _, member := range node.Members {
				if !member.Cluster.Is(found.Ref) {
					continue
				}
				at.scaled = at.scaled || member.DiskAction == upgrade.FateRetire
				if member.MovesReplicas() {
					at.emptied, at.joined = append(at.emptied, member), at.joined || member.DiskAction != upgrade.FateRetire
				}
				if member.Storage == model.StorageLocalPVC {
					at.stranded = append(at.stranded, s.Pod(found.Ref.Namespace, member.Pod))
				}
			}
		}
		stakes = append(stakes, at)
	}
	return stakes
}

// NodesToProtect lists the nodes outside the pool that host a member of the clusters, or are free to.
func NodesToProtect(s observed.Snapshot, request upgrade.Request, clusters []model.ClusterRef) []string {
	var names []string
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(clusters, found.Ref.Is) {
			continue
		}
		var leaving []*corev1.Pod
		for _, pod := range observed.PodsOf(s.Objects, found) {
			if host := pod.Spec.NodeName; s.Unfinished.Has(host) {
				leaving = append(leaving, pod)
			} else if host != "" {
				names = lists.AppendNew(names, host)
			}
		}
		if asked := found.State.ID != ""; asked && request.Disk != upgrade.DiskKeep {
			names = lists.AppendNew(names, freeNodesFor(s, leaving, observed.RackLabel(found, s))...)
		}
	}
	return names
}

// freeNodesFor picks, for each pod, free nodes of its rack for a successor and a surge broker.
// Taking every node that fits could keep a whole Kubernetes cluster from shrinking for days.
func freeNodesFor(s observed.Snapshot, leaving []*corev1.Pod, rackKey string) []string {
	const each = 2
	var spares []string
	for _, pod := range leaving {
		rack, wanted := s.Node(pod.Spec.NodeName).Labels[rackKey], len(spares)+each
		for i := 0; i < len(s.Nodes) && len(spares) < wanted; i++ {
			node := &s.Nodes[i]
			_, held := s.Locks[node.Name]
			if !held && !s.Unfinished.Has(node.Name) && node.Labels[rackKey] == rack && !slices.Contains(spares, node.Name) && scheduling.Fits(s.Objects, node, pod) {
				spares = append(spares, node.Name)
			}
		}
	}
	return spares
}
