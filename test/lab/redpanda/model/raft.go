package model

import (
	"slices"
	"time"
)

// recordsPerStep is how far a partition's log grows in a step in which it takes writes.
const recordsPerStep = 10

// raftGroup is the Raft state of a partition.
type raftGroup struct {
	term   int64
	leader int
	// committed is the last acknowledged offset, and zero until the first write.
	committed int64
	// confirmed is true once the leader has committed in its own term, and writable while a majority acknowledges.
	confirmed, writable bool
}

// controllerID is derived from who is online rather than stored. It is the first member
// that is caught up and out of maintenance, or the nearest to that, or noBroker without a majority.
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

// leader is noBroker from the moment that a leader or its majority is lost, until the next step has elected another.
func (c *cluster) leader(p *partition) int {
	if id := c.groups[p.position].leader; id != noBroker && c.isOnline(id) && slices.Contains(p.voters, id) && isMajority(p.voters, c.isOnline) {
		return id
	}
	return noBroker
}

// elect stands for both elections and the leader balancer. Raft elects only a replica that has every
// acknowledged record, and one in maintenance leads only if no other can.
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

// replicate plays one step of a partition: the leader takes writes if it can, and the other replicas catch up or fall behind.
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
			if l.catchingUpFor += elapsed; l.catchingUpFor >= c.states[id].broker.catchUpTime {
				l = replicaLog{exists: true, bytes: p.size()}
			}
			disk.setLog(p.position, l)
		}
	}
	for _, id := range p.voters {
		updateLog(id)
	}
	if p.move != nil && p.move.copied {
		updateLog(p.move.to)
	}
	if g.writable {
		g.committed, g.confirmed = g.committed+recordsPerStep, true
	}
}

// createOrDeleteLogs has each running broker create the log if it is one of the voters, and delete it if it has no part in the partition.
func (c *cluster) createOrDeleteLogs(p *partition) {
	for i := range c.members {
		id := c.members[i].id
		switch disk := c.disk(id); {
		case disk.log(p.position).exists == p.involves(id) || !c.isOnline(id):
		case !p.involves(id):
			disk.setLog(p.position, replicaLog{})
		case c.groups[p.position].committed == 0:
			disk.setLog(p.position, replicaLog{exists: true, bytes: p.size()})
		default:
			disk.setLog(p.position, replicaLog{exists: true, behind: true})
		}
	}
}

// isInSync reports whether a broker runs, and has every acknowledged record of a partition.
func (c *cluster) isInSync(p *partition, id int) bool {
	return c.isOnline(id) && c.disk(id).hasAllRecords(p.position)
}

// isCaughtUp reports whether a broker runs, and is in sync wherever it votes.
func (c *cluster) isCaughtUp(id int) bool {
	return c.isOnline(id) && !slices.ContainsFunc(c.partitions, func(p partition) bool { return slices.Contains(p.voters, id) && !c.isInSync(&p, id) })
}

func (c *cluster) hasGivenUpLeadership(id int) bool {
	m := c.member(id)
	return m.maintenance && c.model.now-m.maintenanceSince >= leaderDrainTime
}

// isUnderReplicated ignores a replica that is still being copied.
func (c *cluster) isUnderReplicated(p *partition) bool {
	return c.leader(p) != noBroker && slices.ContainsFunc(p.voters, func(id int) bool { return !c.isInSync(p, id) })
}

// leadershipDrain is a broker's progress in giving up leadership.
type leadershipDrain struct {
	attempted  bool
	partitions int // that it leads
	eligible   int // of those, the ones with another replica
}

func (d leadershipDrain) finished() bool { return d.attempted && d.eligible == 0 }

func (c *cluster) leadershipDrain(id int) leadershipDrain {
	led := c.partitionsWhere(func(p *partition) bool { return c.leader(p) == id })
	return leadershipDrain{
		attempted: c.hasGivenUpLeadership(id), partitions: len(led),
		eligible: count(led, func(p partition) bool { return len(p.voters) > 1 }),
	}
}
