package model

import (
	"slices"
	"time"
)

const (
	failureNoNode   = "No eligible node found to move replica"
	failureNoQuorum = "No quorum, majority of replicas are offline"
	failureDisabled = "Partition is disabled"
	failureNoSize   = "Missing partition size information, all replicas may be offline"
)

type balancer struct {
	due      bool // the metadata has changed, or a rebalance was requested, since the last balancerPass
	hasRun   bool
	lastPass time.Duration
	// rebalanceAfterJoin is true from when a broker joins until the replica counts are even.
	rebalanceAfterJoin bool
	// rebalanceRequestedOn is the controller on which a client has requested a rebalance, or nil. The request is lost
	// if another broker becomes the controller.
	rebalanceRequestedOn *Broker
	failures             []allocationFailure
	bytesMoved           int64
}

type allocationFailure struct {
	partition partition
	reason    string
}

// balancerPass is one run of the partition balancer.
type balancerPass struct {
	allocation
	inFlight int
}

func (c *cluster) planMoves() {
	b := &c.balancer
	if !b.due && c.model.now-b.lastPass < balancerPeriod {
		return
	}
	b.hasRun, b.lastPass, b.failures = true, c.model.now, nil
	inFlightBefore := len(c.movingPartitions())
	pass := &balancerPass{allocation: c.allocation(), inFlight: inFlightBefore}
	pass.planMovesOff(func(m *member) bool { return m.decommissioning })
	mode := c.config.value(balancingMode)
	if timeout := time.Duration(c.config.number(AvailabilityTimeout)) * time.Second; mode == "continuous" {
		// Continuous balancing also moves replicas off an unavailable broker that is in maintenance mode.
		pass.planMovesOff(func(m *member) bool { return !m.decommissioning && c.model.now-c.states[m.id].lastSeen > timeout })
	}
	if b.rebalanceRequestedOn != c.onlineBroker(c.controllerID()) {
		b.rebalanceRequestedOn = nil
	}
	if mode == "off" {
		b.rebalanceAfterJoin = false
	}
	if b.rebalanceAfterJoin || b.rebalanceRequestedOn != nil {
		pass.planRebalance()
		if allUp := count(c.memberIDs(), c.isOnline) == len(c.members); pass.inFlight == 0 && allUp {
			b.rebalanceAfterJoin, b.rebalanceRequestedOn = false, nil
		}
	}
	if pass.inFlight > inFlightBefore {
		c.commit()
	}
	b.due = false
}

func (r *balancerPass) canStartMove(p *partition) bool {
	return p.move == nil && int64(r.inFlight) < r.config.number(concurrentMoves)
}

func (r *balancerPass) startAndCountMove(p *partition, from, to int) {
	r.inFlight++
	r.startMove(p, from, to)
	r.countMove(p, p.move)
}

func (r *balancerPass) planMovesOff(isLeaving func(*member) bool) {
	for i := range r.partitions {
		p := &r.partitions[i]
		leaving := slices.IndexFunc(p.replicas, func(id int) bool { return isLeaving(r.member(id)) })
		if leaving < 0 || !r.canStartMove(p) {
			continue
		}
		from := p.replicas[leaving]
		if r.leader(p) == noBroker {
			r.recordOfflineFailure(p)
		} else if to, ok := r.destination(p, from, 100-r.config.number(minFreeDiskPercent)); ok {
			r.startAndCountMove(p, from, to)
		} else {
			r.recordFailure(p, failureNoNode)
		}
	}
}

// recordOfflineFailure records why a leaderless partition cannot move. Releases up to 24.3 record nothing, so on those
// releases the decommission hangs without an explanation.
func (c *cluster) recordOfflineFailure(p *partition) {
	switch {
	case !c.model.isAfter24_3():
	case p.disabled:
		c.recordFailure(p, failureDisabled)
	case slices.ContainsFunc(p.replicas, c.isOnline):
		c.recordFailure(p, failureNoQuorum)
	default:
		c.recordFailure(p, failureNoSize)
	}
}

func (c *cluster) recordFailure(p *partition, reason string) {
	c.balancer.failures = append(c.balancer.failures, allocationFailure{partition: *p, reason: reason})
}

// planRebalance evens out the brokers' replica counts, without making any partition's rack spread worse.
func (r *balancerPass) planRebalance() {
	for i := range r.partitions {
		p := &r.partitions[i]
		if !r.canStartMove(p) || r.leader(p) == noBroker {
			continue
		}
		fullestFirst := slices.SortedStableFunc(slices.Values(p.replicas), func(a, b int) int { return r.replicaCounts[b] - r.replicaCounts[a] })
		for _, from := range fullestFirst {
			to, ok := r.destination(p, from, r.config.number(maxDiskUsagePercent))
			others := without(p.replicas, from)
			if ok && r.replicaCounts[from] > r.replicaCounts[to]+1 && r.countInSameRack(to, others) <= r.countInSameRack(from, others) {
				r.startAndCountMove(p, from, to)
				break
			}
		}
	}
}
