package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// SuccessorInWrongRack finds the first successor that is not in the rack of the broker that it replaces. It returns the
// successor's id and a description of the problem, which is "" if every successor is in the right rack.
func SuccessorInWrongRack(successors model.Successors, cluster observed.Cluster) (id int32, problem string) {
	for _, old := range slices.Sorted(maps.Keys(successors.NewIDs)) {
		from, _ := cluster.Broker(old)
		if to, _ := cluster.Broker(successors.NewIDs[old]); to.Rack != from.Rack {
			return successors.NewIDs[old], fmt.Sprintf("the new broker started in rack %q, but it replaces broker %d in rack %q", to.Rack, old, from.Rack)
		}
	}
	return 0, ""
}

// withSuccessors returns the cluster's projected state after the successors of the nodes' brokers have joined, and
// those successors by workload.
func (p *planner) withSuccessors(cluster *observed.DiscoveredCluster, nodes []model.NodeDecision) (observed.Cluster, []model.Successors) {
	state := p.projected[cluster].Cluster
	var additions []model.Successors
	for _, node := range nodes {
		for _, member := range node.MembersWith(upgrade.FateReplace) {
			if !member.Cluster.Is(cluster.Ref) {
				continue
			}
			id, pod := workload.KindOf[workload.Replacer](p.snapshot.Kinds, member.Workload()).PlanSuccessor(p.snapshot, state, member)
			if _, joined := state.Broker(id); !joined {
				state = state.WithEmptyBrokers(member.ID, 1)
				empty := &state.Brokers[len(state.Brokers)-1]
				empty.ID, empty.Pod = id, pod
			}
			at := slices.IndexFunc(additions, func(other model.Successors) bool { return other.Workload() == member.Workload() })
			if at < 0 {
				at = len(additions)
				additions = append(additions, model.Successors{Cluster: cluster.Ref, Pool: member.Pool, PoolKind: member.PoolKind, NewIDs: map[int32]int32{}})
			}
			additions[at].NewIDs[member.ID] = id
		}
	}
	return state, additions
}

// decideSuccessors checks that the successors for the wave's first node have machines, and returns how many nodes the
// wave can have. A successor needs no temporary machine. It runs on the old node's replacement, or else on a free node,
// and then the upgraded node becomes the free one.
func (p surgePlanner) decideSuccessors() (width int) {
	node, pool := p.wave.Nodes[0], p.first.Workload()
	block := func(reason upgrade.Reason, message, fix string) {
		p.wave.Blockers = append(p.wave.Blockers, upgrade.Blocker{Reason: reason, Subject: pool.String(), Message: message, Fix: fix})
	}
	expanded, additions := p.withSuccessors(p.discovered, p.wave.Nodes)
	shortfall := p.shortfall(p.discovered, expanded, p.leaving, additions)
	const fix = "Start any broker that is down, free some disk space, or give the pool larger volumes."
	p.wave.Blockers = append(p.wave.Blockers, shortfall.Blockers(p.first.String(), fix)...)

	width = p.maxUnavailable.Nodes
	if allowed, fixed := p.request.Surge.Count(); fixed || p.request.Surge == upgrade.Never {
		width = min(width, allowed/len(p.leaving))
		if width == 0 {
			block(upgrade.ReasonSurge, "a broker of a "+pool.Kind+" is replaced by adding a new broker first, and the surge setting does not allow that",
				fmt.Sprintf("Set surge to auto, or to at least %d.", len(p.leaving)))
		}
	}
	pod := p.snapshot.Pod(pool.Namespace, p.first.Pod)
	freeNodes := p.countFreeNodes(p.snapshot.WorkloadOf(pod), pod)
	if len(expanded.Brokers) == len(p.Brokers) {
		freeNodes++ // the successor has already joined, so it has a node
	}
	if node.GetsNewMachine && p.request.Strategy == upgrade.StrategyEager {
		return max(1, width)
	}
	if freeNodes == 0 {
		block(upgrade.ReasonNowhereToSchedule,
			fmt.Sprintf("1 more machine%s is needed before %s can be upgraded, for the broker that replaces %s", p.inRackText(), p.first.Node, p.first.Pod),
			"Add a node on which the broker's pod can be scheduled, or name a provider that replaces machines, with strategy: eager.")
	}
	if p.snapshot.MachineAction == model.MachineExternal && p.nodesLeft > freeNodes {
		p.wave.Notes = append(p.wave.Notes, fmt.Sprintf("Each new broker of %s %s permanently takes a free node. When no free node is left, "+
			"the upgrade waits until an upgraded node comes back or a new machine arrives.", pool.Kind, pool))
	}
	return max(1, min(width, freeNodes))
}

// addSuccessors adds the successors to a wave whose nodes have been chosen.
func (p *planner) addSuccessors(wave *model.Wave) {
	for _, cluster := range p.snapshot.ClustersOn(wave.Nodes[0]) {
		_, additions := p.withSuccessors(cluster, wave.Nodes)
		wave.Successors = append(wave.Successors, additions...)
	}
	for i, addition := range wave.Successors {
		pods, note, blockers := workload.KindOf[workload.Replacer](p.snapshot.Kinds, addition.Workload()).CheckSuccessors(p.snapshot, addition)
		wave.Notes, wave.Blockers = append(wave.Notes, note), append(wave.Blockers, blockers...)
		if slices.ContainsFunc(wave.Nodes[0].Members, func(m model.Member) bool { return m.Pool == addition.Pool && m.LacksAntiAffinity }) {
			wave.Successors[i].Separation = &model.Separation{Cluster: addition.Cluster, Pods: pods, Brokers: true}
		}
	}
}
