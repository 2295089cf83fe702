package model

import (
	"cmp"
	"fmt"
	"slices"
)

// allocation is the balancer's view of each broker's load. Its slices are indexed by broker id.
type allocation struct {
	*cluster
	// replicaCounts has each broker's number of replicas once the moves in flight have finished. peakReplicaCounts also
	// includes the replicas that are moving away.
	replicaCounts, peakReplicaCounts []int
	// capacity and used are in bytes. used includes the bytes that are still to be copied to the broker, and also the
	// bytes that are moving away.
	capacity, used []int64
}

func (c *cluster) allocation() allocation {
	ids := len(c.states)
	a := allocation{cluster: c, replicaCounts: make([]int, ids), peakReplicaCounts: make([]int, ids), capacity: make([]int64, ids), used: make([]int64, ids)}
	for _, m := range c.members {
		a.capacity[m.id], a.used[m.id] = c.diskUsage(m.id)
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		for _, id := range p.voters {
			a.replicaCounts[id]++
			a.peakReplicaCounts[id]++
		}
		if p.move != nil {
			a.countMove(p, p.move)
		}
	}
	return a
}

func (a allocation) countMove(p *partition, mv *move) {
	a.replicaCounts[mv.from]--
	a.replicaCounts[mv.to]++
	a.peakReplicaCounts[mv.to]++
	a.used[mv.to] += max(0, p.localOnlyBytes()-mv.copiedBytes)
}

// activeIDs returns the ids of the members that are not being decommissioned.
func (c *cluster) activeIDs() []int {
	return slices.DeleteFunc(c.memberIDs(), func(id int) bool { return c.member(id).decommissioning })
}

// addTopic places a new topic's replicas, preferring online brokers. The cluster must have at least as many active
// members as the topic has replicas.
func (c *cluster) addTopic(topic Topic) {
	a := c.allocation()
	for index := range topic.Partitions {
		p := partition{topic: &topic, index: index, name: fmt.Sprintf("%s/%s/%d", topic.Namespace, topic.Name, index), position: len(c.partitions)}
		for range topic.ReplicationFactor {
			candidates := slices.DeleteFunc(c.activeIDs(), func(id int) bool { return slices.Contains(p.replicas, id) })
			if slices.ContainsFunc(candidates, c.isOnline) {
				candidates = slices.DeleteFunc(candidates, func(id int) bool { return !c.isOnline(id) })
			}
			broker := a.bestBroker(candidates, p.replicas)
			p.replicas = append(p.replicas, broker)
			a.replicaCounts[broker]++
		}
		// The first replica becomes the leader, so rotating the list spreads leadership over the brokers.
		first := index % len(p.replicas)
		p.replicas = slices.Concat(p.replicas[first:], p.replicas[:first])
		p.voters = p.replicas
		c.partitions, c.groups = append(c.partitions, p), append(c.groups, raftGroup{leader: noBroker})
		c.replicate(&p, 0)
	}
	c.commit()
}

// destination picks the broker to which the replica of p on broker from should move. It skips a broker whose disk usage
// would reach fullPercent with that replica.
func (a allocation) destination(p *partition, from int, fullPercent int64) (to int, ok bool) {
	candidates := slices.DeleteFunc(a.activeIDs(), func(id int) bool {
		tooFull := float64(a.used[id]+p.localOnlyBytes()) >= float64(a.capacity[id])*float64(fullPercent)/100
		return p.hasReplicaOn(id) || !a.isOnline(id) || tooFull || !p.topic.Internal && a.peakReplicaCounts[id] >= a.maxReplicasPerBroker()
	})
	if len(candidates) == 0 {
		return noBroker, false
	}
	return a.bestBroker(candidates, without(p.replicas, from)), true
}

// bestBroker picks a candidate. It prefers a rack that the partition's other replicas do not use, and then the broker
// with the fewest replicas. Racks are only a preference, and never exclude a candidate.
func (a allocation) bestBroker(candidates, others []int) int {
	return slices.MinFunc(candidates, func(x, y int) int {
		return cmp.Or(cmp.Compare(a.countInSameRack(x, others), a.countInSameRack(y, others)), cmp.Compare(a.replicaCounts[x], a.replicaCounts[y]))
	})
}

// countInSameRack returns how many of the other brokers are in this broker's rack, or zero if rack awareness is off.
func (c *cluster) countInSameRack(id int, others []int) int {
	rack := c.member(id).rack
	if rack == "" || !c.config.flag(rackAwareness) {
		return 0
	}
	return count(others, func(other int) bool { return c.member(other).rack == rack })
}
