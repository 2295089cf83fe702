package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func orders(replicas []int, inSync ...int) []partition {
	return []partition{{name: "orders/0", replicas: replicas, inSync: inSync, minInSync: 2, bytes: 100}}
}

func TestPartitionIsDegradedOnlyAfterItWasHealthy(t *testing.T) {
	var l replicaTracker
	replicas := []int{0, 1, 2}
	assert.Empty(t, l.update(orders(replicas, 0)).Degraded, "being created")
	assert.Empty(t, l.update(orders(replicas, 0, 1)).Degraded, "at its minimum")
	assert.Contains(t, l.update(orders(replicas, 0)).Degraded, "orders/0")

	l.update(nil)
	assert.Empty(t, l.update(orders(replicas, 0)).Degraded, "deleted, and being created again")
}

func TestBytesCountAsMovedOnceNewReplicaIsInSync(t *testing.T) {
	var l replicaTracker
	l.update(orders([]int{0, 1, 2}, 0, 1, 2))

	during := l.update(orders([]int{3, 1, 2, 0}, 0, 1, 2))
	assert.Zero(t, during.BytesMoved)
	assert.Equal(t, ReplicaState{InSync: []int{0, 1, 2}, MinInSync: 2, Assigned: 4}, during.Partitions["orders/0"])
	assert.Len(t, during.Replicas, 4, "both ends of a move hold the partition")

	after := l.update(orders([]int{3, 1, 2}, 1, 2, 3))
	assert.EqualValues(t, 100, after.BytesMoved)
	assert.EqualValues(t, 300, after.BytesStored)
	assert.Empty(t, after.Replicas[0])

	assert.EqualValues(t, 200, l.update(orders([]int{0, 1, 2}, 0, 1, 2)).BytesMoved, "handed back")
}

func TestCatchUpCountsAsMovedBytesOnlyOnEmptyDisk(t *testing.T) {
	var l replicaTracker
	replicas := []int{0, 1, 2}
	restart := func() Snapshot {
		l.update(orders(replicas, 1, 2))
		return l.update(orders(replicas, 0, 1, 2))
	}
	l.update(orders(replicas, 0, 1, 2))
	assert.Zero(t, restart().BytesMoved)
	l.dropReplicasOf(0)
	assert.EqualValues(t, 100, restart().BytesMoved)
}
