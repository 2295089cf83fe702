package redpanda

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/observed"
)

// layout says which brokers have each partition's replicas, according to one broker's copy of the cluster's metadata.
type layout struct {
	// partitions lists every partition, and moves lists those that are moving between brokers. For a moving partition,
	// the entry in partitions has only the target replicas, while the entry in moves also has the previous replicas.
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
		if !p.hasAllFields(p.PartitionID) || !p.Replicas.hasAllFields() {
			return l, fmt.Errorf("%s listed a partition without its name or its replicas", view.pod.Name)
		}
	}
	for _, p := range l.moves {
		if !p.hasAllFields(p.Partition) || !p.Previous.hasAllFields() || !p.Current.hasAllFields() {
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
	// fullyPresent counts the replicas that are wholly on the disk. movingAway counts those of them that are moving to
	// another broker.
	fullyPresent, movingAway int
	// receivedBytes is how many bytes the broker has received so far for the replicas that are moving to it.
	receivedBytes int64
}

func (l layout) replicasByBroker() map[int32]replicasOnDisk {
	byBroker := map[int32]replicasOnDisk{}
	for id, replicas := range l.assignedCounts() {
		byBroker[id] = replicasOnDisk{fullyPresent: replicas}
	}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			receiver := byBroker[id]
			receiver.fullyPresent--
			receiver.receivedBytes += move.Size - move.BytesLeft
			byBroker[id] = receiver
		}
		for _, id := range move.Previous.without(move.Current) {
			sender := byBroker[id]
			sender.fullyPresent++
			sender.movingAway++
			byBroker[id] = sender
		}
	}
	return byBroker
}

// averageSizes has the average size of a replica on each broker. It is used to estimate the partitions' sizes, which
// the partition list lacks.
type averageSizes map[int32]int64

// averageSizesOf computes the average sizes from the members' disk usages, which are in the same order as members.
func averageSizesOf(members []member, usages []*diskUsage, onDiskByBroker map[int32]replicasOnDisk) averageSizes {
	sizes := averageSizes{}
	for i, m := range members {
		if onDisk := onDiskByBroker[*m.ID]; usages[i] != nil && onDisk.fullyPresent > 0 {
			sizes[*m.ID] = max(0, usages[i].retainedBytes()-onDisk.receivedBytes) / int64(onDisk.fullyPresent)
		}
	}
	return sizes
}

// estimateSize estimates a partition's size as the largest average size among its brokers.
func (s averageSizes) estimateSize(replicas replicaSet) (bytes int64) {
	for _, replica := range replicas {
		bytes = max(bytes, s[*replica.ID])
	}
	return bytes
}

// arrivingBytes estimates the total size of the replicas that are moving to each broker.
func (l layout) arrivingBytes(averageSize averageSizes) map[int32]int64 {
	bytes := map[int32]int64{}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			bytes[id] += averageSize.estimateSize(move.Previous)
		}
	}
	return bytes
}

func (l layout) observedPartitions(averageSize averageSizes) []observed.Partition {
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
			Bytes: averageSize.estimateSize(replicas), MinInSync: len(p.Replicas)/2 + 1,
		}
	}
	return partitions
}
