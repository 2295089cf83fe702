// Package plan decides what an upgrade does and in which order: what happens to each node, which nodes form a wave, how
// many brokers to add, and how long it takes. Its functions are pure functions of an [observed.Snapshot], and a dry run
// and a real run call the same ones. The checks just before each dangerous step are in package safety.
//
// # Where to start
//
//   - [Decide] plans a whole upgrade. It decides on every node, and then simulates the waves (forecast.go).
//   - [DecideNode] decides what happens to one node and its members, and finds what blocks it.
//   - [NextWave] chooses the next nodes and the brokers to add for them. A real run calls it before each wave.
//
// In this package, "the pool" means the nodes to upgrade, and not a Strimzi KafkaNodePool.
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

// maxPartSize limits how many nodes one child workflow upgrades, which bounds that workflow's history and the undo log.
// A larger group of nodes is split into parts, with one child workflow for each part. Each part ends by restoring
// replica placement, which copies one broker's worth of data an extra time.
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

	toUpgrade := lists.Filter(nodes, snapshot.Unfinished.Has)
	decided := lists.Map(toUpgrade, func(name string) model.NodeDecision { return DecideNode(request, name, snapshot) })
	accountForNotReadyNodes(decision, decided, nodes, snapshot)
	lossBlockers := drain.AddLossesToPlan(decision, request, decided, snapshot)
	for _, node := range decided {
		decision.AddFindings(node.Blockers, node.Notes)
		if decision.MaxUnavailable.OneRack && node.Rack == "" {
			decision.AddFindings([]upgrade.Blocker{{
				Reason: upgrade.ReasonRacks, Subject: node.Plan.Name, Message: "maxUnavailable is rack, but this node has no rack",
				Fix: "Give the node the label topology.kubernetes.io/zone, or set maxUnavailable to a number.",
			}}, nil)
		}
	}

	forecast := forecast{planner: newPlanner(request, decision.MaxUnavailable, snapshot), decision: decision, machinesToAdd: map[string]int{}}
	withoutBrokers := lists.Filter(decided, func(node model.NodeDecision) bool { return len(node.Clusters) == 0 })
	// Nodes that are to be rebuilt while down come first, because they count against maxUnavailable until they have
	// been upgraded.
	slices.SortStableFunc(withoutBrokers, func(a, b model.NodeDecision) int { return lists.FalseFirst(!a.RebuiltWhileDown, !b.RebuiltWhileDown) })
	forecast.addAllNodes(withoutBrokers, groupsOf(decided))
	forecast.summarize()
	for _, node := range forecast.rackChanges {
		decided[slices.IndexFunc(decided, func(other model.NodeDecision) bool { return other.Plan.Name == node.Plan.Name })] = node
	}
	decision.Nodes = decided
	decideCordon(decision, request, decided, snapshot)
	conflicts.AddToDecision(decision, request, decided, snapshot)
	decision.AddFindings(lossBlockers, nil) // added last, so that TruncateBlockers drops these blockers first
	return *decision
}

// TruncateBlockers shortens the plan's blockers to the first maxBlockers. Call it after all blockers have been added.
func TruncateBlockers(decision *model.Decision) {
	if extra := len(decision.Plan.Blockers) - maxBlockers; extra > 0 {
		decision.Plan.Blockers = decision.Plan.Blockers[:maxBlockers]
		decision.AddFindings(nil, []string{fmt.Sprintf("%d more blockers are not shown.", extra)})
	}
}

// accountForNotReadyNodes counts the pool's nodes that are not Ready against maxUnavailable. If no node's upgrade could
// then begin, it blocks the plan. If some node's upgrade could begin, a NotReady node without brokers need not block
// the plan, so that node's NotReady blocker is removed.
func accountForNotReadyNodes(decision *model.Decision, decided []model.NodeDecision, pool []string, snapshot observed.Snapshot) {
	var notReadyNodes []model.PoolNode
	for _, name := range pool {
		if node := snapshot.Node(name); !inventory.NodeReady(node) {
			notReadyNodes = append(notReadyNodes, model.PoolNode{Name: name, Rack: model.MachineOf(node).Zone})
		}
	}
	if len(notReadyNodes) == 0 {
		return
	}
	isReady := func(node model.NodeDecision) bool {
		return !slices.Contains(model.NamesOf(notReadyNodes), node.Plan.Name)
	}
	canBegin := func(node model.NodeDecision) bool {
		return (node.RebuiltWhileDown || isReady(node)) && decision.MaxUnavailable.Allows(node.PoolNode(), notReadyNodes)
	}
	if !slices.ContainsFunc(decided, canBegin) {
		// If the only node to upgrade is itself down, that node already has a blocker that says so.
		if len(decided) > 1 || len(decided) == 1 && isReady(decided[0]) {
			decision.AddFindings([]upgrade.Blocker{MaxUnavailableBlocker(notReadyNodes)}, nil)
		}
		return
	}
	if !snapshot.Rebuilds.All {
		decision.AddFindings(nil, []string{fmt.Sprintf("These nodes are not Ready: %s. Until they are repaired, they count against "+
			"maxUnavailable and are not drained.", wording.Enumerate(model.NamesOf(notReadyNodes)))})
	}
	for i, node := range decided {
		if len(node.Clusters) == 0 {
			notReady := health.NotReadyBlocker(node.Plan.Name)
			decided[i].Blockers = slices.DeleteFunc(node.Blockers, func(b upgrade.Blocker) bool { return b == notReady })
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
	roots := slices.SortedFunc(maps.Keys(groups), func(a, b model.ClusterRef) int { return cmp.Compare(a.String(), b.String()) })
	return lists.Map(roots, func(cluster model.ClusterRef) []model.NodeDecision { return groups[cluster] })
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
