package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/ghostbroker"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// RemoveGhosts locks one cluster and removes its proven ghost brokers. Its input is an upgrade.GhostRemoval, which it
// takes as raw JSON so that it can refuse unknown fields and extra arguments.
func RemoveGhosts(ctx workflow.Context, request, extra json.RawMessage) (upgrade.Status, error) {
	return runGhostRemoval(ctx, ownerOf(ctx), false, passedArguments(request, extra))
}

// runGhostRemoval is the body of RemoveGhosts and RemoveGhostsUnderLock. sharesLock is true if owner is a running
// upgrade or cleanup that already has the cluster's lock.
func runGhostRemoval(ctx workflow.Context, owner activities.Owner, sharesLock bool, arguments []json.RawMessage) (upgrade.Status, error) {
	top := newTopWorkflow(ctx, owner)
	top.finalMessage = describeGhostRemoval
	work, err := top.listen(ctx)
	if err == nil {
		err = top.removeGhosts(work, sharesLock, arguments)
	}
	return top.finish(work, err)
}

func (top *topWorkflow) removeGhosts(ctx workflow.Context, sharesLock bool, arguments []json.RawMessage) error {
	top.showCurrentWork(ctx, "looking for ghosts")
	list, err := execute(ctx, top.runner, "find the ghosts", activities.FindGhosts, arguments)
	top.status.Notes = list.Notes
	if err != nil || len(list.Ghosts) == 0 {
		return err
	}
	if sharesLock && !list.HasLock {
		message := fmt.Sprintf("%s does not have the lock of cluster %s; run `decant ghosts --remove`", top.runner.owner.Upgrade, list.Cluster)
		return temporal.NewNonRetryableApplicationError(message, upgrade.ErrorBadInput, nil)
	}
	if sharesLock {
		return top.runGhostRemovalChild(ctx, list)
	}
	clusters := []model.ClusterRef{list.Cluster}
	top.showCurrentWork(ctx, "taking the lock")
	if err = perform(ctx, top.runner, "lock the cluster", activities.AcquireLocks, activities.LockTargets{Clusters: clusters}); err == nil {
		err = top.runGhostRemovalChild(ctx, list)
	}
	return top.unlock(ctx, clusters, err)
}

