package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// forecast simulates the whole upgrade wave by wave, and records the waves, bytes, machines and time in the plan.
type forecast struct {
	*planner
	decision *model.Decision
	// machinesToAdd maps each rack to the number of machines that must be added for its surge brokers.
	machinesToAdd map[string]int
	// surges and replacements are the surge brokers and the replacement brokers of the rack, or the chain of racks, in progress.
	surges       []model.Surge
	replacements map[*observed.DiscoveredCluster][]model.Replacement
	// rackChanges are the nodes that have a RackChange. firstOfChain is the machine with which the latest chain began.
	rackChanges  []model.NodeDecision
	firstOfChain model.Machine
}

// addNodesWithoutBrokers adds the nodes as one wave, or as one wave for each rack under maxUnavailable: rack.
func (f *forecast) addNodesWithoutBrokers(nodes []model.NodeDecision) {
	if f.maxUnavailable.OneRack {
		slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int { return cmp.Compare(a.Rack, b.Rack) })
	}
	for len(nodes) > 0 {
		wave, size := upgrade.Wave{}, len(nodes)
		if f.maxUnavailable.OneRack {
			wave.Rack = nodes[0].Rack
			size = len(lists.Filter(nodes, func(node model.NodeDecision) bool { return node.Rack == wave.Rack }))
		}
		f.decision.WithoutBrokers = append(f.decision.WithoutBrokers, lists.Map(nodes[:size], model.NodeDecision.PoolNode)...)
		f.appendWave(wave, nodes[:size], 0, 0)
		nodes = nodes[size:]
	}
}

// addAllNodes adds the waves in the workflow's order: the canary, the nodes without brokers, and then each group of
// clusters.
func (f *forecast) addAllNodes(withoutBrokers []model.NodeDecision, groups [][]model.NodeDecision) {
	total := len(withoutBrokers) + len(slices.Concat(groups...))
	if canary := f.request.Canary; canary > 0 && canary < total && len(groups) > 0 {
		f.decision.Canary = &model.Canary{WithoutBrokers: min(canary-1, len(withoutBrokers))}
		slices.SortStableFunc(groups, func(a, b []model.NodeDecision) int {
			return lists.FalseFirst(!slices.ContainsFunc(a, hasBroker), !slices.ContainsFunc(b, hasBroker))
		})
	}
	for _, nodes := range groups {
		f.addGroup(nodes)
	}
	if canary := f.decision.Canary; canary != nil {
		f.addNodesWithoutBrokers(withoutBrokers[:canary.WithoutBrokers])
		withoutBrokers, f.inCanary = withoutBrokers[canary.WithoutBrokers:], true
		for i := range groups {
			for len(groups[i]) > 0 && f.canaryNodesLeft() > 0 {
				groups[i] = f.addPart(groups[i], min(maxPartSize, f.canaryNodesLeft()))
			}
		}
		f.inCanary = false
		if waves := f.decision.Plan.Waves; len(waves[len(waves)-1].Nodes) == 0 {
			f.decision.AddFindings(nil, []string{fmt.Sprintf("Wave %d moves replicas and leaders back to the canary, which copies an extra %s. "+
				"The canary then serves for %s before the upgrade asks for approval.",
				len(waves), waves[len(waves)-1].Bytes, f.request.Settle)})
		}
	}
	f.addNodesWithoutBrokers(withoutBrokers)
	for _, nodes := range groups {
		for len(nodes) > 0 {
			nodes = f.addPart(nodes, maxPartSize)
		}
	}
}

// addGroup records a group's nodes and clusters in the decision. addPart adds the group's waves.
func (f *forecast) addGroup(nodes []model.NodeDecision) {
	var group model.Group
	for _, node := range nodes {
		group.Nodes = append(group.Nodes, node.Plan.Name)
		group.Clusters = lists.AppendNew(group.Clusters, node.Clusters...)
	}
	f.decision.Groups, f.decision.Clusters = append(f.decision.Groups, group), append(f.decision.Clusters, group.Clusters...)
	if len(nodes) > maxPartSize {
		f.decision.PartSize = maxPartSize
	}
}

