package workflows

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
)

// This file has everything that exists only for format 1, the oldest format of history that Decant supports. It lets
// such histories replay, and lets this worker finish the upgrades that a worker of format 1 began. When no supported
// release writes format 1, this file and the branches that it guards can be deleted.

// changeID names a change that was made to the workflows after format 1. Histories record the strings, so a
// string never changes, even if its constant is renamed.
type changeID string

const (
	changeTrackDataLoss          changeID = "name-losses"           // the plan and the run record the data that other workloads lose
	changeBackOffBeforeMove      changeID = "pause-before-emptying" // after a failed proof, the workflow backs off before it empties the broker again
	changeRollbackAwaitsNode     changeID = "abort-awaits-node"     // a rollback waits until a member with a new disk has a node
	changeRollbackDeletesPVCs    changeID = "clear-if-taken"        // a rollback deletes the PVCs of a machine that somebody replaced
	changeKeepNeededSurge        changeID = "surge-needed-again"    // a surge broker stays if a new topic needs it
	changeRemoveDuplicateMachine changeID = "replaced-twice"        // if a lost machine was replaced twice, one new machine is removed
	changeFenceSurgeTogether     changeID = "fence-surge-together"  // all the surge brokers are fenced before the first of their PVCs is deleted
	changeHoldBalancer           changeID = "hold-balancer"         // a cluster's own balancer is held off while brokers are replaced
	changeNamedReports           changeID = "named-reports"         // a report signal is named after its content
	changeWaitForEveryWrite      changeID = "wait-for-every-write"  // the workflow waits for a late write after activities outside format1AwaitingActivities too

	// An activity's result switches on each of the next changes. That alone does not show what a history did,
	// because a new worker's activity may have returned the result to an old worker's workflow, which ignored it.
	changePreparePods    changeID = "prepare-pods" // a surge's objects and the separation taints are created before a new pod
	changeReserveNodes   changeID = "reservations" // taints keep a new pod in its rack, and off a restarting member's node
	changeUpgradeInParts changeID = "parts"        // a canary, and each part of a large group, gets its own child workflow
	changeChainRacks     changeID = "chain-racks"  // one surge broker serves several racks
)

// usesNewBehavior reports whether this run uses the new behavior that id names. It is false while a history of format 1 is
// replayed. Like any GetVersion call, its first call for an id can add a marker to the history.
func usesNewBehavior(ctx workflow.Context, id changeID) bool {
	return workflow.GetVersion(ctx, string(id), workflow.DefaultVersion, 1) != workflow.DefaultVersion
}

// enableNamedReports returns true if the children of this top workflow may name each report signal after what the signal
// contains. A worker of format 1 would drop such signals, so it must not run this workflow. Such a worker skips an
// unknown version marker, but its replay fails on an unknown SideEffect. This function therefore records a SideEffect,
// and Temporal gives a task that failed on an old worker to another worker.
func enableNamedReports(ctx workflow.Context) bool {
	if !usesNewBehavior(ctx, changeNamedReports) {
		return false
	}
	workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: "started"}, func(workflow.Context) any { return true })
	return true
}

// format1AwaitingActivities lists the activities for which a worker of format 1 waited out an unanswered write, right after the
// activity ended.
var format1AwaitingActivities = []string{
	activities.AcquireLocks.Name, activities.SuspendAutoscaling.Name, activities.PrepareSurge.Name,
	activities.Decommission.Name, activities.DecommissionOldID.Name, activities.AwaitEmpty.Name, activities.Unthrottle.Name,
	activities.Recommission.Name, activities.CancelMoves.Name, activities.UnregisterBroker.Name,
	activities.RestoreLeadership.Name, activities.RestorePlacement.Name,
	activities.DecommissionGhost.Name, activities.UnregisterGhost.Name, activities.RecommissionGhost.Name,
}

// awaitWritesAsFormat1 waits for an unanswered write at the point where a worker of format 1 did.
//
// StopMembers is an exception, because format 1 waited only once the members were back. For that activity, this
// function records the time for awaitStopWritesAsFormat1.
func (r *runner) awaitWritesAsFormat1(ctx workflow.Context, activity string, unansweredAt time.Time) error {
	switch {
	case unansweredAt.IsZero() || usesNewBehavior(ctx, changeWaitForEveryWrite):
	case activity == activities.StopMembers.Name:
		r.format1StopUnansweredAt = unansweredAt
	case slices.Contains(format1AwaitingActivities, activity):
		return r.awaitUnansweredWrite(ctx, unansweredAt)
	}
	return nil
}

// awaitStopWritesAsFormat1 does the wait that awaitWritesAsFormat1 postponed.
func (r *runner) awaitStopWritesAsFormat1(ctx workflow.Context) error {
	if r.format1StopUnansweredAt.IsZero() {
		return nil
	}
	return r.awaitUnansweredWrite(ctx, r.format1StopUnansweredAt)
}
