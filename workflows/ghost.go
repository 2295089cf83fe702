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
func RemoveGhosts(ctx workflow.Context, request, surplus json.RawMessage) (upgrade.Status, error) {
	return runRemoval(ctx, ownerOf(ctx), false, given(request, surplus))
}

func runRemoval(ctx workflow.Context, owner activities.Owner, shared bool, arguments []json.RawMessage) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, owner)
	u.finalMessage = describeRemoval
	work, err := u.listen(ctx)
	if err == nil {
		err = u.removeGhosts(work, shared, arguments)
	}
	return u.conclude(work, err)
}

func (u *upgradeRun) removeGhosts(ctx workflow.Context, shared bool, arguments []json.RawMessage) error {
	u.announce(ctx, "looking for ghosts")
	list, err := execute(ctx, u.runner, "find the ghosts", activities.FindGhosts, arguments)
	if u.status.Notes = list.Notes; err != nil || len(list.Ghosts) == 0 {
		return err
	}
	if shared && !list.Held {
		return temporal.NewNonRetryableApplicationError(fmt.Sprintf("%s does not hold cluster %s; run `decant ghosts --remove`", u.runner.owner.Upgrade, list.Cluster), upgrade.ErrorBadInput, nil)
	}
	if shared {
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
	ctx, u.stop = workflow.WithCancel(ctx)
	defer u.stop()
	_, ended := launch(ctx, u, RemoveEachGhost, "each", "Remove the ghosts of "+list.Cluster.String(), func(a Assignment) Removal { return Removal{a, list} })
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
	text := "removed " + cmp.Or(wording.Enumerate(removed), "no ghost")
	if status.Phase == upgrade.PhaseAborted {
		return "aborted; " + text
	}
	return text
}

// Removal is the input of RemoveEachGhost.
type Removal struct {
	Assignment
	GhostList activities.GhostList `json:"ghostList"`
}

// RemoveEachGhost takes the ghosts side by side: a move off one may be bound for another, and end only when that one leaves too.
func RemoveEachGhost(ctx workflow.Context, in Removal) (Result, error) {
	link := newParentLink(ctx, in.Assignment)
	var result Result
	err := inParallel(ctx, in.GhostList.Ghosts, func(ctx workflow.Context, ghost upgrade.Ghost) error {
		t := link.newTask(ctx, entry{Task: upgrade.Task{Name: ghostbroker.Name(ghost), Ahead: []upgrade.Step{upgrade.StepMove}}, OfGroup: true})
		err := t.removeGhost(ctx, activities.GhostRecommission{GhostTarget: activities.GhostTarget{Cluster: in.GhostList.Cluster, Ghost: ghost}, Shared: in.GhostList.Held})
		t.end(ctx, err)
		result.Abort = furthestOutcome(result.Abort, t.result.Abort)
		return err
	})
	return link.finish(ctx, result, err)
}

func (t *task) removeGhost(ctx workflow.Context, in activities.GhostRecommission) error {
	t.begin(ctx, upgrade.StepDecommission)
	verdict, unanswered, err := executeStep(ctx, t.withGate(activities.Gate{}), "prove and decommission "+t.Task.Name, activities.DecommissionGhost, in.GhostTarget)
	if err != nil && len(t.Task.Blockers) > 0 && !unanswered {
		return err // it was held back, so any decommission is a person's
	}
	if t.keepProof(ctx, verdict.Proof); err == nil && !verdict.Returned {
		t.begin(ctx, upgrade.StepMove)
		verdict, err = execute(ctx, t.runner, "empty and drop "+t.Task.Name, activities.UnregisterGhost, in.GhostTarget)
		t.keepProof(ctx, verdict.Proof)
	}
	if err == nil && !verdict.Returned {
		if len(in.Ghost.Volumes) > 0 {
			t.note(ctx, fmt.Sprintf("Volume %s may still hold the data of broker %d. Erase it before it is bound again.", wording.Enumerate(in.Ghost.Volumes), in.Ghost.ID))
		}
		return nil
	}
	if verdict.Returned {
		t.leftAs, t.Task.Why = upgrade.TaskSkipped, "it runs again"
	}
	t.endCurrentStep(ctx)
	ctx = uninterruptible(ctx)
	t.begin(ctx, upgrade.StepRecall)
	removed, recallErr := execute(ctx, t.runner, "call off the removal of "+t.Task.Name, activities.RecommissionGhost, in)
	if !removed {
		return mostSevere(recallErr, err)
	}
	if t.leftAs, t.Task.Why = "", ""; err != nil {
		t.result.Abort = upgrade.AbortRolledForward
	}
	return nil
}
