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
	"github.com/decant/decant/upgrade"
)

// forecast plays the whole upgrade out, wave by wave, and writes down what happens.
type forecast struct {
	*planner
	decision *model.Decision
	// toAdd counts, by rack, the machines that the surge brokers lack.
	toAdd map[string]int
	// The rest is about the rack in work: what was borrowed for it, and each cluster's bequests.
	surges       []model.Surge
	replacements map[*observed.DiscoveredCluster][]model.Replacement
}

func (f *forecast) nodesWithoutBrokers(nodes []model.NodeDecision) {
	if f.maxUnavailable.OneRack {
		slices.SortStableFunc(nodes, func(a, b model.NodeDecision) int { return cmp.Compare(a.Rack, b.Rack) })
	}
	for len(nodes) > 0 {
		wave, size := upgrade.Wave{}, len(nodes)
		if f.maxUnavailable.OneRack {
			wave.Rack = nodes[0].Rack
			size = len(slices.DeleteFunc(slices.Clone(nodes), func(node model.NodeDecision) bool { return node.Rack != wave.Rack }))
		}
		for _, node := range nodes[:size] {
			f.decision.WithoutBrokers = append(f.decision.WithoutBrokers, node.PoolNode())
		}
		f.write(wave, nodes[:size], 0, 0)
		nodes = nodes[size:]
	}
}

// pool follows the order of the workflow: the canary, the plain nodes, and then each group.
func (f *forecast) pool(plain []model.NodeDecision, groups [][]model.NodeDecision) {
	total := len(plain) + len(slices.Concat(groups...))
	if canary := f.request.Canary; canary > 0 && canary < total && len(groups) > 0 {
		f.decision.Canary = &model.Canary{WithoutBrokers: min(canary-1, len(plain))}
		slices.SortStableFunc(groups, func(a, b []model.NodeDecision) int {
			return lists.FalseFirst(!slices.ContainsFunc(a, hasBroker), !slices.ContainsFunc(b, hasBroker))
		})
	}
	for _, nodes := range groups {
		f.addGroup(nodes)
	}
	if canary := f.decision.Canary; canary != nil {
		f.nodesWithoutBrokers(plain[:canary.WithoutBrokers])
		plain, f.inCanary = plain[canary.WithoutBrokers:], true
		for i := range groups {
			for len(groups[i]) > 0 && f.canaryLeft() > 0 {
				groups[i] = f.part(groups[i], min(maxPartSize, f.canaryLeft()))
			}
		}
		f.inCanary = false
		if waves := f.decision.Plan.Waves; len(waves[len(waves)-1].Nodes) == 0 {
			f.decision.AddFindings(nil, []string{fmt.Sprintf("Before approval is asked, wave %d gives the canary its share of the replicas and leaders, which is an extra copy of %s. It then serves for %s.",
				len(waves), waves[len(waves)-1].Bytes, f.request.Settle)})
		}
	}
	f.nodesWithoutBrokers(plain)
	for _, nodes := range groups {
		for len(nodes) > 0 {
			nodes = f.part(nodes, maxPartSize)
		}
	}
}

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

// part plays out at most so many of a group's nodes, rack by rack, and returns the others.
func (f *forecast) part(nodes []model.NodeDecision, most int) []model.NodeDecision {
	for f.remaining = nodes; len(f.remaining) > 0 && most > 0; {
		rack, queue := f.queue(nil)
		f.surges, f.replacements = nil, map[*observed.DiscoveredCluster][]model.Replacement{}
		for len(queue) > 0 && most > 0 {
			wave := f.compose(queue, most)
			wave.Rack, most = rack, most-len(wave.Nodes)
			f.play(wave)
			gone := func(node model.NodeDecision) bool {
				return slices.ContainsFunc(wave.Nodes, func(other model.NodeDecision) bool { return other.Plan.Name == node.Plan.Name })
			}
			queue, f.remaining = slices.DeleteFunc(queue, gone), slices.DeleteFunc(f.remaining, gone)
		}
		f.restorePlacement(rack)
	}
	return f.remaining
}

