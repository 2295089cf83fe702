package sim

import (
	"time"

	"github.com/decant/decant/upgrade"
)

// terminate terminates the upgrade, if the upgrade has its cluster's lock. The person later runs a cleanup.
func (p *person) terminate() (subject string) {
	state := p.snapshot()
	if p.terminated != nil || state.LockHolder != upgradeID {
		return ""
	}
	p.planCleanup()
	p.server.Terminate()
	return "the upgrade"
}

// planCleanup makes the person clean up after the run that has the cluster's lock, once that run has ended.
func (p *person) planCleanup() {
	p.terminated = &upgrade.Run{Upgrade: upgradeID}
	for _, lock := range p.kube.ConfigMaps() {
		p.terminated.Run = lock.Annotations["decant/run"]
	}
	p.ending.Aborted, p.ending.CleanedUp = true, true
}

// cleanUp runs the workflow CleanUp on a new Temporal server, which has no history of the terminated upgrade. It
// returns the status of the cleanup, whose success counts as an abort of the upgrade.
func (r *run) cleanUp() upgrade.Status {
	// A cleanup waits for late writes only if Temporal knows when the upgrade ended, so the person waits for them.
	r.runTimelineFor(lateArrivalPeriod)
	r.server.KillWorker()
	r.startServer()
	r.startWorker()
	r.person.lastEventAt = time.Now()
	r.trace("person", "runs a cleanup")
	if r.snapshot().LockHolder == "" && len(r.activeChanges()) == 0 {
		return upgrade.Status{Phase: upgrade.PhaseAborted, Message: "nothing was left to clean up"}
	}
	var status upgrade.Status
	err := r.server.Execute(upgradeID, upgrade.CleanupWorkflowName, *r.person.terminated, &status)
	status = r.finalStatus(status, err)
	if status.Phase == upgrade.PhaseSucceeded {
		status.Phase = upgrade.PhaseAborted
	}
	return status
}
