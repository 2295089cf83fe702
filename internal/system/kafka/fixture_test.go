package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/observed"
)

var ordersZero = observed.PartitionID{Topic: "orders"}

// stablePartition returns orders/0, in sync on all its replicas.
func stablePartition(replicas ...int32) *partition {
	return &partition{PartitionID: ordersZero, topicID: "id-1", leader: replicas[0], replicas: replicas, inSync: replicas}
}

func viewOf(live []int32, partitions ...*partition) *view {
	v := &view{clusterID: "recorded", live: map[int32]kmsg.MetadataResponseBroker{}, partitions: partitions, disks: map[int32]disk{}}
	for _, id := range live {
		v.live[id] = kmsg.MetadataResponseBroker{NodeID: id}
	}
	return v
}
