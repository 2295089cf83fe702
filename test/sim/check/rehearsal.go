package check

import "time"

// Obstacle is something that would keep a broker from coming back, and that a rehearsal can find.
type Obstacle struct {
	Description string
	Since       time.Time
	// OnlyForNewDisks is true if the obstacle affects only a broker that needs a new disk.
	OnlyForNewDisks bool
}

// maxRehearsalAge is how long before a step the step's rehearsal may have run. Decant need not find an obstacle that is
// more recent.
const maxRehearsalAge = time.Minute + detectionDelay

// checkRehearsal checks that Decant does not decommission, stop or wipe a broker while there is an obstacle older than
// maxRehearsalAge. Surge brokers are exempt. So is a rollback, which must proceed despite obstacles.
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
