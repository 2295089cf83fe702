package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// Decision is a plan together with the order of work that carries it out.
type Decision struct {
	Plan   upgrade.Plan `json:"plan"`
	Budget Budget       `json:"budget"`
	// Plain nodes go first: they never queue behind a move, and a broker that lands on one is not moved again.
	Plain  []Target `json:"plain,omitempty"`
	Groups []Group  `json:"groups,omitempty"`
	// Clusters are all those to lock.
	Clusters []ClusterRef `json:"clusters,omitempty"`
	Retiring []string     `json:"retiring,omitempty"`
	// Anchors are the pods to keep running while their nodes wait, cordoned.
	Anchors []Anchor `json:"anchors,omitempty"`
	// Emptying is the part of the estimate in which replicas leave the nodes.
	Emptying upgrade.Duration `json:"emptying,omitempty"`
	Rivals   Rivals           `json:"rivals,omitzero"`
	// Canary is set if a canary has nodes with members, which then serve their share of the replicas before the approval.
	Canary *Canary `json:"canary,omitempty"`
	// PartSize is set if a group has more nodes than that, and so is upgraded in several parts.
	PartSize int `json:"partSize,omitempty"`
	// Nodes are the decisions on those to upgrade, and Surges are those of the forecast. The rehearsal and the plan's permissions follow from them.
	Nodes  []NodeDecision `json:"-"`
	Surges []Surge        `json:"-"`
	// Restrains is true if the provider has something of its own to be kept from doing meanwhile.
	Restrains bool `json:"restrains,omitempty"`
}

// Canary is the nodes that go before the approval: the first so many plain ones, and the rest from the groups.
type Canary struct {
	Plain int `json:"plain"`
}

// maxPartSize is how many nodes one child workflow upgrades before it restores the replicas' placement and ends.
// That bounds its history and the undo log, and costs one more copy of a broker's share.
const maxPartSize = 40

// Group is the nodes of broker clusters that share some.
type Group struct {
	Clusters []ClusterRef `json:"clusters"`
	Nodes    []string     `json:"nodes"`
}

// mostBlockers keeps the plan of a large pool, all of whose nodes have the same fault, readable and small.
const mostBlockers = 200

// Decide plans the upgrade of the given nodes, and lists every blocker at once.
func Decide(request upgrade.Request, nodes []string, s Snapshot) Decision {
	d := &Decision{
		Budget: BudgetOf(request.MaxUnavailable, len(nodes)),
		Plan:   upgrade.Plan{Nodes: []upgrade.NodePlan{}, Blockers: []upgrade.Blocker{}, Fingerprint: s.Fingerprint(nodes)},
	}
	s.Objects, s.Waiting = s.Indexed(), map[string]bool{}
	for _, name := range nodes {
		if request.Expect != nil && Mismatch(s.Node(name), request.Expect) == "" {
			d.Plan.Skipped = append(d.Plan.Skipped, name)
		} else {
			s.Waiting[name] = true
		}
	}
	d.Record(nil, s.TemporalNotes(s.Waiting))
	retirement := s.decideRetirement(request)
	s.Retiring, d.Retiring = retirement.sets, retirement.sets
	d.Record(retirement.blockers, retirement.notes)

	var all, plain []NodeDecision
	for _, name := range nodes {
		if s.Waiting[name] {
			all = append(all, DecideNode(request, name, s))
		}
	}
	d.countDown(all, nodes, s)
	losses := d.recordLosses(request, all, s)
	for _, node := range all {
		d.Record(node.Blockers, node.Notes)
		if len(node.clusters) == 0 {
			plain = append(plain, node)
		}
		if d.Budget.OneRack && node.Rack == "" {
			d.Record([]upgrade.Blocker{{
				Reason: upgrade.ReasonRacks, Subject: node.Plan.Name, Message: "maxUnavailable is rack, and this node is in none",
				Fix: "Label it topology.kubernetes.io/zone, or give a count.",
			}}, nil)
		}
	}

	forecast := forecast{planner: newPlanner(request, d.Budget, s), decision: d, toAdd: map[string]int{}}
	slices.SortStableFunc(plain, func(a, b NodeDecision) int { return falseFirst(!a.Down, !b.Down) }) // each takes up the budget until its turn
	forecast.pool(plain, groupsOf(all))
	forecast.conclude()
	d.Nodes = all
	d.decideCordon(request, all, s)
	d.decideRivals(request, all, s)
	d.Record(losses, nil) // last, so that they crowd out no blocker of another kind
	return *d
}

