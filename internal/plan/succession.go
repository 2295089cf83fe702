package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// SuccessorInWrongRack finds the first successor that is not in its predecessor's rack, and words that. The words are "" if there is none.
func SuccessorInWrongRack(s model.Successors, cluster observed.Cluster) (id int32, how string) {
	for _, old := range slices.Sorted(maps.Keys(s.NewIDs)) {
		from, _ := cluster.Broker(old)
		if to, _ := cluster.Broker(s.NewIDs[old]); to.Rack != from.Rack {
			return s.NewIDs[old], fmt.Sprintf("it came up in rack %q, and is to take over from broker %d in rack %q", to.Rack, old, from.Rack)
		}
	}
	return 0, ""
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
			id, pod := workload.KindOf[workload.Replacer](p.s.Kinds, member.Workload()).PlanSuccessor(p.s, cluster, member)
			if _, joined := cluster.Broker(id); !joined {
				cluster = cluster.WithEmptyBrokers(member.ID, 1)
				blank := &cluster.Brokers[len(cluster.Brokers)-1]
				blank.ID, blank.Pod = id, pod
			}
			at := slices.IndexFunc(successions, func(s model.Successors) bool { return s.Workload() == member.Workload() })
			if at < 0 {
				at, successions = len(successions), append(successions, model.Successors{Cluster: found.Ref, Pool: member.Pool, PoolKind: member.PoolKind, NewIDs: map[int32]int32{}})
			}
			successions[at].NewIDs[member.ID] = id
		}
	}
	return cluster, successions
}

// decideSuccessors finds machines for the successors of the wave's first node, and returns how many nodes there are machines for.
// None is borrowed: a successor takes the node's own replacement, or a spare whose place the upgraded node then takes.
func (r surgePlanner) decideSuccessors() (width int) {
	node, pool := r.wave.Nodes[0], r.first.Workload()
	block := func(reason upgrade.Reason, message, fix string) {
		r.wave.Blockers = append(r.wave.Blockers, upgrade.Blocker{Reason: reason, Subject: pool.String(), Message: message, Fix: fix})
	}
	roomy, successions := r.withSuccessors(r.found, r.wave.Nodes)
	_, shortfall := placement.Evacuate(roomy, placement.RouteOf(roomy, r.leaving, r.pending).WithSuccessors(r.found.Ref, successions), r.s.MinFreePercent)
	r.wave.Blockers = append(r.wave.Blockers, shortfall.Blockers(r.first.String(), "Bring every broker up, free some disk, or give the pool larger volumes.")...)

	width = r.maxUnavailable.Nodes
	if allowed, fixed := r.request.Surge.Count(); fixed || r.request.Surge == upgrade.Never {
		if width = min(width, allowed/len(r.leaving)); width == 0 {
			block(upgrade.ReasonSurge, "a broker of a "+pool.Kind+" gives way to a new one, which surge does not allow", fmt.Sprintf("Set surge to auto, or to at least %d.", len(r.leaving)))
		}
	}
	pod := r.s.Pod(pool.Namespace, r.first.Pod)
	spares := r.spareNodes(r.s.WorkloadOf(pod), pod)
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
		r.wave.Notes = append(r.wave.Notes, fmt.Sprintf("Each new broker of %s %s takes a spare node for good. Once those are used up, the next waits until an upgraded node comes back or a new machine arrives.", pool.Kind, pool))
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
		pods, note, blockers := workload.KindOf[workload.Replacer](p.s.Kinds, succession.Workload()).CheckSuccessors(p.s, succession)
		wave.Notes, wave.Blockers = append(wave.Notes, note), append(wave.Blockers, blockers...)
		if slices.ContainsFunc(wave.Nodes[0].Members, func(m model.Member) bool { return m.Pool == succession.Pool && m.LacksAntiAffinity }) {
			wave.Successors[i].Separation = &model.Separation{Cluster: succession.Cluster, Pods: pods, Brokers: true}
		}
	}
}
