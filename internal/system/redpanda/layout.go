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

func (c *cluster) layout(ctx context.Context, view brokerView) (l layout, err error) {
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

// assigned counts each broker's replicas as they will be once the moves have ended.
func (l layout) assigned() map[int32]int {
	counts := map[int32]int{}
	for _, p := range l.partitions {
		for _, replica := range p.Replicas {
			counts[*replica.ID]++
		}
	}
	return counts
}

// load is the part of a layout that is on one broker's disk.
type load struct {
	// complete counts the replicas that are fully on the disk. leaving counts those of them that are moving away.
	complete, leaving int
	// received is the bytes that have arrived of the replicas that are moving to the broker.
	received int64
}

func (l layout) loads() map[int32]load {
	loads := map[int32]load{}
	for id, replicas := range l.assigned() {
		loads[id] = load{complete: replicas}
	}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			was := loads[id]
			loads[id] = load{complete: was.complete - 1, leaving: was.leaving, received: was.received + move.Size - move.BytesLeft}
		}
		for _, id := range move.Previous.without(move.Current) {
			was := loads[id]
			loads[id] = load{complete: was.complete + 1, leaving: was.leaving + 1, received: was.received}
		}
	}
	return loads
}

// averageSizes has the average size of a replica on each broker. It stands in for sizes, which the partition list
// lacks.
type averageSizes map[int32]int64

// of estimates a partition's size as the largest average size among its brokers.
func (s averageSizes) of(replicas replicaSet) (bytes int64) {
	for _, replica := range replicas {
		bytes = max(bytes, s[*replica.ID])
	}
	return bytes
}

// arriving estimates the total size of the replicas that are moving to each broker.
func (l layout) arriving(average averageSizes) map[int32]int64 {
	bytes := map[int32]int64{}
	for _, move := range l.moves {
		for _, id := range move.Current.without(move.Previous) {
			bytes[id] += average.of(move.Previous)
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
			Bytes: average.of(replicas), MinInSync: len(p.Replicas)/2 + 1,
		}
	}
	return partitions
}