// addPart adds the waves for at most maxNodes of a group's nodes, rack by rack, and returns the group's other nodes.
// One child workflow upgrades each such part of a group (see maxPartSize).
func (f *forecast) addPart(nodes []model.NodeDecision, maxNodes int) []model.NodeDecision {
	for f.remaining = nodes; len(f.remaining) > 0 && maxNodes > 0; {
		var current *string
		if f.chain.IsOpen() {
			current = new(f.chain.LastLink().To)
		} else {
			f.surges, f.replacements = nil, map[*observed.DiscoveredCluster][]model.Replacement{}
		}
		rack, queue := f.nextRack(current)
		for len(queue) > 0 && maxNodes > 0 {
			wave := f.composeWave(queue, maxNodes)
			wave.Rack, maxNodes = rack, maxNodes-len(wave.Nodes)
			f.simulateWave(wave)
			inWave := func(node model.NodeDecision) bool {
				return slices.ContainsFunc(wave.Nodes, func(other model.NodeDecision) bool { return other.Plan.Name == node.Plan.Name })
			}
			queue, f.remaining = slices.DeleteFunc(queue, inWave), slices.DeleteFunc(f.remaining, inWave)
		}
		if f.chain.IsOpen() && f.chain.LastLink().To != rack {
			continue
		}
		if f.chain.HasBegun() {
			f.decision.AddFindings(nil, []string{chainNote(f.chain)})
			rack, f.chain, f.decision.HasChain = f.chain.FirstRack(), model.Chain{}, true
		}
		f.addRestoreWave(rack)
	}
	return f.remaining
}

func (f *forecast) canaryNodesLeft() int { return max(0, f.request.Canary-len(f.decision.Plan.Nodes)) }

// simulateWave applies a wave to the projected state of its clusters, and adds the wave to the plan.
func (f *forecast) simulateWave(wave model.Wave) {
	f.decision.AddFindings(wave.Blockers, wave.Notes)
	planned := upgrade.Wave{Rack: wave.Rack}
	var clusters []*observed.DiscoveredCluster
	for _, node := range wave.Nodes {
		clusters = lists.AppendNew(clusters, f.snapshot.ClustersOn(node)...)
	}
	var maxReceived int64
	for _, cluster := range clusters {
		leaving := wave.Leaving(cluster.Ref)
		if len(leaving) == 0 {
			continue
		}
		surge := model.SurgeOf(wave.Surges, cluster.Ref)
		f.projected[cluster].Cluster, _ = f.withSuccessors(cluster, wave.Nodes)
		f.addSurge(cluster, surge, leaving[0], wave.Nodes[0])
		planned.SurgeBrokers += surge.Brokers
		for _, bytes := range f.simulateEmptying(cluster, leaving, wave) {
			planned.Bytes, maxReceived = planned.Bytes+upgrade.Bytes(bytes), max(maxReceived, bytes)
		}
	}
	for _, member := range wave.Nodes[0].Plan.Members() {
		if member.Fate == upgrade.FateRebuild {
			planned.Bytes, maxReceived = planned.Bytes+member.Bytes, max(maxReceived, int64(member.Bytes))
		}
	}
	if wave.Nodes[0].RackChange != nil {
		f.simulateRackChange(&wave.Nodes[0])
	}
	f.chain = f.chain.With(wave.Nodes, nil)
	f.appendWave(planned, wave.Nodes, maxReceived, *f.request.Settle)
}

// simulateRackChange puts the replacement of a node's broker into its new rack, in the projected state and in the plan.
func (f *forecast) simulateRackChange(node *model.NodeDecision) {
	member, change := node.Members[0], node.RackChange
	projected := f.projected[f.snapshot.ClusterOf(member.Cluster)]
	projected.Brokers[slices.IndexFunc(projected.Brokers, func(b observed.Broker) bool { return b.ID == member.ID })].Rack = change.To
	if f.chain.HasBegun() { // the machine that the chain added in this rack takes the node's place
		node.Plan.Steps = slices.DeleteFunc(slices.Clone(node.Plan.Steps), func(step upgrade.Step) bool { return step == upgrade.StepAddMachine })
	} else {
		f.firstOfChain = node.Machine
	}
	if change.EndsChain {
		change.Like = f.firstOfChain // the rehearsal needs this, because that machine's replacement does not exist yet
	}
	f.rackChanges = append(f.rackChanges, *node)
}

