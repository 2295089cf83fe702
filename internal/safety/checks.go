// Package safety decides whether a member may stop, a disk may be deleted, or a machine may be removed.
//
// This file lists every check by name. An activity fills in a MemberInput or a MachineInput, runs one list just before
// it acts, and acts only if no check objects. Checks read, and never write. To add a rule, write a function in this
// package and add it to a list here. The plan calls the pure functions behind these checks too, so that it finds the
// same blockers early.
package safety

import (
	"context"
	"slices"

	"github.com/decant/decant/upgrade"
)

// MayDecommission must pass before a broker's replicas start to move.
var MayDecommission = Checks[*MemberInput]{
	{"cluster-healthy", clusterIsHealthy},
	{"same-broker", brokerIsUnchanged},
	{"replicas-have-room", replicasHaveRoom},
}

// MayStopAndKeepDisk must pass before Decant stops a member that will restart on its own disk.
var MayStopAndKeepDisk = Checks[*MemberInput]{
	{"healthy-apart-from-wave", clusterIsHealthyApartFromWave},
	{"same-broker", brokerIsUnchanged},
	{"no-outage", stopCausesNoOutage},
	{"other-brokers-in-sync", otherBrokersAreInSync},
}

// MayStopAndLoseDisk must pass before Decant stops a member in order to delete its disk.
var MayStopAndLoseDisk = Checks[*MemberInput]{
	{"data-is-elsewhere", dataIsElsewhere},
	{"quorum-can-lose-voter", quorumCanLoseVoter},
	{"no-other-broker-down", noOtherBrokerIsDown},
}

// MayScaleDown must pass before an emptied broker is removed from its StatefulSet or KafkaNodePool.
var MayScaleDown = Checks[*MemberInput]{
	{"same-disk", diskIsUnchanged},
	{"node-is-up", nodeIsUp},
	{"still-empty", memberIsStillEmpty},
	{"no-other-broker-down", noOtherBrokerIsDown},
}

// MayForceDelete must pass before a member's pod is force-deleted from a machine that is proven dead (see
// health.ProvenDead).
var MayForceDelete = Checks[*MemberInput]{
	{"no-other-broker-down", noOtherBrokerIsDown},
	{"data-is-elsewhere", dataIsElsewhere},
	{"quorum-can-lose-voter", quorumCanLoseVoter},
	{"cluster-sees-broker-down", clusterSeesBrokerAsDown},
}

// MemberStaysStopped is the part of MayDeletePVCs that sends no request to the member's cluster.
var MemberStaysStopped = Checks[*MemberInput]{
	{"pod-stopped", podIsStopped},
	{"rehearsal-passed", rehearsalHasPassed},
	{"pod-will-not-restart", podWillNotRestart},
}

// MayDeletePVCs must pass before a stopped member's PVCs are deleted, which is the point of no return.
var MayDeletePVCs = slices.Concat(MemberStaysStopped, Checks[*MemberInput]{
	{"empty-and-fenced", memberIsEmptyAndFenced},
	{"no-other-broker-down-at-deletion", noOtherBrokerIsDownAtDeletion},
})

// MachineIsEmpty is the part of MayRemoveMachine that examines only the Kubernetes objects on the machine's node.
var MachineIsEmpty = Checks[*MachineInput]{
	{"members-keeping-disks-stopped", membersKeepingDisksAreStopped},
	{"no-unexpected-member", noUnexpectedMember},
	{"drained", nodeIsDrained},
}

// MayRemoveMachine must pass before a machine is removed, rebooted, or handed over for somebody else to upgrade.
var MayRemoveMachine = slices.Concat(
	Checks[*MachineInput]{{"at-most-one-other-broker-down", atMostOneOtherBrokerNodeIsDown}},
	MachineIsEmpty,
	Checks[*MachineInput]{{"volumes-detached", volumesAreDetached}},
)

// Checks is a list of named checks on one type of input. They run in order, so each check may assume that the earlier
// checks have passed.
type Checks[Input any] []struct {
	Name string
	// Evaluate returns nil if the input passes the check.
	Evaluate func(context.Context, Input) (*Objection, error)
}

// Run returns the first objection or the first error. The step may go ahead only if it returns neither.
func (checks Checks[Input]) Run(ctx context.Context, in Input) (*Objection, error) {
	for _, check := range checks {
		objection, err := check.Evaluate(ctx, in)
		if err != nil {
			return nil, err
		}
		if objection != nil {
			objection.Check = check.Name
			return objection, nil
		}
	}
	return nil, nil
}

// Objection is why a step may not go ahead. Exactly one of Blockers, Pending and Refusal is set.
type Objection struct {
	// Check is the name of the check that objects.
	Check string
	// Blockers make the step wait until they have cleared.
	Blockers []upgrade.Blocker
	// Pending makes the step wait for something that happens by itself. It is a phrase that follows "waiting for".
	Pending string
	// Detail and Fix complete the blocker that is reported if the wait for Pending takes too long.
	Detail, Fix string
	// Refusal says why waiting cannot help. It ends only this try of the step: the workflow lets the member run again,
	// empties the member again, and retries the step.
	Refusal string
	// MayBeTemporary is true if the Refusal may be caused only by the leader elections that follow a member's stop. The
	// activity then repeats the checks for a short time before it accepts the Refusal.
	MayBeTemporary bool
}

// blockOn returns no objection if there are no blockers.
func blockOn(blockers ...upgrade.Blocker) (*Objection, error) {
	if len(blockers) == 0 {
		return nil, nil
	}
	return &Objection{Blockers: blockers}, nil
}

func refuseIf(hasFailed bool, why string) (*Objection, error) {
	if !hasFailed {
		return nil, nil
	}
	return &Objection{Refusal: why}, nil
}
