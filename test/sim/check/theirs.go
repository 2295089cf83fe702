package check

import (
	"slices"
	"time"
)

// theirs is what people have set, and Decant must leave or restore.
type theirs struct {
	// cordons are nodes' UIDs.
	cordons     []string
	throttles   map[string]string
	throttledAt map[string]time.Time
	// raced are the throttles that Decant wrote before it could have seen that a person had. No cluster offers a way to prevent that.
	raced []string
}

// PersonChanged says what a person has done to cordons and throttles on their own account.
func (c *Checker) PersonChanged(at time.Time, before, after World) {
	for _, node := range after.Nodes {
		if was, _ := before.node(node.Name); node.Cordoned && !was.Cordoned {
			c.cordons = append(c.cordons, node.UID)
		} else if !node.Cordoned {
			c.cordons = slices.DeleteFunc(c.cordons, func(uid string) bool { return uid == node.UID })
		}
	}
	for key, value := range after.Throttles {
		if before.Throttles[key] != value {
			c.throttles[key], c.throttledAt[key] = value, at
		}
	}
}

// staleFor is how long a broker may go on showing the throttle from before a change.
const staleFor = 10 * time.Second

func (c *Checker) allowForRaces(e Effect) {
	for key, at := range c.throttledAt {
		if e.Before.Throttles[key] != e.After.Throttles[key] && at.After(e.DecidedAt.Add(-staleFor)) {
			c.raced = append(c.raced, key)
		}
	}
}
