package plan

import (
	"cmp"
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
	corev1 "k8s.io/api/core/v1"
	"maps"
	"slices"
)

// NextWave decides, from fresh state, which of the nodes go next. A node with a blocker of its own
// gives way to the others of its rack. The wave may start only if it has no blockers.
func NextWave(request upgrade.Request, remaining model.RemainingNodes, s observed.Snapshot) model.Wave {
	p := newPlanner(request, remaining.MaxUnavailable, s)
	p.inCanary = remaining.Canary
	var skipped []model.NodeDecision
	for _, name := range remaining.Nodes {
		if node := DecideNode(request, name, s); node.Skip != "" {
			skipped = append(skipped, node)
		} else {
			p.remaining = append(p.remaining, node)
		}
	}
	rack, queue := p.queue(remaining.Rack)
	ready := unblocked(queue)
	if len(ready) == 0 {
		wave := model.Wave{Rack: rack, Skipped: skipped, EndsRack: len(queue) == 0}
		for _, node := range queue {
			wave.Blockers = lists.AppendNew(wave.Blockers, node.Blockers...)
		}
		return wave
	}
	wave := p.compose(ready, remaining.MaxNodes)
	addOneByOne(&wave)
	wave.Rack, wave.Skipped, wave.EndsRack, wave.Peers = rack, skipped, len(wave.Nodes) == len(queue), map[string][]model.Peer{}
	for _, node := range wave.Nodes {
		for _, found := range s.ClustersOn(node) {
			wave.Peers[found.Ref.String()] = membership.PeersOf(s, found)
		}
	}
	return wave
}

// planner composes waves. A dry run plays each one out on its own copy of the clusters, and composes the next.
type planner struct {
	request        upgrade.Request
	maxUnavailable model.MaxUnavailable
	s              observed.Snapshot
	remaining      []model.NodeDecision
	projected      map[*observed.DiscoveredCluster]*projectedState
	inCanary       bool
}

// projectedState is a cluster as the next wave will find it.
type projectedState struct {
	observed.Cluster
	// surged counts the upgrade's surge brokers in it, and pending are the brokers still to be upgraded.
	surged  int
	pending []int32
}

func newPlanner(request upgrade.Request, limit model.MaxUnavailable, s observed.Snapshot) *planner {
	p := &planner{request: request, maxUnavailable: limit, s: s, projected: map[*observed.DiscoveredCluster]*projectedState{}}
	for _, found := range s.Clusters {
		seen := &projectedState{Cluster: found.State, pending: s.UnfinishedBrokers(found)}
		seen.CachedReplicaCounts = found.State.ReplicaCounts()
		for _, kind := range inventory.OfType[workload.Scaler](s.Kinds.All()) {
			seen.surged += kind.CountSurge(s, found)
		}
		p.projected[found] = seen
	}
	return p
}

// queue picks a rack and puts its nodes in order. Leaders go last, so that each quorum holds as few
// elections as it can. A StatefulSet shrinks only from its end, so retiring brokers go by position, whatever their racks.
func (p *planner) queue(inWork *string) (string, []model.NodeDecision) {
	nodes := slices.Clone(p.remaining)
	if slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return node.RetiresAt > 0 }) {
		slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int { return cmp.Compare(b.RetiresAt, a.RetiresAt) })
		return "", nodes
	}
	led := map[string]bool{}
	for _, node := range nodes {
		led[node.Rack] = led[node.Rack] || leads(node)
	}
	if i := slices.IndexFunc(nodes, func(node model.NodeDecision) bool { return node.Down }); i >= 0 && inWork == nil {
		// The rack of a node that is down goes first. The pointer is not into nodes, which are about to be sorted.
		inWork = &p.remaining[i].Rack
	}
	slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int {
		return cmp.Or(lists.FalseFirst(p.inCanary && !hasBroker(a), p.inCanary && !hasBroker(b)), lists.FalseFirst(led[a.Rack], led[b.Rack]), cmp.Compare(a.Rack, b.Rack), lists.FalseFirst(leads(a), leads(b)))
	})
	if inWork == nil && len(nodes) > 0 {
		inWork = &nodes[0].Rack
	}
	rack := *cmp.Or(inWork, new(""))
	return rack, slices.DeleteFunc(nodes, func(node model.NodeDecision) bool { return node.Rack != rack })
}

func hasBroker(d model.NodeDecision) bool { return d.Plan.Broker != nil }

func leads(d model.NodeDecision) bool {
	return slices.ContainsFunc(d.Members, func(m model.Member) bool { return m.Voter != nil && m.Voter.Leader })
}

