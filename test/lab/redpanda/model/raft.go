package model

import (
	"slices"
	"time"
)

// recordsPerStep is how many records a writable partition commits in each step.
const recordsPerStep = 10

// raftGroup is the Raft state of a partition. In this package, a voter is a broker whose replica votes in a partition's
// Raft group.
type raftGroup struct {
	term   int64
	leader int
	// committed is the last acknowledged offset. It is zero until the first write.
	committed int64
	// confirmed is true once the leader has committed a record in its own term. writable is true while a majority of
	// the voters acknowledges writes.
	confirmed, writable bool
}

// controllerID returns the current controller, or noBroker unless a majority of the members is online. The model
// derives the controller instead of storing it. Among the online members, it prefers those that have caught up, then
// those that are not in maintenance mode, and then the lowest id.
func (c *cluster) controllerID() int {
	best, bestRank, online := noBroker, 0, 0
	for _, m := range c.members {
		b := c.onlineBroker(m.id)
		if b == nil {
			continue
		}
		online++
		rank := 1
		if c.model.now-b.joinedAt >= b.catchUpTime {
			rank += 2
		}
		if !c.hasGivenUpLeadership(m.id) {
			rank++
		}
		if rank > bestRank {
			best, bestRank = m.id, rank
		}
	}
	if online <= len(c.members)/2 {
		return noBroker
	}
	return best
}

// leader returns a partition's leader. It returns noBroker as soon as the leader goes offline or fewer than a majority
// of the voters are online. A later Model.Step elects a new leader, if it can.
func (c *cluster) leader(p *partition) int {
	if id := c.groups[p.position].leader; id != noBroker && c.isOnline(id) && slices.Contains(p.voters, id) && isMajority(p.voters, c.isOnline) {
		return id
	}
	return noBroker
}

// elect simulates both Raft's elections and the leader balancer. Only a replica that has every acknowledged record can
// be elected. A broker in maintenance mode is elected only if no other broker can be.
func (c *cluster) elect(p *partition) {
	chosen := noBroker
	if !p.disabled && isMajority(p.voters, c.isOnline) {
		for _, id := range p.voters {
			if !c.isInSync(p, id) {
				continue
			}
			if !c.hasGivenUpLeadership(id) {
				chosen = id
				break
			}
			if chosen == noBroker {
				chosen = id
			}
		}
	}
	if g := &c.groups[p.position]; g.leader != chosen {
		g.leader, g.confirmed, g.term = chosen, false, g.term+1
	}
}

// replicate advances a partition by one step: the leader accepts writes if it can, and the other replicas catch up or
// fall behind.
func (c *cluster) replicate(p *partition, elapsed time.Duration) {
	c.createOrDeleteLogs(p)
	c.elect(p)
	g := &c.groups[p.position]
	isFetching := func(id int) bool {
		b := c.onlineBroker(id)
		return b != nil && g.leader != noBroker && (id == g.leader || len(c.model.lagging) == 0 || !c.model.lagging[b.pod])
	}
	g.writable = isMajority(p.voters, func(id int) bool { return isFetching(id) && c.isInSync(p, id) })
	updateLog := func(id int) {
		disk := c.disk(id)
		switch l := disk.log(p.position); {
		case !l.exists:
		case !l.behind && g.writable && !isFetching(id):
			disk.setLog(p.position, replicaLog{exists: true, bytes: l.bytes, behind: true, endOffset: g.committed})
		case l.behind && isFetching(id) && disk.FreeBytes() > 0:
			l.catchingUpFor += elapsed
			if l.catchingUpFor >= c.states[id].broker.catchUpTime {
				l = replicaLog{exists: true, bytes: p.size()}
			}
			disk.setLog(p.position, l)
		}
	}
	for _, id := range p.voters {
		updateLog(id)
	}
	if p.move != nil && p.move.copyFinished {
		updateLog(p.move.to)
	}
	if g.writable {
		g.committed, g.confirmed = g.committed+recordsPerStep, true
	}
}

// createOrDeleteLogs makes each online broker create the partition's log if it has been assigned a replica, and delete
// the log if it no longer has one.
func (c *cluster) createOrDeleteLogs(p *partition) {
	for i := range c.members {
		id := c.members[i].id
		switch disk := c.disk(id); {
		case disk.log(p.position).exists == p.hasReplicaOn(id) || !c.isOnline(id):
		case !p.hasReplicaOn(id):
			disk.setLog(p.position, replicaLog{})
		case c.groups[p.position].committed == 0:
			disk.setLog(p.position, replicaLog{exists: true, bytes: p.size()})
		default:
			disk.setLog(p.position, replicaLog{exists: true, behind: true})
		}
	}
}

// isInSync reports whether a broker is online and has every acknowledged record of a partition.
func (c *cluster) isInSync(p *partition, id int) bool {
	return c.isOnline(id) && c.disk(id).hasAllRecords(p.position)
}

// isCaughtUp reports whether a broker is online and in sync for every partition in which it is a voter.
func (c *cluster) isCaughtUp(id int) bool {
	return c.isOnline(id) && !slices.ContainsFunc(c.partitions, func(p partition) bool { return slices.Contains(p.voters, id) && !c.isInSync(&p, id) })
}

// hasGivenUpLeadership reports whether a broker has been in maintenance mode for long enough to have tried to transfer
// its leadership away.
func (c *cluster) hasGivenUpLeadership(id int) bool {
	m := c.member(id)
	return m.maintenance && c.model.now-m.maintenanceSince >= leaderDrainTime
}

// isUnderReplicated reports whether a partition has a leader and a voter that is out of sync. The target of a move does
// not count.
func (c *cluster) isUnderReplicated(p *partition) bool {
	return c.leader(p) != noBroker && slices.ContainsFunc(p.voters, func(id int) bool { return !c.isInSync(p, id) })
}

// leadershipDrain is the progress of a broker in maintenance mode in transferring its leadership away.
type leadershipDrain struct {
	attempted  bool
	partitions int // the partitions that the broker still leads
	eligible   int // how many of those partitions have another voter
}

func (d leadershipDrain) finished() bool { return d.attempted && d.eligible == 0 }

func (c *cluster) leadershipDrain(id int) leadershipDrain {
	led := c.partitionsWhere(func(p *partition) bool { return c.leader(p) == id })
	return leadershipDrain{
		attempted: c.hasGivenUpLeadership(id), partitions: len(led),
		eligible: count(led, func(p partition) bool { return len(p.voters) > 1 }),
	}
}
