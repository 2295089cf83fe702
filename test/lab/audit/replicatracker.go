package audit

import (
	"fmt"
	"slices"
)

// partition is a Kafka partition at one moment.
type partition struct {
	name      string
	replicas  []int
	inSync    []int
	minInSync int
	leader    int
	bytes     int64
}

// replicaTracker follows Kafka's partitions over time to count the bytes moved and to find degraded partitions. Kafka
// itself reports only the current state.
type replicaTracker struct {
	// fullCopies lists the brokers that have a full copy of each partition. A partition is first added when it has at
	// least minInSync replicas in sync. Only the partitions in this map can count as degraded, which excludes a topic
	// that is still being created.
	fullCopies map[string][]int
	bytesMoved int64
}

// update records the current state of all partitions, and returns it as a snapshot.
func (t *replicaTracker) update(partitions []partition) Snapshot {
	snapshot := Snapshot{Replicas: map[int][]string{}, Degraded: map[string]string{}, Partitions: map[string]ReplicaState{}}
	copies := map[string][]int{}
	for _, p := range partitions {
		for _, broker := range p.replicas {
			snapshot.Replicas[broker] = append(snapshot.Replicas[broker], p.name)
		}
		snapshot.Partitions[p.name] = ReplicaState{InSync: p.inSync, MinInSync: p.minInSync, Leader: p.leader, Assigned: len(p.replicas)}
		previousHolders, wasOnceHealthy := t.fullCopies[p.name]
		healthy := len(p.inSync) >= p.minInSync
		switch {
		case wasOnceHealthy:
			copies[p.name] = t.recordNewCopies(p, previousHolders)
		case healthy:
			copies[p.name] = slices.Clone(p.replicas)
		}
		if wasOnceHealthy && !healthy {
			snapshot.Degraded[p.name] = fmt.Sprintf("replicas %v of %v in sync, and needs %d", p.inSync, p.replicas, p.minInSync)
		}
		snapshot.BytesStored += p.bytes * int64(len(copies[p.name]))
	}
	t.fullCopies = copies
	snapshot.BytesMoved = t.bytesMoved
	return snapshot
}

// recordNewCopies returns the brokers that have a full copy of the partition. For each of them that is not in
// previousHolders, it adds the partition's size to bytesMoved.
func (t *replicaTracker) recordNewCopies(p partition, previousHolders []int) (holders []int) {
	for _, broker := range p.replicas {
		switch {
		case slices.Contains(previousHolders, broker):
			holders = append(holders, broker)
		case slices.Contains(p.inSync, broker):
			holders = append(holders, broker)
			t.bytesMoved += p.bytes
		}
	}
	return holders
}

// dropReplicasOf records that a broker has lost its copies, because it restarted on a different disk.
func (t *replicaTracker) dropReplicasOf(broker int) {
	for name, holders := range t.fullCopies {
		t.fullCopies[name] = slices.DeleteFunc(holders, func(holder int) bool { return holder == broker })
	}
}
