package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// These tests carry out a whole upgrade on a model of a cluster, with the same decisions in the same order as a real
// run. They compare the final state with the initial state and with the plan.

// modelRun is an upgrade in progress. It does its own accounting, and shares no code with the forecast.
type modelRun struct {
	*plantest.World
	t *rapid.T
	// newIDs gives each replacement broker a new id.
	newIDs       bool
	nextID       int32
	assignments  map[observed.PartitionID]placement.TemporaryAssignment
	replacements []model.Replacement
	surges       []string
	waves        []string
	copied       int64
	// maxSurge is the largest number of surge brokers at one time. unrestored counts the partitions whose placement
	// could not be restored.
	maxSurge, unrestored int
}

// drawPool generates a cluster with racks of equal size and no partitions, and a request.
func drawPool(t *rapid.T) *modelRun {
	rackCount, perRack := rapid.IntRange(1, 3).Draw(t, "racks"), rapid.IntRange(1, 5).Draw(t, "brokers per rack")
	racks := make([]string, rackCount*perRack)
	for i := range racks {
		racks[i] = fmt.Sprint("rack-", i%rackCount)
	}
	r := &modelRun{World: plantest.NewWorld(racks...), t: t, nextID: 1000, newIDs: rapid.Bool().Draw(t, "new ids")}
	r.MachineAction = model.MachineReplace
	r.Request.MaxUnavailable = rapid.SampledFrom([]upgrade.Choice{"1", "2", "50%", upgrade.Rack}).Draw(t, "maxUnavailable")
	r.Request.Surge = rapid.SampledFrom([]upgrade.Choice{upgrade.Auto, upgrade.Never, "1", "2", "3"}).Draw(t, "surge")
	state := &r.Cluster.State
	state.Partitions = nil
	for i := range state.Brokers {
		state.Brokers[i].Disk = plantest.LargeDisk()
	}
	return r
}

// addTopic puts a partition on consecutive brokers from each start, and so on consecutive racks.
func (r *modelRun) addTopic(starts []int, bytes func() int64) {
	state := &r.Cluster.State
	factor := rapid.IntRange(1, min(3, len(state.Brokers))).Draw(r.t, "factor")
	for _, start := range starts {
		p := plantest.Partition(fmt.Sprint("t", len(state.Partitions)), bytes())
		for i := range factor {
			p.Replicas = append(p.Replicas, state.Brokers[(start+i)%len(state.Brokers)].ID)
		}
		state.Partitions = append(state.Partitions, p)
	}
}

func (r *modelRun) fillUnevenly() {
	for range rapid.IntRange(1, 4).Draw(r.t, "topics") {
		starts := rapid.SliceOfN(rapid.IntRange(0, len(r.Cluster.Pods)-1), 1, 8).Draw(r.t, "leaders")
		r.addTopic(starts, func() int64 { return rapid.Int64Range(1, 1000).Draw(r.t, "bytes") })
	}
}

func (r *modelRun) fillEvenly() {
	var starts []int
	for i := range r.Cluster.Pods {
		starts = append(starts, i)
	}
	for range rapid.IntRange(1, 3).Draw(r.t, "topics") {
		bytes := rapid.Int64Range(1, 1000).Draw(r.t, "bytes")
		r.addTopic(starts, func() int64 { return bytes })
	}
}

// run upgrades the pool. It aborts in the given wave, once its replicas have moved and before any disk is deleted.
func (r *modelRun) run(abortIn int) {
	remaining := model.RemainingNodes{Nodes: r.OldNodes()}
	remaining.MaxUnavailable = plan.MaxUnavailableOf(r.Request.MaxUnavailable, len(remaining.Nodes))
	r.Unfinished, r.assignments = sets.New(remaining.Nodes...), map[observed.PartitionID]placement.TemporaryAssignment{}
	for number := 1; len(remaining.Nodes) > 0; number++ {
		wave := plan.NextWave(r.Request, remaining, r.Snapshot)
		require.Empty(r.t, wave.Blockers, "the plan had none")
		require.NotEmpty(r.t, wave.Nodes)
		r.addSurge(model.SurgeOf(wave.Surges, r.Cluster.Ref).Brokers, wave.Rack)
		evacuation := placement.ChooseTargets(r.Cluster.State, wave.Leaving(r.Cluster.Ref), r.BrokersLeftToUpgrade(r.Cluster))
		r.evacuate(evacuation)
		if number == abortIn {
			r.endRack()
			return
		}
		names := ""
		for _, node := range wave.Nodes {
			require.Equal(r.t, wave.Rack, node.Rack)
			r.replace(node, evacuation)
			remaining.Nodes = slices.DeleteFunc(remaining.Nodes, func(name string) bool { return name == node.Plan.Name })
			names += " " + node.Plan.Name
		}
		r.waves = append(r.waves, names[1:])
		remaining.Rack = &wave.Rack
		if wave.EndsRack {
			remaining.Rack = nil
			r.endRack()
		}
	}
}