// addSurge adds the surge brokers to the projected state and to the plan. They start empty, with the rack and the
// capacity of the broker whose id is templateID.
func (f *forecast) addSurge(cluster *observed.DiscoveredCluster, surge model.Surge, templateID int32, firstNode model.NodeDecision) {
	if surge.Brokers == 0 {
		return
	}
	projected := f.projected[cluster]
	projected.Cluster = projected.WithEmptyBrokers(templateID, surge.Brokers)
	for i := range surge.Brokers {
		projected.Brokers[len(projected.Brokers)-surge.Brokers+i].Pod = surgePodName(surge, projected.surgeCount+i)
	}
	projected.surgeCount += surge.Brokers
	f.surges, f.decision.Surges = append(f.surges, surge), append(f.decision.Surges, surge)
	if brokerPlan := brokerPlanOf(firstNode, cluster, templateID); brokerPlan != nil {
		brokerPlan.SurgeBrokers, brokerPlan.SurgeMachines = surge.Brokers, surge.MachinesToAdd
	}
}

// simulateEmptying moves the replicas off the leaving brokers in the projected state, and records their replacements.
// It returns the bytes that each other broker received.
func (f *forecast) simulateEmptying(cluster *observed.DiscoveredCluster, leaving []int32, wave model.Wave) map[int32]int64 {
	projected := f.projected[cluster]
	// Assume that the replicas go to the empty brokers. That assumption also suits a cluster that chooses the targets
	// itself, because such a cluster fills its emptiest broker first.
	evacuation := placement.ChooseEmptyTargets(projected.Cluster, leaving, projected.brokersToUpgrade).WithSuccessors(cluster.Ref, wave.Successors)
	moves, _ := placement.PlanEvacuation(projected.Cluster, evacuation, f.snapshot.MinFreePercent)
	var received map[int32]int64
	projected.Cluster, received = applyMoves(projected.Cluster, moves)
	projected.brokersToUpgrade = slices.DeleteFunc(projected.brokersToUpgrade, func(id int32) bool { return slices.Contains(leaving, id) })

	for _, node := range wave.Nodes {
		for _, member := range membersOf(cluster, node.MovingBrokers()) {
			replacement := model.Replacement{OldID: member.ID, Rack: node.Rack, NewID: &member.ID}
			if target, hasTarget := evacuation.Targets[member.ID]; hasTarget {
				replacement.Target = &target
				if broker, _ := projected.Broker(target); !projected.Rules().PlacesReplicas() {
					brokerPlanOf(node, cluster, member.ID).Heir = broker.Pod
				}
			}
			if member.WillBeScaledDown() {
				replacement.NewID = nil
				projected.Brokers[slices.IndexFunc(projected.Brokers, func(b observed.Broker) bool { return b.ID == member.ID })].Leaving = true
			}
			f.replacements[cluster] = append(f.replacements[cluster], replacement)
		}
	}
	return received
}

// applyMoves returns the cluster's state after the moves, and the bytes that each broker received.
func applyMoves(state observed.Cluster, moves []placement.Move) (observed.Cluster, map[int32]int64) {
	targets := make(map[observed.PartitionID][]int32, len(moves))
	for _, move := range moves {
		targets[move.PartitionID] = move.To
	}
	state.Partitions, state.Brokers, state.CachedReplicaCounts = slices.Clone(state.Partitions), slices.Clone(state.Brokers), state.ReplicaCounts()
	received, freed := map[int32]int64{}, map[int32]int64{}
	for i, partition := range state.Partitions {
		to, moved := targets[partition.PartitionID]
		if !moved {
			continue
		}
		for position, id := range to {
			if !slices.Contains(partition.Replicas, id) {
				received[id] += partition.Bytes
				state.CachedReplicaCounts[id]++
			}
			if from := partition.Replicas[position]; !slices.Contains(to, from) {
				freed[from] += partition.Bytes
				state.CachedReplicaCounts[from]--
			}
		}
		state.Partitions[i].Replicas = to
	}
	for i, broker := range state.Brokers {
		if disk := broker.Disk; disk != nil {
			state.Brokers[i].Disk = disk.AfterAdding(received[broker.ID] - freed[broker.ID])
		}
	}
	return state, received
}

