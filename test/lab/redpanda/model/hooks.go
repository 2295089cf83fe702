package model

// Stop asks the broker to end as the kubelet would, and reports whether it has. It is called again until then.
// The chart's preStop hook moves leadership away first, and gives up after 45 s.
func (b *Broker) Stop() (ended bool) {
	if !b.stopping {
		b.stopping, b.stopDeadline = true, b.model.now+hookTimeout
	}
	hasHook := len(b.model.options.Pods) > 2
	if b.exited || !hasHook || b.model.now >= b.stopDeadline || b.preStop() {
		b.Kill()
	}
	return b.exited
}

// preStop makes one pass of the hook and reports whether it is done.
func (b *Broker) preStop() bool {
	if b.hooksAreUnauthorized() {
		return false
	}
	if b.stateAtRemoval() != nil {
		return !b.model.options.OldHooks
	}
	c, err := b.clusterWithController()
	if err != nil || c.enterMaintenance(b.id()) != nil {
		return false
	}
	return c.leadershipDrain(b.id()).finished()
}

// postStart makes one pass of the hook that ends maintenance.
func (b *Broker) postStart() {
	if b.postStartDone || b.stopping || b.model.now-b.startedAt > hookTimeout || b.hooksAreUnauthorized() {
		return
	}
	c, err := b.clusterWithController()
	if err != nil {
		return
	}
	for _, m := range c.members {
		ghost := m.pod == b.pod && !c.isOnline(m.id)
		if m.id == b.id() || ghost && !b.model.options.OldHooks {
			c.setMaintenance(m.id, LeaveMaintenance)
		}
	}
	b.postStartDone = true
}

// hooksAreUnauthorized is true under authentication, as the hooks send no credentials.
func (b *Broker) hooksAreUnauthorized() bool {
	if c := b.clusterOnDisk(); c != nil {
		return c.config.flag(requireAuth)
	}
	return b.model.options.RequireAuth
}

// Ready reports the pod's readiness: startup has finished, and the sidecar's
// probe has not failed three times in a row.
func (b *Broker) Ready() bool { return !b.exited && b.model.now < b.readyUntil }

// ReportsHealthy reports whether startup has finished, and the broker's overview calls the cluster healthy.
func (b *Broker) ReportsHealthy() bool {
	return !b.exited && b.cluster != nil && len(b.unhealthyReasons()) == 0
}

func (b *Broker) runReadinessProbe() {
	if b.cluster != nil && b.passesReadinessProbe() {
		b.readyUntil = b.model.now + unreadyAfter
	}
}

func (b *Broker) passesReadinessProbe() bool {
	if len(b.unhealthyReasons()) == 0 {
		return true
	}
	c, err := b.clusterWithController()
	if err != nil {
		return false
	}
	id := b.id()
	if m := c.member(id); m.draining || m.maintenance {
		return false
	}
	for i := range c.partitions {
		// Only a partition's leader knows that it is under-replicated.
		p := &c.partitions[i]
		if leader := c.leader(p); leader == noBroker && p.involves(id) || leader == id && c.isUnderReplicated(p) {
			return false
		}
	}
	return true
}
