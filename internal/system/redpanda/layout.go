package redpanda

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/observed"
)

// layout is where the replicas are, according to one broker's copy of the controller's state.
type layout struct {
	// For a moving partition, partitions has only the target replicas. moves also has the previous replicas.
	partitions, moves []partitionEntry
}

func (c *cluster) readLayout(ctx context.Context, view brokerView) (l layout, err error) {
	if err := c.admin.get(ctx, view.pod, "/v1/cluster/partitions?with_internal=true", &l.partitions); err != nil {
		return l, err
	}
	if err := c.admin.get(ctx, view.pod, "/v1/partitions/reconfigurations", &l.moves); err != nil {
		return l, err
	}
	for _, p := range l.partitions {
		if !p.isComplete(p.PartitionID) || !p.Replicas.isComplete() {
			return l, fmt.Errorf("%s listed a partition without its name or its replicas", view.pod.Name)
		}
	}
	for _, p := range l.moves {
		if !p.isComplete(p.Partition) || !p.Previous.isComplete() || !p.Current.isComplete() {
			return l, fmt.Errorf("%s listed a move without its name or its replicas", view.pod.Name)
		}
	}
	return l, nil
}

// assignedCounts counts each broker's replicas as they will be once the moves have ended.
func (l layout) assignedCounts() map[int32]int {
	counts := map[int32]int{}
	for _, p := range l.partitions {
		for _, replica := range p.Replicas {
			counts[*replica.ID]++
		}
	}
	return counts
}

// replicasOnDisk counts the replicas on one broker's disk.
type replicasOnDisk struct {
	// complete counts the replicas that are fully on the disk. leaving counts those of them that are moving away.
	complete, leaving int
	// receivedBytes is how much has arrived of the replicas that are moving to the broker.
	receivedBytes int64
}

func (l layout) replicasByBroker() map[int32]replicasOnDisk {
	byBroker := map[int32]replicasOnDisk{}
	for id, replicas := range l.assignedCounts() {
		byBroker[id] = replicasOnDisk{complete: replicas}
	}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			receiver := byBroker[id]
			receiver.complete--
			receiver.receivedBytes += move.Size - move.BytesLeft
			byBroker[id] = receiver
		}
		for _, id := range move.Previous.without(move.Current) {
			sender := byBroker[id]
			sender.complete++
			sender.leaving++
			byBroker[id] = sender
		}
	}
	return byBroker
}

// averageSizes has the average size of a replica on each broker. It is used to estimate the partitions' sizes, which
// the partition list lacks.
type averageSizes map[int32]int64

// estimateSize estimates a partition's size as the largest average size among its brokers.
func (s averageSizes) estimateSize(replicas replicaSet) (bytes int64) {
	for _, replica := range replicas {
		bytes = max(bytes, s[*replica.ID])
	}
	return bytes
}

// arrivingBytes estimates the total size of the replicas that are moving to each broker.
func (l layout) arrivingBytes(average averageSizes) map[int32]int64 {
	bytes := map[int32]int64{}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			bytes[id] += average.estimateSize(move.Previous)
		}
	}
	return bytes
}

func (l layout) observedPartitions(average averageSizes) []observed.Partition {
	movingFrom := map[observed.PartitionID]replicaSet{}
	for _, move := range l.moves {
		movingFrom[observed.PartitionID{Topic: move.topic(), Index: *move.Partition}] = move.Previous
	}
	partitions := make([]observed.Partition, len(l.partitions))
	for i, p := range l.partitions {
		id := observed.PartitionID{Topic: p.topic(), Index: *p.PartitionID}
		replicas, moving := movingFrom[id]
		if !moving {
			replicas = p.Replicas
		}
		partitions[i] = observed.Partition{
			PartitionID: id, Replicas: p.Replicas.ids(), Moving: moving, Disabled: p.Disabled,
			Bytes: average.estimateSize(replicas), MinInSync: len(p.Replicas)/2 + 1,
		}
	}
	return partitions
}
