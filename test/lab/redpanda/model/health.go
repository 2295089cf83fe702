package model

import "time"

// healthReport is an immutable snapshot of the cluster's health.
type healthReport struct {
	// readyAt is when the report is complete, which is when the slowest broker answers or times out. It can be in the
	// future.
	readyAt         time.Duration
	nodes           map[int]nodeReport // by broker id, for the brokers that have sent a report
	down            []int
	fullDisks       []int
	groups          []groupReport // the partitions' Raft groups, in the same order as metadata.partitions
	leaderless      []partition
	underReplicated []partition
}

type groupReport struct {
	leader               int
	voters, live, inSync []int
	size                 int64
	copiedBytes          map[int]int64 // by the broker that is receiving a new replica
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
		if !c.reportsHealth(m.id) {
			continue
		}
		report := c.reportNode(m)
		health.nodes[m.id] = report
		if c.model.isAfter24_3() && report.freeBytes < report.totalBytes/100*c.config.number(minFreeDiskPercent) {
			health.fullDisks = append(health.fullDisks, m.id)
		}
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		health.groups[i] = c.reportGroup(p)
		// Up to release 24.3, a partition counts as leaderless only if it has a live replica to report that.
		if health.groups[i].leader == noBroker && !p.disabled && (c.model.isAfter24_3() || len(health.groups[i].live) > 0) {
			health.leaderless = append(health.leaderless, *p)
		}
	}
	health.underReplicated = c.partitionsWhere(c.isUnderReplicated)
	return health
}

// reportsHealth reports whether a broker is reachable, and has run for long enough to appear in a health report.
func (c *cluster) reportsHealth(id int) bool {
	b := c.states[id].broker
	return b.Reachable() && c.model.now-b.joinedAt >= healthMaxAge
}

func (c *cluster) reportGroup(p *partition) groupReport {
	var copiedBytes map[int]int64
	if p.move != nil {
		copiedBytes = map[int]int64{p.move.to: p.move.copiedBytes}
	}
	return groupReport{
		size: p.size(), copiedBytes: copiedBytes,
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
// The call does not hang if the broker stopped gracefully, or if a new broker runs in its pod.
func (b *Broker) isUnresponsive() bool {
	return !b.Reachable() && (!b.exited || !b.stopping) && !b.model.Broker(b.pod).Reachable()
}

// cachedHealth returns this broker's cached health report, and first refreshes the report if it is too old. It returns
// nil if the broker is unreachable or has not joined a cluster. A broker that the cluster has removed keeps querying
// the members that it last knew, so it sees them go down one by one as they are replaced.
func (b *Broker) cachedHealth() *healthReport {
	atRemoval := b.stateAtRemoval()
	switch {
	case !b.Reachable() || atRemoval == nil && !b.isOnlineMember():
		return nil
	case b.health != nil && b.model.now-b.health.readyAt < healthMaxAge:
	case atRemoval != nil:
		b.health = b.clusterOnDisk().reportHealth(atRemoval.metadata.members)
	default:
		b.health = b.cluster.reportHealth(b.cluster.members)
	}
	return b.health
}

// knownController returns the id of the broker that this broker believes to be the controller.
func (b *Broker) knownController() int {
	if b.isOnlineMember() {
		return b.cluster.controllerID()
	}
	if atRemoval := b.stateAtRemoval(); atRemoval != nil {
		return atRemoval.controllerID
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
