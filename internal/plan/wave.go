package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// NextWave decides from fresh state which of the remaining nodes are upgraded next. A blocked node is passed over for
// the other nodes of its rack. The wave may start only if it has no blockers.
func NextWave(request upgrade.Request, remaining model.RemainingNodes, snapshot observed.Snapshot) model.Wave {
	p := newPlanner(request, remaining.MaxUnavailable, snapshot)
	p.inCanary = remaining.Canary
	var skipped []model.NodeDecision
	for _, name := range remaining.Nodes {
		if node := DecideNode(request, name, snapshot); node.Skip != "" {
			skipped = append(skipped, node)
		} else {
			p.remaining = append(p.remaining, node)
		}
	}
	rack, queue := p.nextRack(remaining.Rack)
	ready := unblockedNodes(queue)
	if len(ready) == 0 {
		wave := model.Wave{Rack: rack, Skipped: skipped, EndsRack: len(queue) == 0}
		for _, node := range queue {
			wave.Blockers = lists.AppendNew(wave.Blockers, node.Blockers...)
		}
		return wave
	}
	wave := p.composeWave(ready, remaining.MaxNodes)
	splitSeparatedAdditions(&wave)
	wave.Rack, wave.Skipped, wave.EndsRack, wave.Peers = rack, skipped, len(wave.Nodes) == len(queue), map[string][]model.Peer{}
	for _, node := range wave.Nodes {
		for _, cluster := range snapshot.ClustersOn(node) {
			wave.Peers[cluster.Ref.String()] = membership.PeersOf(snapshot, cluster)
		}
	}
	return wave
}

// planner composes waves: one for NextWave, or all of them for the forecast, which applies each to projected.
type planner struct {
	request        upgrade.Request
	maxUnavailable model.MaxUnavailable
	snapshot       observed.Snapshot
	remaining      []model.NodeDecision
	projected      map[*observed.DiscoveredCluster]*projectedState
	inCanary       bool
}

// projectedState is a cluster as the next wave will find it.
type projectedState struct {
	observed.Cluster
	// surgeBrokers counts this upgrade's surge brokers, and pending are the brokers still to be upgraded.
	surgeBrokers int
	pending      []int32
}

func newPlanner(request upgrade.Request, limit model.MaxUnavailable, snapshot observed.Snapshot) *planner {
	p := &planner{request: request, maxUnavailable: limit, snapshot: snapshot, projected: map[*observed.DiscoveredCluster]*projectedState{}}
	for _, cluster := range snapshot.Clusters {
		projected := &projectedState{Cluster: cluster.State, pending: snapshot.BrokersLeftToUpgrade(cluster)}
		projected.CachedReplicaCounts = cluster.State.ReplicaCounts()
		for _, kind := range inventory.OfType[workload.Scaler](snapshot.Kinds.All()) {
			projected.surgeBrokers += kind.CountSurge(snapshot, cluster)
		}
		p.projected[cluster] = projected
	}
	return p
}

// nextRack returns the rack to work on and its remaining nodes in order. It stays with the current rack, if there is
// one. Quorum leaders and their racks come last, so that each quorum has as few elections as possible. Retiring brokers
// are ordered by ordinal whatever their racks, because a StatefulSet shrinks only from its end.
func (p *planner) nextRack(current *string) (string, []model.NodeDecision) {
	nodes := slices.Clone(p.remaining)
	if slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return node.RetiresAt > 0 }) {
		slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int { return cmp.Compare(b.RetiresAt, a.RetiresAt) })
		return "", nodes
	}
	hasLeader := map[string]bool{}
	for _, node := range nodes {
		hasLeader[node.Rack] = hasLeader[node.Rack] || hasQuorumLeader(node)
	}
	if i := slices.IndexFunc(nodes, func(node model.NodeDecision) bool { return node.Down }); i >= 0 && current == nil {
		// The rack of a node that is down comes first. Do not point into nodes, which is about to be sorted.
		current = &p.remaining[i].Rack
	}
	slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int {
		return cmp.Or(lists.FalseFirst(p.inCanary && !hasBroker(a), p.inCanary && !hasBroker(b)),
			lists.FalseFirst(hasLeader[a.Rack], hasLeader[b.Rack]), cmp.Compare(a.Rack, b.Rack),
			lists.FalseFirst(hasQuorumLeader(a), hasQuorumLeader(b)))
	})
	if current == nil && len(nodes) > 0 {
		current = &nodes[0].Rack
	}
	rack := *cmp.Or(current, new(""))
	return rack, slices.DeleteFunc(nodes, func(node model.NodeDecision) bool { return node.Rack != rack })
}

