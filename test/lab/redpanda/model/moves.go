package model

import (
	"math"
	"slices"
	"time"
)

// copyPolicy determines how much of a partition with tiered storage a move copies. Its values are Redpanda's.
type copyPolicy string

const (
	fullRetention copyPolicy = "full_local_retention"
	// initialRetention is the policy of a decommission and of a rebalance, and of no other move. It copies only
	// initialRetentionBytes, if that is set, or what has not been uploaded, if that is more.
	initialRetention copyPolicy = "target_initial_retention"
)

func (c *cluster) startMove(p *partition, from, to int, policy copyPolicy) {
	bytes := p.size()
	if policy == initialRetention && c.config.value(initialRetentionBytes) != nil {
		bytes = min(bytes, max(p.localOnlyBytes(), c.config.number(initialRetentionBytes)))
	}
	p.replicas, p.move = slices.Clone(p.replicas), &move{from: from, to: to, policy: policy, bytes: bytes}
	p.replicas[slices.Index(p.replicas, from)] = to
	c.disk(to).setLog(p.position, replicaLog{exists: true, behind: true})
}

func (c *cluster) cancelMoves(matches func(*move) bool) (anyCancelled bool) {
	for i := range c.partitions {
		if p := &c.partitions[i]; p.move != nil && matches(p.move) {
			p.replicas, p.move, anyCancelled = p.voters, nil, true
		}
	}
	return anyCancelled
}

// advanceMoves copies data for the moves in flight, and completes the moves that have copied everything.
func (c *cluster) advanceMoves(copyTime time.Duration) {
	if c.model.movesPaused {
		return
	}
	var sending []*partition
	anyFinished := false
	for i := range c.partitions {
		switch p := &c.partitions[i]; {
		case p.move == nil || c.leader(p) == noBroker || !c.isOnline(p.move.to):
		case !p.move.copyFinished && !c.model.lagging[c.member(p.move.to).pod]:
			sending = append(sending, p)
		case c.isInSync(p, p.move.to) && isMajority(p.replicas, func(id int) bool { return c.isInSync(p, id) }):
			p.voters, p.move, anyFinished = p.replicas, nil, true
			c.replicate(p, 0)
		}
	}
	if len(sending) > 0 {
		c.copyToNewReplicas(sending, copyTime)
	}
	if anyFinished {
		c.commit()
	}
}

// copyToNewReplicas divides each leader's send rate evenly among the moving partitions that it leads.
func (c *cluster) copyToNewReplicas(partitions []*partition, copyTime time.Duration) {
	bytesAt := func(rate float64) int64 { return int64(min(math.Ceil(rate*copyTime.Seconds()), 1<<62)) }
	sendLimit, receiveLimit := bytesAt(c.sendRate()), int64(math.MaxInt64)
	if rate := c.model.options.ReceiveRate; rate > 0 {
		receiveLimit = bytesAt(float64(rate))
	}
	remainingMoves, sent, received := map[int]int64{}, map[int]int64{}, map[int]int64{}
	for _, p := range partitions {
		remainingMoves[c.leader(p)]++
	}
	for _, p := range partitions {
		leader, mv, disk := c.leader(p), p.move, c.disk(p.move.to)
		share := (sendLimit - sent[leader] + remainingMoves[leader] - 1) / remainingMoves[leader]
		bytes := min(share, receiveLimit-received[mv.to], disk.FreeBytes(), mv.bytes-mv.copiedBytes)
		remainingMoves[leader]--
		sent[leader] += bytes
		received[mv.to] += bytes
		c.balancer.bytesMoved += bytes
		mv.copiedBytes += bytes
		mv.copyFinished = mv.copiedBytes == mv.bytes
		disk.setLog(p.position, replicaLog{exists: true, bytes: mv.copiedBytes, behind: !mv.copyFinished})
	}
}

// sendRate returns the bytes per second that each leader may send to new replicas.
func (c *cluster) sendRate() float64 {
	limit, moveTime := float64(c.config.number(RecoveryRate)), c.model.options.MoveTime
	if moveTime == 0 {
		return limit
	}
	// A broker that is being decommissioned has to send every partition that it leads. Choose the rate at which the
	// broker that leads the most bytes would take MoveTime.
	bytesByLeader, maxLeaderBytes := map[int]int64{}, int64(1)
	for i := range c.partitions {
		leader := c.groups[i].leader
		bytesByLeader[leader] += c.partitions[i].size()
		maxLeaderBytes = max(maxLeaderBytes, bytesByLeader[leader])
	}
	rateForMoveTime := float64(maxLeaderBytes) / moveTime.Seconds()
	if _, set := c.config.overrides[RecoveryRate]; set {
		return min(rateForMoveTime, limit)
	}
	return rateForMoveTime
}
