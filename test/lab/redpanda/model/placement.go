package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// This file follows Redpanda's allocator, as of release 24.3.2: cluster/scheduling/{constraints,allocation_strategy,
// partition_allocator}.cc, and the constraints that cluster/partition_balancer_planner.cc adds. Redpanda scales a
// broker's replica counts by its capacity, which is the same for all the model's brokers.

// allocation is the allocator's view of each broker's load. Its slices are indexed by broker id.
type allocation struct {
	*cluster
	// replicaCounts has each broker's number of replicas once the moves in flight have finished, and topicCounts has
	// the same for each topic. peakReplicaCounts also includes the replicas that are moving away.
	replicaCounts, peakReplicaCounts []int
	topicCounts                      map[*Topic][]int
	// capacity, used and released are in bytes. used includes the bytes that are still to be copied to the broker, and
	// also the bytes that are moving away. released has only the latter.
	capacity, used, released []int64
}

func (c *cluster) allocation() allocation {
	ids := len(c.states)
	a := allocation{
		cluster: c, replicaCounts: make([]int, ids), peakReplicaCounts: make([]int, ids), topicCounts: map[*Topic][]int{},
		capacity: make([]int64, ids), used: make([]int64, ids), released: make([]int64, ids),
	}
	for _, m := range c.members {
		a.capacity[m.id], a.used[m.id] = c.diskUsage(m.id)
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		for _, id := range p.voters {
			a.countReplica(p, id)
		}
		if p.move != nil {
			a.countMove(p, p.move)
		}
	}
	return a
}

func (a allocation) countsOf(topic *Topic) []int {
	if a.topicCounts[topic] == nil {
		a.topicCounts[topic] = make([]int, len(a.states))
	}
	return a.topicCounts[topic]
}

func (a allocation) countReplica(p *partition, id int) {
	a.replicaCounts[id]++
	a.peakReplicaCounts[id]++
	a.countsOf(p.topic)[id]++
}

func (a allocation) countMove(p *partition, mv *move) {
	a.countReplica(p, mv.to)
	a.replicaCounts[mv.from]--
	a.countsOf(p.topic)[mv.from]--
	a.used[mv.to] += max(0, p.localOnlyBytes()-mv.copiedBytes)
	a.released[mv.from] += a.disk(mv.from).log(p.position).bytes
}

// finalUsedPercent returns how full a broker is once the moves in flight have finished, with extraBytes added.
func (a allocation) finalUsedPercent(id int, extraBytes int64) float64 {
	return 100 * float64(a.used[id]-a.released[id]+extraBytes) / float64(a.capacity[id])
}

// activeIDs returns the ids of the members that are not being decommissioned.
func (c *cluster) activeIDs() []int {
	return slices.DeleteFunc(c.memberIDs(), func(id int) bool { return c.member(id).decommissioning })
}

// addTopic places a new topic's replicas, one at a time and for a random partition each time. Like Redpanda, it also
// places replicas on a broker that is down. The cluster must have at least as many active members as the topic has
// replicas.
func (c *cluster) addTopic(topic Topic) {
	a, active := c.allocation(), c.activeIDs()
	added, unfinished := make([]partition, topic.Partitions), make([]*partition, topic.Partitions)
	for index := range added {
		name := fmt.Sprintf("%s/%s/%d", topic.Namespace, topic.Name, index)
		added[index] = partition{topic: &topic, index: index, name: name, position: len(c.partitions) + index}
		unfinished[index] = &added[index]
	}
	for len(unfinished) > 0 {
		i, last := c.random.IntN(len(unfinished)), len(unfinished)-1
		p := unfinished[i]
		candidates := filter(active, func(id int) bool { return !p.hasReplicaOn(id) })
		broker := a.pickAtRandom(a.preferByRackAndCounts(candidates, p, noBroker))
		p.replicas = append(p.replicas, broker)
		a.countReplica(p, broker)
		if len(p.replicas) == topic.ReplicationFactor {
			unfinished[i], unfinished = unfinished[last], unfinished[:last]
		}
	}
	led := make([]int, len(c.states))
	for _, p := range added {
		// The first replica becomes the leader. Spread the topic's leadership, as Redpanda's leader balancer would.
		slices.Sort(p.replicas)
		first := slices.Index(p.replicas, keepLowest(p.replicas, func(id int) int { return led[id] })[0])
		led[p.replicas[first]]++
		p.replicas = slices.Concat(p.replicas[first:], p.replicas[:first])
		p.voters = p.replicas
		c.partitions, c.groups = append(c.partitions, p), append(c.groups, raftGroup{leader: noBroker})
		c.replicate(&p, 0)
	}
	c.commit()
}