// brokerPlanOf returns the plan's entry for a broker, or nil. All copies of the node's decision share that entry, so
// the caller can change the plan through the pointer.
func brokerPlanOf(node model.NodeDecision, cluster *observed.DiscoveredCluster, id int32) *upgrade.BrokerPlan {
	brokerPlans := []*upgrade.BrokerPlan{node.Plan.Broker}
	for i := range node.Plan.Others {
		brokerPlans = append(brokerPlans, &node.Plan.Others[i])
	}
	brokerPlan, _ := lists.Find(brokerPlans, func(b *upgrade.BrokerPlan) bool {
		return b != nil && b.Cluster == cluster.Ref.String() && b.ID != nil && *b.ID == id
	})
	return brokerPlan
}

// addRestoreWave adds a rack's last wave, which restores replica placement and removes the surge brokers. After that
// wave the replicas are placed as they were originally, except that brokers may have swapped their sets of replicas.
func (f *forecast) addRestoreWave(rack string) {
	wave := upgrade.Wave{Rack: rack}
	var maxReceived int64
	for cluster, replaced := range f.replacements {
		final := placement.FinalBrokersOf(f.projected[cluster].Cluster, replaced)
		for _, replacement := range replaced {
			finalBroker, hasFinalBroker := final.ByOldBroker[replacement.OldID]
			if hasFinalBroker && (replacement.Target == nil || *replacement.Target != finalBroker) {
				_, bytes := cluster.State.Load(replacement.OldID)
				wave.Bytes, maxReceived = wave.Bytes+upgrade.Bytes(bytes), max(maxReceived, bytes)
			}
		}
		if len(final.Retired) == 0 {
			f.projected[cluster].Cluster, f.projected[cluster].surgeCount = cluster.State, 0
		}
	}
	machines := &f.decision.Plan.Machines
	for _, surge := range f.surges {
		wave.SurgeBrokers += surge.Brokers
		machines.Surge, f.machinesToAdd[rack] = max(machines.Surge, surge.MachinesNeeded), max(f.machinesToAdd[rack], surge.MachinesToAdd)
	}
	// A provider removes its surge machines after each rack, so only the largest count matters. If a person adds the
	// machines, every rack needs its own, so the counts add up.
	machines.SurgeToAdd = 0
	for _, count := range f.machinesToAdd {
		if f.snapshot.MachineAction == model.MachineReplace {
			machines.SurgeToAdd = max(machines.SurgeToAdd, count)
		} else {
			machines.SurgeToAdd += count
		}
	}
	if wave.Bytes > 0 || wave.SurgeBrokers > 0 {
		f.appendWave(wave, nil, maxReceived, 0)
	}
}