func (f *forecast) canaryLeft() int { return max(0, f.request.Canary-len(f.decision.Plan.Nodes)) }

// play carries a wave out on the outlooks.
func (f *forecast) play(wave model.Wave) {
	f.decision.AddFindings(wave.Blockers, wave.Notes)
	written := upgrade.Wave{Rack: wave.Rack}
	var clusters []*observed.DiscoveredCluster
	for _, node := range wave.Nodes {
		clusters = lists.AppendNew(clusters, f.s.ClustersOn(node)...)
	}
	var busiest int64
	for _, found := range clusters {
		ids := wave.Leaving(found.Ref)
		if len(ids) == 0 {
			continue
		}
		surge := model.SurgeOf(wave.Surges, found.Ref)
		f.projected[found].Cluster, _ = f.withSuccessors(found, wave.Nodes)
		f.addSurge(found, surge, ids[0], wave.Nodes[0])
		written.SurgeBrokers += surge.Brokers
		for _, bytes := range f.empty(found, ids, wave) {
			written.Bytes, busiest = written.Bytes+upgrade.Bytes(bytes), max(busiest, bytes)
		}
	}
	for _, member := range wave.Nodes[0].Plan.Members() {
		if member.Fate == upgrade.FateRebuild {
			written.Bytes, busiest = written.Bytes+member.Bytes, max(busiest, int64(member.Bytes))
		}
	}
	f.write(written, wave.Nodes, busiest, *f.request.Settle)
}

func (f *forecast) addSurge(found *observed.DiscoveredCluster, surge model.Surge, like int32, first model.NodeDecision) {
	if surge.Brokers == 0 {
		return
	}
	seen := f.projected[found]
	seen.Cluster = seen.WithEmptyBrokers(like, surge.Brokers)
	for i := range surge.Brokers {
		seen.Brokers[len(seen.Brokers)-surge.Brokers+i].Pod = podAfter(surge, seen.surged+i)
	}
	seen.surged += surge.Brokers
	f.surges, f.decision.Surges = append(f.surges, surge), append(f.decision.Surges, surge)
	if planned := planOf(first, found, like); planned != nil {
		planned.SurgeBrokers, planned.SurgeMachines = surge.Brokers, surge.Machines
	}
}

// empty moves the brokers' replicas off, replaces the brokers, and returns the bytes that each other broker received.
func (f *forecast) empty(found *observed.DiscoveredCluster, ids []int32, wave model.Wave) map[int32]int64 {
	seen := f.projected[found]
	// A cluster that places replicas itself also fills the empty broker first.
	route := placement.RouteToEmptyBrokers(seen.Cluster, ids, seen.pending).WithSuccessors(found.Ref, wave.Successors)
	moves, _ := placement.Evacuate(seen.Cluster, route, f.s.MinFreePercent)
	var received map[int32]int64
	seen.Cluster, received = after(seen.Cluster, moves)
	seen.pending = slices.DeleteFunc(seen.pending, func(id int32) bool { return slices.Contains(ids, id) })

	for _, node := range wave.Nodes {
		for _, member := range node.MovingBrokers() {
			if !member.Cluster.Is(found.Ref) {
				continue
			}
			replacement := model.Replacement{From: member.ID, Successor: &member.ID}
			if target, named := route.Targets[member.ID]; named {
				replacement.Target = &target
				if broker, _ := seen.Broker(target); !seen.Rules().PlacesReplicas() {
					planOf(node, found, member.ID).Heir = broker.Pod
				}
			}
			if member.IsScaledDown() {
				replacement.Successor = nil
				seen.Brokers[slices.IndexFunc(seen.Brokers, func(b observed.Broker) bool { return b.ID == member.ID })].Leaving = true
			}
			f.replacements[found] = append(f.replacements[found], replacement)
		}
	}
	return received
}

