package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// RemoveGhosts removes the proven ghosts of one cluster, under its lock. It takes an upgrade.GhostRemoval, raw as UpgradeNodes does.
func RemoveGhosts(ctx workflow.Context, request, extra json.RawMessage) (upgrade.Status, error) {
	return runGhostRemoval(ctx, ownerOf(ctx), false, passedArguments(request, extra))
}

func runGhostRemoval(ctx workflow.Context, owner activities.Owner, sharesLock bool, arguments []json.RawMessage) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, owner)
	u.finalMessage = describeGhostRemoval
	work, err := u.listen(ctx)
	if err == nil {
		err = u.removeGhosts(work, sharesLock, arguments)
	}
	return u.finish(work, err)
}

func (u *upgradeRun) removeGhosts(ctx workflow.Context, sharesLock bool, arguments []json.RawMessage) error {
	u.announce(ctx, "looking for ghosts")
	list, err := execute(ctx, u.runner, "find the ghosts", activities.FindGhosts, arguments)
	if u.status.Notes = list.Notes; err != nil || len(list.Ghosts) == 0 {
		return err
	}
	if sharesLock && !list.Held {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("%s does not hold cluster %s; run `decant ghosts --remove`", u.runner.owner.Upgrade, list.Cluster), upgrade.ErrorBadInput, nil)
	}
	if sharesLock {
		return u.removeEach(ctx, list)
	}
	clusters := []model.ClusterRef{list.Cluster}
	u.announce(ctx, "taking the lock")
	if err = perform(ctx, u.runner, "lock the cluster", activities.AcquireLocks, activities.LockTargets{Clusters: clusters}); err == nil {
		err = u.removeEach(ctx, list)
	}
	return u.unlock(ctx, clusters, err)
}

func (u *upgradeRun) removeEach(ctx workflow.Context, list activities.GhostList) error {
	u.announce(ctx, "removing the ghosts")
	ctx, u.cancelChildren = workflow.WithCancel(ctx)
	defer u.cancelChildren()
	_, ended := startChild(ctx, u, RemoveEachGhost, "each", "Remove the ghosts of "+list.Cluster.String(), func(a ChildInput) RemoveEachGhostInput { return RemoveEachGhostInput{a, list} })
	awaitWithoutCancel(ctx, func() bool { return *ended })
	return u.failure
}

func describeGhostRemoval(status upgrade.Status) string {
	var removed []string
	for _, task := range status.Clusters {
		if task.State == upgrade.TaskDone {
			removed = append(removed, task.Name)
		}
	}
	text := "removed " + cmp.Or(wording.Enumerate(removed), "no ghost")
	if status.Phase == upgrade.PhaseAborted {
		return "aborted; " + text
	}
	return text
}

// RemoveEachGhostInput is the input of RemoveEachGhost.
type RemoveEachGhostInput struct {
	ChildInput
	GhostList activities.GhostList `json:"ghostList"`
}

// RemoveEachGhost takes the ghosts side by side: a move off one may be bound for another, and end only when that one leaves too.
func RemoveEachGhost(ctx workflow.Context, in RemoveEachGhostInput) (ChildResult, error) {
	link := newParentLink(ctx, in.ChildInput)
	var result ChildResult
	err := inParallel(ctx, in.GhostList.Ghosts, func(ctx workflow.Context, ghost upgrade.Ghost) error {
		t := link.newTask(ctx, taskEntry{Task: upgrade.Task{Name: ghostbroker.Name(ghost), Ahead: []upgrade.Step{upgrade.StepMove}}, IsClusterTask: true})
		err := t.removeGhost(ctx, activities.GhostRecommission{GhostTarget: activities.GhostTarget{Cluster: in.GhostList.Cluster, Ghost: ghost}, Shared: in.GhostList.Held})
		t.end(ctx, err)
		result.Abort = combineAbortOutcomes(result.Abort, t.result.Abort)
		return err
	})
	return link.finish(ctx, result, err)
}

func (t *task) removeGhost(ctx workflow.Context, in activities.GhostRecommission) error {
	t.beginStep(ctx, upgrade.StepDecommission)
	verdict, unanswered, err := executeAndReportUnanswered(ctx, t.withGate(activities.Gate{}), "prove and decommission "+t.Task.Name, activities.DecommissionGhost, in.GhostTarget)
	if err != nil && len(t.Task.Blockers) > 0 && !unanswered {
		return err // it was held back, so any decommission is a person's
	}
	if t.recordProof(ctx, verdict.Proof); err == nil && !verdict.Returned {
		t.beginStep(ctx, upgrade.StepMove)
		verdict, err = execute(ctx, t.runner, "empty and drop "+t.Task.Name, activities.UnregisterGhost, in.GhostTarget)
		t.recordProof(ctx, verdict.Proof)
	}
	if err == nil && !verdict.Returned {
		if len(in.Ghost.Volumes) > 0 {
			t.addNote(ctx, fmt.Sprintf("Volume %s may still hold the data of broker %d. Erase it before it is bound again.", wording.Enumerate(in.Ghost.Volumes), in.Ghost.ID))
		}
		return nil
	}
	if verdict.Returned {
		t.endState, t.Task.Why = upgrade.TaskSkipped, "it runs again"
	}
	t.endCurrentStep(ctx)
	ctx = withoutCancel(ctx)
	t.beginStep(ctx, upgrade.StepRecall)
	removed, recommissionErr := execute(ctx, t.runner, "call off the removal of "+t.Task.Name, activities.RecommissionGhost, in)
	if !removed {
		return mostSevere(recommissionErr, err)
	}
	if t.endState, t.Task.Why = "", ""; err != nil {
		t.result.Abort = upgrade.AbortRolledForward
	}
	return nil
}
