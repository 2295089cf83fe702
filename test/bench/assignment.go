package main

import (
	"cmp"
	"maps"
	"slices"
)

// assignment maps a topic's name to its partitions, and each partition to the brokers that have its replicas. In the
// lab all partitions of a topic have the same size, so spreading each topic evenly also spreads the bytes evenly.
type assignment map[string][][]int32

// moveAllTo moves every replica off the brokers that are not listed in staying. Each replica goes to the least loaded
// broker in staying that does not have the partition yet.
func (current assignment) moveAllTo(staying []int32) {
	for _, topic := range slices.Sorted(maps.Keys(current)) {
		for _, replicas := range current[topic] {
			for i, broker := range replicas {
				if !slices.Contains(staying, broker) {
					candidates := slices.DeleteFunc(slices.Clone(staying), func(id int32) bool { return slices.Contains(replicas, id) })
					replicas[i] = slices.MinFunc(candidates, current.byLoad(topic))
				}
			}
		}
	}
}

// balance spreads each topic's replicas evenly over the brokers, with the fewest moves. It does not imitate
// `kafka-reassign-partitions --generate`, which would move most replicas and so make the comparison unfairly favour
// Decant.
func (current assignment) balance(brokers []int32) {
	for _, topic := range slices.Sorted(maps.Keys(current)) {
		for {
			from, to := slices.MaxFunc(brokers, current.byLoad(topic)), slices.MinFunc(brokers, current.byLoad(topic))
			if current.replicaCount(topic, from)-current.replicaCount(topic, to) <= 1 {
				break
			}
			current.moveOneReplica(topic, from, to)
		}
	}
}

// moveOneReplica moves one replica of a topic between two brokers. It picks a replica that also keeps the two brokers'
// numbers of preferred leaders even, because leaders send the data that is copied.
func (current assignment) moveOneReplica(topic string, from, to int32) {
	movable := slices.DeleteFunc(slices.Clone(current[topic]), func(replicas []int32) bool {
		return !slices.Contains(replicas, from) || slices.Contains(replicas, to)
	})
	wantLeader := current.leaderCount(topic, from) > current.leaderCount(topic, to)
	replicas := movable[max(0, slices.IndexFunc(movable, func(replicas []int32) bool { return (replicas[0] == from) == wantLeader }))]
	replicas[slices.Index(replicas, from)] = to
}

// byLoad returns a comparison that orders brokers by their replica count for the topic, and then by their total replica
// count.
func (current assignment) byLoad(topic string) func(a, b int32) int {
	return func(a, b int32) int {
		overall := 0
		for other := range current {
			overall += current.replicaCount(other, a) - current.replicaCount(other, b)
		}
		return cmp.Or(current.replicaCount(topic, a)-current.replicaCount(topic, b), overall)
	}
}

func (current assignment) replicaCount(topic string, broker int32) (count int) {
	for _, replicas := range current[topic] {
		if slices.Contains(replicas, broker) {
			count++
		}
	}
	return count
}

func (current assignment) leaderCount(topic string, broker int32) (count int) {
	for _, replicas := range current[topic] {
		if replicas[0] == broker {
			count++
		}
	}
	return count
}

func (current assignment) clone() assignment {
	copied := assignment{}
	for topic, partitions := range current {
		for _, replicas := range partitions {
			copied[topic] = append(copied[topic], slices.Clone(replicas))
		}
	}
	return copied
}

func (current assignment) equal(other assignment) bool {
	return maps.EqualFunc(current, other, func(a, b [][]int32) bool { return slices.EqualFunc(a, b, slices.Equal) })
}
