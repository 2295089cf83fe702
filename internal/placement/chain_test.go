package placement_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/plan/plantest"
)

// Broker 0 went from rack a to rack b, and broker 1 from b to a. Broker 3 is the surge broker. The topic "late" was
// created while broker 0 was in rack b already, so its original assignment names that broker, and not the old broker 0.
func TestRestoreAfterAChainKeepsEachReplicaInItsRack(t *testing.T) {
	cluster := observed.Cluster{
		Brokers: []observed.Broker{plantest.Broker(0, "b", 900), plantest.Broker(1, "a", 900), plantest.Broker(2, "c", 900), plantest.Broker(3, "a", 900)},
		Partitions: []observed.Partition{
			plantest.Partition("of-0", 100, 3), plantest.Partition("of-1", 100, 0), plantest.Partition("late", 100, 0, 2),
		},
	}
	assignments := map[observed.PartitionID]placement.TemporaryAssignment{
		{Topic: "of-0"}: {Original: []int32{0}, From: []int32{0}, To: []int32{3}},
		{Topic: "of-1"}: {Original: []int32{1}, From: []int32{1}, To: []int32{0}},
		{Topic: "late"}: {Original: []int32{0, 2}, From: []int32{0, 2}, To: []int32{0, 2}},
	}
	restore := func() ([]placement.Move, []string) {
		return placement.Restore(cluster, assignments, placement.FinalBrokersOf(cluster, []model.Replacement{
			{OldID: 0, Rack: "a", Target: new(int32(3)), NewID: new(int32(0)), InChain: true},
			{OldID: 1, Rack: "b", Target: new(int32(0)), NewID: new(int32(1)), InChain: true},
		}), 10)
	}
	moves, unrestored := restore()
	require.Equal(t, []placement.Move{{PartitionID: observed.PartitionID{Topic: "of-0"}, From: []int32{3}, To: []int32{1}}}, moves)
	require.Empty(t, unrestored)

	cluster.Brokers[3].Alive, cluster.Brokers[3].Rack = false, ""
	moves, unrestored = restore()
	require.Empty(t, moves)
	require.Equal(t, []string{"of-0"}, unrestored, "a broker that is down has no known rack")
}

func TestAReplicaWaitsForItsRackIfTheEvacuationKeepsRacks(t *testing.T) {
	target := plantest.Broker(1, "a", 900)
	target.Disk = nil // it has failed to report its disk
	cluster := observed.Cluster{
		Brokers:    []observed.Broker{plantest.Broker(0, "a", 900), target, plantest.Broker(2, "b", 900)},
		Partitions: []observed.Partition{plantest.Partition("single", 100, 0)},
	}
	evacuation := model.Evacuation{Leaving: []int32{0}, Targets: map[int32]int32{0: 1}}
	moves, _ := placement.PlanEvacuation(cluster, evacuation, 10)
	require.Equal(t, []int32{2}, moves[0].To)

	evacuation.KeepsRacks = true
	moves, unmovable := placement.PlanEvacuation(cluster, evacuation, 10)
	require.Empty(t, moves)
	require.Equal(t, []string{"single"}, unmovable.NoFreeDisk)
}

func TestAReplicaLeavesItsRackIfEveryBrokerThereHasThePartition(t *testing.T) {
	cluster := observed.Cluster{
		Brokers:    []observed.Broker{plantest.Broker(0, "a", 900), plantest.Broker(1, "b", 900), plantest.Broker(2, "c", 900), plantest.Broker(3, "a", 900)},
		Partitions: []observed.Partition{plantest.Partition("late", 100, 0, 3, 2)},
	}
	moves, _ := placement.PlanEvacuation(cluster, model.Evacuation{Leaving: []int32{0}, Targets: map[int32]int32{0: 3}, KeepsRacks: true}, 10)
	require.Len(t, moves, 1)
	require.Equal(t, []int32{1, 3, 2}, moves[0].To)
}
