package redpanda

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/observed"
)

// layout is where the replicas are, by one broker's copy of the controller's state.
type layout struct {
	// partitions show only the target of a move, and moves also where it began.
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

// load is what one broker's disk has of a layout.
type load struct {
	// complete counts the replicas that it has in full, and leaving those of them that are on their way out.
	complete, leaving int
	// received is the bytes that it has of those on their way in.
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
			loads[id] = load{was.complete - 1, was.leaving, was.received + move.Size - move.BytesLeft}
		}
		for _, id := range move.Previous.without(move.Current) {
			was := loads[id]
			loads[id] = load{was.complete + 1, was.leaving + 1, was.received}
		}
	}
	return loads
}

// averageSizes has the average size of a replica on each broker. The list of partitions has no sizes.
type averageSizes map[int32]int64

// of takes a partition to be of the average size on its fullest broker.
func (s averageSizes) of(replicas replicaSet) (bytes int64) {
	for _, replica := range replicas {
		bytes = max(bytes, s[*replica.ID])
	}
	return bytes
}

// arriving is the size of all the replicas that are on their way to each broker.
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
			PartitionID: id, Replicas: p.Replicas.without(nil), Moving: moving, Disabled: p.Disabled, Bytes: average.of(replicas), MinInSync: len(p.Replicas)/2 + 1,
		}
	}
	return partitions
}
