// Package placement decides which broker each replica moves to. [Evacuate] empties brokers, and [Restore] moves the
// replicas back afterwards. Its functions are pure: they return the moves, and a system's adapter carries them out.
package placement

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// Move changes one partition's assignment.
type Move struct {
	observed.PartitionID
	From, To []int32
}

// Evacuate returns the moves that empty the route's leaving brokers, and the shortfall of replicas that cannot move.
//
// A replica goes to its broker's target, or else to an upgraded broker, or as a last resort to a pending broker. The
// new replica takes the old one's position in the list, so that preferred leadership moves with it. No move leaves a
// partition in fewer racks or with more replicas in one rack. No move leaves a disk with less than minFreePercent free,
// or exceeds the cluster's own limits.
func Evacuate(cluster observed.Cluster, route model.Route, minFreePercent int) ([]Move, Shortfall) {
	room := newCapacity(cluster, minFreePercent)
	room.available = slices.DeleteFunc(room.available, func(id int32) bool { return slices.Contains(route.Leaving, id) })
	for leaving, target := range route.Targets {
		// A cluster may not report the rack of a broker that is down. Assume its target's rack, or else every move off
		// the broker could seem to lose a rack.
		if broker, _ := cluster.Broker(leaving); !broker.Alive && broker.Rack == "" {
			room.racks[leaving] = room.racks[target]
		}
	}
	pending := sets.New(route.Pending...)
	var moves []Move
	shortfall := Shortfall{limits: cluster.Limits}
	for _, partition := range largestFirst(cluster.Partitions, route.Leaving) {
		if partition.Disabled {
			shortfall.HasDisabledPartition = append(shortfall.HasDisabledPartition, partition.Topic)
			continue
		}
		if len(partition.Observers) > 0 {
			shortfall.HasObservers = append(shortfall.HasObservers, partition.Topic)
			continue
		}
		if cordoned := room.cordonedAmong(partition.Replicas, route.Leaving...); len(cordoned) > 0 {
			shortfall.add(brokerCordoned, partition.Topic, cordoned...)
			continue
		}
		to := partition.Replicas
		for _, leaving := range partition.Replicas {
			if !slices.Contains(route.Leaving, leaving) {
				continue
			}
			chosen, hasTarget := route.Targets[leaving]
			if !hasTarget || !slices.Contains(room.available, chosen) || room.checkMove(chosen, leaving, to, partition.Bytes) != accepted {
				var cause unfitReason
				chosen, cause = room.bestBroker(leaving, to, partition.Bytes, pending)
				if cause != accepted {
					shortfall.add(cause, partition.Topic, room.cordoned[chosen])
					continue
				}
			}
			room.reserve(chosen, partition.Bytes)
			to = substitute(to, leaving, chosen)
		}
		if !slices.Equal(to, partition.Replicas) {
			moves = append(moves, Move{partition.PartitionID, partition.Replicas, to})
		}
	}
	return moves, shortfall
}

// largestFirst returns the brokers' partitions, with the largest first because they are the hardest to place.
func largestFirst(partitions []observed.Partition, brokers []int32) []observed.Partition {
	isListed := sets.New(brokers...).Has
	hosted := lists.Filter(partitions, func(p observed.Partition) bool { return slices.ContainsFunc(p.Replicas, isListed) })
	slices.SortFunc(hosted, func(a, b observed.Partition) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return hosted
}

func substitute(replicas []int32, from, to int32) []int32 {
	result := slices.Clone(replicas)
	result[slices.Index(result, from)] = to
	return result
}

// TrimReplicas shortens a partition's list of replicas to a replication factor, and keeps as many racks as it can.
// Among equal choices it drops first a lagging replica, then a replica on a leaving broker, and then the last in the
// list.
func TrimReplicas(cluster observed.Cluster, partition observed.Partition, factor int, leaving []int32) []int32 {
	room, replicas := newCapacity(cluster, 0), slices.Clone(partition.Replicas)
	without := func(id int32) []int32 {
		return slices.DeleteFunc(slices.Clone(replicas), func(other int32) bool { return other == id })
	}
	for len(replicas) > factor {
		replicas = without(slices.MaxFunc(replicas, func(a, b int32) int {
			return cmp.Or(cmp.Compare(room.rackCount(without(a)), room.rackCount(without(b))),
				lists.FalseFirst(slices.Contains(partition.Lagging, a), slices.Contains(partition.Lagging, b)),
				lists.FalseFirst(slices.Contains(leaving, a), slices.Contains(leaving, b)),
				cmp.Compare(slices.Index(replicas, a), slices.Index(replicas, b)))
		}))
	}
	return replicas
}
