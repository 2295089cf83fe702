package model

// Stop terminates the broker as the kubelet would, and reports whether the broker has exited. Call it repeatedly until
// it returns true. With three or more initial pods, the chart has a preStop hook, which first transfers leadership away
// and times out after 45 s.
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

// preStop runs one iteration of the preStop hook, and reports whether the hook has finished.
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

// postStart runs one iteration of the postStart hook, which takes the broker out of maintenance mode.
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

// hooksAreUnauthorized reports whether the Admin API rejects the requests of the postStart and preStop hooks. The hooks
// send no credentials, so this is the case whenever the Admin API requires authentication.
func (b *Broker) hooksAreUnauthorized() bool {
	if c := b.clusterOnDisk(); c != nil {
		return c.config.flag(requireAuth)
	}
	return b.model.options.RequireAuth
}

// Ready reports the pod's readiness: startup has finished, and the sidecar's
// probe has not failed three times in a row.
func (b *Broker) Ready() bool { return !b.exited && b.model.now < b.readyUntil }

// ReportsHealthy reports whether the broker has finished startup and its health overview says that the cluster is
// healthy.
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
	if m := c.member(id); m.decommissioning || m.maintenance {
		return false
	}
	for i := range c.partitions {
		// Only a partition's leader knows that it is under-replicated.
		p := &c.partitions[i]
		if leader := c.leader(p); leader == noBroker && p.hasReplicaOn(id) || leader == id && c.isUnderReplicated(p) {
			return false
		}
	}
	return true
}
