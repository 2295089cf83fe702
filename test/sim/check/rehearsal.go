package check

import "time"

// Obstacle is something that anybody could find out, and that would keep a broker from coming back.
type Obstacle struct {
	Description string
	Since       time.Time
	// OnlyForNewDisks is true if it concerns only a broker that loses its disk.
	OnlyForNewDisks bool
}

// maxRehearsalAge is how long before a step its rehearsal may have been.
const maxRehearsalAge = time.Minute + detectionDelay

// checkRehearsal blames the decommission, the stop or the wipe of one of the first brokers while an obstacle has long stood. A rollback must go on whatever stands.
func (c *Checker) checkRehearsal(e Effect) {
	for _, member := range e.Before.Members {
		if !member.Broker || c.isSurge(member.Pod) || e.RollingBack {
			continue
		}
		after, _ := e.After.member(member.ID)
		before, _ := e.Before.pvc(member.PVCUID)
		pvc, _ := e.After.pvc(member.PVCUID)
		wiped, decommissioned := pvc.Deleted && !before.Deleted, after.Decommissioning && !member.Decommissioning && member.PVCUID != ""
		stopped := e.Before.isServing(member) && !e.After.isServing(member)
		for _, obstacle := range e.Before.Obstacles {
			if harmed := wiped || decommissioned || stopped && !obstacle.OnlyForNewDisks; harmed && obstacle.Since.Before(e.DecidedAt.Add(-maxRehearsalAge)) {
				c.addViolation(RehearseBeforeHarm, "broker %d was decommissioned, stopped or wiped although %s", member.ID, obstacle.Description)
			}
		}
	}
}
