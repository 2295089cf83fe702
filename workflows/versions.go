package workflows

import (
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
)

// This file has everything that exists only for format 1, the oldest format of history that Decant supports. It lets
// such histories replay, and lets this worker finish the upgrades that a worker of format 1 began. Each function that
// calls hasChange returns false in such a history. When no supported release writes format 1, this file and the
// branches that it guards can be deleted.

func hasChange(ctx workflow.Context, id string) bool {
	return workflow.GetVersion(ctx, id, workflow.DefaultVersion, 1) != workflow.DefaultVersion
}

// namesLosses reports whether the plan names other workloads' data. It is the first thing that an upgrade records.
func namesLosses(ctx workflow.Context) bool { return hasChange(ctx, "name-losses") }

// preparesPods reports whether the steps run that come before a new pod is created: a surge's objects, and separation
// taints. It is asked only when an activity's result calls for such a step, which a worker of format 1 ignores.
func preparesPods(ctx workflow.Context) bool { return hasChange(ctx, "prepare-pods") }

// reservesNodes is like preparesPods, for the taints that keep a new pod in its rack.
func reservesNodes(ctx workflow.Context) bool { return hasChange(ctx, "reservations") }

// upgradesInParts is like preparesPods, for a canary and for the parts of a large group.
func upgradesInParts(ctx workflow.Context) bool { return hasChange(ctx, "parts") }

// backsOffBeforeMoving reports whether the pause after a failed proof comes before the broker is emptied again.
func backsOffBeforeMoving(ctx workflow.Context) bool { return hasChange(ctx, "pause-before-emptying") }

// rollbackAwaitsNode reports whether a rollback waits until a member with a new disk has a node.
func rollbackAwaitsNode(ctx workflow.Context) bool { return hasChange(ctx, "abort-awaits-node") }

// rollbackDeletesLostPVCs reports whether a rollback deletes the PVCs of a machine that somebody else has replaced.
func rollbackDeletesLostPVCs(ctx workflow.Context) bool { return hasChange(ctx, "clear-if-taken") }

// keepsNeededSurge reports whether the removal of a surge broker stops when a new topic needs that broker.
func keepsNeededSurge(ctx workflow.Context) bool { return hasChange(ctx, "surge-needed-again") }

// returnsDuplicateMachine reports whether a lost machine that was replaced twice has one replacement returned.
func returnsDuplicateMachine(ctx workflow.Context) bool { return hasChange(ctx, "replaced-twice") }

// namesReports reports whether a child's reports are named after their content.
func namesReports(ctx workflow.Context) bool { return hasChange(ctx, "named-reports") }

// acceptNamedReports is like namesReports, but for a top workflow. A worker of format 1 would drop named reports, so
// the workflow records a marker that such a worker does not expect. That worker's replay then fails, and Temporal gives
// the task to another worker.
func acceptNamedReports(ctx workflow.Context) bool {
	if !namesReports(ctx) {
		return false
	}
	workflow.SideEffectWithOptions(ctx, workflow.SideEffectOptions{Summary: "started"}, func(workflow.Context) any { return true })
	return true
}

// waitsForEveryWrite reports whether the workflow waits for the unanswered writes of all its activities.
func waitsForEveryWrite(ctx workflow.Context) bool { return hasChange(ctx, "wait-for-every-write") }

// format1WaitsAfter are the activities right after which format 1 waited for an unanswered write.
var format1WaitsAfter = []string{
	activities.AcquireLocks.Name, activities.SuspendAutoscaling.Name, activities.PrepareSurge.Name,
	activities.Decommission.Name, activities.DecommissionOldID.Name, activities.AwaitEmpty.Name, activities.Unthrottle.Name,
	activities.Recommission.Name, activities.CancelMoves.Name, activities.UnregisterBroker.Name,
	activities.RestoreLeadership.Name, activities.RestorePlacement.Name,
	activities.DecommissionGhost.Name, activities.UnregisterGhost.Name, activities.RecommissionGhost.Name,
}

// awaitWritesAsFormat1 waits for an unanswered write at the point where format 1 did. For StopMembers, format 1
// postponed the wait until the members were back, and awaitStopWritesAsFormat1 does the same.
func (r *runner) awaitWritesAsFormat1(ctx workflow.Context, activity string, unansweredAt time.Time) error {
	switch {
	case unansweredAt.IsZero() || waitsForEveryWrite(ctx):
	case activity == activities.StopMembers.Name:
		r.format1StopUnanswered = unansweredAt
	case slices.Contains(format1WaitsAfter, activity):
		return r.awaitWriteOf(ctx, unansweredAt)
	}
	return nil
}

func (r *runner) awaitStopWritesAsFormat1(ctx workflow.Context) error {
	if r.format1StopUnanswered.IsZero() {
		return nil
	}
	return r.awaitWriteOf(ctx, r.format1StopUnanswered)
}