// unblocked leaves out the nodes that have a blocker, and any that must wait for one of those to retire.
func unblocked(queue []model.NodeDecision) []model.NodeDecision {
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

// compose takes the first node, makes room for it, and adds those that can go with it.
func (p *planner) compose(queue []model.NodeDecision, most int) model.Wave {
	wave := model.Wave{Nodes: []model.NodeDecision{queue[0]}}
	width := p.maxUnavailable.Nodes
	if len(queue[0].MovingBrokers()) > 0 {
		width = p.planSurge(&wave, queue)
	}
	if most > 0 {
		width = min(width, most)
	}
	voterPassed := false
	for _, node := range queue[1:] {
		if len(wave.Nodes) >= width || len(wave.Blockers) > 0 {
			break
		}
		if sharesQuorum(wave.Nodes, node) || voterPassed && leads(node) {
			if node.RetiresAt > 0 {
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

// alike reports whether the room that was made for one node suits the other.
func alike(a, b model.NodeDecision) bool {
	return slices.EqualFunc(a.MovingBrokers(), b.MovingBrokers(), func(x, y model.Member) bool {
		return x.Cluster.Is(y.Cluster) && x.DiskAction == y.DiskAction && (x.DiskAction != upgrade.FateRetire || x.StatefulSet == y.StatefulSet)
	})
}

func (p *planner) canGoTogether(nodes []model.NodeDecision, surges []model.Surge) bool {
	if !drain.PDBsAllowStopping(p.s.Objects, nodes) || slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return node.Down || rebuildsBroker(node) }) {
		return false
	}
	waveMembers := model.Wave{Nodes: nodes}.Members()
	for _, found := range p.s.ClustersOn(nodes[len(nodes)-1]) {
		seen, own := p.projected[found], *found
		own.ExpectDown(waveMembers)
		if kept := safety.BrokersKeepingDisks(own.ExpectedDown); len(kept) > 0 {
			if len(seen.Rules().BrokersOfUnknownLag(kept)) > 0 || len(safety.OutageBlockers(seen.Cluster, own.ExpectedDown, "", nil)) > 0 {
				return false
			}
		}
		if ids := model.LeavingBrokers(nodes, found.Ref); len(ids) > 0 {
			if takesEverySeed(p.s, found, ids) {
				return false
			}
			roomy, successions := p.withSuccessors(found, nodes)
			roomy = roomy.WithEmptyBrokers(ids[0], model.SurgeOf(surges, found.Ref).Brokers)
			if _, shortfall := placement.Evacuate(roomy, placement.RouteOf(roomy, ids, seen.pending).WithSuccessors(found.Ref, successions), p.s.MinFreePercent); shortfall.Any() {
				return false
			}
		}
	}
	return true
}

// takesEverySeed reports whether one of some brokers has no seed server but among them. Its replacement
// would then find no member to join, and once all the seeds ran on blank disks they would found a second cluster.
func takesEverySeed(s observed.Snapshot, found *observed.DiscoveredCluster, ids []int32) bool {
	var pods []*corev1.Pod
	for _, id := range ids {
		broker, _ := found.State.Broker(id)
		if pod := s.Pod(found.Ref.Namespace, broker.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	stays := func(seed string) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return inventory.HasAddress(pod, seed) })
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		seeds := found.Identities[pod.Name].Identity.Seeds
		return len(seeds) > 0 && !slices.ContainsFunc(seeds, stays)
	})
}

const separationNote = "No required anti-affinity keeps these members apart. While a new pod of one waits to be scheduled, " +
	"Decant gives the other members' nodes a NoSchedule taint, and their nodes go out of service one at a time."

// addOneByOne splits the additions that need a separation, since pods that are scheduled together could land on one machine.
// Surge brokers that take over from the brokers of one node may share a machine, as those did.
func addOneByOne(w *model.Wave) {
	var surges []model.Surge
	for _, surge := range w.Surges {
		if surge.Separation == nil {
			surges = append(surges, surge)
			continue
		}
		size := (surge.Brokers + surge.Hosts - 1) / surge.Hosts
		for first := 0; first < surge.Brokers; first += size {
			part, end := surge, min(first+size, surge.Brokers)
			part.Brokers, part.Pods = end-first, surge.Pods[first:end]
			part.Separation = &model.Separation{Cluster: surge.Cluster, Pods: part.Pods, Brokers: true}
			if len(surge.IDs) > 0 {
				part.IDs = surge.IDs[first:end]
			} else {
				part.From += int32(first)
			}
			surges = append(surges, part)
		}
	}
	var successions []model.Successors
	for _, succession := range w.Successors {
		if succession.Separation == nil {
			successions = append(successions, succession)
			continue
		}
		for _, node := range w.Nodes {
			part := succession
			part.NewIDs, part.Separation = map[int32]int32{}, &model.Separation{Cluster: succession.Cluster, Brokers: true}
			for i, old := range slices.Sorted(maps.Keys(succession.NewIDs)) {
				if slices.Contains(model.LeavingBrokers([]model.NodeDecision{node}, succession.Cluster), old) {
					part.NewIDs[old], part.Separation.Pods = succession.NewIDs[old], append(part.Separation.Pods, succession.Separation.Pods[i])
				}
			}
			if len(part.NewIDs) > 0 {
				successions = append(successions, part)
			}
		}
	}
	w.Surges, w.Successors = surges, successions
}
