package redpanda

import (
	"slices"
	"time"
)

const (
	failureNoNode   = "No eligible node found to move replica"
	failureNoQuorum = "No quorum, majority of replicas are offline"
	failureNoSize   = "Missing partition size information, all replicas may be offline"
)

type balancer struct {
	due         bool // something changed since the last pass
	hasRun      bool
	lastPass    seconds
	rebalancing bool // a broker has joined, and counts are not even yet
	failures    []allocationFailure
	bytesMoved  int64
}

type allocationFailure struct {
	partition partition
	reason    string
}

func (c *cluster) planMoves() {
	b := &c.balancer
	if !b.due && c.sim.now-b.lastPass < balancerPeriod {
		return
	}
	b.hasRun, b.lastPass, b.failures = true, c.sim.now, nil
	before := len(c.moving())
	if len(c.activeIDs()) < len(c.members) {
		c.planDecommissions()
	} else if b.rebalancing && c.config[balancingMode] != "off" {
		c.planRebalance()
		b.rebalancing = len(c.moving()) > 0
	}
	if len(c.moving()) > before {
		c.commit()
	}
	b.due = false
}

func (c *cluster) mayStartMove(p partition) bool {
	return p.move == nil && int64(len(c.moving())) < c.config.number(concurrentMoves)
}

func (c *cluster) planDecommissions() {
	for i, p := range c.partitions {
		leaving := slices.IndexFunc(p.replicas, func(id int) bool { return c.members[id].draining })
		if leaving < 0 || !c.mayStartMove(p) {
			continue
		}
		from := p.replicas[leaving]
		if c.leader(p) == noBroker {
			c.noteOffline(p)
		} else if to, ok := c.destination(p, from); ok {
			c.partitions[i].startMove(from, to)
		} else {
			c.noteFailure(p, failureNoNode)
		}
	}
}

// noteOffline records nothing in 24.3, where such a decommission hangs silently.
func (c *cluster) noteOffline(p partition) {
	if !c.sim.later() {
		return
	}
	if slices.ContainsFunc(p.replicas, c.isOnline) {
		c.noteFailure(p, failureNoQuorum)
	} else {
		c.noteFailure(p, failureNoSize)
	}
}

func (c *cluster) noteFailure(p partition, reason string) {
	c.balancer.failures = append(c.balancer.failures, allocationFailure{partition: p, reason: reason})
}

// planRebalance evens out replica counts, without making rack spread worse.
func (c *cluster) planRebalance() {
	for i, p := range c.partitions {
		if !c.mayStartMove(p) || c.leader(p) == noBroker {
			continue
		}
		fullestFirst := slices.SortedStableFunc(slices.Values(p.replicas), func(a, b int) int {
			return c.replicaCount(b) - c.replicaCount(a)
		})
		for _, from := range fullestFirst {
			to, ok := c.destination(p, from)
			others := without(p.replicas, from)
			if ok && c.replicaCount(from) > c.replicaCount(to)+1 && c.rackMates(to, others) <= c.rackMates(from, others) {
				c.partitions[i].startMove(from, to)
				break
			}
		}
	}
}

func (c *cluster) cancelMoves(matches func(*move) bool) {
	for i, p := range c.partitions {
		if p.move != nil && matches(p.move) {
			c.partitions[i].cancelMove()
		}
	}
}

// advanceMoves shares each source broker's bandwidth among the moves off it.
func (c *cluster) advanceMoves(elapsed time.Duration) {
	if c.sim.movesPaused {
		return
	}
	bySource := map[int][]*partition{}
	for i, p := range c.partitions {
		if p.move != nil && c.isOnline(p.move.to) && c.leader(p) != noBroker {
			bySource[p.move.from] = append(bySource[p.move.from], &c.partitions[i])
		}
	}
	finished := false
	for _, moving := range bySource {
		budget := int64(c.bytesPerSecond() * elapsed.Seconds())
		for i, p := range moving {
			sharers := int64(len(moving) - i)
			share := (budget + sharers - 1) / sharers
			bytes := min(share, p.size()-p.move.copiedBytes)
			budget -= bytes
			p.move.copiedBytes += bytes
			c.balancer.bytesMoved += bytes
			if p.move.copiedBytes == p.size() {
				p.move, finished = nil, true
			}
		}
	}
	if finished {
		c.commit()
	}
}

// bytesPerSecond is in real time, as is the limit that a client sets.
func (c *cluster) bytesPerSecond() float64 {
	options := c.sim.options
	perBroker := float64(c.bytesStored()) / float64(options.Brokers)
	// The floor keeps a tiny cluster from rounding down to no progress at all.
	rate := max(perBroker/options.MoveTime.Seconds(), 2/options.Second.Seconds())
	if limit, set := c.config[recoveryRate].(int64); set {
		return min(rate, float64(limit))
	}
	return rate
}
