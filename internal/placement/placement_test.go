package placement_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
)

func TestEvacuatingBroker0(t *testing.T) {
	dead, leaving, noDiskReport := plantest.Broker(3, "a", 900), plantest.Broker(3, "a", 900), plantest.Broker(3, "a", 900)
	dead.Alive, leaving.Leaving, noDiskReport.Disk = false, true, nil
	orders := []string{"orders"}
	for name, c := range map[string]struct {
		others    []observed.Broker
		want      []int32
		unmovable placement.UnmovableTopics
	}{
		"nowhere to go":                   {unmovable: placement.UnmovableTopics{TooFewBrokers: orders}},
		"the other broker is dead":        {others: []observed.Broker{dead}, unmovable: placement.UnmovableTopics{TooFewBrokers: orders}},
		"the other broker is leaving too": {others: []observed.Broker{leaving}, unmovable: placement.UnmovableTopics{TooFewBrokers: orders}},
		"only another rack has room":      {others: []observed.Broker{plantest.Broker(3, "b", 900)}, unmovable: placement.UnmovableTopics{NoSuitableRack: orders}},
		"free disk is unknown":            {others: []observed.Broker{noDiskReport}, unmovable: placement.UnmovableTopics{NoFreeDisk: orders}},
		"one byte short of the reserve":   {others: []observed.Broker{plantest.Broker(3, "a", 199)}, unmovable: placement.UnmovableTopics{NoFreeDisk: orders}},
		"just enough disk":                {others: []observed.Broker{plantest.Broker(3, "a", 200)}, want: []int32{1, 3, 2}},
		"its own rack has room":           {others: []observed.Broker{plantest.Broker(3, "b", 900), plantest.Broker(4, "a", 900)}, want: []int32{1, 4, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := observed.Cluster{
				Brokers:    append([]observed.Broker{plantest.Broker(0, "a", 900), plantest.Broker(1, "b", 900), plantest.Broker(2, "c", 900)}, c.others...),
				Partitions: []observed.Partition{plantest.Partition("orders", 100, 1, 0, 2)},
			}
			moves, unmovable := placement.PlanEvacuation(cluster, plantest.EvacuationOf(0), 10)
			require.Equal(t, c.unmovable, unmovable)
			if c.want != nil {
				require.Equal(t, []placement.Move{{observed.PartitionID{Topic: "orders"}, []int32{1, 0, 2}, c.want}}, moves)
			}
		})
	}
}

func TestAnEmptyBrokerTakesEverythingSoThatEachByteMovesOnce(t *testing.T) {
	cluster := observed.Cluster{
		Brokers:    []observed.Broker{plantest.Broker(0, "", 900), plantest.Broker(1, "", 900), plantest.Broker(2, "", 900), plantest.Broker(3, "", 1000)},
		Partitions: []observed.Partition{plantest.Partition("a", 1, 0, 1), plantest.Partition("b", 1, 2, 0), plantest.Partition("c", 1, 1, 2)},
	}
	moves, _ := placement.PlanEvacuation(cluster, plantest.EvacuationOf(0), 10)
	require.Equal(t, map[string][]int32{"a": {3, 1}, "b": {2, 3}, "c": {1, 2}}, layout(plantest.ApplyMoves(cluster, moves)))
}

func TestAMoveNeverGivesOneRackAMajorityThatItLacked(t *testing.T) {
	cluster := observed.Cluster{
		Brokers:    []observed.Broker{plantest.Broker(0, "a", 900), plantest.Broker(1, "a", 900), plantest.Broker(2, "b", 900), plantest.Broker(3, "b", 900), plantest.Broker(4, "c", 900), plantest.Broker(5, "b", 900)},
		Partitions: []observed.Partition{plantest.Partition("orders", 100, 0, 1, 2, 3, 4)},
	}
	_, unmovable := placement.PlanEvacuation(cluster, plantest.EvacuationOf(0), 10)
	require.Equal(t, placement.UnmovableTopics{NoSuitableRack: []string{"orders"}}, unmovable)
}

