package model

import (
	"cmp"
	"slices"
	"time"
)

// This file follows Redpanda's partition balancer, as of release 24.3.2: cluster/partition_balancer_backend.cc for when
// it runs, and cluster/partition_balancer_planner.cc for what it plans. One difference is that the model moves only one
// replica of a partition at a time.

const (
	failureNoNode   = "No eligible node found to move replica"
	failureNoQuorum = "No quorum, majority of replicas are offline"
	failureDisabled = "Partition is disabled"
	failureNoSize   = "Missing partition size information, all replicas may be offline"
)

// The values of BalancingMode.
const (
	modeOff        = "off"
	modeNodeAdd    = "node_add"
	modeContinuous = "continuous"
)

type balancer struct {
	// due makes the balancer run before balancerPeriod is over. A change of the cluster's properties does not set it.
	due      bool
	lastPass time.Duration
	// rebalanceAfterJoin is true from when a broker joins until a pass finds nothing to rebalance and no move in flight.
	rebalanceAfterJoin bool
	bytesMoved         int64
	controllerState
}

// controllerState is the part of the balancer's state that is lost when another broker becomes the controller.
type controllerState struct {
	controller         *Broker
	rebalanceRequested bool
	// status is the outcome of the last pass, or "" before the first. movesAfterLastPass counts the moves in flight then.
	status             string
	movesAfterLastPass int
	failures           []allocationFailure
}

// allocationFailure is a partition that could not move off a broker that is being decommissioned.
type allocationFailure struct {
	partition partition
	reason    string
}

// balancerPass is one run of the partition balancer.
type balancerPass struct {
	allocation
	inFlight int
	// hasActed is true if the pass has started or cancelled a move. hasFailed is true if a move was impossible.
	hasActed, hasFailed bool
}

// currentBalancer returns the balancer as the present controller has it.
func (c *cluster) currentBalancer() *balancer {
	if controller := c.onlineBroker(c.controllerID()); c.balancer.controller != controller {
		c.balancer.controllerState = controllerState{controller: controller}
	}
	return &c.balancer
}

// modeInForce returns the balancer's mode. Without a licence, "continuous" acts as "node_add".
func (c *cluster) modeInForce() string {
	if mode := c.config.value(BalancingMode).(string); mode != modeContinuous || c.model.isLicensed() {
		return mode
	}
	return modeNodeAdd
}

func (c *cluster) planMoves() {
	b, inFlight := c.currentBalancer(), count(c.partitions, func(p partition) bool { return p.move != nil })
	const dropThreshold = 0.2 // the default of partition_autobalancing_tick_moves_drop_threshold
	enoughHaveEnded := float64(inFlight) < (1-dropThreshold)*float64(b.movesAfterLastPass)
	if !b.due && !enoughHaveEnded && c.model.now-b.lastPass < balancerPeriod {
		return
	}
	b.lastPass, b.failures = c.model.now, nil
	pass, isRebalanced := &balancerPass{allocation: c.allocation(), inFlight: inFlight}, false
	// The balancer plans nothing while a broker that is up has yet to report its health, and runs as soon as it has.
	b.due = slices.ContainsFunc(c.members, func(m member) bool { return c.isOnline(m.id) && !c.reportsHealth(m.id) })
	if !b.due {
		isRebalanced = pass.plan()
	}
	if isRebalanced && inFlight == 0 {
		b.rebalanceAfterJoin, b.rebalanceRequested = false, false
	}
	switch b.movesAfterLastPass = pass.inFlight; {
	case inFlight > 0 || pass.hasActed || isRebalanced:
		b.status = "in_progress"
	case b.due:
		b.status = "starting"
	case pass.hasFailed:
		b.status = "stalled"
	default:
		b.status = "ready"
	}
	if pass.hasActed {
		c.commit()
	}
}

// plan starts moves, for the most urgent reason first. It reports whether a rebalance was due and is now finished.
func (r *balancerPass) plan() (isRebalanced bool) {
	mode := r.modeInForce()
	r.planMovesOff(func(m *member) bool { return m.decommissioning }, initialRetention)
	if timeout := time.Duration(r.config.number(AvailabilityTimeout)) * time.Second; mode == modeContinuous {
		// This includes an unavailable broker that is in maintenance mode.
		hasTimedOut := func(m *member) bool { return r.model.now-r.states[m.id].lastSeen > timeout }
		r.planMovesOff(hasTimedOut, fullRetention)
		r.planMovesOffFullDisks()
		r.planRackRepairs(hasTimedOut)
	}
	switch b := &r.balancer; {
	case !b.rebalanceRequested && !b.rebalanceAfterJoin:
		return false
	case !b.rebalanceRequested && mode == modeOff:
		return true // the rebalance is dropped
	}
	return r.planRebalance() && count(r.memberIDs(), r.isOnline) == len(r.members)
}

func (r *balancerPass) canStartMove(p *partition) bool {
	return p.move == nil && int64(r.inFlight) < r.config.number(concurrentMoves)
}

// isMovable reports whether a partition is enabled and has a majority of its replicas online.
func (r *balancerPass) isMovable(p *partition) bool {
	movable := !p.disabled && isMajority(p.voters, r.isOnline)
	r.hasFailed = r.hasFailed || !movable
	return movable
}

func (r *balancerPass) findDestination(p *partition, from int, fullPercent int64) (to int, ok bool) {
	to, ok = r.destination(p, from, fullPercent)
	r.hasFailed = r.hasFailed || !ok
	return to, ok && to != from
}

