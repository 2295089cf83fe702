package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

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
		broker.configs.Resources[0].Configs[0].Name, broker.configs.Resources[0].Configs[0].Value = placementKey, &c.constraints
		v := viewOf([]int32{1, 2, 3, 4}, p)
		require.NoError(t, markObservers(t.Context(), broker, v))

		state := v.state()
		assert.Equal(t, c.observers, state.Partitions[0].Observers, name)
		assert.Equal(t, c.lagging, state.Partitions[0].Lagging, name)
		assert.Equal(t, c.lagging == nil, len(state.Unhealthy) == 0, name)
		assert.Equal(t, c.observers != nil, pendingCatchUp(4, v) == "", name)
	}
}