func TestEvacuationPreservesReplicationRacksAndFreeSpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cluster := drawCluster(t)
		for i := range cluster.Brokers {
			cluster.Brokers[i].Alive = rapid.IntRange(0, 9).Draw(t, "health") < 9
		}
		evacuation := drawEvacuation(t, cluster)
		moves, unmovable := placement.PlanEvacuation(cluster, evacuation, 10)
		named := slices.Concat(unmovable.TooFewBrokers, unmovable.NoSuitableRack, unmovable.NoFreeDisk)
		leaves := func(id int32) bool { return slices.Contains(evacuation.Leaving, id) }

		gained := map[int32]int64{}
		for i, after := range plantest.ApplyMoves(cluster, moves).Partitions {
			before := cluster.Partitions[i]
			require.Equal(t, slices.Contains(named, after.Topic), slices.ContainsFunc(after.Replicas, leaves), "the result names exactly the topics that stay")
			require.Len(t, after.Replicas, len(before.Replicas))
			require.Len(t, sets.New(after.Replicas...), len(before.Replicas))
			for position, id := range after.Replicas {
				if id != before.Replicas[position] {
					require.True(t, leaves(before.Replicas[position]), "only a leaving replica moves")
					require.True(t, cluster.Brokers[id].Alive && !leaves(id))
					gained[id] += after.Bytes
				}
			}
			was, is := plantest.ReplicasPerRack(cluster, before), plantest.ReplicasPerRack(cluster, after)
			require.GreaterOrEqual(t, len(is), len(was))
			require.LessOrEqual(t, slices.Max(is), slices.Max(was), "losing a rack must not cost more replicas than before")
		}
		for id, bytes := range gained {
			require.GreaterOrEqual(t, cluster.Brokers[id].Disk.Free-bytes, int64(100))
		}
	})
}

// With one rack and large disks, a broker can take any replica of a partition that it does not already have.
func TestAReplicaGoesToItsTargetOrElseToAnUpgradedBrokerIfAnyCanTakeIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cluster := drawCluster(t)
		for i := range cluster.Brokers {
			cluster.Brokers[i].Rack, cluster.Brokers[i].Disk = "", plantest.LargeDisk()
		}
		evacuation := drawEvacuation(t, cluster)
		moves, _ := placement.PlanEvacuation(cluster, evacuation, 10)
		for _, move := range moves {
			for position, chosen := range move.To {
				was := move.From[position]
				if was == chosen {
					continue
				}
				target, named := evacuation.Targets[was]
				for _, broker := range cluster.Brokers {
					if id := broker.ID; !slices.Contains(slices.Concat(move.To, evacuation.Leaving, evacuation.NotYetUpgraded), id) {
						require.NotContains(t, evacuation.NotYetUpgraded, chosen, "broker %d is upgraded and has room", id)
						require.False(t, named && target == id, "the target has room")
					}
				}
			}
		}
	})
}

func TestATargetIsAnEmptyUpgradedBrokerOfTheSameRack(t *testing.T) {
	dead := plantest.Broker(5, "a", 900)
	dead.Alive = false
	cluster := observed.Cluster{
		SystemRules: kafka.Rules{},
		Brokers:     []observed.Broker{plantest.Broker(0, "a", 900), plantest.Broker(1, "a", 900), plantest.Broker(2, "a", 900), plantest.Broker(3, "b", 900), plantest.Broker(4, "a", 900), dead, plantest.Broker(6, "a", 900)},
		Partitions:  []observed.Partition{plantest.Partition("orders", 1, 0, 1, 2)},
	}
	require.Equal(t, map[int32]int32{0: 6}, placement.ChooseTargets(cluster, []int32{0, 1}, []int32{4}).Targets)
	cluster.SystemRules = redpanda.Rules{}
	require.Empty(t, placement.ChooseTargets(cluster, []int32{0}, nil).Targets, "the cluster places replicas itself")
}

// drawEvacuation may name a target that is dead, full, in another rack or leaving, as can happen in an evacuation that is hours
// old.
func drawEvacuation(t *rapid.T, cluster observed.Cluster) model.Evacuation {
	anyBroker := rapid.Int32Range(0, int32(len(cluster.Brokers)-1))
	evacuation := model.Evacuation{
		Leaving:        rapid.SliceOfNDistinct(anyBroker, 1, 3, rapid.ID).Draw(t, "leaving"),
		NotYetUpgraded: rapid.SliceOfDistinct(anyBroker, rapid.ID).Draw(t, "pending"),
		Targets:        rapid.MapOf(anyBroker, anyBroker).Draw(t, "targets"),
	}
	maps.DeleteFunc(evacuation.Targets, func(_, target int32) bool { return slices.Contains(evacuation.NotYetUpgraded, target) })
	return evacuation
}

