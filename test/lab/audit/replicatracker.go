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

// replicaTracker follows Kafka's partitions over time, which Kafka itself does not.
type replicaTracker struct {
	// fullCopies lists the brokers with a whole copy of each partition. A partition
	// enters once it has reached its minimum, which passes over topics being created.
	fullCopies map[string][]int
	bytesMoved int64
}

// update takes the next state of all partitions.
func (l *replicaTracker) update(partitions []partition) Snapshot {
	snapshot := Snapshot{Replicas: map[int][]string{}, Degraded: map[string]string{}, Partitions: map[string]ReplicaState{}}
	copies := map[string][]int{}
	for _, p := range partitions {
		for _, broker := range p.replicas {
			snapshot.Replicas[broker] = append(snapshot.Replicas[broker], p.name)
		}
		snapshot.Partitions[p.name] = ReplicaState{InSync: p.inSync, MinInSync: p.minInSync, Assigned: len(p.replicas)}
		before, established := l.fullCopies[p.name]
		healthy := len(p.inSync) >= p.minInSync
		switch {
		case established:
			copies[p.name] = l.countCopies(p, before)
		case healthy:
			copies[p.name] = slices.Clone(p.replicas)
		}
		if established && !healthy {
			snapshot.Degraded[p.name] = fmt.Sprintf("replicas %v of %v in sync, and needs %d", p.inSync, p.replicas, p.minInSync)
		}
		snapshot.BytesStored += p.bytes * int64(len(copies[p.name]))
	}
	l.fullCopies = copies
	snapshot.BytesMoved = l.bytesMoved
	return snapshot
}

// recordUnderReplication returns who has a whole copy now, and counts the new ones as moved.
func (l *replicaTracker) countCopies(p partition, before []int) (now []int) {
	for _, broker := range p.replicas {
		switch {
		case slices.Contains(before, broker):
			now = append(now, broker)
		case slices.Contains(p.inSync, broker):
			now = append(now, broker)
			l.bytesMoved += p.bytes
		}
	}
	return now
}

// dropReplicasOf notes that a broker starts again from another disk.
func (l *replicaTracker) dropReplicasOf(broker int) {
	for name, holders := range l.fullCopies {
		l.fullCopies[name] = slices.DeleteFunc(holders, func(holder int) bool { return holder == broker })
	}
}
