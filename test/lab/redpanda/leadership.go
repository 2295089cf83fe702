package redpanda

import "slices"

// Leadership is derived from who is online rather than stored, which stands in
// for both elections and the leader balancer.

func (c *cluster) controllerID() int { return c.elect(c.memberIDs()) }

func (c *cluster) leader(p partition) int { return c.elect(p.voters()) }

// elect returns the first voter that is in sync and out of maintenance, or the
// nearest to that, or noBroker without a majority.
func (c *cluster) elect(voters []int) int {
	if !majority(voters, c.isOnline) {
		return noBroker
	}
	willing := func(id int) bool { return c.inSync(id) && !c.shedsLeadership(id) }
	for _, eligible := range []func(int) bool{willing, c.inSync} {
		if i := slices.IndexFunc(voters, eligible); i >= 0 {
			return voters[i]
		}
	}
	return voters[slices.IndexFunc(voters, c.isOnline)]
}

func (c *cluster) isOnline(id int) bool { return c.online[id] != nil }

func (c *cluster) inSync(id int) bool {
	return c.isOnline(id) && c.sim.now >= c.online[id].inSyncAt
}

func (c *cluster) shedsLeadership(id int) bool {
	m := c.members[id]
	return m.maintenance && c.sim.now-m.maintenanceSince >= leaderDrainTime
}

// underReplicated ignores a replica that is still being copied.
func (c *cluster) underReplicated(p partition) bool {
	return c.leader(p) != noBroker && count(p.voters(), c.inSync) < len(p.replicas)
}

// leadershipDrain is a broker's progress in giving up leadership.
type leadershipDrain struct {
	attempted  bool
	partitions int // that it leads
	eligible   int // of those, the ones with another replica
}

func (d leadershipDrain) finished() bool { return d.attempted && d.eligible == 0 }

func (c *cluster) leadershipDrain(id int) leadershipDrain {
	drain := leadershipDrain{attempted: c.shedsLeadership(id)}
	for _, p := range c.partitions {
		if c.leader(p) != id {
			continue
		}
		drain.partitions++
		if len(p.replicas) > 1 {
			drain.eligible++
		}
	}
	return drain
}

func majority(ids []int, holds func(int) bool) bool { return count(ids, holds) > len(ids)/2 }

func count(ids []int, holds func(int) bool) (n int) {
	for _, id := range ids {
		if holds(id) {
			n++
		}
	}
	return n
}