// destination picks the best broker for the replica of p that is on broker from, which may be that same broker. It
// skips a broker whose disk usage would reach fullPercent with that replica, and a broker that is down, because such a
// broker reports no disk.
func (a allocation) destination(p *partition, from int, fullPercent int64) (to int, ok bool) {
	addedBytes := func(id int) int64 { return int64(addedReplicas(id, from)) * p.localOnlyBytes() }
	candidates := slices.DeleteFunc(a.activeIDs(), func(id int) bool {
		tooFull := float64(a.used[id]+addedBytes(id)) >= float64(a.capacity[id])*float64(fullPercent)/100
		tooMany := !p.topic.Internal && a.peakReplicaCounts[id]+addedReplicas(id, from) > a.maxReplicasPerBroker()
		return id != from && p.hasReplicaOn(id) || !a.isOnline(id) || tooFull || tooMany
	})
	if len(candidates) == 0 {
		return noBroker, false
	}
	candidates = a.preferByRackAndCounts(candidates, p, from)
	return a.pickAtRandom(keepLowest(candidates, func(id int) float64 { return a.finalUsedPercent(id, addedBytes(id)) })), true
}

// addedReplicas returns how many replicas a broker gains if it is chosen for a replica that is on broker from.
func addedReplicas(id, from int) int {
	if id == from {
		return 0
	}
	return 1
}

// preferByRackAndCounts keeps the best candidates for a replica that is on broker from, or for a new replica if from is
// noBroker. It prefers a rack that the partition's other replicas do not use, then the fewest replicas of the topic,
// and then the fewest replicas in all. Each preference only breaks the ties of the one before.
func (a allocation) preferByRackAndCounts(candidates []int, p *partition, from int) []int {
	others := without(p.replicas, from)
	candidates = keepLowest(candidates, func(id int) int { return a.rackCrowding(id, others) })
	candidates = keepLowest(candidates, func(id int) int { return a.topicLoad(p, id, from) })
	return keepLowest(candidates, func(id int) int { return a.replicaCounts[id] + addedReplicas(id, from) })
}

// topicLoad returns how many replicas of p's topic a broker has if it is chosen for the replica that is on broker from.
// It is zero if the balancer ignores topics.
func (a allocation) topicLoad(p *partition, id, from int) int {
	if !a.config.flag(topicAware) {
		return 0
	}
	return a.countsOf(p.topic)[id] + addedReplicas(id, from)
}

// improvesCounts reports whether moving a replica leaves its new broker with less load than its old broker has now.
func (a allocation) improvesCounts(p *partition, from, to int) bool {
	return cmp.Or(cmp.Compare(a.topicLoad(p, to, from), a.topicLoad(p, from, from)), cmp.Compare(a.replicaCounts[to]+1, a.replicaCounts[from])) < 0
}

// rackCrowding returns how many of the other brokers are in this broker's rack, or zero if rack awareness is off. A
// broker without a rack is the worst choice.
func (c *cluster) rackCrowding(id int, others []int) int {
	switch rack := c.member(id).rack; {
	case !c.config.flag(rackAwareness):
		return 0
	case rack == "":
		return math.MaxInt
	default:
		return count(others, func(other int) bool { return c.member(other).rack == rack })
	}
}

func (c *cluster) pickAtRandom(ids []int) int { return ids[c.random.IntN(len(ids))] }

// keepLowest returns the ids that share the lowest score.
func keepLowest[T cmp.Ordered](ids []int, score func(int) T) []int {
	lowest := score(slices.MinFunc(ids, func(x, y int) int { return cmp.Compare(score(x), score(y)) }))
	return filter(ids, func(id int) bool { return score(id) == lowest })
}
