package plan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/upgrade"
)

// Misplaced finds the first successor that is not in its predecessor's rack, and words that. The words are "" if there is none.
func Misplaced(s model.Successors, cluster observed.Cluster) (id int32, how string) {
	for _, old := range slices.Sorted(maps.Keys(s.NewIDs)) {
		from, _ := cluster.Broker(old)
		if to, _ := cluster.Broker(s.NewIDs[old]); to.Rack != from.Rack {
			return s.NewIDs[old], fmt.Sprintf("it came up in rack %q, and is to take over from broker %d in rack %q", to.Rack, old, from.Rack)
		}
	}
	return 0, ""
}

// PastPointOfNoReturn reports whether a broker has left its pool and lost a claim.
// It goes by the claims that the pool declares, since a cleanup pins only those that are left.
func PastPointOfNoReturn(o inventory.Objects, member model.Member) bool {
	if !o.OutOfPool(member) {
		return false
	}
	pool := o.NodePool(member.Cluster.Namespace, member.Pool)
	member.PVCs = o.PVCsCreatedFor(o.PoolWorkload(pool), member.Pod)
	return len(o.UndeletedPVCs(member)) < len(pool.PVCNames(member.Pod))
}

// withSuccessors is a cluster once the successors of the nodes' brokers have joined.
func (p *planner) withSuccessors(found *observed.DiscoveredCluster, nodes []model.NodeDecision) (observed.Cluster, []model.Successors) {
	cluster := p.projected[found].Cluster
	var successions []model.Successors
	for _, node := range nodes {
		for _, member := range node.MembersWith(upgrade.FateReplace) {
			if !member.Cluster.Is(found.Ref) {
				continue
			}
			pool := p.s.NodePool(found.Ref.Namespace, member.Pool)
			id := successorID(p.s, cluster, pool, member.ID)
			if _, joined := cluster.Broker(id); !joined {
				cluster = cluster.WithEmptyBrokers(member.ID, 1)
				blank := &cluster.Brokers[len(cluster.Brokers)-1]
				blank.ID, blank.Pod = id, pool.PodName(id)
			}
			at := slices.IndexFunc(successions, func(s model.Successors) bool { return s.Pool == pool.Name })
			if at < 0 {
				at, successions = len(successions), append(successions, model.Successors{Cluster: found.Ref, Pool: pool.Name, NewIDs: map[int32]int32{}})
			}
			successions[at].NewIDs[member.ID] = id
		}
	}
	return cluster, successions
}

// successorID keeps a successor that an earlier try has added. Otherwise it picks an id that no node and no
// leftover claim has, within the pool's own next-node-ids if it can, and above the pool's present ids if it can.
func successorID(s observed.Snapshot, cluster observed.Cluster, pool *inventory.NodePool, old int32) int32 {
	mark := s.PoolChanges[inventory.NameOf(pool)]
	if id, added := mark.Successors[old]; added && mark.Has(id) {
		return id
	}
	taken := mark.Departed()
	for _, broker := range cluster.Brokers {
		taken = append(taken, broker.ID)
	}
	for _, voter := range cluster.Voters {
		taken = append(taken, voter.ID)
	}
	for i := range s.NodePools {
		if other := &s.NodePools[i]; s.KafkaOf(other) == s.KafkaOf(pool) {
			taken = append(taken, other.Status.NodeIDs...)
		}
	}
	for i := range s.PVCs {
		if pvc := &s.PVCs[i]; pvc.Namespace == pool.Namespace && slices.Contains(pool.PVCNames(pool.PodName(inventory.OrdinalOf(pvc.Name))), pvc.Name) {
			taken = append(taken, inventory.OrdinalOf(pvc.Name))
		}
	}
	for _, least := range []int32{slices.Max(append([]int32{old}, pool.Status.NodeIDs...)), 0} {
		for _, span := range parseIDs(pool.DeclaredNext(mark)) {
			for id := max(least, span[0]); id <= span[1] && id < math.MaxInt32; id++ {
				if !slices.Contains(taken, id) {
					return id
				}
			}
		}
	}
	return slices.Max(taken) + 1
}

// parseIDs reads a list such as [3, 10-19] as pairs of a lowest and a highest id. Like the operator, it ignores a malformed one.
func parseIDs(list string) [][2]int32 {
	list, opened := strings.CutPrefix(strings.TrimSpace(list), "[")
	list, closed := strings.CutSuffix(list, "]")
	var spans [][2]int32
	for item := range strings.SplitSeq(list, ",") {
		first, last, ranged := strings.Cut(item, "-")
		if !ranged {
			last = first
		}
		from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 31)
		to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 31)
		if fromErr != nil || toErr != nil || !opened || !closed {
			return nil
		}
		spans = append(spans, [2]int32{int32(min(from, to)), int32(max(from, to))})
	}
	return spans
}

