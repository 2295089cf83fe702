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

// NextWave decides from fresh state which of the remaining nodes are upgraded next. If a node is blocked, the other
// nodes of its rack go first. The caller may start the returned wave only if the wave has no blockers.
func NextWave(request upgrade.Request, remaining model.RemainingNodes, snapshot observed.Snapshot) model.Wave {
	snapshot.MayChain = remaining.MayChain
	p := newPlanner(request, remaining.MaxUnavailable, snapshot)
	p.inCanary, p.chain = remaining.Canary, remaining.Chain
	var skipped []model.NodeDecision
	for _, name := range remaining.Nodes {
		if node := DecideNode(request, name, snapshot); node.Skip != "" {
			skipped = append(skipped, node)
		} else {
			p.remaining = append(p.remaining, node)
		}
	}
	rack, queue := p.nextRack(remaining.Rack)
	unblocked := unblockedNodes(queue)
	if len(unblocked) == 0 {
		wave := model.Wave{Rack: rack, Skipped: skipped, EndsRack: len(queue) == 0}
		for _, node := range queue {
			wave.Blockers = lists.AppendNew(wave.Blockers, node.Blockers...)
		}
		return wave
	}
	if cause := p.whyChainIsBroken(unblocked[0]); cause != "" {
		return model.Wave{Rack: rack, Skipped: skipped, BreaksChain: cause}
	}
	wave := p.composeWave(unblocked, remaining.MaxNodes)
	splitNewBrokersByMachine(&wave)
	wave.Rack, wave.Skipped, wave.EndsRack, wave.Peers = rack, skipped, len(wave.Nodes) == len(queue), map[string][]model.Peer{}
	for _, node := range wave.Nodes {
		for _, cluster := range snapshot.ClustersOn(node) {
			wave.Peers[cluster.Ref.String()] = membership.PeersOf(snapshot, cluster)
		}
	}
	return wave
}

// planner composes waves. NextWave uses it for one wave. The type forecast uses it for every wave of a plan, and
// applies each wave to the clusters' projected states before it composes the next wave.
type planner struct {
	request        upgrade.Request
	maxUnavailable model.MaxUnavailable
	snapshot       observed.Snapshot
	remaining      []model.NodeDecision
	projected      map[*observed.DiscoveredCluster]*projectedState
	inCanary       bool
	chain          model.Chain
}

// projectedState is the state that a cluster is expected to have when the next wave begins.
type projectedState struct {
	observed.Cluster
	// surgeCount counts this upgrade's surge brokers.
	surgeCount int
	// brokersToUpgrade are the brokers on the nodes that the upgrade has yet to finish.
	brokersToUpgrade []int32
}

func newPlanner(request upgrade.Request, limit model.MaxUnavailable, snapshot observed.Snapshot) *planner {
	p := &planner{request: request, maxUnavailable: limit, snapshot: snapshot, projected: map[*observed.DiscoveredCluster]*projectedState{}}
	for _, cluster := range snapshot.Clusters {
		projected := &projectedState{Cluster: cluster.State, brokersToUpgrade: snapshot.BrokersLeftToUpgrade(cluster)}
		projected.CachedReplicaCounts = cluster.State.ReplicaCounts()
		for _, kind := range inventory.OfType[workload.Scaler](snapshot.Kinds.All()) {
			projected.surgeCount += kind.CountSurge(snapshot, cluster)
		}
		p.projected[cluster] = projected
	}
	return p
}

