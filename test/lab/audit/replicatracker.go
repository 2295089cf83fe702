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
	bytes     int64
}

// replicaTracker follows Kafka's partitions over time to count the bytes moved and to find degraded partitions. Kafka
// itself reports only the current state.
type replicaTracker struct {
	// fullCopies lists the brokers that have a full copy of each partition. A partition is added once it has reached
	// its minimum of replicas in sync, so that a topic that is being created does not count as degraded.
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
		snapshot.Partitions[p.name] = ReplicaState{InSync: p.inSync, MinInSync: p.minInSync, Assigned: len(p.replicas)}
		before, established := t.fullCopies[p.name]
		healthy := len(p.inSync) >= p.minInSync
		switch {
		case established:
			copies[p.name] = t.countCopies(p, before)
		case healthy:
			copies[p.name] = slices.Clone(p.replicas)
		}
		if established && !healthy {
			snapshot.Degraded[p.name] = fmt.Sprintf("replicas %v of %v in sync, and needs %d", p.inSync, p.replicas, p.minInSync)
		}
		snapshot.BytesStored += p.bytes * int64(len(copies[p.name]))
	}
	t.fullCopies = copies
	snapshot.BytesMoved = t.bytesMoved
	return snapshot
}

// countCopies returns the brokers that have a full copy of the partition. It counts each new copy as moved bytes.
func (t *replicaTracker) countCopies(p partition, before []int) (now []int) {
	for _, broker := range p.replicas {
		switch {
		case slices.Contains(before, broker):
			now = append(now, broker)
		case slices.Contains(p.inSync, broker):
			now = append(now, broker)
			t.bytesMoved += p.bytes
		}
	}
	return now
}

// dropReplicasOf records that a broker has lost its copies, because it restarted on a different disk.
func (t *replicaTracker) dropReplicasOf(broker int) {
	for name, holders := range t.fullCopies {
		t.fullCopies[name] = slices.DeleteFunc(holders, func(holder int) bool { return holder == broker })
	}
}