// decideSuccessors finds machines for the successors of the wave's first node, and returns how many nodes there are machines for.
// None is borrowed: a successor takes the node's own replacement, or a spare whose place the upgraded node then takes.
func (r surgePlanner) decideSuccessors() (width int) {
	node, pool := r.wave.Nodes[0], r.s.NodePool(r.found.Ref.Namespace, r.first.Pool)
	block := func(reason upgrade.Reason, message, fix string) {
		r.wave.Blockers = append(r.wave.Blockers, upgrade.Blocker{Reason: reason, Subject: inventory.NameOf(pool), Message: message, Fix: fix})
	}
	roomy, successions := r.withSuccessors(r.found, r.wave.Nodes)
	_, shortfall := placement.Evacuate(roomy, placement.RouteOf(roomy, r.leaving, r.pending).WithSuccessors(r.found.Ref, successions), r.s.MinFreePercent)
	r.wave.Blockers = append(r.wave.Blockers, shortfall.Blockers(r.first.String(), "Bring every broker up, free some disk, or give the pool larger volumes.")...)

	width = r.maxUnavailable.Nodes
	if allowed, fixed := r.request.Surge.Count(); fixed || r.request.Surge == upgrade.Never {
		if width = min(width, allowed/len(r.leaving)); width == 0 {
			block(upgrade.ReasonSurge, "a broker of a KafkaNodePool gives way to a new one, which surge does not allow", fmt.Sprintf("Set surge to auto, or to at least %d.", len(r.leaving)))
		}
	}
	spares := r.spareNodes(r.s.PoolWorkload(pool), r.s.Pod(pool.Namespace, r.first.Pod))
	if len(roomy.Brokers) == len(r.Brokers) {
		spares++ // the successor has its node already
	}
	if node.GetsNewMachine && r.request.Strategy == upgrade.StrategyEager {
		return max(1, width)
	}
	if spares == 0 {
		block(upgrade.ReasonNowhereToSchedule, fmt.Sprintf("1 more machine%s must arrive before %s is begun, for the broker that takes over from %s", r.where(), r.first.Node, r.first.Pod),
			"Add a node on which the broker's pod can be scheduled, or name a provider that replaces machines, with strategy: eager.")
	}
	if r.s.MachineAction == model.MachineExternal && r.nodes > spares {
		r.wave.Notes = append(r.wave.Notes, fmt.Sprintf("Each new broker of %s takes a spare node for good. Once those are used up, the next waits until an upgraded node comes back or a new machine arrives.", pool))
	}
	return max(1, min(width, spares))
}

// addSuccessions names the successors of a wave whose nodes are settled.
func (p *planner) addSuccessions(wave *model.Wave) {
	for _, found := range p.s.ClustersOn(wave.Nodes[0]) {
		_, successions := p.withSuccessors(found, wave.Nodes)
		wave.Successors = append(wave.Successors, successions...)
	}
	for i, succession := range wave.Successors {
		pool := p.s.NodePool(succession.Cluster.Namespace, succession.Pool)
		wave.Notes = append(wave.Notes, fmt.Sprintf("Each broker of %s hands its replicas to a new one and is removed for good. The pool ends with its %d replicas, under other node ids.",
			pool, pool.Spec.Replicas-len(p.s.PoolChanges[inventory.NameOf(pool)].Surplus())))
		apart := &model.Separation{Cluster: succession.Cluster, Brokers: true}
		for _, old := range slices.Sorted(maps.Keys(succession.NewIDs)) {
			wave.Blockers = append(wave.Blockers, checkListeners(p.s.Objects, pool, old, succession.NewIDs[old])...)
			apart.Pods = append(apart.Pods, pool.PodName(succession.NewIDs[old]))
		}
		if slices.ContainsFunc(wave.Nodes[0].Members, func(m model.Member) bool { return m.Pool == pool.Name && m.LacksAntiAffinity }) {
			wave.Successors[i].Separation = apart
		}
	}
}

// checkListeners blocks a successor that would lack the address or the port that its predecessor was given by id.
func checkListeners(o inventory.Objects, pool *inventory.NodePool, old, next int32) []upgrade.Blocker {
	kafka := o.KafkaOf(pool)
	if kafka == nil {
		return nil // that blocks already
	}
	var blockers []upgrade.Blocker
	for _, listener := range kafka.Spec.Kafka.Listeners {
		names := func(id int32) bool {
			return slices.ContainsFunc(listener.Configuration.Brokers, func(override inventory.BrokerOverride) bool { return override.Broker == id })
		}
		if names(old) && !names(next) {
			blockers = append(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonSurge, Subject: inventory.NameOf(kafka),
				Message: fmt.Sprintf("listener %s has settings for broker %d and none for its successor, broker %d, which clients might then not reach", listener.Name, old, next),
				Fix:     fmt.Sprintf("Add broker %d to the listener's configuration.brokers.", next),
			})
		}
	}
	return blockers
}
