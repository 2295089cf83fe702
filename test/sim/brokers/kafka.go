package brokers

import (
	"slices"
	"time"
)

// Kafka's defaults.
const (
	sessionTimeout    = 9 * time.Second
	replicaLagTime    = 30 * time.Second
	leaderCheckPeriod = 5 * time.Minute
)

func (c *Cluster) stepKafkaMembers(now time.Time) {
	if !c.HasMajority() {
		return
	}
	for _, m := range c.members {
		switch {
		case m.Alive && (m.process.silentFor(sessionTimeout, now) || m.up() && m.process.stopping()):
			c.fence(m)
		case !m.Alive && m.up() && !m.process.stopping():
			m.Alive = true
			c.change()
		}
	}
	for _, p := range c.processes {
		id := c.FirstID + p.ordinal
		// A registration is refused while the session of an earlier one lasts.
		if m := c.member(id); p.isBroker && p.member == nil && p.booted(now) && !p.stopping() && (m == nil || !m.Alive) {
			c.admit(p, id)
		}
	}
}

// fence leaves the last replica in sync listed as such, whatever disk it comes back with.
func (c *Cluster) fence(m *member) {
	m.Alive = false
	for _, p := range c.partitions {
		if len(p.InSync) > 1 {
			p.InSync = without(p.InSync, m.ID)
		}
		if p.Leader == m.ID {
			p.Leader = c.firstInSync(p)
		}
	}
	c.change()
}

func (c *Cluster) stepKafkaPartitions(now time.Time) {
	if !c.HasMajority() {
		return
	}
	leaderCheck := now.Truncate(leaderCheckPeriod).After(c.balanced)
	c.balanced = now
	for _, p := range c.partitions {
		if p.Leader == Nobody || leaderCheck && c.firstInSync(p) == p.Replicas[0] {
			c.lead(p, c.firstInSync(p))
		}
		if p.Leader == Nobody || !c.member(p.Leader).up() {
			continue
		}
		if leader := c.member(p.Leader); !leader.store.complete(p) {
			// The followers cut their logs down to the leader's.
			c.lose(p.PartitionID)
			*leader.store.log(p) = log{exists: true}
		}
		c.reviewInSync(p, now)
		target := p.Replicas[:len(p.Replicas)-len(p.Removing)]
		if p.Moving() && containsAll(p.InSync, p.Adding) && (len(p.Adding) >= len(p.Removing) || containsAll(p.InSync, target)) {
			c.endMove(p, p.Removing)
		}
	}
}

func (c *Cluster) reviewInSync(p *partition, now time.Time) {
	for _, id := range p.Replicas {
		switch m, listed := c.member(id), slices.Contains(p.InSync, id); {
		case listed && id != p.Leader && m.process.lags && now.Sub(m.process.lagsSince) >= replicaLagTime:
			p.InSync = without(p.InSync, id)
			c.change()
		case !listed && m.Alive && m.follows(p) && m.store.complete(p):
			p.InSync = append(slices.Clip(p.InSync), id)
			c.change()
		}
	}
}

// Unregister drops a Kafka broker. It checks neither replicas nor liveness, and leaves assignments as they are.
func (c *Cluster) Unregister(by Actor, id int32) error {
	m, err := c.subject(id)
	if err != nil {
		return err
	}
	c.write(by, Write{Verb: Unregister, Broker: id}, func() {
		c.fence(m)
		m.Removed = true
	})
	return nil
}

// ElectPreferred gives a partition to its first replica, if that is in sync.
func (c *Cluster) ElectPreferred(id PartitionID) error {
	p, err := c.subjectPartition(id)
	if err != nil {
		return err
	}
	if c.firstInSync(p) != p.Replicas[0] {
		return ErrRefused
	}
	c.lead(p, p.Replicas[0])
	c.publish()
	return nil
}

// ListThrottled has Decant list a partition's replicas as throttled, or no longer. A person's throttle covers every replica.
func (c *Cluster) ListThrottled(id PartitionID, listed bool) error {
	p, err := c.subjectPartition(id)
	if err == nil {
		c.write(Decant, Write{Verb: ListThrottled, Broker: Nobody, Partition: id}, func() { p.listed = listed })
	}
	return err
}
