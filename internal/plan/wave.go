package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Agenda is what is left of the nodes that share some broker clusters.
type Agenda struct {
	Nodes []string `json:"nodes"`
	// Rack is the one in work, or nil. It is finished before another is begun, because
	// a surge broker can stand in only for the brokers of its own rack.
	Rack   *string `json:"rack,omitempty"`
	Budget Budget  `json:"budget"`
	// Most bounds the wave, as a canary does. Zero does not.
	Most int `json:"most,omitempty"`
	// Canary puts the nodes with brokers first.
	Canary bool `json:"canary,omitempty"`
}

// Wave is nodes whose brokers are emptied, or stopped, together.
type Wave struct {
	Rack  string         `json:"rack,omitempty"`
	Nodes []NodeDecision `json:"nodes,omitempty"`
	// EndsRack is true if no other node of the rack is left.
	EndsRack bool `json:"endsRack,omitempty"`
	// Skipped are nodes that turn out to need nothing.
	Skipped []NodeDecision `json:"skipped,omitempty"`

	// Surges are the brokers to add first, and Machines counts those that the provider must add for them.
	Surges   []Surge `json:"surges,omitempty"`
	Machines int     `json:"machines,omitempty"`
	// Successions are the brokers to add first that stay.
	Successions []Succession `json:"successions,omitempty"`
	// Avoid are the nodes from which new pods are steered away: free ones of other racks.
	Avoid []string `json:"avoid,omitempty"`
	// Within is the label of the rack's nodes, by which those that join later are told.
	Within map[string]string `json:"within,omitempty"`
	// Peers are each cluster's brokers, by its namespace/name.
	Peers map[string][]Peer `json:"peers,omitempty"`

	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`
}

// Mates lists the members on all the wave's nodes.
func (w Wave) Mates() []Mate {
	var mates []Mate
	for _, node := range w.Nodes {
		mates = append(mates, node.Mates()...)
	}
	return mates
}

// Leaving lists the wave's brokers of one cluster that are to be emptied.
func (w Wave) Leaving(cluster ClusterRef) []int32 { return leaving(w.Nodes, cluster) }

func leaving(nodes []NodeDecision, cluster ClusterRef) []int32 {
	var ids []int32
	for _, node := range nodes {
		for _, member := range node.Moving() {
			if member.Cluster.Is(cluster) {
				ids = append(ids, member.ID)
			}
		}
	}
	return ids
}

// NextWave decides, from fresh state, which of the nodes go next. A node with a blocker of its own
// gives way to the others of its rack. The wave may start only if it has no blockers.
func NextWave(request upgrade.Request, agenda Agenda, s Snapshot) Wave {
	p := newPlanner(request, agenda.Budget, s)
	p.inCanary = agenda.Canary
	var skipped []NodeDecision
	for _, name := range agenda.Nodes {
		if node := DecideNode(request, name, s); node.Skip != "" {
			skipped = append(skipped, node)
		} else {
			p.remaining = append(p.remaining, node)
		}
	}
	rack, queue := p.queue(agenda.Rack)
	ready := unblocked(queue)
	if len(ready) == 0 {
		wave := Wave{Rack: rack, Skipped: skipped, EndsRack: len(queue) == 0}
		for _, node := range queue {
			wave.Blockers = appendNew(wave.Blockers, node.Blockers...)
		}
		return wave
	}
	wave := p.compose(ready, agenda.Most)
	wave.addOneByOne()
	wave.Rack, wave.Skipped, wave.EndsRack, wave.Peers = rack, skipped, len(wave.Nodes) == len(queue), map[string][]Peer{}
	for _, node := range wave.Nodes {
		for _, found := range node.clusters {
			wave.Peers[found.Ref.String()] = s.peersOf(found)
		}
	}
	return wave
}

// planner composes waves. A dry run plays each one out on its own copy of the clusters, and composes the next.
type planner struct {
	request   upgrade.Request
	budget    Budget
	s         Snapshot
	remaining []NodeDecision
	outlooks  map[*Found]*outlook
	inCanary  bool
}

// outlook is a cluster as the next wave will find it.
type outlook struct {
	Cluster
	// surged counts the upgrade's surge brokers in it, and pending are the brokers still to be upgraded.
	surged  int
	pending []int32
}

func newPlanner(request upgrade.Request, budget Budget, s Snapshot) *planner {
	p := &planner{request: request, budget: budget, s: s, outlooks: map[*Found]*outlook{}}
	for _, found := range s.Clusters {
		seen := &outlook{Cluster: found.State, pending: s.Pending(found)}
		seen.counts = found.State.replicaCounts()
		for _, set := range s.setsOf(found) {
			seen.surged += s.Surged[NameOf(set)]
		}
		for _, mark := range s.PoolMarks {
			if mark.Cluster == found.Ref.String() && len(mark.Surge) > 0 {
				seen.surged += len(mark.Surplus())
			}
		}
		p.outlooks[found] = seen
	}
	return p
}

// Pending lists the brokers that run on nodes which the upgrade has yet to finish.
func (s Snapshot) Pending(found *Found) []int32 {
	var ids []int32
	for _, broker := range found.State.Brokers {
		if pod := s.Pod(found.Ref.Namespace, broker.Pod); pod != nil && s.Waiting[pod.Spec.NodeName] {
			ids = append(ids, broker.ID)
		}
	}
	return ids
}

// queue picks a rack and puts its nodes in order. Leaders go last, so that each quorum holds as few
// elections as it can. A StatefulSet shrinks only from its end, so retiring brokers go by position, whatever their racks.
func (p *planner) queue(inWork *string) (string, []NodeDecision) {
	nodes := slices.Clone(p.remaining)
	if slices.ContainsFunc(nodes, func(node NodeDecision) bool { return node.retiresAt > 0 }) {
		slices.SortStableFunc(nodes, func(a, b NodeDecision) int { return cmp.Compare(b.retiresAt, a.retiresAt) })
		return "", nodes
	}
	led := map[string]bool{}
	for _, node := range nodes {
		led[node.Rack] = led[node.Rack] || node.leads()
	}
	if i := slices.IndexFunc(nodes, func(node NodeDecision) bool { return node.Down }); i >= 0 && inWork == nil {
		// The rack of a node that is down goes first. The pointer is not into nodes, which are about to be sorted.
		inWork = &p.remaining[i].Rack
	}
	slices.SortStableFunc(nodes, func(a, b NodeDecision) int {
		return cmp.Or(falseFirst(p.inCanary && !a.hasBroker(), p.inCanary && !b.hasBroker()), falseFirst(led[a.Rack], led[b.Rack]), cmp.Compare(a.Rack, b.Rack), falseFirst(a.leads(), b.leads()))
	})
	if inWork == nil && len(nodes) > 0 {
		inWork = &nodes[0].Rack
	}
	rack := *cmp.Or(inWork, new(""))
	return rack, slices.DeleteFunc(nodes, func(node NodeDecision) bool { return node.Rack != rack })
}

func (d NodeDecision) hasBroker() bool { return d.Plan.Broker != nil }

func (d NodeDecision) leads() bool {
	return slices.ContainsFunc(d.Members, func(m Member) bool { return m.Voter != nil && m.Voter.Leader })
}

// unblocked leaves out the nodes that have a blocker, and any that must wait for one of those to retire.
func unblocked(queue []NodeDecision) []NodeDecision {
	var ready []NodeDecision
	for _, node := range queue {
		if len(node.Blockers) == 0 {
			ready = append(ready, node)
		} else if node.retiresAt > 0 {
			break
		}
	}
	return ready
}

// compose takes the first node, makes room for it, and adds those that can go with it.
func (p *planner) compose(queue []NodeDecision, most int) Wave {
	wave := Wave{Nodes: []NodeDecision{queue[0]}}
	width := p.budget.Nodes
	if len(queue[0].Moving()) > 0 {
		width = p.makeRoom(&wave, queue)
	}
	if most > 0 {
		width = min(width, most)
	}
	voterPassed := false
	for _, node := range queue[1:] {
		if len(wave.Nodes) >= width || len(wave.Blockers) > 0 {
			break
		}
		if sharesQuorum(wave.Nodes, node) || voterPassed && node.leads() {
			if node.retiresAt > 0 {
				break // none may retire ahead of it
			}
			voterPassed = true
			continue
		}
		together := append(slices.Clone(wave.Nodes), node)
		if !alike(queue[0], node) || !p.canGoTogether(together, wave.Surges) {
			break
		}
		wave.Nodes = together
	}
	p.addSuccessions(&wave)
	return wave
}

// sharesQuorum keeps a wave to one node of each metadata quorum.
func sharesQuorum(nodes []NodeDecision, node NodeDecision) bool {
	for _, member := range node.Members {
		for _, other := range nodes {
			if member.Votes() && slices.ContainsFunc(other.Members, func(m Member) bool { return m.Votes() && m.Cluster.Is(member.Cluster) }) {
				return true
			}
		}
	}
	return false
}

// alike reports whether the room that was made for one node suits the other.
func alike(a, b NodeDecision) bool {
	return slices.EqualFunc(a.Moving(), b.Moving(), func(x, y Member) bool {
		return x.Cluster.Is(y.Cluster) && x.Fate == y.Fate && (x.Fate != upgrade.FateRetire || x.StatefulSet == y.StatefulSet)
	})
}

func (p *planner) canGoTogether(nodes []NodeDecision, surges []Surge) bool {
	if !p.s.budgetsLetStop(nodes) || slices.ContainsFunc(nodes, func(node NodeDecision) bool { return node.Down || node.refills() }) {
		return false
	}
	mates := Wave{Nodes: nodes}.Mates()
	for _, found := range nodes[len(nodes)-1].clusters {
		seen, own := p.outlooks[found], *found
		own.Excuse(mates)
		if kept := keptBrokers(own.Excused); len(kept) > 0 {
			if !seen.ListsLagging || len(outages(seen.Cluster, own.Excused, "", nil)) > 0 {
				return false
			}
		}
		if ids := leaving(nodes, found.Ref); len(ids) > 0 {
			if p.s.takesEverySeed(found, ids) {
				return false
			}
			roomy, successions := p.withSuccessors(found, nodes)
			roomy = roomy.withBlanks(ids[0], surgeOf(surges, found.Ref).Brokers)
			if _, shortfall := Evacuate(roomy, RouteOf(roomy, ids, seen.pending).Bequeathing(found.Ref, successions), p.s.MinFreePercent); shortfall.Any() {
				return false
			}
		}
	}
	return true
}

// takesEverySeed reports whether one of some brokers has no seed server but among them. Its replacement
// would then find no member to join, and once all the seeds ran on blank disks they would found a second cluster.
func (s Snapshot) takesEverySeed(found *Found, ids []int32) bool {
	var pods []*corev1.Pod
	for _, id := range ids {
		broker, _ := found.State.Broker(id)
		if pod := s.Pod(found.Ref.Namespace, broker.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	stays := func(seed string) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return HasAddress(pod, seed) })
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		seeds := found.Answers[pod.Name].Identity.Seeds
		return len(seeds) > 0 && !slices.ContainsFunc(seeds, stays)
	})
}