// after is the cluster once the moves are made, and the bytes that each broker received.
func after(c observed.Cluster, moves []placement.Move) (observed.Cluster, map[int32]int64) {
	targets := make(map[observed.PartitionID][]int32, len(moves))
	for _, move := range moves {
		targets[move.PartitionID] = move.To
	}
	c.Partitions, c.Brokers, c.CachedReplicaCounts = slices.Clone(c.Partitions), slices.Clone(c.Brokers), c.ReplicaCounts()
	received, freed := map[int32]int64{}, map[int32]int64{}
	for i, partition := range c.Partitions {
		to, moved := targets[partition.PartitionID]
		if !moved {
			continue
		}
		for position, id := range to {
			if !slices.Contains(partition.Replicas, id) {
				received[id] += partition.Bytes
				c.CachedReplicaCounts[id]++
			}
			if was := partition.Replicas[position]; !slices.Contains(to, was) {
				freed[was] += partition.Bytes
				c.CachedReplicaCounts[was]--
			}
		}
		c.Partitions[i].Replicas = to
	}
	for i, broker := range c.Brokers {
		if disk := broker.Disk; disk != nil {
			c.Brokers[i].Disk = disk.AfterAdding(received[broker.ID] - freed[broker.ID])
		}
	}
	return c, received
}

// planOf finds the plan's line for a broker. Its copies of the decision share it.
func planOf(d model.NodeDecision, found *observed.DiscoveredCluster, id int32) *upgrade.BrokerPlan {
	lines := []*upgrade.BrokerPlan{d.Plan.Broker}
	for i := range d.Plan.Others {
		lines = append(lines, &d.Plan.Others[i])
	}
	for _, line := range lines {
		if line != nil && line.Cluster == found.Ref.String() && line.ID != nil && *line.ID == id {
			return line
		}
	}
	return nil
}

// restorePlacement ends a rack. The layout is then the first one again, but for which broker holds which share.
func (f *forecast) restorePlacement(rack string) {
	wave := upgrade.Wave{Rack: rack}
	var busiest int64
	for found, replaced := range f.replacements {
		homes := placement.FinalBrokersOf(f.projected[found].Cluster, replaced)
		for _, replacement := range replaced {
			if home, moves := homes.ByOldBroker[replacement.From]; moves && (replacement.Target == nil || *replacement.Target != home) {
				_, bytes := found.State.Load(replacement.From)
				wave.Bytes, busiest = wave.Bytes+upgrade.Bytes(bytes), max(busiest, bytes)
			}
		}
		if len(homes.Retired) == 0 {
			f.projected[found].Cluster, f.projected[found].surged = found.State, 0
		}
	}
	machines := &f.decision.Plan.Machines
	for _, surge := range f.surges {
		wave.SurgeBrokers += surge.Brokers
		machines.Surge, f.toAdd[rack] = max(machines.Surge, surge.Hosts), max(f.toAdd[rack], surge.Machines)
	}
	// A provider's machine is returned before the next rack. Those that a person must add are needed in every rack.
	machines.SurgeToAdd = 0
	for _, count := range f.toAdd {
		if f.s.MachineAction == model.MachineReplace {
			machines.SurgeToAdd = max(machines.SurgeToAdd, count)
		} else {
			machines.SurgeToAdd += count
		}
	}
	if wave.Bytes > 0 || wave.SurgeBrokers > 0 {
		f.write(wave, nil, busiest, 0)
	}
}

