package main

import (
	"cmp"
	"maps"
	"slices"
)

// assignment lists the replicas of each partition, by topic. In the lab all partitions of a topic have the same size,
// so spreading each topic evenly also spreads the bytes evenly.
type assignment map[string][][]int32

// moveAllTo moves each replica that is not on a staying broker to the least loaded staying broker.
func (l assignment) moveAllTo(staying []int32) {
	for _, topic := range slices.Sorted(maps.Keys(l)) {
		for _, replicas := range l[topic] {
			for i, broker := range replicas {
				if !slices.Contains(staying, broker) {
					free := slices.DeleteFunc(slices.Clone(staying), func(id int32) bool { return slices.Contains(replicas, id) })
					replicas[i] = slices.MinFunc(free, l.byLoad(topic))
				}
			}
		}
	}
}

// balance evens out every topic with the fewest moves. `kafka-reassign-partitions --generate` would move most replicas,
// which would make Decant look better than it is.
func (l assignment) balance(brokers []int32) {
	for _, topic := range slices.Sorted(maps.Keys(l)) {
		for {
			from, to := slices.MaxFunc(brokers, l.byLoad(topic)), slices.MinFunc(brokers, l.byLoad(topic))
			if l.replicaCount(topic, from)-l.replicaCount(topic, to) <= 1 {
				break
			}
			l.moveOneReplica(topic, from, to)
		}
	}
}

// moveOneReplica moves one replica of a topic between two brokers. It also keeps the preferred leaders even, because
// leaders send the data.
func (l assignment) moveOneReplica(topic string, from, to int32) {
	movable := slices.DeleteFunc(slices.Clone(l[topic]), func(replicas []int32) bool {
		return !slices.Contains(replicas, from) || slices.Contains(replicas, to)
	})
	wantLeader := l.leaderCount(topic, from) > l.leaderCount(topic, to)
	replicas := movable[max(0, slices.IndexFunc(movable, func(replicas []int32) bool { return (replicas[0] == from) == wantLeader }))]
	replicas[slices.Index(replicas, from)] = to
}

// byLoad orders brokers by their replica count for the topic, and then by their total replica count.
func (l assignment) byLoad(topic string) func(a, b int32) int {
	return func(a, b int32) int {
		overall := 0
		for other := range l {
			overall += l.replicaCount(other, a) - l.replicaCount(other, b)
		}
		return cmp.Or(l.replicaCount(topic, a)-l.replicaCount(topic, b), overall)
	}
}

func (l assignment) replicaCount(topic string, broker int32) (count int) {
	for _, replicas := range l[topic] {
		if slices.Contains(replicas, broker) {
			count++
		}
	}
	return count
}

func (l assignment) leaderCount(topic string, broker int32) (count int) {
	for _, replicas := range l[topic] {
		if replicas[0] == broker {
			count++
		}
	}
	return count
}

func (l assignment) clone() assignment {
	copied := assignment{}
	for topic, partitions := range l {
		for _, replicas := range partitions {
			copied[topic] = append(copied[topic], slices.Clone(replicas))
		}
	}
	return copied
}

func (l assignment) equal(other assignment) bool {
	return maps.EqualFunc(l, other, func(a, b [][]int32) bool { return slices.EqualFunc(a, b, slices.Equal) })
}