func (r *modelRun) addSurge(count int, rack string) {
	for range count {
		name := inventory.PodName(r.FirstStatefulSet(), *r.FirstStatefulSet().Spec.Replicas)
		*r.FirstStatefulSet().Spec.Replicas++
		r.AddNode("host-"+name, rack).Spec.Unschedulable = true // so that it does not count as free after its broker is removed
		r.AddBroker(r.Cluster, "broker", name, "host-"+name, r.nextID, rack).Disk = plantest.LargeDisk()
		r.nextID, r.surges = r.nextID+1, append(r.surges, name)
	}
	r.SetSurgeBrokers(len(r.surges))
	r.maxSurge = max(r.maxSurge, len(r.surges))
}

func (r *modelRun) evacuate(evacuation model.Evacuation) {
	moves, unmovable := placement.PlanEvacuation(r.Cluster.State, evacuation, r.MinFreePercent)
	require.Zero(r.t, unmovable)
	r.applyMoves(moves)
}

func (r *modelRun) applyMoves(moves []placement.Move) {
	for _, move := range moves {
		assignment, moved := r.assignments[move.PartitionID]
		if !moved {
			assignment.Original = move.From
		}
		r.assignments[move.PartitionID] = placement.TemporaryAssignment{Original: assignment.Original, From: move.From, To: move.To}
		i := slices.IndexFunc(r.Cluster.State.Partitions, func(p observed.Partition) bool { return p.PartitionID == move.PartitionID })
		for _, id := range move.To {
			if !slices.Contains(move.From, id) {
				r.copied += r.Cluster.State.Partitions[i].Bytes
			}
		}
	}
	r.Cluster.State = plantest.ApplyMoves(r.Cluster.State, moves)
}

func (r *modelRun) requireEmpty(id int32) {
	replicas, _ := r.Cluster.State.Load(id)
	require.Zero(r.t, replicas, "the disk of broker %d is deleted", id)
}

func (r *modelRun) replace(node model.NodeDecision, evacuation model.Evacuation) {
	member := node.Members[0]
	r.requireEmpty(member.ID)
	replacement := model.Replacement{OldID: member.ID, Rack: node.Rack, NewID: new(member.ID)}
	if target, hasTarget := evacuation.Targets[member.ID]; hasTarget {
		replacement.Target = &target
	}
	if r.newIDs {
		*replacement.NewID, r.nextID = r.nextID, r.nextID+1
		r.Cluster.State.Brokers[slices.Index(r.Cluster.Pods, member.Pod)].ID = *replacement.NewID
		r.Cluster.Identities[member.Pod] = observed.IdentityResult{Identity: observed.Identity{ClusterID: r.Cluster.Ref.ID, BrokerID: *replacement.NewID}}
	}
	r.replacements = append(r.replacements, replacement)
	delete(r.Unfinished, node.Plan.Name)
}

