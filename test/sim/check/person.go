package check

import (
	"slices"
	"time"
)

// personChanges is what people have set, and Decant must leave or restore.
type personChanges struct {
	// personCordons are nodes' UIDs.
	personCordons     []string
	personThrottles   map[string]string
	personThrottledAt map[string]time.Time
	// racedThrottles are the throttles that Decant wrote before it could have seen that a person had. No cluster offers a way to prevent that.
	racedThrottles []string
}

// RecordPersonChange says what a person has done to cordons and throttles on their own account.
func (c *Checker) RecordPersonChange(at time.Time, before, after World) {
	for _, node := range after.Nodes {
		if was, _ := before.node(node.Name); node.Cordoned && !was.Cordoned {
			c.personCordons = append(c.personCordons, node.UID)
		} else if !node.Cordoned {
			c.personCordons = slices.DeleteFunc(c.personCordons, func(uid string) bool { return uid == node.UID })
		}
	}
	for key, value := range after.Throttles {
		if before.Throttles[key] != value {
			c.personThrottles[key], c.personThrottledAt[key] = value, at
		}
	}
}

// maxThrottleStaleness is how long a broker may go on showing the throttle from before a change.
const maxThrottleStaleness = 10 * time.Second

func (c *Checker) recordThrottleRaces(e Effect) {
	for key, at := range c.personThrottledAt {
		if e.Before.Throttles[key] != e.After.Throttles[key] && at.After(e.DecidedAt.Add(-maxThrottleStaleness)) {
			c.racedThrottles = append(c.racedThrottles, key)
		}
	}
}
