package check

import (
	"fmt"
	"slices"
)

// strayed is what stray writes have changed.
type strayed struct {
	strayMarks, strayThrottles []string
	strayMembers               []int32
	strayLock                  bool
}

func (c *Checker) noteStray(e Effect) {
	for _, mark := range e.After.Marks {
		if !slices.Contains(e.Before.Marks, mark) {
			c.strayMarks = append(c.strayMarks, mark)
		}
	}
	for _, key := range keysOf(e.Before.Throttles, e.After.Throttles) {
		if e.Before.Throttles[key] != e.After.Throttles[key] {
			c.strayThrottles = append(c.strayThrottles, key)
		}
	}
	for _, member := range e.After.Members {
		if was, _ := e.Before.member(member.ID); member.InMaintenance && !was.InMaintenance || member.Leaving && !was.Leaving {
			c.strayMembers = append(c.strayMembers, member.ID)
		}
	}
	c.strayLock = c.strayLock || e.Before.Lock != e.After.Lock
}

// Strayed reports whether a stray write has put a broker into maintenance, or decommissioned it.
func (c *Checker) Strayed(broker int32) bool { return slices.Contains(c.strayMembers, broker) }

// left records a leftover.
func (c *Checker) left(byStray bool, format string, args ...any) {
	if byStray {
		c.Strays = append(c.Strays, fmt.Sprintf(format, args...))
	} else {
		c.breach(UndoOursOnly, format, args...)
	}
}
