package plan

import (
	"cmp"
	"fmt"
	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/upgrade"
	"k8s.io/apimachinery/pkg/util/sets"
	"maps"
	"slices"
	"strings"
)

// maxPartSize is how many nodes one child workflow upgrades before it restores the replicas' placement and ends.
// That bounds its history and the undo log, and costs one more copy of a broker's share.
const maxPartSize = 40

// maxBlockers keeps the plan of a large pool, all of whose nodes have the same fault, readable and small.
const maxBlockers = 200

// Decide plans the upgrade of the given nodes, and lists every blocker at once.
func Decide(request upgrade.Request, nodes []string, s observed.Snapshot) model.Decision {
	d := &model.Decision{
		MaxUnavailable: MaxUnavailableOf(request.MaxUnavailable, len(nodes)),
		Plan:           upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: []upgrade.Blocker{}, Fingerprint: Fingerprint(s.Objects, nodes)},
	}
	s.Objects, s.Unfinished = s.Indexed(), sets.New[string]()
	for _, name := range nodes {
		if request.Expect != nil && WhyNotUpgraded(s.Node(name), request.Expect) == "" {
			d.Plan.Skipped = append(d.Plan.Skipped, name)
		} else {
			s.Unfinished.Insert(name)
		}
	}
	d.AddFindings(nil, TemporalNotes(s.Objects, s.Unfinished))
	retirement := statefulset.DecideRetirement(s, request)
	s.Retiring, d.Retiring = retirement.Sets, retirement.Sets
	d.AddFindings(retirement.Blockers, retirement.Notes)

	var all, plain []model.NodeDecision
	for _, name := range nodes {
		if s.Unfinished.Has(name) {
			all = append(all, DecideNode(request, name, s))
		}
	}
	countDown(d, all, nodes, s)
	losses := drain.RecordLosses(d, request, all, s)
	for _, node := range all {
		d.AddFindings(node.Blockers, node.Notes)
		if len(node.Clusters) == 0 {
			plain = append(plain, node)
		}
		if d.MaxUnavailable.OneRack && node.Rack == "" {
			d.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRacks, Subject: node.Plan.Name, Message: "maxUnavailable is rack, and this node is in none",
				Fix: "Label it topology.kubernetes.io/zone, or give a count.",
			}}, nil)
		}
	}

	forecast := forecast{planner: newPlanner(request, d.MaxUnavailable, s), decision: d, toAdd: map[string]int{}}
	slices.SortStableFunc(plain, func(a, b model.NodeDecision) int { return lists.FalseFirst(!a.Down, !b.Down) }) // each takes up the budget until its turn
	forecast.pool(plain, groupsOf(all))
	forecast.conclude()
	d.Nodes = all
	decideCordon(d, request, all, s)
	conflicts.AddToDecision(d, request, all, s)
	d.AddFindings(losses, nil) // last, so that they crowd out no blocker of another kind
	return *d
}

// TruncateBlockers cuts the list of blockers short. It comes once all of them are recorded.
func TruncateBlockers(d *model.Decision) {
	if extra := len(d.Plan.Blockers) - maxBlockers; extra > 0 {
		d.Plan.Blockers = d.Plan.Blockers[:maxBlockers]
		d.AddFindings(nil, []string{fmt.Sprintf("%d more blockers are not shown.", extra)})
	}
}

