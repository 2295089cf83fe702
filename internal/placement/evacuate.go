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

// Evacuate finds a new home for every replica assigned to a leaving broker: its heir, or else
// an upgraded broker, or, only if there is no other room, a pending one. Each takes the leaving
// replica's place in the list, so that the load of leadership goes with it. No partition ends up
// in fewer racks or with more to lose in one, and no disk with less than minFreePercent free or past the cluster's own limits.
func Evacuate(cluster observed.Cluster, route model.Route, minFreePercent int) ([]Move, Shortfall) {
	room := newCapacity(cluster, minFreePercent)
	room.open = slices.DeleteFunc(room.open, func(id int32) bool { return slices.Contains(route.Leaving, id) })
	for leaving, target := range route.Targets {
		// A cluster may not tell the rack of a broker that is down. Taken for a rack of its own, it could be left for none.
		if broker, _ := cluster.Broker(leaving); !broker.Alive && broker.Rack == "" {
			room.racks[leaving] = room.racks[target]
		}
	}
	pending := sets.New(route.Pending...)
	var moves []Move
	shortfall := Shortfall{limits: cluster.Limits}
	for _, partition := range largestFirst(cluster.Partitions, route.Leaving) {
		if partition.Disabled {
			shortfall.Disabled = append(shortfall.Disabled, partition.Topic)
			continue
		}
		if len(partition.Observers) > 0 {
			shortfall.HasObservers = append(shortfall.HasObservers, partition.Topic)
			continue
		}
		if kept := room.cordonedAmong(partition.Replicas, route.Leaving...); len(kept) > 0 {
			shortfall.addCordoned(partition.Topic, kept...)
			continue
		}
		to := partition.Replicas
		for _, leaving := range partition.Replicas {
			if !slices.Contains(route.Leaving, leaving) {
				continue
			}
			taker, found := route.Targets[leaving]
			if !found || !slices.Contains(room.open, taker) || room.refuses(taker, leaving, to, partition.Bytes) != accepted {
				var cause refusal
				if taker, cause = room.best(leaving, to, partition.Bytes, pending); cause == onlyCordoned {
					shortfall.addCordoned(partition.Topic, room.cordoned[taker])
					continue
				} else if cause != accepted {
					shortfall.add(cause, partition.Topic)
					continue
				}
			}
			room.take(taker, partition.Bytes)
			to = substitute(to, leaving, taker)
		}
		if !slices.Equal(to, partition.Replicas) {
			moves = append(moves, Move{partition.PartitionID, partition.Replicas, to})
		}
	}
	return moves, shortfall
}

// largestFirst returns the brokers' partitions with the hardest to place in front.
func largestFirst(partitions []observed.Partition, brokers []int32) []observed.Partition {
	var held []observed.Partition
	for _, partition := range partitions {
		if slices.ContainsFunc(partition.Replicas, func(id int32) bool { return slices.Contains(brokers, id) }) {
			held = append(held, partition)
		}
	}
	slices.SortFunc(held, func(a, b observed.Partition) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return held
}

func substitute(replicas []int32, from, to int32) []int32 {
	result := slices.Clone(replicas)
	result[slices.Index(result, from)] = to
	return result
}

// TrimReplicas drops a partition's replicas down to a replication factor. It keeps the most racks, and then drops first
// a replica that lags, one on a leaving broker, and the last in the list.
func TrimReplicas(cluster observed.Cluster, partition observed.Partition, factor int, leaving []int32) []int32 {
	room, replicas := newCapacity(cluster, 0), slices.Clone(partition.Replicas)
	without := func(id int32) []int32 {
		return slices.DeleteFunc(slices.Clone(replicas), func(other int32) bool { return other == id })
	}
	for len(replicas) > factor {
		replicas = without(slices.MaxFunc(replicas, func(a, b int32) int {
			return cmp.Or(cmp.Compare(room.spread(without(a)), room.spread(without(b))), lists.FalseFirst(slices.Contains(partition.Lagging, a), slices.Contains(partition.Lagging, b)),
				lists.FalseFirst(slices.Contains(leaving, a), slices.Contains(leaving, b)), cmp.Compare(slices.Index(replicas, a), slices.Index(replicas, b)))
		}))
	}
	return replicas
}
