package sim

import (
	"slices"
	"time"

	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/upgrade"
)

const (
	// maxRebuildRequests is the greatest number of times that the person sends the same rebuild request.
	maxRebuildRequests = 3
	statusPollInterval = 10 * time.Second
)

// person is the simulated person on call, who watches the upgrade's status and does what the status asks for.
type person struct {
	*run
	status upgrade.Status
	// lastEventAt is the last time at which an activity finished its work, a fault ended, or the person acted.
	lastEventAt time.Time
	// lastBusyAt is the last time at which replicas were moving or a fault was active. bytesMoved is the total that had
	// been moved by then.
	lastBusyAt time.Time
	bytesMoved int64
	// idleTime is the total time in which no replica moved and no fault was active.
	idleTime time.Duration
	// cordonedNodes are the nodes that the person has cordoned. upgradedNodes are the nodes that the person has
	// upgraded, but that the status still lists under awaitingNodes.
	cordonedNodes, upgradedNodes []string
	// hasUncordoned is true once the person has lifted one of their own cordons so that a Pending pod could be
	// scheduled.
	hasUncordoned bool
	// machinesAdded counts the machines that the person has added. netMachinesAdded subtracts the machines that the
	// person has removed, other than the dead one.
	netMachinesAdded, machinesAdded int
	netAddedByZone                  map[string]int
	// terminated is set once the person has terminated the upgrade.
	terminated *upgrade.Run
	// ghosts are the ids of the ghost brokers that the person has created by deleting disks, and has yet to
	// decommission.
	ghosts []int32
	// deadNode is the node that has died permanently, if any.
	deadNode string
	// zonesOfDeadPods maps each pod that ran on the dead node to that node's zone.
	// rebuiltInOtherZone is true once such a pod has restarted in another zone.
	zonesOfDeadPods    map[string]string
	rebuiltInOtherZone bool
	rebuildRequests    map[upgrade.Rebuild]int
}

func newPerson(r *run) *person {
	return &person{run: r, lastEventAt: time.Now(), rebuildRequests: map[upgrade.Rebuild]int{}, netAddedByZone: map[string]int{}}
}

// respondToStatus reads the upgrade's status, and does what the status asks for.
func (p *person) respondToStatus() {
	status, running := temporal.Query[upgrade.Status](p.server, upgradeID, upgrade.QueryStatus)
	if !running {
		return
	}
	p.status = status
	p.watchDeadPods()
	if status.AwaitingApproval {
		p.server.Signal(upgradeID, upgrade.SignalApprove, nil)
		p.trace("person", "approves")
	}
	p.upgradedNodes = slices.DeleteFunc(p.upgradedNodes, func(node string) bool { return !slices.Contains(status.AwaitingNodes, node) })
	for _, node := range status.AwaitingNodes {
		if !slices.Contains(p.upgradedNodes, node) && !p.ending.Aborted {
			p.upgradeMachine(node)
		}
	}
	// The person lets each action take effect before trying the next.
	if time.Since(p.lastEventAt) >= time.Minute {
		for _, blocker := range status.Blockers {
			if p.fixBlocker(blocker) {
				break
			}
		}
	}
	p.stopIfStalled()
}

// recordAction adds an action to the trace, and sets lastEventAt. It always returns true, so that a function that
// reports whether the person acted can return its result.
func (p *person) recordAction(format string, args ...any) bool {
	p.lastEventAt = time.Now()
	p.trace("person", format, args...)
	return true
}

// makeOwnChange makes a change for the person's own reasons, and tells the checker that Decant must not undo the
// change.
func (p *person) makeOwnChange(change func()) {
	before := p.snapshot()
	change()
	if p.checker != nil {
		p.checker.RecordPersonChange(time.Now(), before, p.snapshot())
	}
}

func (p *person) abort() {
	p.ending.Aborted = true
	clear(p.rebuildRequests) // an abort cancels a rebuild that is in progress, so the person may have to ask again
	p.server.Signal(upgradeID, upgrade.SignalAbort, nil)
}