// Trim cuts the list of blockers short. It comes once all of them are recorded.
func (d *Decision) Trim() {
	if extra := len(d.Plan.Blockers) - mostBlockers; extra > 0 {
		d.Plan.Blockers = d.Plan.Blockers[:mostBlockers]
		d.Record(nil, []string{fmt.Sprintf("%d more blockers are not shown.", extra)})
	}
}

// Record adds to the plan the blockers and the notes that it lacks.
func (d *Decision) Record(blockers []upgrade.Blocker, notes []string) {
	d.Plan.Blockers, d.Plan.Notes = appendNew(d.Plan.Blockers, blockers...), appendNew(d.Plan.Notes, notes...)
}

// Denied words the permissions that are missing. It returns an empty list for none.
func Denied(permissions []string) []upgrade.Blocker {
	if len(permissions) == 0 {
		return []upgrade.Blocker{}
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonPermission, Subject: "Kubernetes", Message: "Decant may not " + strings.Join(permissions, ", "),
		Fix: "Grant these to the user or ServiceAccount that the worker runs as. " +
			"With the Helm chart, add a namespace to brokerNamespaces, or to localDiskNamespaces if it has no brokers.",
	}}
}

// countDown lets the upgrade start around plain nodes that are down, as long as the budget has room beside them.
func (d *Decision) countDown(all []NodeDecision, pool []string, s Snapshot) {
	var down []Target
	for _, name := range pool {
		if node := s.Node(name); !NodeReady(node) {
			down = append(down, Target{Name: name, Rack: MachineOf(node).Zone})
		}
	}
	if len(down) == 0 {
		return
	}
	isUp := func(node NodeDecision) bool { return !slices.Contains(NamesOf(down), node.Plan.Name) }
	canBegin := func(node NodeDecision) bool { return (node.Down || isUp(node)) && d.Budget.Admits(node.Target(), down) }
	if !slices.ContainsFunc(all, canBegin) {
		// A lone node that is itself down says so already.
		if len(all) > 1 || len(all) == 1 && isUp(all[0]) {
			d.Record([]upgrade.Blocker{d.Budget.Spent(down)}, nil)
		}
		return
	}
	if !s.Rebuilds.All {
		d.Record(nil, []string{fmt.Sprintf("Not Ready, and counted against maxUnavailable until repaired: %s. A node is not drained while it is down.", Enumerate(NamesOf(down)))})
	}
	for i, node := range all {
		if len(node.clusters) == 0 {
			all[i].Blockers = slices.DeleteFunc(node.Blockers, func(b upgrade.Blocker) bool { return b == NotReady(node.Plan.Name) })
		}
	}
}

func (d *Decision) decideCordon(request upgrade.Request, nodes []NodeDecision, s Snapshot) {
	early, notes := s.cordonsEarly(request, nodes)
	d.Plan.EarlyCordon = early
	d.Record(nil, notes)
	for _, node := range nodes {
		if early || len(node.clusters) > 0 {
			d.Anchors = append(d.Anchors, s.AnchorsOn(s.Node(node.Plan.Name))...)
		}
		for _, member := range node.Members {
			if member.Storage == StorageLocalClaim && s.setBehind(s.Pod(member.Cluster.Namespace, member.Pod)) == nil {
				d.Anchors = append(d.Anchors, member.AsAnchor())
			}
		}
	}
}

// groupsOf puts together the nodes of the clusters that share a node, in the order of the clusters' names.
func groupsOf(nodes []NodeDecision) [][]NodeDecision {
	// A union-find: each cluster points towards the one that stands for its group.
	parent := map[*Found]*Found{}
	root := func(found *Found) *Found {
		for parent[found] != nil {
			found = parent[found]
		}
		return found
	}
	for _, node := range nodes {
		for _, found := range node.clusters {
			if a, b := root(node.clusters[0]), root(found); a != b {
				parent[b] = a
			}
		}
	}
	groups := map[*Found][]NodeDecision{}
	for _, node := range nodes {
		if len(node.clusters) > 0 {
			groups[root(node.clusters[0])] = append(groups[root(node.clusters[0])], node)
		}
	}
	var ordered [][]NodeDecision
	for _, found := range slices.SortedFunc(maps.Keys(groups), func(a, b *Found) int { return cmp.Compare(a.Ref.String(), b.Ref.String()) }) {
		ordered = append(ordered, groups[found])
	}
	return ordered
}
