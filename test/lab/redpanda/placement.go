package redpanda

import (
	"cmp"
	"slices"
)

func (c *cluster) activeIDs() []int {
	return slices.DeleteFunc(c.memberIDs(), func(id int) bool { return c.members[id].draining })
}

// addTopic needs at least as many active members as the topic has replicas.
func (c *cluster) addTopic(topic Topic) {
	for index := range topic.Partitions {
		var replicas []int
		for range topic.ReplicationFactor {
			free := slices.DeleteFunc(c.activeIDs(), func(id int) bool { return slices.Contains(replicas, id) })
			replicas = append(replicas, c.bestHome(free, replicas))
		}
		// The first replica leads, so rotating spreads leadership.
		first := index % len(replicas)
		replicas = slices.Concat(replicas[first:], replicas[:first])
		c.partitions = append(c.partitions, partition{topic: topic, index: index, replicas: replicas})
	}
	c.commit()
}

// destination picks where the replica of p on a broker should go instead.
func (c *cluster) destination(p partition, from int) (to int, ok bool) {
	candidates := slices.DeleteFunc(c.activeIDs(), func(id int) bool {
		_, bytes := c.assigned(id)
		return p.involves(id) || !c.isOnline(id) || bytes+p.size() > c.usableBytes(id)
	})
	if len(candidates) == 0 {
		return noBroker, false
	}
	return c.bestHome(candidates, without(p.replicas, from)), true
}

// bestHome prefers a rack that the other replicas leave free, and then the
// broker with the fewest replicas. Racks never rule a candidate out.
func (c *cluster) bestHome(candidates, others []int) int {
	return slices.MinFunc(candidates, func(a, b int) int {
		return cmp.Or(
			cmp.Compare(c.rackMates(a, others), c.rackMates(b, others)),
			cmp.Compare(c.replicaCount(a), c.replicaCount(b)),
		)
	})
}

func (c *cluster) rackMates(id int, others []int) int {
	rack := c.members[id].rack
	if rack == "" || !c.config.flag(rackAwareness) {
		return 0
	}
	return count(others, func(other int) bool { return c.members[other].rack == rack })
}

func (c *cluster) replicaCount(id int) int {
	replicas, _ := c.assigned(id)
	return replicas
}

func (c *cluster) usableBytes(id int) int64 {
	total := c.sim.diskCapacity(c.members[id].pod)
	return total - total/100*c.config.number(freeDiskPercent)
}

func without(ids []int, id int) []int {
	return slices.DeleteFunc(slices.Clone(ids), func(other int) bool { return other == id })
}
