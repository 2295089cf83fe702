package redpanda

import (
	"context"
	"time"
)

// Stop ends the broker as the kubelet would: it runs the chart's preStop hook,
// which moves leadership away, and then kills it. The hook gives up when ctx
// ends, or after 45 simulated seconds.
func (b *Broker) Stop(ctx context.Context) {
	defer b.Kill()
	options := b.sim.options
	if options.Brokers <= 2 {
		return // the chart installs no hook
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(hookTimeout)*options.Second)
	defer cancel()
	retry := time.NewTicker(options.Second)
	defer retry.Stop()
	for ctx.Err() == nil && !b.preStop() {
		select {
		case <-ctx.Done():
		case <-b.exited:
			return
		case <-retry.C:
		}
	}
}

// preStop makes one pass of the hook and reports whether it is done.
func (b *Broker) preStop() bool {
	b.sim.mu.Lock()
	defer b.sim.mu.Unlock()
	if b.hooksLockedOut() {
		return false
	}
	b.postStartDone = true
	if b.lastKnown() != nil {
		return !b.sim.options.OldHooks
	}
	c, err := b.controller()
	if err != nil || c.enterMaintenance(b.identity.ID) != nil {
		return false
	}
	return c.leadershipDrain(b.identity.ID).finished()
}

// postStart makes one pass of the hook that ends maintenance.
func (b *Broker) postStart() {
	if b.postStartDone || b.sim.now-b.startedAt > hookTimeout || b.hooksLockedOut() {
		return
	}
	c, err := b.controller()
	if err != nil {
		return
	}
	for id, m := range c.members {
		ghost := m.pod == b.pod.Name && c.online[id] == nil
		if id == b.identity.ID || ghost && !b.sim.options.OldHooks {
			c.setMaintenance(id, false)
		}
	}
	b.postStartDone = true
}

// hooksLockedOut is true under authentication, as the hooks send no credentials.
func (b *Broker) hooksLockedOut() bool { return b.view().config.flag(requireAuth) }

// Ready reports the pod's readiness: startup has finished, and the sidecar's
// probe has not failed three times in a row.
func (b *Broker) Ready() bool {
	b.sim.mu.Lock()
	defer b.sim.mu.Unlock()
	return b.running() && b.sim.now < b.readyUntil
}

func (b *Broker) probe() {
	if b.cluster != nil && b.passesProbe() {
		b.readyUntil = b.sim.now + unreadyAfter
	}
}

func (b *Broker) passesProbe() bool {
	if len(b.unhealthyReasons()) == 0 {
		return true
	}
	c, err := b.controller()
	if err != nil {
		return false
	}
	id := b.identity.ID
	if m := c.members[id]; m.draining || m.maintenance {
		return false
	}
	for _, p := range c.partitions {
		// Only a partition's leader knows that it is under-replicated.
		leader := c.leader(p)
		if leader == noBroker && p.involves(id) || leader == id && c.underReplicated(p) {
			return false
		}
	}
	return true
}