func (top *topWorkflow) runGhostRemovalChild(ctx workflow.Context, list activities.GhostList) error {
	top.showCurrentWork(ctx, "removing the ghosts")
	input := func(common ChildInput) RemoveEachGhostInput { return RemoveEachGhostInput{common, list} }
	return runOnlyChild(ctx, top, RemoveEachGhost, "each", "Remove the ghosts of "+list.Cluster.String(), input)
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

// RemoveEachGhost removes the ghosts concurrently. Removing them one by one could hang: a replica may be moving from
// one ghost to another, and that move ends only when the second ghost is removed too.
func RemoveEachGhost(ctx workflow.Context, in RemoveEachGhostInput) (ChildResult, error) {
	child := newChildWorkflow(ctx, in.ChildInput)
	var result ChildResult
	err := inParallel(ctx, in.GhostList.Ghosts, func(ctx workflow.Context, ghost upgrade.Ghost) error {
		row := upgrade.Task{Name: ghostbroker.Name(ghost), Ahead: []upgrade.Step{upgrade.StepMove}}
		t := child.newTask(ctx, taskEntry{Task: row, IsClusterTask: true})
		target := activities.GhostTarget{Cluster: in.GhostList.Cluster, Ghost: ghost}
		err := t.removeGhost(ctx, activities.GhostRecommission{GhostTarget: target, SharesLock: in.GhostList.HasLock})
		t.end(ctx, err)
		result.Abort = combineAbortOutcomes(result.Abort, t.result.Abort)
		return err
	})
	return child.finish(ctx, result, err)
}

// removeGhost decommissions and unregisters one ghost. If the broker runs again, or the removal is aborted or fails, it
// recommissions the broker.
func (t *task) removeGhost(ctx workflow.Context, in activities.GhostRecommission) error {
	t.beginStep(ctx, upgrade.StepDecommission)
	verdict, unanswered, err := executeAndDetectUnanswered(ctx, t.withGate(activities.Gate{}), "prove and decommission "+t.Task.Name,
		activities.DecommissionGhost, in.GhostTarget)
	if err != nil && len(t.Task.Blockers) > 0 && !unanswered {
		return err // the activity wrote nothing, so there is no decommission of Decant's own to cancel
	}
	t.recordProof(ctx, verdict.Proof)
	if err == nil && !verdict.Returned {
		t.beginStep(ctx, upgrade.StepMove)
		verdict, err = execute(ctx, t.runner, "empty and unregister "+t.Task.Name, activities.UnregisterGhost, in.GhostTarget)
		t.recordProof(ctx, verdict.Proof)
	}
	if err == nil && !verdict.Returned {
		if len(in.Ghost.Volumes) > 0 {
			t.addNote(ctx, fmt.Sprintf("Volume %s may still hold the data of broker %d. Erase it before it is bound again.",
				wording.Enumerate(in.Ghost.Volumes), in.Ghost.ID))
		}
		return nil
	}
	if verdict.Returned {
		t.endState, t.Task.Why = upgrade.TaskSkipped, "it runs again"
	}
	t.endCurrentStep(ctx)
	ctx = withoutCancel(ctx)
	t.beginStep(ctx, upgrade.StepRecall)
	removed, recommissionErr := execute(ctx, t.runner, "cancel the removal of "+t.Task.Name, activities.RecommissionGhost, in)
	if !removed {
		return mostSevere(recommissionErr, err)
	}
	// The cluster has removed the broker already, so the task is done after all.
	t.endState, t.Task.Why = "", ""
	if err != nil {
		t.result.Abort = upgrade.AbortRolledForward
	}
	return nil
}

// RemoveGhostsUnderLockInput is the input of RemoveGhostsUnderLock.
type RemoveGhostsUnderLockInput struct {
	Owner   activities.Owner `json:"owner"`
	Request json.RawMessage  `json:"request"`
}

// RemoveGhostsUnderLock is RemoveGhosts as a child of the run that has the cluster's lock. Without it, a run that is
// blocked by a ghost would be stuck: RemoveGhosts needs the lock, and even an abort may wait for a healthy cluster
// before it releases that lock.
func RemoveGhostsUnderLock(ctx workflow.Context, in RemoveGhostsUnderLockInput) (upgrade.Status, error) {
	return runGhostRemoval(ctx, in.Owner, true, []json.RawMessage{in.Request})
}

// handleRemoveGhosts starts RemoveGhostsUnderLock on the remove-ghosts signal. It ignores the signal while the run is
// making progress, or while another removal runs.
func (top *topWorkflow) handleRemoveGhosts(ctx workflow.Context) {
	options := workflow.SignalChannelOptions{
		Description: `While blocked or paused, remove the proven ghosts of a cluster that this run has locked. Takes {"cluster": "NAMESPACE/NAME"}.`,
	}
	onSignal(ctx, upgrade.SignalRemoveGhosts, options, func(request json.RawMessage) {
		if top.removingGhosts || top.status.Phase == upgrade.PhaseRunning {
			workflow.GetLogger(ctx).Warn("Ignored remove-ghosts, because this run is neither blocked nor paused, or is already removing ghosts.")
			return
		}
		top.removingGhosts = true
		workflow.Go(withoutCancel(ctx), func(ctx workflow.Context) {
			var argument any
			//workflowcheck:ignore the same bytes decode the same way every time
			_ = json.Unmarshal(request, &argument) // the child workflow refuses a malformed request
			top.recordAction(ctx, upgrade.SignalRemoveGhosts, senderOf(argument))
			ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
				WorkflowID: upgrade.GhostsUnder(top.status.ID), WorkflowIDReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
				StaticSummary: "Remove ghosts", Memo: map[string]any{upgrade.MemoStartedBy: senderOf(argument)},
			})
			in := RemoveGhostsUnderLockInput{top.runner.owner, request}
			// The removal has its own status, and its failure does not fail this run.
			_ = workflow.ExecuteChildWorkflow(ctx, upgrade.HeldGhostsWorkflowName, in).Get(ctx, nil)
			top.removingGhosts = false
		})
	})
}

// awaitGhostRemoval waits for any removal that acts under this run's locks, so that the locks are not released early.
func (top *topWorkflow) awaitGhostRemoval(ctx workflow.Context) {
	if top.removingGhosts {
		top.showCurrentWork(ctx, "waiting for "+upgrade.GhostsUnder(top.status.ID)+" to end")
		awaitWithoutCancel(ctx, func() bool { return !top.removingGhosts })
	}
}
