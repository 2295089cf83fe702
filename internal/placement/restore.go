package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// TemporaryAssignment records that Decant moved a partition: its assignment before Decant first
// touched it, and on either side of Decant's latest move.
type TemporaryAssignment struct {
	// Original is empty if the partition is not to go back.
	Original []int32 `json:"original,omitempty"`
	From     []int32 `json:"from"`
	To       []int32 `json:"to"`
}

// Matches reports whether an assignment is Decant's doing. Order is ignored, since a cancelled move shuffles it.
func (l TemporaryAssignment) Matches(replicas []int32) bool {
	return sets.New(replicas...).Equal(sets.New(l.To...)) || sets.New(replicas...).Equal(sets.New(l.From...))
}

// IsHalfApplied reports whether an assignment holds both the old and the new replicas of Decant's latest move.
func (l TemporaryAssignment) IsHalfApplied(replicas []int32) bool {
	return len(replicas) > len(l.To) && sets.New(replicas...).Equal(sets.New(l.From...).Insert(l.To...))
}

// FinalBrokers says where each emptied broker's share belongs. Any other share belongs where it began.
type FinalBrokers struct {
	ByOldBroker map[int32]int32
	// Retired are the shares that belong wherever they have got to.
	Retired []int32
}

// FinalBrokersOf gives each share to one replacement, in the same rack if there is one.
func FinalBrokersOf(cluster observed.Cluster, replaced []model.Replacement) FinalBrokers {
	homes := FinalBrokers{ByOldBroker: map[int32]int32{}}
	var vacant []int32
	for _, replacement := range replaced {
		if replacement.Successor != nil {
			vacant = append(vacant, *replacement.Successor)
		} else {
			homes.Retired = append(homes.Retired, replacement.From)
		}
	}
	preferences := []func(model.Replacement, int32) bool{
		func(b model.Replacement, id int32) bool { return b.Target != nil && *b.Target == id },
		func(b model.Replacement, id int32) bool {
			broker, _ := cluster.Broker(id)
			return broker.Rack == b.Rack
		},
		func(model.Replacement, int32) bool { return true },
	}
	for _, suits := range preferences {
		for _, replacement := range replaced {
			_, housed := homes.ByOldBroker[replacement.From]
			if i := slices.IndexFunc(vacant, func(id int32) bool { return suits(replacement, id) }); i >= 0 && !housed && replacement.Successor != nil {
				homes.ByOldBroker[replacement.From] = vacant[i]
				vacant = slices.Delete(vacant, i, i+1)
			}
		}
	}
	return homes
}

// of is where a lent partition belongs. It is nil if that would put two replicas on one broker.
func (h FinalBrokers) of(assignment TemporaryAssignment, replicas []int32) []int32 {
	standing := assignment.From
	if sets.New(replicas...).Equal(sets.New(assignment.To...)) {
		standing = assignment.To
	}
	home := slices.Clone(assignment.Original)
	for i, id := range assignment.Original {
		if with, moved := h.ByOldBroker[id]; moved {
			home[i] = with
		} else if slices.Contains(h.Retired, id) {
			home[i] = standing[i]
		}
	}
	if len(sets.New(home...)) < len(home) {
		return nil
	}
	return home
}

// Restore returns the moves that take lent partitions home. It leaves a partition alone if
// somebody else has moved it since, and counts it as stranded if going home would need a
// broker that is not there or is cordoned, cost it a rack or overfill a disk.
func Restore(cluster observed.Cluster, assignments map[observed.PartitionID]TemporaryAssignment, homes FinalBrokers, minFreePercent int) (moves []Move, stranded []string) {
	room := newCapacity(cluster, minFreePercent)
	for _, partition := range cluster.Partitions {
		assignment := assignments[partition.PartitionID]
		if len(assignment.Original) == 0 || !assignment.Matches(partition.Replicas) {
			continue
		}
		home := homes.of(assignment, partition.Replicas)
		if home == nil || slices.Equal(home, partition.Replicas) {
			continue
		}
		gaining := slices.DeleteFunc(slices.Clone(home), func(id int32) bool { return slices.Contains(partition.Replicas, id) })
		refused := slices.ContainsFunc(gaining, func(id int32) bool { return !slices.Contains(room.open, id) || !room.fits(id, partition.Bytes) })
		if refused || len(room.cordonedAmong(home)) > 0 || room.spread(home) < room.spread(partition.Replicas) {
			stranded = append(stranded, partition.Topic)
			continue
		}
		for _, id := range gaining {
			room.take(id, partition.Bytes)
		}
		moves = append(moves, Move{partition.PartitionID, partition.Replicas, home})
	}
	return moves, stranded
}