func (r *modelRun) endRack() {
	moves, unrestored := placement.Restore(r.Cluster.State, r.assignments, placement.FinalBrokersOf(r.Cluster.State, r.replacements), r.MinFreePercent)
	r.applyMoves(moves)
	r.unrestored += len(unrestored)

	slices.Reverse(r.surges)
	removal := plan.DecideSurgeRemoval(r.Snapshot, r.Cluster, workload.Surplus{Workload: r.WorkloadsIn(plantest.Namespace)[0], Pods: r.surges}, true)
	require.Len(r.t, removal.Members, len(r.surges), "%+v", removal)
	var evacuation model.Evacuation
	for _, member := range removal.Members {
		evacuation.Leaving = append(evacuation.Leaving, member.ID)
	}
	if len(unrestored) > 0 {
		r.evacuate(evacuation)
	}
	for _, member := range removal.Members {
		r.requireEmpty(member.ID)
		last := len(r.Cluster.Pods) - 1
		r.Cluster.Pods, r.Cluster.State.Brokers = r.Cluster.Pods[:last], r.Cluster.State.Brokers[:last]
		r.Pods, r.PVCs, r.Volumes = r.Pods[:last], r.PVCs[:last], r.Volumes[:last]
		*r.FirstStatefulSet().Spec.Replicas--
	}
	r.assignments, r.replacements, r.surges = map[observed.PartitionID]placement.TemporaryAssignment{}, nil, nil
	r.SetSurgeBrokers(0)
}

// replicasByBroker describes each broker by its rack and the position of each of its replicas, but not by its id.
func replicasByBroker(cluster observed.Cluster) []string {
	var all []string
	for _, broker := range cluster.Brokers {
		replicas := broker.Rack + ":"
		for _, p := range cluster.Partitions {
			if position := slices.Index(p.Replicas, broker.ID); position >= 0 {
				replicas += fmt.Sprintf(" %s#%d", p.Topic, position)
			}
		}
		all = append(all, replicas)
	}
	return all
}

// planOrSkip returns the plan, or discards the generated case if the plan is blocked. Only surge: never may block it.
func (r *modelRun) planOrSkip() upgrade.Plan {
	plan := r.Plan(r.OldNodes()...)
	if plan.Blocked() {
		require.Equal(r.t, upgrade.Never, r.Request.Surge, plan.Blockers)
		r.t.SkipNow()
	}
	return plan
}

func TestAPoolEndsAsBalancedAsItBegan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawPool(t)
		r.fillUnevenly()
		r.planOrSkip()
		before := r.Cluster.State
		before.Brokers = slices.Clone(before.Brokers)
		r.run(rapid.IntRange(0, 2*len(before.Brokers)).Draw(t, "abort in wave"))

		after := r.Cluster.State
		require.Len(t, after.Brokers, len(before.Brokers))
		improved := false
		for i, p := range after.Partitions {
			was, is := plantest.ReplicasPerRack(before, before.Partitions[i]), plantest.ReplicasPerRack(after, p)
			require.Len(t, sets.New(p.Replicas...), len(before.Partitions[i].Replicas))
			require.GreaterOrEqual(t, len(is), len(was))
			require.LessOrEqual(t, slices.Max(is), slices.Max(was))
			improved = improved || len(is) > len(was)
		}
		if !improved { // a partition that has gained a rack is not moved back
			require.Zero(t, r.unrestored)
			require.ElementsMatch(t, replicasByBroker(before), replicasByBroker(after))
		}
	})
}

func TestTheRunDoesWhatThePlanSaid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawPool(t)
		if rapid.Bool().Draw(t, "even") {
			r.fillEvenly()
		} else {
			r.fillUnevenly()
		}
		r.newIDs = false // ids break ties, and the plan cannot know the new ids
		plan := r.planOrSkip()
		r.run(0)
		require.Equal(t, slices.DeleteFunc(plantest.WavesOf(plan), func(nodes string) bool { return nodes == "" }), r.waves)
		require.Equal(t, plan.Machines.Surge, r.maxSurge)
		require.Equal(t, int64(plan.Bytes), r.copied)
	})
}

func TestEachByteMovesOnceUnlessItGoesToASurgeBroker(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawPool(t)
		r.fillEvenly()
		surge := rapid.IntRange(1, 3).Draw(t, "surge brokers")
		r.Request.Surge = upgrade.Choice(fmt.Sprint(surge))
		plan := r.planOrSkip()
		perRack, stored := 0, int64(0)
		for _, broker := range r.Cluster.State.Brokers {
			_, bytes := r.Cluster.State.Load(broker.ID)
			stored += bytes
			if broker.Rack == "rack-0" {
				perRack++
			}
		}
		r.run(0)
		require.Equal(t, stored*int64(perRack+min(surge, perRack)), r.copied*int64(perRack))
		require.Equal(t, int64(plan.Bytes), r.copied)
		require.Len(t, r.waves, len(r.Cluster.Pods)/perRack*((perRack+surge-1)/surge))
	})
}