// write adds a wave to the plan. Its copying takes as long as its busiest receiver does.
func (f *forecast) write(wave upgrade.Wave, nodes []model.NodeDecision, busiest int64, settle upgrade.Duration) {
	plan := &f.decision.Plan
	atOnce := f.maxUnavailable.Nodes
	if slices.ContainsFunc(nodes, func(node model.NodeDecision) bool { return len(node.Separations()) > 0 }) {
		atOnce = 1
		f.decision.AddFindings(nil, []string{separationNote})
	}
	if len(nodes) > 1 && !slices.ContainsFunc(nodes[1:], func(node model.NodeDecision) bool {
		return f.maxUnavailable.Allows(node.PoolNode(), []model.PoolNode{nodes[0].PoolNode()})
	}) {
		atOnce = 1
	}
	wave.AtOnce = min(len(nodes), atOnce)
	rounds := (len(nodes) + atOnce - 1) / atOnce
	copying := time.Duration(min(float64(busiest)/float64(max(1, f.rate())), float64(progress.MaxSeconds))) * time.Second
	wave.Estimate = upgrade.Duration(copying) + upgrade.Duration(rounds)*(f.s.Estimates.MachineTime+settle)
	if len(nodes) > 0 {
		f.decision.MoveEstimate += upgrade.Duration(copying)
	}
	for _, node := range nodes {
		wave.Nodes, plan.Nodes = append(wave.Nodes, node.Plan.Name), append(plan.Nodes, node.Plan)
		if node.GetsNewMachine {
			plan.Machines.Replacements++
		}
		if plan.PointOfNoReturn == "" {
			plan.PointOfNoReturn = pointOfNoReturn(node, f.s, len(plan.Waves)+1)
		}
	}
	plan.Waves, plan.Bytes, plan.Estimate = append(plan.Waves, wave), plan.Bytes+wave.Bytes, plan.Estimate+wave.Estimate
}

func (f *forecast) rate() upgrade.Rate { return cmp.Or(f.request.Throttle, f.s.Estimates.CopyRate) }

func pointOfNoReturn(d model.NodeDecision, s observed.Snapshot, wave int) string {
	for _, member := range d.Members {
		found := s.ClusterOf(member.Cluster)
		switch {
		case member.DiskAction == upgrade.FateKeep:
		case member.MovesReplicas() && found.State.Rules().DecommissionRemovesBroker():
			return fmt.Sprintf("in wave %d, when the cluster removes broker %d (%s) at the end of its decommission; each later broker has its own", wave, member.ID, member.Pod)
		default:
			return fmt.Sprintf("in wave %d, when the disk of %s is deleted; each later disk has its own", wave, member.Pod)
		}
	}
	if data := drain.GroupByWorkload(d.Losses); len(data) > 0 {
		return fmt.Sprintf("in wave %d, when the data of %s goes with node %s; each later loss has its own", wave, data[0].Workload, d.Plan.Name)
	}
	return ""
}

func (f *forecast) conclude() {
	plan := &f.decision.Plan
	plan.Assumes = fmt.Sprintf("%s for each machine", f.s.Estimates.MachineTime)
	if plan.Bytes > 0 {
		plan.Assumes = fmt.Sprintf("%s for each broker, and %s", f.rate(), plan.Assumes)
	}
	if first := slices.IndexFunc(plan.Nodes, func(node upgrade.NodePlan) bool { return len(node.Members()) > 0 }); first >= 0 {
		plan.Fingerprint += fingerprintSeparator + plan.Nodes[first].Name
	}
	none := "none for any data, as no broker's disk is deleted"
	unpinned := func(node upgrade.NodePlan) bool {
		return slices.ContainsFunc(node.Members(), func(member upgrade.BrokerPlan) bool { return member.Fate == "" })
	}
	if f.request.Disk != upgrade.DiskKeep && slices.ContainsFunc(plan.Nodes, unpinned) {
		plan.PointOfNoReturn = cmp.Or(plan.PointOfNoReturn, "not known until the blockers have cleared; the disks of brokers and voters would then be deleted")
	}
	if plan.Machines.Replacements > 0 {
		none += "; a machine that has been removed stays so"
	}
	plan.PointOfNoReturn = cmp.Or(plan.PointOfNoReturn, none)
	if canary := f.request.Canary; canary > 0 && canary < len(plan.Nodes) {
		f.decision.AddFindings(nil, []string{fmt.Sprintf("After %d node(s) the upgrade waits for approval.", canary)})
	}
}