// appendWave adds a wave to the plan, and estimates its duration. maxReceived is the largest number of bytes that any
// one broker receives, and determines how long the copying takes.
func (f *forecast) appendWave(wave upgrade.Wave, nodes []model.NodeDecision, maxReceived int64, settle upgrade.Duration) {
	plan := &f.decision.Plan
	atOnce := f.maxUnavailable.Nodes
	if slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return len(node.Separations()) > 0 }) {
		atOnce = 1
		f.decision.AddFindings(nil, []string{separationNote})
	}
	mayGoWithFirst := func(node model.NodeDecision) bool {
		return f.maxUnavailable.Allows(node.PoolNode(), []model.PoolNode{nodes[0].PoolNode()})
	}
	if len(nodes) > 1 && !slices.ContainsFunc(nodes[1:], mayGoWithFirst) {
		atOnce = 1
	}
	wave.AtOnce, wave.BytesPerBroker = min(len(nodes), atOnce), upgrade.Bytes(maxReceived)
	rounds := (len(nodes) + atOnce - 1) / atOnce
	copyTime := time.Duration(min(float64(maxReceived)/float64(max(1, f.copyRate())), float64(progress.MaxSeconds))) * time.Second
	wave.Estimate = upgrade.Duration(copyTime) + upgrade.Duration(rounds)*(f.snapshot.Estimates.MachineTime+settle)
	if len(nodes) > 0 {
		f.decision.MoveEstimate += upgrade.Duration(copyTime)
	}
	for _, node := range nodes {
		wave.Nodes, plan.Nodes = append(wave.Nodes, node.Plan.Name), append(plan.Nodes, node.Plan)
		if node.GetsNewMachine {
			plan.Machines.Replacements++
		}
		if plan.PointOfNoReturn == "" {
			plan.PointOfNoReturn = pointOfNoReturn(node, f.snapshot, len(plan.Waves)+1)
		}
	}
	plan.Waves, plan.Bytes, plan.Estimate = append(plan.Waves, wave), plan.Bytes+wave.Bytes, plan.Estimate+wave.Estimate
}

func (f *forecast) copyRate() upgrade.Rate {
	if f.request.Throttle > 0 {
		return f.request.Throttle
	}
	return f.snapshot.Estimates.CopyRate
}

// pointOfNoReturn describes the first step on the node that an abort cannot undo, or returns "" if there is none.
func pointOfNoReturn(node model.NodeDecision, snapshot observed.Snapshot, wave int) string {
	for _, member := range node.Members {
		cluster := snapshot.ClusterOf(member.Cluster)
		switch {
		case member.DiskAction == upgrade.FateKeep:
		case member.MovesReplicas() && cluster.State.Rules().DecommissionRemovesBroker():
			return fmt.Sprintf("in wave %d, when the cluster removes broker %d (%s) at the end of its decommission, "+
				"and again for each later broker", wave, member.ID, member.Pod)
		default:
			return fmt.Sprintf("in wave %d, when the disk of %s is deleted, and again for each later disk", wave, member.Pod)
		}
	}
	if data := drain.GroupByWorkload(node.Losses); len(data) > 0 {
		return fmt.Sprintf("in wave %d, when the data of %s is lost with node %s, and again for each later loss", wave, data[0].Workload, node.Plan.Name)
	}
	return ""
}

// summarize fills in the fields that describe the plan as a whole.
func (f *forecast) summarize() {
	plan := &f.decision.Plan
	plan.AssumedCopyRate, plan.AssumedMachineTime = upgrade.Bytes(f.copyRate()), f.snapshot.Estimates.MachineTime
	plan.Assumes = fmt.Sprintf("%s for each machine", f.snapshot.Estimates.MachineTime)
	if plan.Bytes > 0 {
		plan.Assumes = fmt.Sprintf("%s for each broker, and %s", f.copyRate(), plan.Assumes)
	}
	if first, found := lists.Find(plan.Nodes, func(node upgrade.NodePlan) bool { return len(node.Members()) > 0 }); found {
		plan.Fingerprint += fingerprintSeparator + first.Name
	}
	hasUndecidedMember := func(node upgrade.NodePlan) bool {
		return slices.ContainsFunc(node.Members(), func(member upgrade.BrokerPlan) bool { return member.Fate == "" })
	}
	if f.request.Disk != upgrade.DiskKeep && slices.ContainsFunc(plan.Nodes, hasUndecidedMember) {
		plan.PointOfNoReturn = cmp.Or(plan.PointOfNoReturn,
			"unknown until the blockers have cleared; the disks of brokers and voters would then be deleted")
	}
	none := "none, because no broker's disk is deleted"
	if plan.Machines.Replacements > 0 {
		none += ", but an abort does not bring back a terminated machine"
	}
	plan.PointOfNoReturn = cmp.Or(plan.PointOfNoReturn, none)
	if canary := f.request.Canary; canary > 0 && canary < len(plan.Nodes) {
		f.decision.AddFindings(nil, []string{"The upgrade waits for approval after " + wording.Count(canary, "node") + "."})
	}
}
