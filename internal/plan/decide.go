package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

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
)

// maxPartSize is how many nodes one child workflow upgrades before it restores replica placement and ends. The limit
// bounds the history and the undo log. Each further part costs one more copy of one broker's data.
const maxPartSize = 40

// maxBlockers keeps the plan readable when every node of a large pool has the same problem.
const maxBlockers = 200

// Decide plans the upgrade of the given nodes. It does not stop at the first blocker, but lists them all.
func Decide(request upgrade.Request, nodes []string, snapshot observed.Snapshot) model.Decision {
	decision := &model.Decision{
		MaxUnavailable: MaxUnavailableOf(request.MaxUnavailable, len(nodes)),
		Plan:           upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: []upgrade.Blocker{}, Fingerprint: Fingerprint(snapshot.Objects, nodes)},
	}
	snapshot.Objects, snapshot.Unfinished = snapshot.Indexed(), sets.New[string]()
	for _, name := range nodes {
		if request.Expect != nil && WhyNotUpgraded(snapshot.Node(name), request.Expect) == "" {
			decision.Plan.Skipped = append(decision.Plan.Skipped, name)
		} else {
			snapshot.Unfinished.Insert(name)
		}
	}
	decision.AddFindings(nil, temporalNotes(snapshot.Objects, snapshot.Unfinished))
	retirement := statefulset.DecideRetirement(snapshot, request)
	snapshot.Retiring, decision.Retiring = retirement.Sets, retirement.Sets
	decision.AddFindings(retirement.Blockers, retirement.Notes)

	var all, withoutBrokers []model.NodeDecision
	for _, name := range nodes {
		if snapshot.Unfinished.Has(name) {
			all = append(all, DecideNode(request, name, snapshot))
		}
	}
	checkDownNodes(decision, all, nodes, snapshot)
	losses := drain.RecordLosses(decision, request, all, snapshot)
	for _, node := range all {
		decision.AddFindings(node.Blockers, node.Notes)
		if len(node.Clusters) == 0 {
			withoutBrokers = append(withoutBrokers, node)
		}
		if decision.MaxUnavailable.OneRack && node.Rack == "" {
			decision.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRacks, Subject: node.Plan.Name, Message: "maxUnavailable is rack, but this node has no rack",
				Fix: "Give the node the label topology.kubernetes.io/zone, or set maxUnavailable to a number.",
			}}, nil)
		}
	}

	forecast := forecast{planner: newPlanner(request, decision.MaxUnavailable, snapshot), decision: decision, machinesToAdd: map[string]int{}}
	// Nodes that are down come first, because they count against maxUnavailable until their turn.
	slices.SortStableFunc(withoutBrokers, func(a, b model.NodeDecision) int { return lists.FalseFirst(!a.Down, !b.Down) })
	forecast.addAllNodes(withoutBrokers, groupsOf(all))
	forecast.summarize()
	decision.Nodes = all
	decideCordon(decision, request, all, snapshot)
	conflicts.AddToDecision(decision, request, all, snapshot)
	decision.AddFindings(losses, nil) // last, so that TruncateBlockers drops these first
	return *decision
}

// TruncateBlockers keeps the first maxBlockers blockers of the plan. Call it after all blockers have been added.
func TruncateBlockers(decision *model.Decision) {
	if extra := len(decision.Plan.Blockers) - maxBlockers; extra > 0 {
		decision.Plan.Blockers = decision.Plan.Blockers[:maxBlockers]
		decision.AddFindings(nil, []string{fmt.Sprintf("%d more blockers are not shown.", extra)})
	}
}

// checkDownNodes counts the nodes that are not Ready against maxUnavailable, and adds a blocker if no node could begin.
// If some node can begin, a node without brokers that is down no longer blocks the plan.
func checkDownNodes(decision *model.Decision, all []model.NodeDecision, pool []string, snapshot observed.Snapshot) {
	var down []model.PoolNode
	for _, name := range pool {
		if node := snapshot.Node(name); !inventory.NodeReady(node) {
			down = append(down, model.PoolNode{Name: name, Rack: model.MachineOf(node).Zone})
		}
	}
	if len(down) == 0 {
		return
	}
	isUp := func(node model.NodeDecision) bool { return !slices.Contains(model.NamesOf(down), node.Plan.Name) }
	canBegin := func(node model.NodeDecision) bool {
		return (node.Down || isUp(node)) && decision.MaxUnavailable.Allows(node.PoolNode(), down)
	}
	if !slices.ContainsFunc(all, canBegin) {
		// If the only node to upgrade is itself down, it already has a blocker that says so.
		if len(all) > 1 || len(all) == 1 && isUp(all[0]) {
			decision.AddFindings([]upgrade.Blocker{MaxUnavailableBlocker(down)}, nil)
		}
		return
	}
	if !snapshot.Rebuilds.All {
		decision.AddFindings(nil, []string{fmt.Sprintf("These nodes are not Ready: %s. Until they are repaired, they count against "+
			"maxUnavailable and are not drained.", wording.Enumerate(model.NamesOf(down)))})
	}
	for i, node := range all {
		if len(node.Clusters) == 0 {
			all[i].Blockers = slices.DeleteFunc(node.Blockers, func(b upgrade.Blocker) bool { return b == health.NotReadyBlocker(node.Plan.Name) })
		}
	}
}

// decideCordon decides on the early cordon, and lists the node-local pods that must keep running behind a cordon.
func decideCordon(decision *model.Decision, request upgrade.Request, nodes []model.NodeDecision, snapshot observed.Snapshot) {
	early, notes := shouldCordonEarly(snapshot, request, nodes)
	decision.Plan.EarlyCordon = early
	decision.AddFindings(nil, notes)
	for _, node := range nodes {
		if early || len(node.Clusters) > 0 {
			decision.NodeLocalPods = append(decision.NodeLocalPods, snapshot.NodeLocalPodsOn(snapshot.Node(node.Plan.Name))...)
		}
		for _, member := range node.Members {
			if member.Storage == model.StorageLocalPVC && snapshot.StatefulWorkloadOf(snapshot.Pod(member.Cluster.Namespace, member.Pod)) == nil {
				decision.NodeLocalPods = append(decision.NodeLocalPods, member.AsNodeLocalPod())
			}
		}
	}
}

// groupsOf groups the nodes with members by cluster, sorted by cluster name. Clusters that share a node form one group.
func groupsOf(nodes []model.NodeDecision) [][]model.NodeDecision {
	// This is a union-find: each cluster points towards the cluster that represents its group.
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

// MaxUnavailableOf converts a validated maxUnavailable to a number of nodes. A percentage rounds down, to at least 1.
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

// MaxUnavailableBlocker says that the nodes that are down have used up maxUnavailable.
func MaxUnavailableBlocker(down []model.PoolNode) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBudget, Subject: wording.Enumerate(model.NamesOf(down)),
		Message: "with " + wording.Count(len(down), "node") + " down, maxUnavailable allows no other node to go out of service",
		Fix: "Repair the nodes that are down. If a node is permanently lost and has no broker or voter, delete its Node object. " +
			"If a lost node has a broker or a voter, run `decant rebuild " + wording.ThisUpgrade + " " + down[0].Name + "`.",
	}
}
