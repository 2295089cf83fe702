package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decant/decant/upgrade"
)

// Move changes one partition's assignment.
type Move struct {
	PartitionID
	From, To []int32
}

// Shortfall lists, by cause, the topics that have a replica with nowhere to go.
type Shortfall struct {
	ReplicationFactor, Racks, DiskSpace []string
}

// Any reports whether some replica has nowhere to go.
func (s Shortfall) Any() bool { return len(s.ReplicationFactor)+len(s.Racks)+len(s.DiskSpace) > 0 }

// Blockers words the shortfall of the broker in the given pod.
func (s Shortfall) Blockers(pod, fix string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, topics []string, cause string) {
		if len(topics) > 0 {
			message := fmt.Sprintf("replicas of %s have nowhere to go: %s", Enumerate(topics), cause)
			blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: pod, Message: message, Fix: fix})
		}
	}
	add(upgrade.ReasonReplicationFactor, s.ReplicationFactor, "their replication factor is more than the live brokers that would remain")
	add(upgrade.ReasonRacks, s.Racks, "any move would leave them in fewer racks, or crowd them into one")
	add(upgrade.ReasonDiskSpace, s.DiskSpace, "no broker that could take them reports enough free disk")
	return blockers
}

// Evacuate finds a new home for every replica assigned to the leaving broker. Each
// takes the leaving replica's place in the list, so that the load of leadership
// goes with it. No partition ends up in fewer racks or with more to lose in one,
// and no disk with less than minFreePercent free.
func Evacuate(cluster Cluster, leaving int32, minFreePercent int) ([]Move, Shortfall) {
	room := newRoom(cluster, minFreePercent)
	var moves []Move
	var shortfall Shortfall
	for _, partition := range largestFirst(cluster.Partitions, leaving) {
		candidates := slices.DeleteFunc(slices.Clone(room.open), func(id int32) bool { return slices.Contains(partition.Replicas, id) })
		if len(candidates) == 0 {
			shortfall.ReplicationFactor = append(shortfall.ReplicationFactor, partition.Topic)
			continue
		}
		candidates = slices.DeleteFunc(candidates, func(id int32) bool {
			after := substitute(partition.Replicas, leaving, id)
			return room.spread(after) < room.spread(partition.Replicas) || room.mostInOneRack(after) > room.mostInOneRack(partition.Replicas)
		})
		if len(candidates) == 0 {
			shortfall.Racks = append(shortfall.Racks, partition.Topic)
			continue
		}
		candidates = slices.DeleteFunc(candidates, func(id int32) bool { return !room.fits(id, partition.Bytes) })
		if len(candidates) == 0 {
			shortfall.DiskSpace = append(shortfall.DiskSpace, partition.Topic)
			continue
		}
		emptiest := slices.MinFunc(candidates, func(a, b int32) int {
			return cmp.Or(cmp.Compare(room.replicas[a], room.replicas[b]), cmp.Compare(a, b))
		})
		room.take(emptiest, partition.Bytes)
		moves = append(moves, Move{partition.PartitionID, partition.Replicas, substitute(partition.Replicas, leaving, emptiest)})
	}
	return moves, shortfall
}

// Loan records that Decant moved a partition: its assignment before Decant first
// touched it, and on either side of Decant's latest move.
type Loan struct {
	// Original is empty if the partition is not to go back.
	Original []int32 `json:"original,omitempty"`
	From     []int32 `json:"from"`
	To       []int32 `json:"to"`
}

// Explains reports whether an assignment is Decant's doing. Order is ignored, since a cancelled move shuffles it.
func (l Loan) Explains(replicas []int32) bool {
	return sameSet(replicas, l.To) || sameSet(replicas, l.From)
}

// Midway reports whether an assignment holds both the old and the new replicas of Decant's latest move.
func (l Loan) Midway(replicas []int32) bool {
	return len(replicas) > len(l.To) && sameSet(replicas, appendNew(slices.Clone(l.From), l.To...))
}

// HandBack returns the moves that put lent partitions back where they were, with each
// replaced broker's successor in its place. It leaves a partition alone if somebody
// else has moved it since, and counts it as stranded if going back would need a broker
// that is not there, cost it a rack or overfill a disk.
func HandBack(cluster Cluster, loans map[PartitionID]Loan, successors map[int32]int32, minFreePercent int) (moves []Move, stranded []string) {
	room := newRoom(cluster, minFreePercent)
	for _, partition := range cluster.Partitions {
		loan := loans[partition.PartitionID]
		if len(loan.Original) == 0 || !loan.Explains(partition.Replicas) {
			continue
		}
		home := make([]int32, len(loan.Original))
		for i, id := range loan.Original {
			home[i] = id
			if successor, replaced := successors[id]; replaced {
				home[i] = successor
			}
		}
		if slices.Equal(home, partition.Replicas) {
			continue
		}
		gaining := slices.DeleteFunc(slices.Clone(home), func(id int32) bool { return slices.Contains(partition.Replicas, id) })
		refused := slices.ContainsFunc(gaining, func(id int32) bool { return !slices.Contains(room.open, id) || !room.fits(id, partition.Bytes) })
		if refused || room.spread(home) < room.spread(partition.Replicas) {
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

// room is what each broker can still take, as placements are made one after another.
type room struct {
	open     []int32
	racks    map[int32]string
	replicas map[int32]int
	usable   map[int32]int64
}

func newRoom(cluster Cluster, minFreePercent int) *room {
	r := &room{racks: map[int32]string{}, replicas: map[int32]int{}, usable: map[int32]int64{}}
	for _, broker := range cluster.Brokers {
		r.racks[broker.ID] = broker.Rack
		if broker.Alive && !broker.Leaving {
			r.open = append(r.open, broker.ID)
		}
		if broker.Disk != nil {
			r.usable[broker.ID] = broker.Disk.Free - broker.Disk.Total/100*int64(minFreePercent)
		}
	}
	for _, partition := range cluster.Partitions {
		for _, id := range partition.Replicas {
			r.replicas[id]++
		}
	}
	return r
}

func (r *room) fits(id int32, bytes int64) bool {
	usable, known := r.usable[id]
	return known && usable >= bytes
}

func (r *room) take(id int32, bytes int64) {
	r.usable[id] -= bytes
	r.replicas[id]++
}

// spread counts the racks that a set of replicas covers.
func (r *room) spread(replicas []int32) int {
	racks := make([]string, len(replicas))
	for i, id := range replicas {
		racks[i] = r.racks[id]
	}
	slices.Sort(racks)
	return len(slices.Compact(racks))
}

// mostInOneRack counts the replicas that the loss of one rack could take.
func (r *room) mostInOneRack(replicas []int32) int {
	counts, most := map[string]int{}, 0
	for _, id := range replicas {
		counts[r.racks[id]]++
		most = max(most, counts[r.racks[id]])
	}
	return most
}

// largestFirst returns a broker's partitions with the hardest to place in front.
func largestFirst(partitions []Partition, broker int32) []Partition {
	var held []Partition
	for _, partition := range partitions {
		if slices.Contains(partition.Replicas, broker) {
			held = append(held, partition)
		}
	}
	slices.SortFunc(held, func(a, b Partition) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return held
}

func substitute(replicas []int32, from, to int32) []int32 {
	result := slices.Clone(replicas)
	result[slices.Index(result, from)] = to
	return result
}

func sameSet(a, b []int32) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(id int32) bool { return !slices.Contains(b, id) })
}
