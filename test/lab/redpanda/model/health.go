package model

import "time"

// healthReport is an immutable snapshot of the cluster's health.
type healthReport struct {
	// readyAt is when the last broker answered or timed out.
	readyAt         time.Duration
	nodes           map[int]nodeReport // by broker id, for the brokers that have sent a report
	down            []int
	fullDisks       []int
	groups          []groupReport // by the position of the partition
	leaderless      []partition
	underReplicated []partition
}

type groupReport struct {
	leader               int
	voters, live, inSync []int
}

type nodeReport struct {
	freeBytes, totalBytes int64
	drain                 *leadershipDrain // nil unless the broker is in maintenance mode
}

// reportHealth collects a health report from the given members. A member that has since been removed still answers for
// as long as its process runs.
func (c *cluster) reportHealth(members []member) *healthReport {
	now := c.model.now
	health := &healthReport{readyAt: now, nodes: map[int]nodeReport{}, groups: make([]groupReport, len(c.partitions))}
	for _, m := range members {
		b := c.states[m.id].broker
		if c.model.options.SlowHealthRefresh && b.isUnresponsive() {
			health.readyAt = now + healthMaxAge
		}
		if now-c.states[m.id].lastSeen >= heartbeatTimeout {
			health.down = append(health.down, m.id)
		}
		if !b.Reachable() || now-b.joinedAt < healthMaxAge {
			continue
		}
		report := c.reportNode(m)
		health.nodes[m.id] = report
		if c.model.isAfter24_3() && report.freeBytes < report.totalBytes/100*c.config.number(freeDiskPercent) {
			health.fullDisks = append(health.fullDisks, m.id)
		}
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		health.groups[i] = c.reportGroup(p)
		// In 24.3, a partition counts as leaderless only if a live replica reports it so.
		if health.groups[i].leader == noBroker && !p.disabled && (c.model.isAfter24_3() || len(health.groups[i].live) > 0) {
			health.leaderless = append(health.leaderless, *p)
		}
	}
	health.underReplicated = c.partitionsWhere(c.isUnderReplicated)
	return health
}

func (c *cluster) reportGroup(p *partition) groupReport {
	return groupReport{
		leader: c.leader(p),
		voters: p.voters,
		live:   filter(p.voters, c.isOnline),
		inSync: filter(p.voters, func(id int) bool { return c.isInSync(p, id) }),
	}
}

func (c *cluster) reportNode(m member) nodeReport {
	disk := c.disk(m.id)
	report := nodeReport{totalBytes: disk.Bytes(), freeBytes: disk.FreeBytes()}
	if m.maintenance && c.member(m.id) != nil {
		report.drain = new(c.leadershipDrain(m.id))
	}
	return report
}

// isUnresponsive reports whether a call to the broker's address hangs, as it does when the machine is dead or isolated.
// If the broker stopped gracefully, or its pod is running again, the call is refused at once instead.
func (b *Broker) isUnresponsive() bool {
	return !b.Reachable() && (!b.exited || !b.stopping) && !b.model.Broker(b.pod).Reachable()
}

// cachedHealth returns this broker's cached health report, refreshing it if it is too old, or nil if the broker has
// none. A removed broker keeps querying the members that it last knew, so it sees them go down one by one as they are
// replaced.
func (b *Broker) cachedHealth() *healthReport {
	last := b.stateAtRemoval()
	switch {
	case !b.Reachable() || last == nil && !b.isConnected():
		return nil
	case b.health != nil && b.model.now-b.health.readyAt < healthMaxAge:
	case last != nil:
		b.health = b.clusterOnDisk().reportHealth(last.metadata.members)
	default:
		b.health = b.cluster.reportHealth(b.cluster.members)
	}
	return b.health
}

// knownController returns the id of the broker that this broker believes to be the controller.
func (b *Broker) knownController() int {
	if b.isConnected() {
		return b.cluster.controllerID()
	}
	if last := b.stateAtRemoval(); last != nil {
		return last.controllerID
	}
	return noBroker
}

func (b *Broker) unhealthyReasons() []string {
	reasons := []string{}
	addIf := func(reason string, applies bool) {
		if applies {
			reasons = append(reasons, reason)
		}
	}
	h := b.cachedHealth()
	if h != nil {
		addIf("nodes_down", len(h.down) > 0)
		addIf("high_disk_usage_nodes", len(h.fullDisks) > 0)
		addIf("leaderless_partitions", len(h.leaderless) > 0)
		addIf("under_replicated_partitions", len(h.underReplicated) > 0)
	}
	addIf("no_elected_controller", b.knownController() == noBroker)
	addIf("no_health_report", h == nil)
	return reasons
}
