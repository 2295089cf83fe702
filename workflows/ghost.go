package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

func registerGhosts(registry worker.WorkflowRegistry) {
	registry.RegisterWorkflowWithOptions(RemoveGhosts, workflow.RegisterOptions{Name: upgrade.GhostsWorkflowName})
	registry.RegisterWorkflowWithOptions(RemoveGhostsUnderLock, workflow.RegisterOptions{Name: upgrade.HeldGhostsWorkflowName})
	registry.RegisterWorkflow(RemoveEachGhost)
}

// RemoveGhosts removes the proven ghosts of one cluster, under its lock. It takes an upgrade.GhostRemoval, raw as UpgradeNodes does.
func RemoveGhosts(ctx workflow.Context, request, surplus json.RawMessage) (upgrade.Status, error) {
	info := workflow.GetInfo(ctx)
	owner := activities.Owner{Upgrade: info.WorkflowExecution.ID, Run: cmp.Or(info.FirstRunID, info.WorkflowExecution.RunID)}
	return runRemoval(ctx, owner, false, slices.DeleteFunc([]json.RawMessage{request, surplus}, func(argument json.RawMessage) bool { return argument == nil }))
}

// Errand is the input of RemoveGhostsUnderLock.
type Errand struct {
	Owner   activities.Owner `json:"owner"`
	Request json.RawMessage  `json:"request"`
}

// RemoveGhostsUnderLock is RemoveGhosts for the run that holds the lock. Even its abort may wait for
// a healthy cluster, so without this a run that a ghost blocks could never give the lock up.
func RemoveGhostsUnderLock(ctx workflow.Context, in Errand) (upgrade.Status, error) {
	return runRemoval(ctx, in.Owner, true, []json.RawMessage{in.Request})
}

// takeGhostErrands runs one removal at a time, on a signal. It ignores one that comes while the run is at other work.
func (u *upgradeRun) takeGhostErrands(ctx workflow.Context) {
	options := workflow.SignalChannelOptions{Description: `While blocked or paused, remove the proven ghosts of a cluster that this run holds. Takes {"cluster": "NAMESPACE/NAME"}.`}
	onSignal(ctx, upgrade.SignalRemoveGhosts, options, func(request json.RawMessage) {
		if u.onErrand || u.status.Phase == upgrade.PhaseRunning {
			workflow.GetLogger(ctx).Warn("Ignored remove-ghosts, as this run is at work.")
			return
		}
		u.onErrand = true
		workflow.Go(uninterruptible(ctx), func(ctx workflow.Context) {
			var argument any
			//workflowcheck:ignore the same bytes decode the same way every time
			_ = json.Unmarshal(request, &argument) // the child refuses what is malformed
			u.record(ctx, upgrade.SignalRemoveGhosts, senderOf(argument))
			ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
				WorkflowID: upgrade.GhostsUnder(u.status.ID), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
				StaticSummary: "Remove ghosts", Memo: map[string]any{upgrade.MemoStartedBy: senderOf(argument)},
			})
			// It has a status of its own, and its failure is not this run's.
			_ = workflow.ExecuteChildWorkflow(ctx, upgrade.HeldGhostsWorkflowName, Errand{u.runner.owner, request}).Get(ctx, nil)
			u.onErrand = false
		})
	})
}

// awaitGhostErrand keeps the locks for as long as a removal acts under them.
func (u *upgradeRun) awaitGhostErrand(ctx workflow.Context) {
	if u.onErrand {
		u.announce(ctx, "waiting for "+upgrade.GhostsUnder(u.status.ID)+" to end")
		awaitAnyway(ctx, func() bool { return !u.onErrand })
	}
}

func runRemoval(ctx workflow.Context, owner activities.Owner, shared bool, arguments []json.RawMessage) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, owner)
	u.epilogue = describeRemoval
	work, err := u.listen(ctx)
	if err == nil {
		err = u.removeGhosts(work, shared, arguments)
	}
	return u.conclude(work, err)
}

