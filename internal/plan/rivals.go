package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Rivals are the controllers that act on the same nodes and brokers as an upgrade.
// A snapshot has what was read of them, and a decision how they are held off.
type Rivals struct {
	Karpenter Karpenter `json:"-"`
	// Shield are the nodes outside the pool that autoscalers must leave alone too.
	Shield []string `json:"shield,omitempty"`
	Pauses []Pause  `json:"pauses,omitempty"`
}

// decideRivals comes after the forecast, which says whose StatefulSets are scaled.
func (d *Decision) decideRivals(request upgrade.Request, nodes []NodeDecision, s Snapshot) {
	if len(nodes) == 0 {
		return
	}
	d.Rivals.Shield = s.ReliedOn(request, d.Clusters)
	d.faceAutoscalers(request, s)
	for _, stake := range s.stakesIn(nodes, d.surges) {
		c := s.contest(request, stake)
		d.Plan.Rivals, d.Rivals.Pauses = append(d.Plan.Rivals, c.rivals...), append(d.Rivals.Pauses, c.pauses...)
		d.Record(c.blockers, c.notes)
	}
}

// RivalsOf blocks a wave that a controller would fight which has come since the plan, or would have let the planned waves be.
func (s Snapshot) RivalsOf(request upgrade.Request, wave Wave) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, stake := range s.stakesIn(wave.Nodes, func(cluster ClusterRef) bool { return surgeOf(wave.Surges, cluster).Brokers > 0 }) {
		blockers = append(blockers, s.contest(request, stake).blockers...)
	}
	return blockers
}

func (d *Decision) surges(cluster ClusterRef) bool {
	return slices.ContainsFunc(d.Plan.Nodes, func(node upgrade.NodePlan) bool {
		return slices.ContainsFunc(node.Members(), func(m upgrade.BrokerPlan) bool { return m.Cluster == cluster.String() && m.SurgeBrokers > 0 })
	})
}

// stake is what an upgrade does to a cluster that a controller may react to.
type stake struct {
	found *Found
	// scaled is true if a StatefulSet's replicas change.
	scaled bool
	// emptied are the brokers whose replicas are moved off, and joined is true if an empty broker joins for any of them.
	emptied []Member
	joined  bool
	// stranded are the pods that will be Pending, because their claims are on a cordoned node.
	stranded []*corev1.Pod
}

func (s Snapshot) stakesIn(nodes []NodeDecision, surges func(ClusterRef) bool) []stake {
	var stakes []stake
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(nodes, func(node NodeDecision) bool { return slices.Contains(node.clusters, found) }) {
			continue
		}
		at := stake{found: found, scaled: surges(found.Ref)}
		for _, node := range nodes {
			for _, member := range node.Members {
				if !member.Cluster.Is(found.Ref) {
					continue
				}
				at.scaled = at.scaled || member.Fate == upgrade.FateRetire
				if member.Moves() {
					at.emptied, at.joined = append(at.emptied, member), at.joined || member.Fate != upgrade.FateRetire
				}
				if member.Storage == StorageLocalClaim {
					at.stranded = append(at.stranded, s.Pod(found.Ref.Namespace, member.Pod))
				}
			}
		}
		stakes = append(stakes, at)
	}
	return stakes
}

// ReliedOn lists the nodes outside the pool that host a member of the clusters, or are free to.
func (s Snapshot) ReliedOn(request upgrade.Request, clusters []ClusterRef) []string {
	var names []string
	for _, found := range s.Clusters {
		if !slices.ContainsFunc(clusters, found.Ref.Is) {
			continue
		}
		var leaving []*corev1.Pod
		for _, pod := range s.podsOf(found) {
			if host := pod.Spec.NodeName; s.Waiting[host] {
				leaving = append(leaving, pod)
			} else if host != "" {
				names = appendNew(names, host)
			}
		}
		if asked := found.State.ID != ""; asked && request.Disk != upgrade.DiskKeep {
			names = appendNew(names, s.sparesFor(leaving, rackLabel(found, s))...)
		}
	}
	return names
}

// sparesFor picks, for each pod, free nodes of its rack for a successor and a surge broker.
// Taking every node that fits could keep a whole Kubernetes cluster from shrinking for days.
func (s Snapshot) sparesFor(leaving []*corev1.Pod, rackKey string) []string {
	const each = 2
	var spares []string
	for _, pod := range leaving {
		rack, wanted := s.Node(pod.Spec.NodeName).Labels[rackKey], len(spares)+each
		for i := 0; i < len(s.Nodes) && len(spares) < wanted; i++ {
			node := &s.Nodes[i]
			_, held := s.Locks[node.Name]
			if !held && !s.Waiting[node.Name] && node.Labels[rackKey] == rack && !slices.Contains(spares, node.Name) && s.fits(node, pod) {
				spares = append(spares, node.Name)
			}
		}
	}
	return spares
}
