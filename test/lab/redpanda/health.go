package redpanda

import "slices"

// healthReport is the cluster's health at one moment. It never changes.
type healthReport struct {
	takenAt         seconds
	alive           map[int]bool
	nodes           map[int]nodeReport // of the brokers that have sent one
	down            []int
	fullDisks       []int
	leaders         map[string]int // by partition name
	leaderless      []partition
	underReplicated []partition
}

type nodeReport struct {
	freeBytes, totalBytes int64
	drain                 *leadershipDrain // nil out of maintenance
}

func (c *cluster) reportHealth() *healthReport {
	now := c.sim.now
	h := &healthReport{takenAt: now, alive: map[int]bool{}, nodes: map[int]nodeReport{}, leaders: map[string]int{}}
	for _, id := range c.memberIDs() {
		h.alive[id] = now-c.lastSeen[id] < heartbeatTimeout
		if !h.alive[id] {
			h.down = append(h.down, id)
		}
		if b := c.online[id]; b == nil || now-b.admittedAt < healthMaxAge {
			continue
		}
		h.nodes[id] = c.reportNode(id)
		if c.sim.later() && c.bytesOnDisk(id) > c.usableBytes(id) {
			h.fullDisks = append(h.fullDisks, id)
		}
	}
	for _, p := range c.partitions {
		// In 24.3 a partition counts as leaderless only if a replica says so.
		noticed := c.sim.later() || slices.ContainsFunc(p.voters(), c.isOnline)
		if leader := c.leader(p); leader != noBroker {
			h.leaders[p.String()] = leader
		} else if noticed {
			h.leaderless = append(h.leaderless, p)
		}
	}
	h.underReplicated = c.partitionsWhere(c.underReplicated)
	return h
}

func (c *cluster) reportNode(id int) nodeReport {
	total := c.sim.diskCapacity(c.members[id].pod)
	report := nodeReport{totalBytes: total, freeBytes: max(0, total-c.bytesOnDisk(id))}
	if c.members[id].maintenance {
		report.drain = new(c.leadershipDrain(id))
	}
	return report
}

// knownController returns the controller's id as this broker would name it.
func (b *Broker) knownController() int {
	if b.connected() {
		return b.cluster.controllerID()
	}
	if last := b.lastKnown(); last != nil {
		return last.controllerID
	}
	return noBroker
}

func (b *Broker) unhealthyReasons() []string {
	reasons := []string{}
	note := func(reason string, applies bool) {
		if applies {
			reasons = append(reasons, reason)
		}
	}
	h := b.healthView()
	if h != nil {
		note("nodes_down", len(h.down) > 0)
		note("high_disk_usage_nodes", len(h.fullDisks) > 0)
		note("leaderless_partitions", len(h.leaderless) > 0)
		note("under_replicated_partitions", len(h.underReplicated) > 0)
	}
	note("no_elected_controller", b.knownController() == noBroker)
	note("no_health_report", h == nil)
	return reasons
}