func TestRestoreUndoesOnlyDecantsOwnMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const otherBroker = 99
		original := drawCluster(t)
		successor := int32(len(original.Brokers))
		moves, _ := placement.PlanEvacuation(original, plantest.EvacuationOf(0), 10)
		cluster := plantest.ApplyMoves(original, moves)
		cluster.Brokers = append(slices.Clone(cluster.Brokers), plantest.Broker(successor, cluster.Brokers[0].Rack, 1<<20))

		want, assignments := layout(cluster), map[observed.PartitionID]placement.TemporaryAssignment{}
		var wantUnrestored []string
		for i, now := range cluster.Partitions {
			was := original.Partitions[i]
			if slices.Equal(was.Replicas, now.Replicas) {
				continue
			}
			assignments[now.PartitionID] = placement.TemporaryAssignment{Original: was.Replicas, From: was.Replicas, To: now.Replicas}
			switch {
			case rapid.Bool().Draw(t, "moved by somebody else"):
				cluster.Partitions[i].Replicas = append([]int32{otherBroker}, now.Replicas[1:]...)
				want[now.Topic] = cluster.Partitions[i].Replicas
			case len(plantest.ReplicasPerRack(cluster, now)) > len(plantest.ReplicasPerRack(cluster, was)):
				wantUnrestored = append(wantUnrestored, now.Topic)
			default:
				cluster.Partitions[i].Replicas = rapid.Permutation(now.Replicas).Draw(t, "order")
				want[now.Topic] = slices.Clone(was.Replicas)
				want[now.Topic][slices.Index(was.Replicas, 0)] = successor
			}
		}

		back, unrestored := placement.Restore(cluster, assignments, placement.FinalBrokers{ByOldBroker: map[int32]int32{0: successor}}, 10)
		require.Equal(t, want, layout(plantest.ApplyMoves(cluster, back)))
		require.Equal(t, wantUnrestored, unrestored)
	})
}

func TestRestoreReportsThePartitionsThatCannotMoveBack(t *testing.T) {
	dead := plantest.Broker(0, "a", 900)
	dead.Alive = false
	for name, c := range map[string]struct {
		original   observed.Broker
		unrestored []string
	}{
		"the broker is down":                 {dead, []string{"x", "y"}},
		"the broker is gone":                 {plantest.Broker(7, "a", 900), []string{"x", "y"}},
		"it came back in another rack":       {plantest.Broker(0, "b", 900), []string{"x", "y"}},
		"its new disk has room for only one": {plantest.Broker(0, "a", 250), []string{"y"}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := observed.Cluster{
				Brokers:    []observed.Broker{c.original, plantest.Broker(1, "b", 900), plantest.Broker(2, "a", 900)},
				Partitions: []observed.Partition{plantest.Partition("x", 100, 2, 1), plantest.Partition("y", 100, 2, 1)},
			}
			assignment := placement.TemporaryAssignment{Original: []int32{0, 1}, From: []int32{0, 1}, To: []int32{2, 1}}
			moves, unrestored := placement.Restore(cluster, map[observed.PartitionID]placement.TemporaryAssignment{{Topic: "x"}: assignment, {Topic: "y"}: assignment}, placement.FinalBrokers{}, 10)
			require.Equal(t, c.unrestored, unrestored)
			require.Len(t, moves, 2-len(c.unrestored))
		})
	}
}

// drawCluster numbers its brokers from zero, and gives each partition a topic of its own.
func drawCluster(t *rapid.T) observed.Cluster {
	var cluster observed.Cluster
	var ids []int32
	for id := range rapid.Int32Range(2, 7).Draw(t, "brokers") {
		ids = append(ids, id)
		cluster.Brokers = append(cluster.Brokers, plantest.Broker(id, rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "rack"), rapid.Int64Range(100, 1000).Draw(t, "free")))
	}
	for i := range rapid.IntRange(1, 12).Draw(t, "partitions") {
		replicas := rapid.Permutation(ids).Draw(t, "replicas")[:rapid.IntRange(1, min(5, len(ids))).Draw(t, "factor")]
		cluster.Partitions = append(cluster.Partitions, plantest.Partition(fmt.Sprint("t", i), rapid.Int64Range(0, 300).Draw(t, "bytes"), replicas...))
	}
	return cluster
}

func layout(cluster observed.Cluster) map[string][]int32 {
	replicas := map[string][]int32{}
	for _, p := range cluster.Partitions {
		replicas[p.Topic] = p.Replicas
	}
	return replicas
}