func (u *upgradeRun) removeGhosts(ctx workflow.Context, shared bool, arguments []json.RawMessage) error {
	u.announce(ctx, "looking for ghosts")
	haunting, err := do(ctx, u.runner, "find the ghosts", acts.FindGhosts, arguments)
	if u.status.Notes = haunting.Notes; err != nil || len(haunting.Ghosts) == 0 {
		return err
	}
	if shared && !haunting.Held {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("%s does not hold cluster %s; run `decant ghosts --remove`", u.runner.owner.Upgrade, haunting.Cluster), upgrade.ErrorBadInput, nil)
	}
	if shared {
		return u.removeEach(ctx, haunting)
	}
	clusters := []plan.ClusterRef{haunting.Cluster}
	u.announce(ctx, "taking the lock")
	if err = act(ctx, u.runner, "lock the cluster", acts.Lock, activities.Holdings{Clusters: clusters}); err == nil {
		err = u.removeEach(ctx, haunting)
	}
	return u.unlock(ctx, clusters, err)
}

func (u *upgradeRun) removeEach(ctx workflow.Context, haunting activities.Haunting) error {
	u.announce(ctx, "removing the ghosts")
	ctx, u.stop = workflow.WithCancel(ctx)
	defer u.stop()
	_, ended := launch(ctx, u, RemoveEachGhost, "each", "Remove the ghosts of "+haunting.Cluster.String(), func(a Assignment) Removal { return Removal{a, haunting} })
	awaitAnyway(ctx, func() bool { return *ended })
	return u.failure
}

func describeRemoval(status upgrade.Status) string {
	var removed []string
	for _, task := range status.Clusters {
		if task.State == upgrade.TaskDone {
			removed = append(removed, task.Name)
		}
	}
	text := "removed " + cmp.Or(plan.Enumerate(removed), "no ghost")
	if status.Phase == upgrade.PhaseAborted {
		return "aborted; " + text
	}
	return text
}

// Removal is the input of RemoveEachGhost.
type Removal struct {
	Assignment
	Haunting activities.Haunting `json:"haunting"`
}

// RemoveEachGhost takes the ghosts side by side: a move off one may be bound for another, and end only when that one leaves too.
func RemoveEachGhost(ctx workflow.Context, in Removal) (Result, error) {
	link := newUplink(ctx, in.Assignment)
	var result Result
	err := inParallel(ctx, in.Haunting.Ghosts, func(ctx workflow.Context, ghost upgrade.Ghost) error {
		t := link.adopt(ctx, entry{Task: upgrade.Task{Name: plan.GhostName(ghost), Ahead: []upgrade.Step{upgrade.StepMove}}, OfGroup: true})
		err := t.removeGhost(ctx, activities.GhostRetreat{Exorcism: activities.Exorcism{Cluster: in.Haunting.Cluster, Ghost: ghost}, Shared: in.Haunting.Held})
		t.end(ctx, err)
		result.Abort = furthest(result.Abort, t.result.Abort)
		return err
	})
	return link.finish(ctx, result, err)
}

func (t *task) removeGhost(ctx workflow.Context, in activities.GhostRetreat) error {
	t.begin(ctx, upgrade.StepDecommission)
	verdict, err := do(ctx, t.behind(activities.Gate{}), "prove and decommission "+t.Task.Name, acts.DecommissionGhost, in.Exorcism)
	if err != nil && len(t.Task.Blockers) > 0 {
		return err // it was held back, so any decommission is a person's
	}
	if t.keepProof(verdict.Proof); err == nil && !verdict.Returned {
		t.begin(ctx, upgrade.StepMove)
		verdict, err = do(ctx, t.runner, "empty and drop "+t.Task.Name, acts.ForgetGhost, in.Exorcism)
		t.keepProof(verdict.Proof)
	}
	if err == nil && !verdict.Returned {
		if len(in.Ghost.Volumes) > 0 {
			t.note(ctx, fmt.Sprintf("Volume %s may still hold the data of broker %d. Erase it before it is bound again.", plan.Enumerate(in.Ghost.Volumes), in.Ghost.ID))
		}
		return nil
	}
	if verdict.Returned {
		t.leftAs, t.Task.Why = upgrade.TaskSkipped, "it runs again"
	}
	t.rest(ctx)
	ctx = uninterruptible(ctx)
	t.begin(ctx, upgrade.StepRecall)
	removed, recallErr := do(ctx, t.runner, "call off the removal of "+t.Task.Name, acts.RecallGhost, in)
	if !removed {
		return gravest(recallErr, err)
	}
	if t.leftAs, t.Task.Why = "", ""; err != nil {
		t.result.Abort = upgrade.AbortRolledForward
	}
	return nil
}