func (r *balancerPass) startAndCountMove(p *partition, from, to int, policy copyPolicy) {
	r.inFlight, r.hasActed = r.inFlight+1, true
	r.startMove(p, from, to, policy)
	r.countMove(p, p.move)
}

// planMovesOff empties the leaving brokers, and cancels the moves to them.
func (r *balancerPass) planMovesOff(isLeaving func(*member) bool, policy copyPolicy) {
	if r.cancelMoves(func(mv *move) bool { return isLeaving(r.member(mv.to)) }) {
		r.allocation, r.hasActed = r.cluster.allocation(), true
	}
	for i := range r.partitions {
		p := &r.partitions[i]
		leaving := slices.IndexFunc(p.replicas, func(id int) bool { return isLeaving(r.member(id)) })
		if leaving < 0 || !r.canStartMove(p) {
			continue
		}
		from := p.replicas[leaving]
		if !r.isMovable(p) {
			r.recordOfflineFailure(p, from)
		} else if to, ok := r.findDestination(p, from, 100-r.config.number(minFreeDiskPercent)); ok {
			r.startAndCountMove(p, from, to, policy)
		} else {
			r.recordFailure(p, from, failureNoNode)
		}
	}
}

// recordOfflineFailure records why a leaderless partition cannot move. Releases up to 24.3 record nothing, so on those
// releases the decommission hangs without an explanation.
func (c *cluster) recordOfflineFailure(p *partition, from int) {
	switch {
	case !c.model.isAfter24_3():
	case p.disabled:
		c.recordFailure(p, from, failureDisabled)
	case slices.ContainsFunc(p.replicas, c.isOnline):
		c.recordFailure(p, from, failureNoQuorum)
	default:
		c.recordFailure(p, from, failureNoSize)
	}
}

func (c *cluster) recordFailure(p *partition, from int, reason string) {
	isRecorded := slices.ContainsFunc(c.balancer.failures, func(f allocationFailure) bool { return f.partition.position == p.position })
	if c.member(from).decommissioning && !isRecorded {
		c.balancer.failures = append(c.balancer.failures, allocationFailure{partition: *p, reason: reason})
	}
}

// planMovesOffFullDisks moves replicas off each broker that is over the disk limit, until the broker is under it. It
// starts with the fullest broker, and with that broker's smallest partitions.
func (r *balancerPass) planMovesOffFullDisks() {
	limit := r.config.number(maxDiskUsagePercent)
	isFull := func(id int) bool { return r.isOnline(id) && r.finalUsedPercent(id, 0) > float64(limit) }
	full := filter(r.memberIDs(), isFull)
	slices.SortStableFunc(full, func(x, y int) int { return cmp.Compare(r.finalUsedPercent(y, 0), r.finalUsedPercent(x, 0)) })
	for _, from := range full {
		onBroker := r.partitionsOn(from)
		slices.SortStableFunc(onBroker, func(x, y partition) int { return cmp.Compare(x.size(), y.size()) })
		for _, listed := range onBroker {
			if p := &r.partitions[listed.position]; isFull(from) && r.canStartMove(p) && r.isMovable(p) {
				if to, ok := r.findDestination(p, from, limit); ok {
					r.startAndCountMove(p, from, to, fullRetention)
					p.move.relievesDisk = true
				}
			}
		}
	}
}

// planRackRepairs moves a replica that shares its rack with another replica of its partition, if a rack is left that
// the partition does not use.
func (r *balancerPass) planRackRepairs(hasTimedOut func(*member) bool) {
	if !r.config.flag(rackAwareness) {
		return
	}
	racksOf := func(ids []int) int {
		racks := map[string]bool{}
		for _, id := range ids {
			racks[r.member(id).rack] = true
		}
		delete(racks, "")
		return len(racks)
	}
	availableRacks := racksOf(filter(r.memberIDs(), func(id int) bool { return !hasTimedOut(r.member(id)) }))
	for i := range r.partitions {
		p := &r.partitions[i]
		for place, from := range p.replicas {
			sharesRack := r.member(from).rack != "" && r.rackCrowding(from, p.replicas[:place]) > 0
			if sharesRack && racksOf(p.replicas) < availableRacks && r.canStartMove(p) && r.isMovable(p) {
				if to, ok := r.findDestination(p, from, r.config.number(maxDiskUsagePercent)); ok {
					r.startAndCountMove(p, from, to, fullRetention)
				}
			}
		}
	}
}

// planRebalance offers every replica, in random order, to the best broker for it, and moves the replica if that evens
// out the replica counts. It reports whether it has considered every replica and found no such move.
func (r *balancerPass) planRebalance() (isFinished bool) {
	type replica struct{ position, broker int }
	var replicas []replica
	for position, p := range r.partitions {
		for _, id := range p.replicas {
			replicas = append(replicas, replica{position, id})
		}
	}
	r.random.Shuffle(len(replicas), func(i, j int) { replicas[i], replicas[j] = replicas[j], replicas[i] })
	isFinished = true
	for _, next := range replicas {
		switch p := &r.partitions[next.position]; {
		case int64(r.inFlight) >= r.config.number(concurrentMoves):
			return false
		case p.move != nil:
		case !r.isMovable(p):
			isFinished = false
		default:
			if to, ok := r.findDestination(p, next.broker, r.config.number(maxDiskUsagePercent)); ok && r.improvesCounts(p, next.broker, to) {
				r.startAndCountMove(p, next.broker, to, initialRetention)
				isFinished = false
			}
		}
	}
	return isFinished
}
