package brokers

import (
	"cmp"
	"slices"
	"time"
)

const (
	balancerPeriod = 5 * time.Second
	// fullestPercent is how far Redpanda fills a disk with the replicas of a leaving broker.
	fullestPercent = 95
)

// balance is one pass of Redpanda's controller: it empties and removes those that drain, and fills those that have joined.
func (c *Cluster) balance() {
	for _, m := range c.members {
		if m.Draining {
			c.drain(m)
		}
	}
	for _, m := range c.members {
		if m.newcomer {
			m.newcomer = !m.Draining && !m.Removed && (!m.Alive || c.fill(m))
		}
	}
}

func (c *Cluster) drain(m *member) {
	empty := true
	for _, p := range c.partitions {
		if slices.Contains(p.Adding, m.ID) {
			c.endMove(p, p.Adding)
		}
		if !slices.Contains(p.Replicas, m.ID) {
			continue
		}
		empty = false
		if taker := c.taker(p, m); !p.Moving() && p.Leader != Nobody && taker != nil {
			c.replace(p, m, taker)
		}
	}
	if empty {
		m.process.lastWord = c.latest()
		m.Removed, m.Draining, m.Alive, m.InMaintenance = true, false, false, false
		c.change()
	}
}

// fill starts moves to a newcomer from brokers that have more, and reports whether it started any.
func (c *Cluster) fill(newcomer *member) (started bool) {
	for _, p := range c.partitions {
		if p.Moving() || p.Leader == Nobody || !c.canTake(newcomer, p) {
			continue
		}
		var giver *member
		for _, id := range p.Replicas {
			m := c.member(id)
			if m.Alive && c.inRack(p, newcomer.Rack, m) <= c.inRack(p, m.Rack, m) && (giver == nil || c.load(m) > c.load(giver)) {
				giver = m
			}
		}
		if giver != nil && c.load(giver) > c.load(newcomer)+1 {
			c.replace(p, giver, newcomer)
			started = true
		}
	}
	return started
}

func (c *Cluster) replace(p *partition, from, to *member) {
	target := slices.Clone(p.Replicas)
	target[slices.Index(target, from.ID)] = to.ID
	c.retarget(Balancer, p, target)
}

// taker is the best home for a replica, or nil. Racks are only a preference.
func (c *Cluster) taker(p *partition, leaving *member) *member {
	var best *member
	for _, m := range c.members {
		if c.canTake(m, p) && (best == nil || cmp.Or(c.inRack(p, m.Rack, leaving)-c.inRack(p, best.Rack, leaving), c.load(m)-c.load(best)) < 0) {
			best = m
		}
	}
	return best
}

func (c *Cluster) canTake(m *member, p *partition) bool {
	if !m.Alive || m.Draining || slices.Contains(p.Replicas, m.ID) {
		return false
	}
	free := m.store.free() - p.size
	for _, other := range c.partitions {
		if slices.Contains(other.Adding, m.ID) {
			free -= other.size - m.store.bytes(other)
		}
	}
	return free >= m.store.disk.Bytes/100*(100-fullestPercent)
}

// inRack counts a partition's replicas in a rack, leaving one broker out.
func (c *Cluster) inRack(p *partition, rack string, except *member) (replicas int) {
	for _, id := range p.Replicas {
		if m := c.member(id); m != except && m.Rack == rack {
			replicas++
		}
	}
	return replicas
}

// load counts the replicas that a broker will have once the moves have ended.
func (c *Cluster) load(m *member) (replicas int) {
	for _, p := range c.partitions {
		if slices.Contains(p.Replicas, m.ID) && !slices.Contains(p.Removing, m.ID) {
			replicas++
		}
	}
	return replicas
}

// Remainder is what Redpanda's balancer has yet to move off a broker.
type Remainder struct {
	Bytes int64
	// Homeless have no broker to go to, and Leaderless no quorum to move them.
	Homeless, Leaderless []PartitionID
}

// Remainder is the balancer's account of a draining broker.
func (c *Cluster) Remainder(id int32) Remainder {
	var left Remainder
	for _, p := range c.partitions {
		if !slices.Contains(p.Replicas, id) {
			continue
		}
		left.Bytes += p.size
		switch {
		case p.Leader == Nobody:
			left.Leaderless = append(left.Leaderless, p.PartitionID)
		case len(p.Adding) > 0:
			left.Bytes -= c.member(p.Adding[0]).store.bytes(p)
		case c.taker(p, c.member(id)) == nil:
			left.Homeless = append(left.Homeless, p.PartitionID)
		}
	}
	return left
}
