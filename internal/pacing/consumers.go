package pacing

import (
	"fmt"
	"time"

	"github.com/decant/decant/internal/observed"
)

// maxConsumerLag is how far a group may fall behind and still count as keeping up. Consumers commit their offsets only
// every few seconds, so a group that keeps up seems several seconds behind.
const maxConsumerLag = 20 * time.Second

// Consumers follows the lag of a cluster's consumer groups.
type Consumers struct {
	groups map[string]consumerGroup
}

type consumerGroup struct {
	observed.ConsumerGroup
	readAt time.Time
	// keptUpAt is when the group was last seen keeping up, or zero if it never was.
	keptUpAt time.Time
	// isFalling is true if the group was falling further behind at this reading.
	isFalling bool
}

// Symptom records a reading, and describes a group that the copying may be holding back, or returns "". Such a group
// kept up a short time ago, is still reading, and has fallen further behind at two readings in a row. One reading may only
// show that the group commits rarely. A group that has stopped, that was always behind, or that does not recover although
// the copying has slowed, has a problem of its own.
func (c *Consumers) Symptom(at time.Time, groups []observed.ConsumerGroup) (symptom string) {
	earlier := c.groups
	c.groups = map[string]consumerGroup{}
	for _, group := range groups {
		was, current := earlier[group.Name], consumerGroup{ConsumerGroup: group, readAt: at}
		if written := group.End - was.End; was.Partitions == group.Partitions && written >= 0 {
			current.keptUpAt = was.keptUpAt
			lag, lagBefore := group.End-group.Committed, was.End-was.Committed
			secondsBehind := float64(lag) * at.Sub(was.readAt).Seconds() / float64(max(1, written))
			switch {
			case secondsBehind <= maxConsumerLag.Seconds():
				current.keptUpAt = at
			case lag > lagBefore && group.Committed > was.Committed && at.Sub(was.keptUpAt) < 2*unrelatedAfter:
				if current.isFalling = true; was.isFalling {
					symptom = fmt.Sprintf("consumer group %.100q has fallen %.0f s behind", group.Name, secondsBehind)
				}
			}
		}
		c.groups[group.Name] = current
	}
	return symptom
}
