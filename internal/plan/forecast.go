package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/upgrade"
)

// Pace is what an estimate assumes where the request does not say.
type Pace struct {
	// CopyRate is that at which one broker receives replicas.
	CopyRate upgrade.Rate `json:"copyRate"`
	// MachineTime is how long one node is out of service.
	MachineTime upgrade.Duration `json:"machineTime"`
}

// forecast plays the whole upgrade out, wave by wave, and writes down what happens.
type forecast struct {
	*planner
	decision *Decision
	// toAdd counts, by rack, the machines that the surge brokers lack.
	toAdd map[string]int
	// The rest is about the rack in work: what was borrowed for it, and each cluster's bequests.
	surges   []Surge
	bequests map[*Found][]Bequest
}

func (f *forecast) plain(nodes []NodeDecision) {
	if f.budget.OneRack {
		slices.SortStableFunc(nodes, func(a, b NodeDecision) int { return cmp.Compare(a.Rack, b.Rack) })
	}
	for len(nodes) > 0 {
		wave, size := upgrade.Wave{}, len(nodes)
		if f.budget.OneRack {
			wave.Rack = nodes[0].Rack
			size = len(slices.DeleteFunc(slices.Clone(nodes), func(node NodeDecision) bool { return node.Rack != wave.Rack }))
		}
		for _, node := range nodes[:size] {
			f.decision.Plain = append(f.decision.Plain, node.Target())
		}
		f.write(wave, nodes[:size], 0, 0)
		nodes = nodes[size:]
	}
}

// pool follows the order of the workflow: the canary, the plain nodes, and then each group.
func (f *forecast) pool(plain []NodeDecision, groups [][]NodeDecision) {
	total := len(plain) + len(slices.Concat(groups...))
	if canary := f.request.Canary; canary > 0 && canary < total && len(groups) > 0 {
		f.decision.Canary = &Canary{Plain: min(canary-1, len(plain))}
		slices.SortStableFunc(groups, func(a, b []NodeDecision) int {
			return falseFirst(!slices.ContainsFunc(a, NodeDecision.hasBroker), !slices.ContainsFunc(b, NodeDecision.hasBroker))
		})
	}
	for _, nodes := range groups {
		f.addGroup(nodes)
	}
	if canary := f.decision.Canary; canary != nil {
		f.plain(plain[:canary.Plain])
		plain, f.inCanary = plain[canary.Plain:], true
		for i := range groups {
			for len(groups[i]) > 0 && f.canaryLeft() > 0 {
				groups[i] = f.part(groups[i], min(maxPartSize, f.canaryLeft()))
			}
		}
		f.inCanary = false
		if waves := f.decision.Plan.Waves; len(waves[len(waves)-1].Nodes) == 0 {
			f.decision.Record(nil, []string{fmt.Sprintf("Before approval is asked, wave %d gives the canary its share of the replicas and leaders, which is an extra copy of %s. It then serves for %s.",
				len(waves), waves[len(waves)-1].Bytes, f.request.Settle)})
		}
	}
	f.plain(plain)
	for _, nodes := range groups {
		for len(nodes) > 0 {
			nodes = f.part(nodes, maxPartSize)
		}
	}
}

func (f *forecast) addGroup(nodes []NodeDecision) {
	var group Group
	for _, node := range nodes {
		group.Nodes = append(group.Nodes, node.Plan.Name)
		for _, found := range node.clusters {
			group.Clusters = appendNew(group.Clusters, found.Ref)
		}
	}
	f.decision.Groups, f.decision.Clusters = append(f.decision.Groups, group), append(f.decision.Clusters, group.Clusters...)
	if len(nodes) > maxPartSize {
		f.decision.PartSize = maxPartSize
	}
}

// part plays out at most so many of a group's nodes, rack by rack, and returns the others.
func (f *forecast) part(nodes []NodeDecision, most int) []NodeDecision {
	for f.remaining = nodes; len(f.remaining) > 0 && most > 0; {
		rack, queue := f.queue(nil)
		f.surges, f.bequests = nil, map[*Found][]Bequest{}
		for len(queue) > 0 && most > 0 {
			wave := f.compose(queue, most)
			wave.Rack, most = rack, most-len(wave.Nodes)
			f.play(wave)
			gone := func(node NodeDecision) bool {
				return slices.ContainsFunc(wave.Nodes, func(other NodeDecision) bool { return other.Plan.Name == node.Plan.Name })
			}
			queue, f.remaining = slices.DeleteFunc(queue, gone), slices.DeleteFunc(f.remaining, gone)
		}
		f.handBack(rack)
	}
	return f.remaining
}

