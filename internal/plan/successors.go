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

// withSuccessors returns the cluster's state as it will be once the successors of the nodes' brokers have joined. It
// also returns those successors, grouped by workload. Only a broker with the disk action FateReplace gets a successor.
func (p *planner) withSuccessors(cluster *observed.DiscoveredCluster, nodes []model.NodeDecision) (observed.Cluster, []model.Successors) {
	state := p.projected[cluster].Cluster
	var byWorkload []model.Successors
	for _, node := range nodes {
		for _, member := range membersOf(cluster, node.MembersWith(upgrade.FateReplace)) {
			id, pod := workload.KindOf[workload.SuccessorScaler](p.snapshot.Kinds, member.Workload()).PlanSuccessor(p.snapshot, state, member)
			if _, joined := state.Broker(id); !joined {
				state = state.WithEmptyBrokers(member.ID, 1)
				empty := &state.Brokers[len(state.Brokers)-1]
				empty.ID, empty.Pod = id, pod
			}
			at := slices.IndexFunc(byWorkload, func(other model.Successors) bool { return other.Workload() == member.Workload() })
			if at < 0 {
				at = len(byWorkload)
				byWorkload = append(byWorkload, model.Successors{Cluster: cluster.Ref, Pool: member.Pool, PoolKind: member.PoolKind, NewIDs: map[int32]int32{}})
			}
			byWorkload[at].NewIDs[member.ID] = id
		}
	}
	return state, byWorkload
}

// limitWaveForSuccessors returns how many nodes the wave can have. It adds blockers to the wave if the first node's
// successors cannot be added, or could not take all the replicas.
//
// Unlike a surge broker, a successor stays, so no temporary machine is added for it. With the eager strategy, the
// successor runs on the machine that replaces the old node. Otherwise the successor takes a free node, and the old node
// becomes free once it has been upgraded.
func (p surgePlanner) limitWaveForSuccessors() (maxNodes int) {
	node, brokerWorkload := p.wave.Nodes[0], p.firstBroker.Workload()
	block := func(reason upgrade.Reason, message, fix string) {
		p.wave.Blockers = append(p.wave.Blockers, upgrade.Blocker{Reason: reason, Subject: brokerWorkload.String(), Message: message, Fix: fix})
	}
	withNewBrokers, byWorkload := p.withSuccessors(p.discovered, p.wave.Nodes)
	unmovable := p.replicasWithoutRoom(p.discovered, withNewBrokers, p.leaving, byWorkload)
	const fix = "Start any broker that is down, free some disk space, or give the brokers larger volumes."
	p.wave.Blockers = append(p.wave.Blockers, unmovable.Blockers(p.firstBroker.String(), fix)...)

	maxNodes = p.maxUnavailable.Nodes
	if allowed, isFixedCount := p.request.Surge.Count(); isFixedCount || p.request.Surge == upgrade.Never {
		maxNodes = min(maxNodes, allowed/len(p.leaving))
		if maxNodes == 0 {
			block(upgrade.ReasonSurge,
				"a broker of a "+brokerWorkload.Kind+" is replaced by adding a new broker first, and the surge setting does not allow that",
				fmt.Sprintf("Set surge to auto, or to at least %d.", len(p.leaving)))
		}
	}
	pod := p.snapshot.Pod(brokerWorkload.Namespace, p.firstBroker.Pod)
	freeNodes := p.surveyFreeNodes(p.snapshot.WorkloadOf(pod), pod)
	if len(withNewBrokers.Brokers) == len(p.Brokers) {
		freeNodes++ // the successor has already joined, so it has a node
	}
	if node.GetsNewMachine && p.request.Strategy == upgrade.StrategyEager {
		return max(1, maxNodes)
	}
	if freeNodes == 0 {
		block(upgrade.ReasonNowhereToSchedule,
			fmt.Sprintf("1 more machine%s is needed before %s can be upgraded, for the broker that replaces %s",
				p.inRackText(), p.firstBroker.Node, p.firstBroker.Pod),
			"Add a node on which the broker's pod can be scheduled, or set strategy: eager and use a provider that replaces machines.")
	}
	if p.snapshot.MachineAction == model.MachineExternal && p.nodesLeftInRack > freeNodes {
		p.wave.Notes = append(p.wave.Notes, fmt.Sprintf("Each new broker of %s %s permanently takes a free node. When no free node is left, "+
			"the upgrade waits until an upgraded node comes back or a new machine arrives.", brokerWorkload.Kind, brokerWorkload))
	}
	return max(1, min(maxNodes, freeNodes))
}

// addSuccessors adds the successors to a wave whose nodes have been chosen.
func (p *planner) addSuccessors(wave *model.Wave) {
	for _, cluster := range p.snapshot.ClustersOn(wave.Nodes[0]) {
		_, byWorkload := p.withSuccessors(cluster, wave.Nodes)
		wave.Successors = append(wave.Successors, byWorkload...)
	}
	for i, group := range wave.Successors {
		pods, note, blockers := workload.KindOf[workload.SuccessorScaler](p.snapshot.Kinds, group.Workload()).CheckSuccessors(p.snapshot, group)
		wave.Notes, wave.Blockers = append(wave.Notes, note), append(wave.Blockers, blockers...)
		if slices.ContainsFunc(wave.Nodes[0].Members, func(m model.Member) bool { return m.Pool == group.Pool && m.LacksAntiAffinity }) {
			wave.Successors[i].Separation = &model.Separation{Cluster: group.Cluster, Pods: pods, AvoidBrokers: true}
		}
	}
}
