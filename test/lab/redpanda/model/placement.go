package model

import (
	"cmp"
	"fmt"
	"slices"
)

// allocation is the balancer's view of each broker's load. Its slices are indexed by broker id.
type allocation struct {
	*cluster
	// replicas is the replica count after the moves in flight have finished. peak also counts the replicas that are
	// moving away.
	replicas, peak []int
	// used includes the bytes that are still to be copied in, and does not subtract the bytes that are moving away.
	capacity, used []int64
}

func (c *cluster) allocation() allocation {
	ids := len(c.states)
	a := allocation{cluster: c, replicas: make([]int, ids), peak: make([]int, ids), capacity: make([]int64, ids), used: make([]int64, ids)}
	for _, m := range c.members {
		a.capacity[m.id], a.used[m.id] = c.diskUsage(m.id)
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		for _, id := range p.voters {
			a.replicas[id]++
			a.peak[id]++
		}
		if p.move != nil {
			a.addMove(p, p.move)
		}
	}
	return a
}

func (a allocation) addMove(p *partition, mv *move) {
	a.replicas[mv.from]--
	a.replicas[mv.to]++
	a.peak[mv.to]++
	a.used[mv.to] += max(0, p.localOnlyBytes()-mv.copiedBytes)
}

func (c *cluster) activeIDs() []int {
	return slices.DeleteFunc(c.memberIDs(), func(id int) bool { return c.member(id).draining })
}

// addTopic places a new topic's replicas, preferring online brokers. The cluster must have at least as many active
// members as the topic has replicas.
func (c *cluster) addTopic(topic Topic) {
	a := c.allocation()
	for index := range topic.Partitions {
		p := partition{topic: &topic, index: index, name: fmt.Sprintf("%s/%s/%d", topic.Namespace, topic.Name, index), position: len(c.partitions)}
		for range topic.ReplicationFactor {
			free := slices.DeleteFunc(c.activeIDs(), func(id int) bool { return slices.Contains(p.replicas, id) })
			if slices.ContainsFunc(free, c.isOnline) {
				free = slices.DeleteFunc(free, func(id int) bool { return !c.isOnline(id) })
			}
			broker := a.bestBroker(free, p.replicas)
			p.replicas = append(p.replicas, broker)
			a.replicas[broker]++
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

// destination picks the target broker for the replica of p that is on broker from. It skips a broker that the replica
// would fill to fullPercent of its capacity.
func (a allocation) destination(p *partition, from int, fullPercent int64) (to int, ok bool) {
	candidates := slices.DeleteFunc(a.activeIDs(), func(id int) bool {
		tooFull := float64(a.used[id]+p.localOnlyBytes()) >= float64(a.capacity[id])*float64(fullPercent)/100
		return p.involves(id) || !a.isOnline(id) || tooFull || !p.topic.Internal && a.peak[id] >= a.maxReplicasPerBroker()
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
		return cmp.Or(cmp.Compare(a.countInSameRack(x, others), a.countInSameRack(y, others)), cmp.Compare(a.replicas[x], a.replicas[y]))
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