// nextRack returns the rack to work on, and that rack's remaining nodes in the order of their upgrade. If current is
// not nil, it names the rack in progress, and that rack is returned.
//
// Quorum leaders and their racks come last, so that each quorum has as few elections as possible. If any broker
// retires, racks are ignored and the highest ordinal comes first, because a StatefulSet shrinks only from its end.
func (p *planner) nextRack(current *string) (string, []model.NodeDecision) {
	nodes := slices.Clone(p.remaining)
	if slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return node.ReplicasBeforeRetiring > 0 }) {
		slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int {
			return cmp.Compare(b.ReplicasBeforeRetiring, a.ReplicasBeforeRetiring)
		})
		return "", nodes
	}
	hasLeader := map[string]bool{}
	for _, node := range nodes {
		hasLeader[node.Rack] = hasLeader[node.Rack] || hasQuorumLeader(node)
	}
	if down, found := lists.Find(nodes, func(node model.NodeDecision) bool { return node.RebuiltWhileDown }); found && current == nil {
		current = &down.Rack // the rack of a node that is down comes first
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

// unblockedNodes returns the nodes of the queue that have no blocker. If a blocked node has a broker to retire, all the
// later nodes are left out too, because brokers must retire in the queue's order.
func unblockedNodes(queue []model.NodeDecision) []model.NodeDecision {
	var unblocked []model.NodeDecision
	for _, node := range queue {
		if len(node.Blockers) == 0 {
			unblocked = append(unblocked, node)
		} else if node.ReplicasBeforeRetiring > 0 {
			break
		}
	}
	return unblocked
}

// composeWave starts a wave with the first node of the queue, plans the surge for that node, and adds the nodes that
// can be upgraded at the same time. Unless maxNodes is zero, the wave has at most that many nodes.
func (p *planner) composeWave(queue []model.NodeDecision, maxNodes int) model.Wave {
	wave := model.Wave{Nodes: []model.NodeDecision{queue[0]}}
	maxWaveSize := p.maxUnavailable.Nodes
	if len(queue[0].MovingBrokers()) > 0 {
		maxWaveSize = p.planSurge(&wave, queue, maxNodes)
	}
	if maxNodes > 0 {
		maxWaveSize = min(maxWaveSize, maxNodes)
	}
	skippedVoter := false
	for _, node := range queue[1:] {
		if len(wave.Nodes) >= maxWaveSize || len(wave.Blockers) > 0 {
			break
		}
		if sharesQuorum(wave.Nodes, node) || skippedVoter && hasQuorumLeader(node) {
			if node.ReplicasBeforeRetiring > 0 {
				break // no later node may retire before this one
			}
			skippedVoter = true
			continue
		}
		together := append(slices.Clone(wave.Nodes), node)
		if !canShareSurge(queue[0], node) || !p.canFormWave(together, wave.Surges) {
			break
		}
		wave.Nodes = together
	}
	p.addSuccessors(&wave)
	p.decideRackChange(&wave, maxNodes)
	return wave
}

// sharesQuorum reports whether the candidate node and any of the chosen nodes have voters of the same metadata quorum.
func sharesQuorum(chosen []model.NodeDecision, candidate model.NodeDecision) bool {
	for _, voter := range lists.Filter(candidate.Members, model.Member.IsVoter) {
		inSameQuorum := func(m model.Member) bool { return m.IsVoter() && m.Cluster.Is(voter.Cluster) }
		if slices.ContainsFunc(chosen, func(other model.NodeDecision) bool { return slices.ContainsFunc(other.Members, inSameQuorum) }) {
			return true
		}
	}
	return false
}

// canShareSurge reports whether the same surge brokers could serve both nodes. That requires that the nodes' brokers to
// be emptied match in number, cluster and disk action.
func canShareSurge(a, b model.NodeDecision) bool {
	return slices.EqualFunc(a.MovingBrokers(), b.MovingBrokers(), func(x, y model.Member) bool {
		return x.Cluster.Is(y.Cluster) && x.DiskAction == y.DiskAction && (x.DiskAction != upgrade.FateRetire || x.StatefulSet == y.StatefulSet)
	})
}

// canFormWave reports whether the nodes can be upgraded together. It assumes that the list without its last node is
// already a valid wave.
func (p *planner) canFormWave(nodes []model.NodeDecision, surges []model.Surge) bool {
	needsOwnWave := func(node model.NodeDecision) bool {
		return node.RebuiltWhileDown || slices.ContainsFunc(node.Members, model.Member.RebuildsBroker)
	}
	if !drain.PDBsAllowStoppingTogether(p.snapshot.Objects, nodes) || slices.ContainsFunc(nodes, needsOwnWave) {
		return false
	}
	waveMembers := model.Wave{Nodes: nodes}.Members()
	for _, cluster := range p.snapshot.ClustersOn(nodes[len(nodes)-1]) {
		projected, withWaveDown := p.projected[cluster], *cluster
		withWaveDown.ExpectDown(waveMembers)
		if kept := safety.BrokersKeepingDisks(withWaveDown.ExpectedDown); len(kept) > 0 {
			hasUnknownLag := len(projected.Rules().BrokersOfUnknownLag(kept)) > 0
			if hasUnknownLag || len(safety.OutageBlockers(projected.Cluster, withWaveDown.ExpectedDown, "", nil)) > 0 {
				return false
			}
		}
		if leaving := model.LeavingBrokers(nodes, cluster.Ref); len(leaving) > 0 {
			if wouldLoseAllSeeds(p.snapshot, cluster, leaving) {
				return false
			}
			withNewBrokers, successors := p.withSuccessors(cluster, nodes)
			withNewBrokers = withNewBrokers.WithEmptyBrokers(leaving[0], model.SurgeOf(surges, cluster.Ref).Brokers)
			if p.replicasWithoutRoom(cluster, withNewBrokers, leaving, successors).Any() {
				return false
			}
		}
	}
	return true
}

// replicasWithoutRoom works out which replicas would have nowhere to go if the leaving brokers were emptied while the
// cluster is in the given state.
func (p *planner) replicasWithoutRoom(cluster *observed.DiscoveredCluster, state observed.Cluster, leaving []int32,
	successors []model.Successors,
) placement.UnmovableTopics {
	evacuation := placement.ChooseTargets(state, leaving, p.projected[cluster].brokersToUpgrade).WithSuccessors(cluster.Ref, successors)
	_, unmovable := placement.PlanEvacuation(state, evacuation, p.snapshot.MinFreePercent)
	return unmovable
}

// wouldLoseAllSeeds reports whether some leaving broker has only leaving brokers as its seed servers. That broker's
// replacement would find no member to join, and the seed servers would form a second cluster on their empty disks.
func wouldLoseAllSeeds(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, leaving []int32) bool {
	var pods []*corev1.Pod
	for _, id := range leaving {
		broker, _ := cluster.State.Broker(id)
		if pod := snapshot.Pod(cluster.Ref.Namespace, broker.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	isLeaving := func(seed string) bool {
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return inventory.HasAddress(pod, seed) })
	}
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		seeds := cluster.Identities[pod.Name].Identity.Seeds
		return len(seeds) > 0 && lists.All(seeds, isLeaving)
	})
}

