package check

import "time"

// Obstacle is something that anybody could find out, and that would keep a broker from coming back.
type Obstacle struct {
	What  string
	Since time.Time
	// OfDisks is true if it concerns only a broker that loses its disk.
	OfDisks bool
}

// rehearsalLasts is how long before a step its rehearsal may have been.
const rehearsalLasts = time.Minute + blindness

// judgeRehearsal blames the decommission, the stop or the wipe of one of the first brokers while an obstacle has long stood. A rollback must go on whatever stands.
func (c *Checker) judgeRehearsal(e Effect) {
	for _, member := range e.Before.Members {
		if !member.Broker || c.isSurge(member.Pod) || e.RollsBack {
			continue
		}
		after, _ := e.After.member(member.ID)
		before, _ := e.Before.claim(member.Claim)
		claim, _ := e.After.claim(member.Claim)
		wiped, decommissioned := claim.Deleted && !before.Deleted, after.Leaving && !member.Leaving && member.Claim != ""
		stopped := e.Before.staying(member) && !e.After.staying(member)
		for _, obstacle := range e.Before.Obstacles {
			if harmed := wiped || decommissioned || stopped && !obstacle.OfDisks; harmed && obstacle.Since.Before(e.DecidedAt.Add(-rehearsalLasts)) {
				c.breach(RehearseBeforeHarm, "broker %d was decommissioned, stopped or wiped although %s", member.ID, obstacle.What)
			}
		}
	}
}
