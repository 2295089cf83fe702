package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// TemporaryAssignment records that Decant moved a partition. An assignment is the list of the brokers that have the
// partition's replicas. Original is the assignment before Decant's first move, and From and To are the assignments
// before and after Decant's latest move.
type TemporaryAssignment struct {
	// Original is empty if the partition is not to be restored.
	Original []int32 `json:"original,omitempty"`
	From     []int32 `json:"from"`
	To       []int32 `json:"to"`
}

// Matches reports whether the replicas are the brokers in From or the brokers in To, which means that nobody else has
// moved the partition. It ignores the order of the replicas, because a cancelled move can change that order.
func (a TemporaryAssignment) Matches(replicas []int32) bool {
	return sets.New(replicas...).Equal(sets.New(a.To...)) || sets.New(replicas...).Equal(sets.New(a.From...))
}

// IsHalfApplied reports whether the replicas are the union of From and To. That means that the move's new replicas have
// been added, and its old replicas are still listed.
func (a TemporaryAssignment) IsHalfApplied(replicas []int32) bool {
	return len(replicas) > len(a.To) && sets.New(replicas...).Equal(sets.New(a.From...).Insert(a.To...))
}

// FinalBrokers says which broker should have each emptied broker's replicas at the end of the upgrade. All other
// replicas return to their original brokers.
type FinalBrokers struct {
	ByOldBroker map[int32]int32
	// Retired are the emptied brokers that were removed permanently. Their replicas stay wherever they have been moved.
	Retired []int32
	// KeepsRacks is true if a replica may be restored only to a broker in the rack that the replica is in. It is set
	// after a chain. A partition that was created during the chain names brokers that were in their new racks already.
	KeepsRacks bool
}

// FinalBrokersOf assigns each emptied broker's replicas to one of the replacement brokers. It prefers the replacement
// that already has those replicas, and then a replacement in the emptied broker's rack.
func FinalBrokersOf(cluster observed.Cluster, replaced []model.Replacement) FinalBrokers {
	final := FinalBrokers{ByOldBroker: map[int32]int32{}}
	var unusedReplacements []int32
	for _, replacement := range replaced {
		final.KeepsRacks = final.KeepsRacks || replacement.InChain
		if replacement.NewID != nil {
			unusedReplacements = append(unusedReplacements, *replacement.NewID)
		} else {
			final.Retired = append(final.Retired, replacement.OldID)
		}
	}
	preferences := []func(model.Replacement, int32) bool{
		func(r model.Replacement, id int32) bool { return r.Target != nil && *r.Target == id },
		func(r model.Replacement, id int32) bool {
			broker, _ := cluster.Broker(id)
			return broker.Rack == r.Rack
		},
		func(model.Replacement, int32) bool { return true },
	}
	for _, isSuitable := range preferences {
		for _, replacement := range replaced {
			_, assigned := final.ByOldBroker[replacement.OldID]
			i := slices.IndexFunc(unusedReplacements, func(id int32) bool { return isSuitable(replacement, id) })
			if i >= 0 && !assigned && replacement.NewID != nil {
				final.ByOldBroker[replacement.OldID] = unusedReplacements[i]
				unusedReplacements = slices.Delete(unusedReplacements, i, i+1)
			}
		}
	}
	return final
}

// finalReplicas returns the final assignment of a moved partition, or nil if that would put two replicas on one broker.
// racks maps each broker to its rack, which may be "" while the broker is down.
func (f FinalBrokers) finalReplicas(assignment TemporaryAssignment, replicas []int32, racks map[int32]string) []int32 {
	current := assignment.From
	if sets.New(replicas...).Equal(sets.New(assignment.To...)) {
		current = assignment.To
	}
	restored := slices.Clone(assignment.Original)
	for i, id := range assignment.Original {
		if finalBroker, moved := f.ByOldBroker[id]; moved {
			restored[i] = finalBroker
		} else if slices.Contains(f.Retired, id) {
			restored[i] = current[i]
		}
		if f.KeepsRacks && i < len(current) && racks[restored[i]] != "" && racks[restored[i]] != racks[current[i]] {
			restored[i] = current[i]
		}
	}
	if len(sets.New(restored...)) < len(restored) {
		return nil
	}
	return restored
}

// Restore returns the moves that restore the placement of the partitions that Decant has moved. It skips a partition
// that somebody else has moved since.
//
// unrestoredTopics has the topic of each partition that cannot be restored. That happens if a broker is missing, down
// or cordoned, or if the move would overfill a disk or leave the partition in fewer racks.
func Restore(
	cluster observed.Cluster, assignments map[observed.PartitionID]TemporaryAssignment, final FinalBrokers, minFreePercent int,
) (moves []Move, unrestoredTopics []string) {
	capacities := newCapacity(cluster, minFreePercent)
	for _, partition := range cluster.Partitions {
		assignment := assignments[partition.PartitionID]
		if len(assignment.Original) == 0 || !assignment.Matches(partition.Replicas) {
			continue
		}
		if final.KeepsRacks && slices.ContainsFunc(partition.Replicas, func(id int32) bool { return capacities.racks[id] == "" }) {
			unrestoredTopics = append(unrestoredTopics, partition.Topic) // a broker is down, so its rack is unknown
			continue
		}
		restored := final.finalReplicas(assignment, partition.Replicas, capacities.racks)
		if restored == nil || slices.Equal(restored, partition.Replicas) {
			continue
		}
		receivers := slices.DeleteFunc(slices.Clone(restored), func(id int32) bool { return slices.Contains(partition.Replicas, id) })
		allHaveRoom := lists.All(receivers, func(id int32) bool {
			return slices.Contains(capacities.candidates, id) && capacities.hasFreeDisk(id, partition.Bytes)
		})
		if !allHaveRoom || len(capacities.cordonedAmong(restored)) > 0 || capacities.rackCount(restored) < capacities.rackCount(partition.Replicas) {
			unrestoredTopics = append(unrestoredTopics, partition.Topic)
			continue
		}
		for _, id := range receivers {
			capacities.reserve(id, partition.Bytes)
		}
		moves = append(moves, Move{partition.PartitionID, partition.Replicas, restored})
	}
	return moves, unrestoredTopics
}
