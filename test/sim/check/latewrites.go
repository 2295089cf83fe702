package check

import (
	"fmt"
	"slices"
)

// lateWrites records what late writes have changed. See Effect.LateWrite.
type lateWrites struct {
	// lateChanges are the entries of World.ActiveChanges that late writes added. lateThrottles are the keys of
	// World.Throttles that late writes changed.
	lateChanges, lateThrottles []string
	// lateMembers are the brokers that late writes put into maintenance mode or decommissioned.
	lateMembers []int32
	// lateLock is true if a late write took or released the cluster's lock.
	lateLock bool
}

func (c *Checker) recordLateWrite(e Effect) {
	for _, change := range e.After.ActiveChanges {
		if !slices.Contains(e.Before.ActiveChanges, change) {
			c.lateChanges = append(c.lateChanges, change)
		}
	}
	for _, key := range unionOfKeys(e.Before.Throttles, e.After.Throttles) {
		if e.Before.Throttles[key] != e.After.Throttles[key] {
			c.lateThrottles = append(c.lateThrottles, key)
		}
	}
	for _, member := range e.After.Members {
		if was, _ := e.Before.member(member.ID); member.InMaintenance && !was.InMaintenance || member.Decommissioning && !was.Decommissioning {
			c.lateMembers = append(c.lateMembers, member.ID)
		}
	}
	c.lateLock = c.lateLock || e.Before.LockHolder != e.After.LockHolder
}

// IsChangedByLateWrite reports whether a late write has put a broker into maintenance, or decommissioned it.
func (c *Checker) IsChangedByLateWrite(broker int32) bool {
	return slices.Contains(c.lateMembers, broker)
}

// addLeftover records something that the upgrade left behind. It is a violation unless a late write caused it.
func (c *Checker) addLeftover(byLateWrite bool, format string, args ...any) {
	if byLateWrite {
		c.LateWriteLeftovers = append(c.LateWriteLeftovers, fmt.Sprintf(format, args...))
	} else {
		c.addViolation(UndoOnlyOwnChanges, format, args...)
	}
}
