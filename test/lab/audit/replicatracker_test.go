package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func orders(replicas []int, inSync ...int) []partition {
	return []partition{{name: "orders/0", replicas: replicas, inSync: inSync, minInSync: 2, bytes: 100}}
}

func TestPartitionIsDegradedOnlyAfterItWasHealthy(t *testing.T) {
	var tracker replicaTracker
	replicas := []int{0, 1, 2}
	assert.Empty(t, tracker.update(orders(replicas, 0)).Degraded, "being created")
	assert.Empty(t, tracker.update(orders(replicas, 0, 1)).Degraded, "at its minimum")
	assert.Contains(t, tracker.update(orders(replicas, 0)).Degraded, "orders/0")

	tracker.update(nil)
	assert.Empty(t, tracker.update(orders(replicas, 0)).Degraded, "deleted, and being created again")
}

func TestBytesCountAsMovedOnceNewReplicaIsInSync(t *testing.T) {
	var tracker replicaTracker
	tracker.update(orders([]int{0, 1, 2}, 0, 1, 2))

	during := tracker.update(orders([]int{3, 1, 2, 0}, 0, 1, 2))
	assert.Zero(t, during.BytesMoved)
	assert.Equal(t, ReplicaState{InSync: []int{0, 1, 2}, MinInSync: 2, Assigned: 4}, during.Partitions["orders/0"])
	assert.Len(t, during.Replicas, 4, "both ends of a move hold the partition")

	after := tracker.update(orders([]int{3, 1, 2}, 1, 2, 3))
	assert.EqualValues(t, 100, after.BytesMoved)
	assert.EqualValues(t, 300, after.BytesStored)
	assert.Empty(t, after.Replicas[0])

	assert.EqualValues(t, 200, tracker.update(orders([]int{0, 1, 2}, 0, 1, 2)).BytesMoved, "moved back")
}

func TestCatchUpCountsAsMovedBytesOnlyOnEmptyDisk(t *testing.T) {
	var tracker replicaTracker
	replicas := []int{0, 1, 2}
	restart := func() Snapshot {
		tracker.update(orders(replicas, 1, 2))
		return tracker.update(orders(replicas, 0, 1, 2))
	}
	tracker.update(orders(replicas, 0, 1, 2))
	assert.Zero(t, restart().BytesMoved)
	tracker.dropReplicasOf(0)
	assert.EqualValues(t, 100, restart().BytesMoved)
}
