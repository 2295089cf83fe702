// Package placement decides which broker each replica moves to. [PlanEvacuation] empties brokers, and [Restore] moves the
// replicas back afterwards. The functions are pure: they only return the moves, which the code for Kafka or Redpanda in
// internal/system carries out.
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

// PlanEvacuation returns the moves that empty the brokers in evacuation.Leaving, and the topics whose replicas cannot move.
//
// A replica goes to the leaving broker's target broker (evacuation.Targets) if it fits there. Otherwise it goes to an
// already upgraded broker, or as a last resort to a broker that is not upgraded yet. The new replica takes the old
// replica's position in the list, so that preferred leadership moves too.
//
// No move lowers a partition's number of racks, or raises its largest number of replicas in a single rack. No move
// leaves a disk with less than minFreePercent free, or exceeds the cluster's own limits.
func PlanEvacuation(cluster observed.Cluster, evacuation model.Evacuation, minFreePercent int) ([]Move, UnmovableTopics) {
	capacities := newCapacity(cluster, minFreePercent)
	capacities.keepsRacks = evacuation.KeepsRacks
	capacities.candidates = slices.DeleteFunc(capacities.candidates, func(id int32) bool { return slices.Contains(evacuation.Leaving, id) })
	for leaving, target := range evacuation.Targets {
		// A cluster might not report the rack of a broker that is down. Assume that the leaving broker is in its
		// target's rack. Otherwise every move off the leaving broker could seem to leave a partition in fewer racks.
		if broker, _ := cluster.Broker(leaving); !broker.Alive && broker.Rack == "" {
			capacities.racks[leaving] = capacities.racks[target]
		}
	}
	notUpgraded := sets.New(evacuation.NotYetUpgraded...)
	var moves []Move
	unmovable := UnmovableTopics{limits: cluster.Limits}
	for _, partition := range partitionsLargestFirst(cluster.Partitions, evacuation.Leaving) {
		if partition.Disabled {
			unmovable.HasDisabledPartition = append(unmovable.HasDisabledPartition, partition.Topic)
			continue
		}
		if len(partition.Observers) > 0 {
			unmovable.HasObservers = append(unmovable.HasObservers, partition.Topic)
			continue
		}
		if cordoned := capacities.cordonedAmong(partition.Replicas, evacuation.Leaving...); len(cordoned) > 0 {
			unmovable.add(brokerCordoned, partition.Topic, cordoned...)
			continue
		}
		to := partition.Replicas
		for _, leaving := range partition.Replicas {
			if !slices.Contains(evacuation.Leaving, leaving) {
				continue
			}
			chosen, hasTarget := evacuation.Targets[leaving]
			if !hasTarget || !slices.Contains(capacities.candidates, chosen) || capacities.checkFit(chosen, leaving, to, partition.Bytes) != canTakeReplica {
				var cause unfitReason
				chosen, cause = capacities.bestBroker(leaving, to, partition.Bytes, notUpgraded)
				if cause != canTakeReplica {
					unmovable.add(cause, partition.Topic, capacities.cordonedBrokers[chosen])
					continue
				}
			}
			capacities.reserve(chosen, partition.Bytes)
			to = replaceReplica(to, leaving, chosen)
		}
		if !slices.Equal(to, partition.Replicas) {
			moves = append(moves, Move{partition.PartitionID, partition.Replicas, to})
		}
	}
	return moves, unmovable
}

// partitionsLargestFirst returns the brokers' partitions. The largest come first, because they are the hardest to
// place.
func partitionsLargestFirst(partitions []observed.Partition, brokers []int32) []observed.Partition {
	isListed := sets.New(brokers...).Has
	hosted := lists.Filter(partitions, func(p observed.Partition) bool { return slices.ContainsFunc(p.Replicas, isListed) })
	slices.SortFunc(hosted, func(a, b observed.Partition) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return hosted
}

func replaceReplica(replicas []int32, from, to int32) []int32 {
	result := slices.Clone(replicas)
	result[slices.Index(result, from)] = to
	return result
}

// TrimReplicas shortens a partition's list of replicas to a replication factor, and keeps the partition in as many
// racks as it can. If the racks leave a choice, it drops a lagging replica first, then a replica on a leaving broker,
// and then the last replica in the list.
func TrimReplicas(cluster observed.Cluster, partition observed.Partition, factor int, leaving []int32) []int32 {
	capacities, replicas := newCapacity(cluster, 0), slices.Clone(partition.Replicas)
	without := func(id int32) []int32 {
		return slices.DeleteFunc(slices.Clone(replicas), func(other int32) bool { return other == id })
	}
	for len(replicas) > factor {
		replicas = without(slices.MaxFunc(replicas, func(a, b int32) int {
			return cmp.Or(cmp.Compare(capacities.rackCount(without(a)), capacities.rackCount(without(b))),
				lists.FalseFirst(slices.Contains(partition.Lagging, a), slices.Contains(partition.Lagging, b)),
				lists.FalseFirst(slices.Contains(leaving, a), slices.Contains(leaving, b)),
				cmp.Compare(slices.Index(replicas, a), slices.Index(replicas, b)))
		}))
	}
	return replicas
}

// ChooseTargets describes which brokers leave. Unless the cluster chooses where replicas go, it also gives each of
// those brokers a target broker.
func ChooseTargets(cluster observed.Cluster, leaving, notUpgraded []int32) model.Evacuation {
	if cluster.Rules().PlacesReplicas() {
		return model.Evacuation{Leaving: leaving, NotYetUpgraded: notUpgraded}
	}
	return ChooseEmptyTargets(cluster, leaving, notUpgraded)
}

// ChooseEmptyTargets gives each leaving broker its own target: an empty, already upgraded broker in the same rack. A
// leaving broker gets no target if no such broker is left.
func ChooseEmptyTargets(cluster observed.Cluster, leaving, notUpgraded []int32) model.Evacuation {
	evacuation := model.Evacuation{Leaving: leaving, NotYetUpgraded: notUpgraded, Targets: map[int32]int32{}}
	counts, excluded := cluster.ReplicaCounts(), sets.New(slices.Concat(leaving, notUpgraded)...)
	for _, id := range leaving {
		if empty := EmptyBrokersInRack(cluster, id, counts, excluded); len(empty) > 0 {
			evacuation.Targets[id] = empty[0]
			excluded.Insert(empty[0])
		}
	}
	return evacuation
}

// EmptyBrokersInRack lists the empty brokers in the same rack as the broker with the given id, emptiest first. A broker
// counts as empty if it has fewer than half as many replicas as the given broker, because new topics soon put a few
// replicas on every broker.
func EmptyBrokersInRack(cluster observed.Cluster, id int32, counts map[int32]int, excluded sets.Set[int32]) []int32 {
	leaving, _ := cluster.Broker(id)
	var empty []int32
	for _, broker := range cluster.Brokers {
		isNearlyEmpty := counts[broker.ID] == 0 || 2*counts[broker.ID] < counts[id]
		takesReplicas := broker.Alive && !broker.Leaving && !broker.Cordoned
		if isNearlyEmpty && takesReplicas && broker.ID != id && broker.Rack == leaving.Rack && !excluded.Has(broker.ID) {
			empty = append(empty, broker.ID)
		}
	}
	slices.SortFunc(empty, func(a, b int32) int { return cmp.Or(cmp.Compare(counts[a], counts[b]), cmp.Compare(a, b)) })
	return empty
}
