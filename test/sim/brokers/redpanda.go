package brokers

import (
	"errors"
	"slices"
	"time"
)

// The defaults of Redpanda and of its chart.
const (
	heartbeatTimeout = 5 * time.Second
	hookTimeout      = 45 * time.Second
)

func (c *Cluster) stepRedpandaMembers(now time.Time) {
	for _, p := range c.processes {
		if p.member == nil && p.booted(now) {
			c.join(p)
		}
		if p.hooking {
			p.hooking = now.Sub(p.began) < hookTimeout && !c.postStart(p)
		}
	}
	for _, m := range c.members {
		if alive := !m.Removed && !m.process.silentFor(heartbeatTimeout, now); alive != m.Alive {
			m.Alive = alive
			c.change()
		}
	}
}

// join gives a blank disk a new id, and refuses for ever the disk of a removed member.
func (c *Cluster) join(p *Process) {
	switch was := p.store.member; {
	case was == nil && c.HasMajority():
		c.admit(p, c.FirstID+int32(len(c.members))).newcomer = len(c.partitions) > 0
	case was != nil && !was.Removed && !was.up():
		c.admit(p, was.ID)
	}
}

// postStart reports whether the hook has ended.
func (c *Cluster) postStart(p *Process) bool {
	if p.member == nil || !p.up() || c.Maintain(Hook, p.member.ID, false) != nil {
		return false
	}
	for _, ghost := range c.members {
		if !c.OldChart && ghost.InMaintenance && !ghost.Alive && ghost.Pod == p.pod {
			return c.Maintain(Hook, ghost.ID, false) == nil
		}
	}
	return true
}

// preStop reports whether the hook has ended. The chart has none for two brokers or fewer.
func (c *Cluster) preStop(p *Process) bool {
	members := 0
	for _, m := range c.members {
		if !m.Removed || m == p.member {
			members++
		}
	}
	if members <= 2 || time.Since(p.toldToStop) >= hookTimeout {
		return true
	}
	if p.member == nil || !p.up() {
		return false
	}
	err := c.Maintain(Hook, p.member.ID, true)
	return err == nil && p.Drained() || errors.Is(err, ErrNotFound) && !c.OldChart
}

// redpandaReady passes whenever the cluster is healthy, and otherwise if nothing is wrong with this broker.
func (c *Cluster) redpandaReady(p *Process) bool {
	if c.calm {
		return true
	}
	m, healthy := p.member, !slices.ContainsFunc(c.members, func(m *member) bool { return !m.Removed && !m.Alive })
	sound := !m.Removed && !m.Draining && !m.InMaintenance
	for _, partition := range c.partitions {
		if partition.Leader == Nobody || !c.allInSync(partition) {
			healthy = false
			// Only its leader reports a partition as under-replicated.
			sound = sound && partition.Leader != m.ID && (partition.Leader != Nobody || !slices.Contains(partition.Replicas, m.ID))
		}
	}
	return p.up() && c.HasMajority() && (healthy || sound)
}

func (c *Cluster) allInSync(p *partition) bool {
	return !slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(p.InSync, id) && !slices.Contains(p.Adding, id) })
}

func (c *Cluster) stepRedpandaPartitions(now time.Time) {
	controlled := c.HasMajority()
	for _, p := range c.partitions {
		present := 0
		for _, id := range p.Replicas {
			m := c.member(id)
			if m.up() && c.counts(p, id) {
				present++
			}
			if inSync := m.up() && m.store.complete(p); inSync != slices.Contains(p.InSync, id) {
				if p.InSync = without(p.InSync, id); inSync {
					p.InSync = append(p.InSync, id)
				}
				c.change()
			}
		}
		c.lead(p, c.raftLeader(p, present))
		if controlled && p.Moving() && p.Leader != Nobody && containsAll(p.InSync, p.Adding) {
			if target := p.Target(); len(without(p.InSync, p.Removing...)) > len(target)/2 {
				c.endMove(p, p.Removing)
			}
		}
	}
	if controlled && now.Sub(c.balanced) >= balancerPeriod {
		c.balanced = now
		c.balance()
	}
}

// raftLeader is a broker in maintenance only if no other can lead.
func (c *Cluster) raftLeader(p *partition, present int) int32 {
	if present < p.MinInSync {
		return Nobody
	}
	if id := c.firstInSync(p); id != Nobody {
		return id
	}
	if i := slices.IndexFunc(p.InSync, func(id int32) bool { return c.counts(p, id) }); i >= 0 {
		return p.InSync[i]
	}
	return Nobody
}

// Drained reports whether a broker in maintenance has given up all the leadership that can be given up.
func (p *Process) Drained() bool {
	return p.member.InMaintenance && !slices.ContainsFunc(p.cluster.partitions, func(partition *partition) bool {
		return partition.Leader == p.member.ID && len(partition.Replicas)-len(partition.Adding) > 1
	})
}

// Maintain puts a Redpanda broker in maintenance, or takes it out. Only one may be in, even if that one is dead.
func (c *Cluster) Maintain(by Actor, id int32, on bool) error {
	m, err := c.subject(id)
	if err != nil || m.InMaintenance == on {
		return err
	}
	taken := slices.ContainsFunc(c.members, func(other *member) bool { return other.InMaintenance })
	alone := !slices.ContainsFunc(c.members, func(other *member) bool { return other != m && !other.Removed })
	switch {
	case on && (taken || alone):
		return ErrRefused
	case on:
		c.write(by, Write{Verb: EnterMaintenance, Broker: id}, func() { m.InMaintenance, m.flaggedBy = true, by })
	default:
		c.write(by, Write{Verb: LeaveMaintenance, Broker: id, Undoes: m.flaggedBy}, func() { m.InMaintenance, m.flaggedBy = false, "" })
	}
	return nil
}

// Decommission starts to drain a Redpanda broker. It checks nothing about room or health, and refuses a repeat.
func (c *Cluster) Decommission(by Actor, id int32) error {
	m, err := c.subject(id)
	if err != nil {
		return err
	}
	if m.Draining {
		return ErrRefused
	}
	c.write(by, Write{Verb: Decommission, Broker: id}, func() { m.Draining, m.drainedBy = true, by })
	return nil
}

// Recommission makes a draining broker active, and cancels the moves off it that have not ended.
func (c *Cluster) Recommission(by Actor, id int32) error {
	m, err := c.subject(id)
	if errors.Is(err, ErrNoController) {
		return err
	}
	if m == nil || !m.Draining {
		return ErrRefused
	}
	c.write(by, Write{Verb: Recommission, Broker: id, Undoes: m.drainedBy}, func() {
		m.Draining, m.drainedBy = false, ""
		for _, p := range c.partitions {
			if slices.Contains(p.Removing, id) {
				c.endMove(p, p.Adding)
			}
		}
	})
	return nil
}
