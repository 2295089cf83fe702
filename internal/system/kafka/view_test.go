package kafka

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

func TestCheckCompleteComparesTheMetadataWithEveryDisk(t *testing.T) {
	v := viewOf([]int32{0, 1}, stablePartition(0))
	v.disks[0] = disk{logSizes: map[observed.PartitionID]int64{ordersZero: 1, {Topic: metadataTopic}: 1}}
	require.NoError(t, v.checkStoredTopicsAreListed())

	unread := errors.New("no answer")
	v.diskErrs = map[int32]error{1: unread}
	require.ErrorIs(t, v.checkStoredTopicsAreListed(), unread)

	v.diskErrs, v.disks[1] = nil, disk{logSizes: map[observed.PartitionID]int64{{Topic: "payroll"}: 0}}
	require.ErrorContains(t, v.checkStoredTopicsAreListed(), "payroll", "a topic that Decant may not describe")

	v.partitions = nil
	require.ErrorContains(t, v.checkStoredTopicsAreListed(), "orders", "an empty topic list")
}

func TestStateDuringAMove(t *testing.T) {
	moving := stablePartition(3, 1, 2, 0)
	moving.adding, moving.removing, moving.inSync = []int32{3}, []int32{0}, []int32{1, 2}
	moving.leader, moving.isReassigning, moving.bytes = 1, true, 100
	v := viewOf([]int32{1, 2, 3, 4}, moving)
	v.live[3] = kmsg.MetadataResponseBroker{NodeID: 3, Rack: new("a")}
	v.disks[3] = disk{dirs: []logDir{{freeBytes: 500, totalBytes: 1000}}, logSizes: map[observed.PartitionID]int64{ordersZero: 30}}

	state := v.toObserved()

	assert.Equal(t, Rules{}, state.Rules())
	assert.Equal(t, []observed.Partition{{PartitionID: ordersZero, Replicas: []int32{3, 1, 2}, Lagging: []int32{0}, Moving: true, Bytes: 100}}, state.Partitions,
		"the target, since the union would inflate the replication factor")
	assert.Equal(t, []observed.Broker{
		{ID: 0, BytesBehind: 100}, // fenced
		{ID: 1, Alive: true}, {ID: 2, Alive: true},
		{ID: 3, Alive: true, Rack: "a", Disk: &observed.Disk{Free: 430, Total: 1000}},
		{ID: 4, Alive: true}, // empty
	}, state.Brokers)
	assert.NotEmpty(t, state.Unhealthy)
}

func TestProblems(t *testing.T) {
	for name, c := range map[string]struct {
		partition partition
		problems  []string
	}{
		"led by broker 0":       {partition{replicas: []int32{0, 1}, inSync: []int32{1, 0}}, nil},
		"a replica being added": {partition{replicas: []int32{2, 1, 0}, adding: []int32{2}, removing: []int32{0}, inSync: []int32{0, 1}}, nil},
		"a lagging replica":     {partition{replicas: []int32{0, 1}, inSync: []int32{0}}, []string{"under-replicated: orders/0"}},
		"a lagging replica that is being removed": {
			partition{replicas: []int32{0, 2, 1}, adding: []int32{2}, removing: []int32{1}, inSync: []int32{0}}, []string{"under-replicated: orders/0"},
		},
		"its only broker fenced": {partition{leader: -1, replicas: []int32{9}, inSync: []int32{9}}, []string{"brokers down: 9", "no leader for orders/0"}},
	} {
		c.partition.PartitionID = ordersZero
		assert.Equal(t, c.problems, viewOf([]int32{0, 1, 2}, &c.partition).problems(), name)
	}
}

func TestAnObserverDoesNotCountAsLagging(t *testing.T) {
	const twoAndTwo = `{"version":2,"replicas":[{"count":1,"constraints":{"rack":"a"}},{"count":1,"constraints":{"rack":"b"}}],"observers":[{"count":2,"constraints":{"rack":"c"}}]}`
	for name, c := range map[string]struct {
		constraints                string
		inSync, observers, lagging []int32
	}{
		"two observers":                {twoAndTwo, []int32{2, 1}, []int32{3, 4}, nil},
		"one stands in for a follower": {twoAndTwo, []int32{2, 3}, []int32{3, 4}, []int32{1}},
		"Apache Kafka":                 {"", []int32{2, 1}, nil, []int32{3, 4}},
		"constraints without any":      {`{"version":1,"replicas":[{"count":4}]}`, []int32{2, 1}, nil, []int32{3, 4}},
		"constraints that do not fit":  {`{"version":1,"replicas":[{"count":2}],"observers":[{"count":1}]}`, []int32{2, 1}, nil, []int32{3, 4}},
		"constraints that are garbled": {`{"replicas":`, []int32{2, 1}, nil, []int32{3, 4}},
	} {
		p, broker := stablePartition(2, 1, 3, 4), brokerWithOrders()
		p.inSync = c.inSync
		broker.configs.Resources[0].Configs[0].Name, broker.configs.Resources[0].Configs[0].Value = placementConstraintsKey, &c.constraints
		v := viewOf([]int32{1, 2, 3, 4}, p)
		require.NoError(t, markConfluentObservers(t.Context(), broker, v))

		state := v.toObserved()
		assert.Equal(t, c.observers, state.Partitions[0].Observers, name)
		assert.Equal(t, c.lagging, state.Partitions[0].Lagging, name)
		assert.Equal(t, c.lagging == nil, len(state.Unhealthy) == 0, name)
		assert.Equal(t, c.observers != nil, pendingCatchUp(4, v) == "", name)
	}
}

func TestAMoveThatBeginsOrEndsDuringAReadIsNoShrunkISR(t *testing.T) {
	for name, c := range map[string]struct {
		partition
		isMixed bool
	}{
		"begun after the listing":   {partition{isReassigning: true, inSync: []int32{0, 1}}, true},
		"ended after the listing":   {partition{isReassigning: true, inSync: []int32{1, 2}, adding: []int32{2}, removing: []int32{0}}, true},
		"the leaving replica lags":  {partition{isReassigning: true, inSync: []int32{1}, adding: []int32{2}, removing: []int32{0}}, false},
		"a staying replica lags":    {partition{isReassigning: true, inSync: []int32{0, 2}, adding: []int32{2}, removing: []int32{0}}, false},
		"a replica lags in no move": {partition{inSync: []int32{0, 1}}, false},
	} {
		c.replicas = []int32{0, 1, 2}
		assert.NotEmpty(t, c.lagging(), name)
		assert.Equal(t, c.isMixed, c.mayMixTwoAssignments(), name)
	}
}
