package main

import (
	"cmp"
	"maps"
	"slices"
)

// assignment gives the replicas of each partition, by topic. A topic's partitions
// are of one size in the lab, so to spread each topic evenly is to spread the bytes.
type assignment map[string][][]int32

// moveAllTo gives each replica that is on none of the staying brokers to the least loaded of them.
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

// balance evens out every topic with the fewest moves. The stock tool's
// --generate would reshuffle most replicas, and so flatter Decant.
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

// moveOneReplica moves one replica. It keeps the preferred leaders even too, since they do the sending.
func (l assignment) moveOneReplica(topic string, from, to int32) {
	movable := slices.DeleteFunc(slices.Clone(l[topic]), func(replicas []int32) bool {
		return !slices.Contains(replicas, from) || slices.Contains(replicas, to)
	})
	wantLeader := l.leaderCount(topic, from) > l.leaderCount(topic, to)
	replicas := movable[max(0, slices.IndexFunc(movable, func(replicas []int32) bool { return (replicas[0] == from) == wantLeader }))]
	replicas[slices.Index(replicas, from)] = to
}

// byLoad orders brokers by their replicas of the topic, and then by all that they hold.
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