func (f *forecast) canaryLeft() int { return max(0, f.request.Canary-len(f.decision.Plan.Nodes)) }

// play carries a wave out on the outlooks.
func (f *forecast) play(wave Wave) {
	f.decision.Record(wave.Blockers, wave.Notes)
	written := upgrade.Wave{Rack: wave.Rack}
	var clusters []*Found
	for _, node := range wave.Nodes {
		clusters = appendNew(clusters, node.clusters...)
	}
	var busiest int64
	for _, found := range clusters {
		ids := wave.Leaving(found.Ref)
		if len(ids) == 0 {
			continue
		}
		surge := surgeOf(wave.Surges, found.Ref)
		f.outlooks[found].Cluster, _ = f.withSuccessors(found, wave.Nodes)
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

func (f *forecast) addSurge(found *Found, surge Surge, like int32, first NodeDecision) {
	if surge.Brokers == 0 {
		return
	}
	seen := f.outlooks[found]
	seen.Cluster = seen.withBlanks(like, surge.Brokers)
	for i := range surge.Brokers {
		seen.Brokers[len(seen.Brokers)-surge.Brokers+i].Pod = surge.podAfter(seen.surged + i)
	}
	seen.surged += surge.Brokers
	f.surges, f.decision.Surges = append(f.surges, surge), append(f.decision.Surges, surge)
	if planned := first.planOf(found, like); planned != nil {
		planned.SurgeBrokers, planned.SurgeMachines = surge.Brokers, surge.Machines
	}
}

// empty moves the brokers' replicas off, replaces the brokers, and returns the bytes that each other broker received.
func (f *forecast) empty(found *Found, ids []int32, wave Wave) map[int32]int64 {
	seen := f.outlooks[found]
	// A cluster that places replicas itself also fills the empty broker first.
	placing := seen.Cluster
	placing.KeepsEmptyMembers = true
	route := RouteOf(placing, ids, seen.pending).Bequeathing(found.Ref, wave.Successions)
	moves, _ := Evacuate(seen.Cluster, route, f.s.MinFreePercent)
	var received map[int32]int64
	seen.Cluster, received = seen.after(moves)
	seen.pending = slices.DeleteFunc(seen.pending, func(id int32) bool { return slices.Contains(ids, id) })

	for _, node := range wave.Nodes {
		for _, member := range node.Moving() {
			if !member.Cluster.Is(found.Ref) {
				continue
			}
			bequest := Bequest{From: member.ID, Successor: &member.ID}
			if heir, named := route.Heirs[member.ID]; named {
				bequest.Heir = &heir
				if broker, _ := seen.Broker(heir); seen.KeepsEmptyMembers {
					node.planOf(found, member.ID).Heir = broker.Pod
				}
			}
			if member.ScalesAway() {
				bequest.Successor = nil
				seen.Brokers[slices.IndexFunc(seen.Brokers, func(b Broker) bool { return b.ID == member.ID })].Leaving = true
			}
			f.bequests[found] = append(f.bequests[found], bequest)
		}
	}
	return received
}

// after is the cluster once the moves are made, and the bytes that each broker received.
func (c Cluster) after(moves []Move) (Cluster, map[int32]int64) {
	targets := make(map[PartitionID][]int32, len(moves))
	for _, move := range moves {
		targets[move.PartitionID] = move.To
	}
	c.Partitions, c.Brokers, c.counts = slices.Clone(c.Partitions), slices.Clone(c.Brokers), c.replicaCounts()
	received, freed := map[int32]int64{}, map[int32]int64{}
	for i, partition := range c.Partitions {
		to, moved := targets[partition.PartitionID]
		if !moved {
			continue
		}
		for position, id := range to {
			if !slices.Contains(partition.Replicas, id) {
				received[id] += partition.Bytes
				c.counts[id]++
			}
			if was := partition.Replicas[position]; !slices.Contains(to, was) {
				freed[was] += partition.Bytes
				c.counts[was]--
			}
		}
		c.Partitions[i].Replicas = to
	}
	for i, broker := range c.Brokers {
		if disk := broker.Disk; disk != nil {
			c.Brokers[i].Disk = disk.after(received[broker.ID] - freed[broker.ID])
		}
	}
	return c, received
}

// planOf finds the plan's line for a broker. Its copies of the decision share it.
func (d NodeDecision) planOf(found *Found, id int32) *upgrade.BrokerPlan {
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

// handBack ends a rack. The layout is then the first one again, but for which broker holds which share.
func (f *forecast) handBack(rack string) {
	wave := upgrade.Wave{Rack: rack}
	var busiest int64
	for found, bequests := range f.bequests {
		homes := HomesOf(f.outlooks[found].Cluster, bequests)
		for _, bequest := range bequests {
			if home, moves := homes.With[bequest.From]; moves && (bequest.Heir == nil || *bequest.Heir != home) {
				_, bytes := found.State.Load(bequest.From)
				wave.Bytes, busiest = wave.Bytes+upgrade.Bytes(bytes), max(busiest, bytes)
			}
		}
		if len(homes.Given) == 0 {
			f.outlooks[found].Cluster, f.outlooks[found].surged = found.State, 0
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
		if f.s.MachineAction == MachineReplace {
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
func (f *forecast) write(wave upgrade.Wave, nodes []NodeDecision, busiest int64, settle upgrade.Duration) {
	plan := &f.decision.Plan
	atOnce := f.budget.Nodes
	if slices.ContainsFunc(nodes, func(node NodeDecision) bool { return len(node.Separations()) > 0 }) {
		atOnce = 1
		f.decision.Record(nil, []string{separationNote})
	}
	if len(nodes) > 1 && !slices.ContainsFunc(nodes[1:], func(node NodeDecision) bool { return f.budget.Admits(node.Target(), []Target{nodes[0].Target()}) }) {
		atOnce = 1
	}
	wave.AtOnce = min(len(nodes), atOnce)
	rounds := (len(nodes) + atOnce - 1) / atOnce
	copying := time.Duration(min(float64(busiest)/float64(max(1, f.rate())), float64(mostSeconds))) * time.Second
	wave.Estimate = upgrade.Duration(copying) + upgrade.Duration(rounds)*(f.s.Pace.MachineTime+settle)
	if len(nodes) > 0 {
		f.decision.Emptying += upgrade.Duration(copying)
	}
	for _, node := range nodes {
		wave.Nodes, plan.Nodes = append(wave.Nodes, node.Plan.Name), append(plan.Nodes, node.Plan)
		if node.Replaced {
			plan.Machines.Replacements++
		}
		if plan.PointOfNoReturn == "" {
			plan.PointOfNoReturn = node.pointOfNoReturn(len(plan.Waves) + 1)
		}
	}
	plan.Waves, plan.Bytes, plan.Estimate = append(plan.Waves, wave), plan.Bytes+wave.Bytes, plan.Estimate+wave.Estimate
}

func (f *forecast) rate() upgrade.Rate { return cmp.Or(f.request.Throttle, f.s.Pace.CopyRate) }

func (d NodeDecision) pointOfNoReturn(wave int) string {
	for _, member := range d.Members {
		found := d.clusters[slices.IndexFunc(d.clusters, func(f *Found) bool { return f.Ref.Is(member.Cluster) })]
		switch {
		case member.Fate == upgrade.FateKeep:
		case member.Moves() && !found.State.KeepsEmptyMembers:
			return fmt.Sprintf("in wave %d, when the cluster removes broker %d (%s) at the end of its decommission; each later broker has its own", wave, member.ID, member.Pod)
		default:
			return fmt.Sprintf("in wave %d, when the disk of %s is deleted; each later disk has its own", wave, member.Pod)
		}
	}
	if data := dataOf(d.losses); len(data) > 0 {
		return fmt.Sprintf("in wave %d, when the data of %s goes with node %s; each later loss has its own", wave, data[0].Workload, d.Plan.Name)
	}
	return ""
}

func (f *forecast) conclude() {
	plan := &f.decision.Plan
	plan.Assumes = fmt.Sprintf("%s for each machine", f.s.Pace.MachineTime)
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
		f.decision.Record(nil, []string{fmt.Sprintf("After %d node(s) the upgrade waits for approval.", canary)})
	}
}