func hasBroker(node model.NodeDecision) bool { return node.Plan.Broker != nil }

func hasQuorumLeader(node model.NodeDecision) bool {
	return slices.ContainsFunc(node.Members, func(m model.Member) bool { return m.Voter != nil && m.Voter.Leader })
}

// unblockedNodes leaves out the nodes that have a blocker, and every node after a retiring node that has one.
func unblockedNodes(queue []model.NodeDecision) []model.NodeDecision {
	var ready []model.NodeDecision
	for _, node := range queue {
		if len(node.Blockers) == 0 {
			ready = append(ready, node)
		} else if node.RetiresAt > 0 {
			break
		}
	}
	return ready
}

// composeWave starts a wave with the first node of the queue, plans its surge, and adds the nodes that can go with it.
// maxNodes limits the wave, unless it is zero.
func (p *planner) composeWave(queue []model.NodeDecision, maxNodes int) model.Wave {
	wave := model.Wave{Nodes: []model.NodeDecision{queue[0]}}
	width := p.maxUnavailable.Nodes
	if len(queue[0].MovingBrokers()) > 0 {
		width = p.planSurge(&wave, queue)
	}
	if maxNodes > 0 {
		width = min(width, maxNodes)
	}
	skippedVoter := false
	for _, node := range queue[1:] {
		if len(wave.Nodes) >= width || len(wave.Blockers) > 0 {
			break
		}
		if sharesQuorum(wave.Nodes, node) || skippedVoter && hasQuorumLeader(node) {
			if node.RetiresAt > 0 {
				break // no later node may retire before this one
			}
			skippedVoter = true
			continue
		}
		together := append(slices.Clone(wave.Nodes), node)
		if !movesSameBrokers(queue[0], node) || !p.canGoTogether(together, wave.Surges) {
			break
		}
		wave.Nodes = together
	}
	p.addSuccessors(&wave)
	return wave
}

// sharesQuorum reports whether the node has a voter of a metadata quorum that also has a voter on one of the nodes.
func sharesQuorum(nodes []model.NodeDecision, node model.NodeDecision) bool {
	for _, member := range node.Members {
		for _, other := range nodes {
			if member.IsVoter() && slices.ContainsFunc(other.Members, func(m model.Member) bool { return m.IsVoter() && m.Cluster.Is(member.Cluster) }) {
				return true
			}
		}
	}
	return false
}

// movesSameBrokers reports whether two nodes empty the same kinds of broker, so that one surge suits both.
func movesSameBrokers(a, b model.NodeDecision) bool {
	return slices.EqualFunc(a.MovingBrokers(), b.MovingBrokers(), func(x, y model.Member) bool {
		return x.Cluster.Is(y.Cluster) && x.DiskAction == y.DiskAction && (x.DiskAction != upgrade.FateRetire || x.StatefulSet == y.StatefulSet)
	})
}

