package check

import (
	"slices"
	"time"
)

// BalancerState is the true state of a cluster's own balancer at one moment.
type BalancerState struct {
	// HeldOff is true if the balancer is off, and no person has switched it off.
	HeldOff bool
	// DownWithReplicas lists the brokers that are down and have replicas.
	DownWithReplicas []int32
	// DecantCanAct is true if the upgrade has the lock, a worker runs and can reach Kubernetes and the brokers, and the
	// cluster has a controller.
	DecantCanAct bool
	// RelievesDisk is true if the balancer is moving replicas off a disk that is too full, which makes the counts uneven on
	// purpose.
	RelievesDisk bool
}

// BrokerLoad is a broker's share of the replicas. HasRoom is false if its disk is too full for a rebalance to add more.
type BrokerLoad struct {
	ID       int32
	Rack     string
	Replicas int
	HasRoom  bool
}

// BalancerChecker checks what Decant promises when it holds a cluster's own balancer off. CheckEnd checks that the
// balancer's setting is restored, as it does for each entry of World.Throttles.
type BalancerChecker struct {
	*Checker
	// PollInterval is the worker's poll interval.
	PollInterval time.Duration

	// owesBalance is true from when the balancer is held off, unless it has since relieved a disk.
	owesBalance bool
	// unhealedSince is since when Decant has been able to switch the balancer on for a broker that is down, or zero.
	unhealedSince time.Time
	hasReported   bool
}

// CheckSelfHealing checks that the balancer does not stay held off while a broker is down. Call it at short intervals.
func (c *BalancerChecker) CheckSelfHealing(now time.Time, state BalancerState) {
	// Allow for the two minutes for which Decant waits out an unanswered write, for requests that wait for a dead
	// machine, and for a few polls. Redpanda starts to heal only after 15 minutes.
	maxHealingDelay := 3*time.Minute + 3*c.PollInterval
	c.owesBalance = state.HeldOff || c.owesBalance && !state.RelievesDisk
	switch {
	case !state.HeldOff || len(state.DownWithReplicas) == 0 || !state.DecantCanAct:
		c.unhealedSince = time.Time{}
	case c.unhealedSince.IsZero():
		c.unhealedSince = now
	case now.Sub(c.unhealedSince) > maxHealingDelay && !c.hasReported:
		c.hasReported = true
		c.addViolation(UndoOnlyOwnChanges, "the balancer was held off for over %s while brokers %v were down", maxHealingDelay, state.DownWithReplicas)
	}
}

// CheckBalanced checks that an upgrade which held the balancer off has ended with no broker having two replicas more
// than another broker of its rack. A rebalance leaves no such difference. An upgrade that has left every broker's load
// as it found it, as an early abort does, owes no rebalance.
func (c *BalancerChecker) CheckBalanced(initial, brokers []BrokerLoad) {
	if slices.EqualFunc(initial, brokers, func(a, b BrokerLoad) bool { return a.ID == b.ID && a.Replicas == b.Replicas }) {
		return
	}
	for _, emptier := range brokers {
		for _, fuller := range brokers {
			if c.owesBalance && emptier.HasRoom && emptier.Rack == fuller.Rack && fuller.Replicas > emptier.Replicas+1 {
				c.addViolation(UndoOnlyOwnChanges, "the balancer was held off, and broker %d was left with %d replicas while broker %d has %d",
					emptier.ID, emptier.Replicas, fuller.ID, fuller.Replicas)
				return
			}
		}
	}
}