// countDown lets the upgrade start around plain nodes that are down, as long as the budget has room beside them.
func countDown(d *model.Decision, all []model.NodeDecision, pool []string, s observed.Snapshot) {
	var down []model.PoolNode
	for _, name := range pool {
		if node := s.Node(name); !inventory.NodeReady(node) {
			down = append(down, model.PoolNode{Name: name, Rack: model.MachineOf(node).Zone})
		}
	}
	if len(down) == 0 {
		return
	}
	isUp := func(node model.NodeDecision) bool { return !slices.Contains(model.NamesOf(down), node.Plan.Name) }
	canBegin := func(node model.NodeDecision) bool {
		return (node.Down || isUp(node)) && d.MaxUnavailable.Allows(node.PoolNode(), down)
	}
	if !slices.ContainsFunc(all, canBegin) {
		// A lone node that is itself down says so already.
		if len(all) > 1 || len(all) == 1 && isUp(all[0]) {
			d.AddFindings([]upgrade.Blocker{MaxUnavailableBlocker(d.MaxUnavailable, down)}, nil)
		}
		return
	}
	if !s.Rebuilds.All {
		d.AddFindings(nil, []string{fmt.Sprintf("Not Ready, and counted against maxUnavailable until repaired: %s. A node is not drained while it is down.", wording.Enumerate(model.NamesOf(down)))})
	}
	for i, node := range all {
		if len(node.Clusters) == 0 {
			all[i].Blockers = slices.DeleteFunc(node.Blockers, func(b upgrade.Blocker) bool { return b == health.NotReadyBlocker(node.Plan.Name) })
		}
	}
}

func decideCordon(d *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) {
	early, notes := cordonsEarly(s, request, nodes)
	d.Plan.EarlyCordon = early
	d.AddFindings(nil, notes)
	for _, node := range nodes {
		if early || len(node.Clusters) > 0 {
			d.NodeLocalPods = append(d.NodeLocalPods, s.NodeLocalPodsOn(s.Node(node.Plan.Name))...)
		}
		for _, member := range node.Members {
			if member.Storage == model.StorageLocalPVC && s.StatefulWorkloadOf(s.Pod(member.Cluster.Namespace, member.Pod)) == nil {
				d.NodeLocalPods = append(d.NodeLocalPods, member.AsNodeLocalPod())
			}
		}
	}
}

// groupsOf puts together the nodes of the clusters that share a node, in the order of the clusters' names.
func groupsOf(nodes []model.NodeDecision) [][]model.NodeDecision {
	// A union-find: each cluster points towards the one that stands for its group.
	parent := map[model.ClusterRef]model.ClusterRef{}
	root := func(cluster model.ClusterRef) model.ClusterRef {
		for parent[cluster] != (model.ClusterRef{}) {
			cluster = parent[cluster]
		}
		return cluster
	}
	for _, node := range nodes {
		for _, cluster := range node.Clusters {
			if a, b := root(node.Clusters[0]), root(cluster); a != b {
				parent[b] = a
			}
		}
	}
	groups := map[model.ClusterRef][]model.NodeDecision{}
	for _, node := range nodes {
		if len(node.Clusters) > 0 {
			groups[root(node.Clusters[0])] = append(groups[root(node.Clusters[0])], node)
		}
	}
	var ordered [][]model.NodeDecision
	for _, cluster := range slices.SortedFunc(maps.Keys(groups), func(a, b model.ClusterRef) int { return cmp.Compare(a.String(), b.String()) }) {
		ordered = append(ordered, groups[cluster])
	}
	return ordered
}

// MaxUnavailableOf reads a valid maxUnavailable. A percentage rounds down, but never to nothing.
func MaxUnavailableOf(maxUnavailable upgrade.Choice, poolSize int) model.MaxUnavailable {
	number, isPercentage := strings.CutSuffix(string(maxUnavailable), "%")
	count, _ := upgrade.Choice(number).Count()
	switch {
	case maxUnavailable == upgrade.Rack:
		return model.MaxUnavailable{Nodes: poolSize, OneRack: true}
	case isPercentage:
		return model.MaxUnavailable{Nodes: max(1, poolSize*count/100)}
	}
	return model.MaxUnavailable{Nodes: count}
}

// MaxUnavailableBlocker words the wait for nodes that are down.
func MaxUnavailableBlocker(b model.MaxUnavailable, down []model.PoolNode) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBudget, Subject: wording.Enumerate(model.NamesOf(down)),
		Message: fmt.Sprintf("%d node(s) of the pool are down, which leaves maxUnavailable no room for another", len(down)),
		Fix:     "Repair them. If one is gone for good and has no broker or voter, delete the node. If it has one, run `decant rebuild " + wording.ThisUpgrade + " " + down[0].Name + "`.",
	}
}