// canGoTogether reports whether the nodes can form one wave. The caller has already checked this without the last node.
func (p *planner) canGoTogether(nodes []model.NodeDecision, surges []model.Surge) bool {
	goesAlone := func(node model.NodeDecision) bool { return node.Down || rebuildsBroker(node) }
	if !drain.PDBsAllowStopping(p.snapshot.Objects, nodes) || slices.ContainsFunc(nodes, goesAlone) {
		return false
	}
	waveMembers := model.Wave{Nodes: nodes}.Members()
	for _, cluster := range p.snapshot.ClustersOn(nodes[len(nodes)-1]) {
		projected, withWaveDown := p.projected[cluster], *cluster
		withWaveDown.ExpectDown(waveMembers)
		if kept := safety.BrokersKeepingDisks(withWaveDown.ExpectedDown); len(kept) > 0 {
			if len(projected.Rules().BrokersOfUnknownLag(kept)) > 0 || len(safety.OutageBlockers(projected.Cluster, withWaveDown.ExpectedDown, "", nil)) > 0 {
				return false
			}
		}
		if ids := model.LeavingBrokers(nodes, cluster.Ref); len(ids) > 0 {
			if takesEverySeed(p.snapshot, cluster, ids) {
				return false
			}
			expanded, additions := p.withSuccessors(cluster, nodes)
			expanded = expanded.WithEmptyBrokers(ids[0], model.SurgeOf(surges, cluster.Ref).Brokers)
			if p.shortfall(cluster, expanded, ids, additions).Any() {
				return false
			}
		}
	}
	return true
}

// shortfall returns the replicas that would have nowhere to go if the leaving brokers were emptied in the given state.
func (p *planner) shortfall(cluster *observed.DiscoveredCluster, state observed.Cluster, leaving []int32, added []model.Successors) placement.Shortfall {
	route := placement.RouteOf(state, leaving, p.projected[cluster].pending).WithSuccessors(cluster.Ref, added)
	_, shortfall := placement.Evacuate(state, route, p.snapshot.MinFreePercent)
	return shortfall
}

// takesEverySeed reports whether one of the given brokers has all of its seed servers among those brokers. Its
// replacement would find no member to join, and the seeds would form a second cluster on their empty disks.
func takesEverySeed(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, ids []int32) bool {
	var pods []*corev1.Pod
	for _, id := range ids {
		broker, _ := cluster.State.Broker(id)
		if pod := snapshot.Pod(cluster.Ref.Namespace, broker.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	stays := func(seed string) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return inventory.HasAddress(pod, seed) })
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		seeds := cluster.Identities[pod.Name].Identity.Seeds
		return len(seeds) > 0 && !slices.ContainsFunc(seeds, stays)
	})
}

const separationNote = "No required anti-affinity keeps these brokers or voters apart, so their nodes are upgraded one at a time. " +
	"While a new pod waits to be scheduled, Decant puts a NoSchedule taint on the nodes of the others."

// splitSeparatedAdditions splits the surges and successors that need a separation, so that they are added one machine
// at a time. Pods that are scheduled together could otherwise land on one machine. New brokers that take over from the
// brokers of one node stay together, and may share a machine as those brokers did.
func splitSeparatedAdditions(wave *model.Wave) {
	var surges []model.Surge
	for _, surge := range wave.Surges {
		if surge.Separation == nil {
			surges = append(surges, surge)
			continue
		}
		size := (surge.Brokers + surge.Hosts - 1) / surge.Hosts
		for first := 0; first < surge.Brokers; first += size {
			part, end := surge, min(first+size, surge.Brokers)
			part.Brokers, part.Pods = end-first, surge.Pods[first:end]
			part.Separation = &model.Separation{Cluster: surge.Cluster, Pods: part.Pods, AvoidBrokers: true}
			if len(surge.IDs) > 0 {
				part.IDs = surge.IDs[first:end]
			} else {
				part.ReplicasBefore += int32(first)
			}
			surges = append(surges, part)
		}
	}
	var additions []model.Successors
	for _, addition := range wave.Successors {
		if addition.Separation == nil {
			additions = append(additions, addition)
			continue
		}
		for _, node := range wave.Nodes {
			part := addition
			part.NewIDs, part.Separation = map[int32]int32{}, &model.Separation{Cluster: addition.Cluster, AvoidBrokers: true}
			for i, old := range slices.Sorted(maps.Keys(addition.NewIDs)) {
				if slices.Contains(model.LeavingBrokers([]model.NodeDecision{node}, addition.Cluster), old) {
					part.NewIDs[old], part.Separation.Pods = addition.NewIDs[old], append(part.Separation.Pods, addition.Separation.Pods[i])
				}
			}
			if len(part.NewIDs) > 0 {
				additions = append(additions, part)
			}
		}
	}
	wave.Surges, wave.Successors = surges, additions
}