const separationNote = "No required anti-affinity keeps these brokers or voters apart, so their nodes are upgraded one at a time. " +
	"While a new pod waits to be scheduled, Decant puts a NoSchedule taint on the nodes of the others."

// splitNewBrokersByMachine splits each of the wave's surges and sets of successors that needs a separation taint, so
// that the new brokers are added one machine at a time. Pods that are scheduled together could otherwise land on one
// machine. If several old brokers shared a node, their new brokers are added together, and may share a machine too.
func splitNewBrokersByMachine(wave *model.Wave) {
	var surges []model.Surge
	for _, surge := range wave.Surges {
		if surge.Separation == nil {
			surges = append(surges, surge)
			continue
		}
		size := (surge.Brokers + surge.MachinesNeeded - 1) / surge.MachinesNeeded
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
	var successors []model.Successors
	for _, group := range wave.Successors {
		if group.Separation == nil {
			successors = append(successors, group)
			continue
		}
		for _, node := range wave.Nodes {
			part := group
			part.NewIDs, part.Separation = map[int32]int32{}, &model.Separation{Cluster: group.Cluster, AvoidBrokers: true}
			for i, old := range slices.Sorted(maps.Keys(group.NewIDs)) {
				if slices.Contains(model.LeavingBrokers([]model.NodeDecision{node}, group.Cluster), old) {
					part.NewIDs[old], part.Separation.Pods = group.NewIDs[old], append(part.Separation.Pods, group.Separation.Pods[i])
				}
			}
			if len(part.NewIDs) > 0 {
				successors = append(successors, part)
			}
		}
	}
	wave.Surges, wave.Successors = surges, successors
}
