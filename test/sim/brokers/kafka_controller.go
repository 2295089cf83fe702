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

func (c *KafkaCluster) stepMembers(now time.Time) {
	if !c.HasMajority() {
		return
	}
	c.propagateCordons()
	for _, m := range c.members {
		switch {
		case m.Alive && (m.process.isSilentFor(sessionTimeout, now) || m.up() && m.process.stopping()):
			c.fence(m)
		case !m.Alive && m.up() && !m.process.stopping():
			m.Alive = true
			c.markChanged()
		}
	}
	for _, p := range c.processes {
		id := c.FirstID + p.ordinal
		// The controller refuses a registration until the id's previous session has expired.
		if m := c.member(id); p.isBroker && p.member == nil && p.booted(now) && !p.stopping() && (m == nil || !m.Alive) {
			c.register(p, id)
		}
	}
}

// fence fences a broker, in Kafka's sense, and removes it from the ISRs. A partition's last in-sync replica stays in
// the ISR, even if its broker returns with another disk.
func (c *KafkaCluster) fence(m *member) {
	m.Alive = false
	for _, p := range c.partitions {
		if len(p.InSync) > 1 {
			p.InSync = without(p.InSync, m.ID)
		}
		if p.Leader == m.ID {
			p.Leader = c.firstInSync(p)
		}
	}
	c.markChanged()
}

func (c *KafkaCluster) stepPartitions(now time.Time) {
	if !c.HasMajority() {
		return
	}
	isLeaderCheckDue := now.Truncate(leaderCheckPeriod).After(c.leadersCheckedAt)
	c.leadersCheckedAt = now
	for _, p := range c.partitions {
		if p.Leader == NoBroker || isLeaderCheckDue && c.firstInSync(p) == p.Replicas[0] {
			c.setLeader(p, c.firstInSync(p))
		}
		if p.Leader == NoBroker || !c.member(p.Leader).up() {
			continue
		}
		if leader := c.member(p.Leader); !leader.store.complete(p) {
			// The followers truncate their logs to match the leader's.
			c.recordLoss(p.PartitionID)
			*leader.store.log(p) = log{exists: true}
		}
		c.updateInSync(p, now)
		target := p.Replicas[:len(p.Replicas)-len(p.Removing)]
		if p.Moving() && containsAll(p.InSync, p.Adding) && (len(p.Adding) >= len(p.Removing) || containsAll(p.InSync, target)) {
			c.endMove(p, p.Removing)
		}
	}
}

func (c *KafkaCluster) updateInSync(p *partition, now time.Time) {
	for _, id := range p.Replicas {
		switch m, inISR := c.member(id), slices.Contains(p.InSync, id); {
		case inISR && id != p.Leader && m.process.lagging && now.Sub(m.process.laggingSince) >= replicaLagTime:
			p.InSync = without(p.InSync, id)
			c.markChanged()
		case !inISR && m.Alive && m.follows(p) && m.store.complete(p):
			p.InSync = append(slices.Clip(p.InSync), id)
			c.markChanged()
		}
	}
}
