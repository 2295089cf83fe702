package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/scheduling"
)

// Which nodes can take a new broker, and which it is to be steered away from.

// spareNodes counts the nodes of the broker's rack that could take one more broker,
// and notes the others that the scheduler might choose as nodes to avoid.
func (r surgePlanner) spareNodes(set inventory.Workload, template *corev1.Pod) int {
	fresh := set.NextPod(template)
	rackKey, spares := observed.RackLabel(r.found, r.s), 0
	if rackKey != "" {
		r.wave.RackLabel = map[string]string{rackKey: r.s.Node(r.first.Node).Labels[rackKey]}
	}
	taken := r.hosts()
	for i := range r.s.Nodes {
		node := &r.s.Nodes[i]
		_, held := r.s.Locks[node.Name]
		inRack := rackKey == "" || node.Labels[rackKey] == r.s.Node(r.first.Node).Labels[rackKey]
		switch {
		case !held && !inRack && antiaffinity.MayReopen(node):
			r.wave.Avoid = lists.AppendNew(r.wave.Avoid, node.Name)
		case held || r.s.Unfinished.Has(node.Name) || !scheduling.Fits(r.s.Objects, node, fresh):
		case !taken[node.Name] && inRack:
			spares++
		default:
			r.wave.Avoid = lists.AppendNew(r.wave.Avoid, node.Name)
		}
	}
	return spares
}

// hosts are the nodes of the cluster's brokers. None is a spare, even if the scheduler would allow it: the machine would then hold two copies.
func (r surgePlanner) hosts() map[string]bool {
	hosts := map[string]bool{}
	for _, name := range r.found.Pods {
		if pod := r.s.Pod(r.found.Ref.Namespace, name); pod != nil {
			hosts[pod.Spec.NodeName] = true
		}
	}
	return hosts
}
