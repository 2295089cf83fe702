package check

import (
	"slices"
	"time"
)

// personChanges records what a person has set, which Decant must keep or restore.
type personChanges struct {
	// personCordons are the UIDs of the nodes that a person has cordoned.
	personCordons     []string
	personThrottles   map[string]string
	personThrottledAt map[string]time.Time
	// racedThrottles are the throttles that Decant overwrote before it could have seen that a person had changed them.
	// They may end with any value, because neither Kafka nor Redpanda can prevent that race.
	racedThrottles []string
}

// RecordPersonChange records the cordons and throttles that a person has changed for reasons of their own.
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

// maxThrottleStaleness is how long a broker may keep showing a throttle's old value after a change.
const maxThrottleStaleness = 10 * time.Second

func (c *Checker) recordThrottleRaces(e Effect) {
	for key, at := range c.personThrottledAt {
		if e.Before.Throttles[key] != e.After.Throttles[key] && at.After(e.DecidedAt.Add(-maxThrottleStaleness)) {
			c.racedThrottles = append(c.racedThrottles, key)
		}
	}
}
