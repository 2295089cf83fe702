package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// CleanUp undoes what a terminated upgrade left behind, as an abort would have. It uses the locks that the upgrade
// left, and releases them last.
func CleanUp(ctx workflow.Context, run upgrade.Run) (upgrade.Status, error) {
	top := newTopWorkflow(ctx, activities.Owner(run))
	top.tracksDataLoss = usesNewBehavior(ctx, changeTrackDataLoss)
	top.handleRemoveGhosts(ctx)
	work, err := top.listen(ctx)
	if err == nil {
		err = top.cleanUp(work)
	}
	top.awaitGhostRemoval(ctx)
	return top.finish(work, err)
}

func (top *topWorkflow) cleanUp(ctx workflow.Context) error {
	top.showCurrentWork(ctx, "reading what "+top.runner.owner.Upgrade+" left")
	leftovers, err := execute(ctx, top.runner, "find what the upgrade left behind", activities.FindLeftovers, activities.Nothing{})
	if err != nil {
		return err
	}
	top.decision.Clusters = leftovers.Locks
	input := func(common ChildInput) UndoInput {
		common.Request = common.Request.WithDefaultThrottle()
		return UndoInput{common, leftovers}
	}
	if err := runOnlyChild(ctx, top, UndoUpgrade, "undo", "Undo "+leftovers.Upgrade, input); err != nil {
		return err // the locks stay, so that the cleanup can be run again
	}
	if err := perform(ctx, top.runner, "resume the autoscaling of every provider", activities.ResumeAutoscaling, ""); err != nil {
		return err
	}
	return top.unlock(ctx, leftovers.Locks, nil)
}

// UndoInput is the input of UndoUpgrade. Leftovers has the JSON name "remains", because stored histories use that name.
type UndoInput struct {
	ChildInput
	Leftovers kube.Leftovers `json:"remains"`
}

// UndoUpgrade is the child of CleanUp. It cancels the moves, uncordons the nodes, restores the replica placement and
// removes the surge brokers.
func UndoUpgrade(ctx workflow.Context, in UndoInput) (ChildResult, error) {
	g := newGroupRun(ctx, GroupInput{ChildInput: in.ChildInput, Name: "cleanup of " + in.Leftovers.Upgrade})
	g.clustersWithMoves = in.Leftovers.Locks
	if len(in.Leftovers.Chains) > 0 && usesNewBehavior(ctx, changeChainRacks) {
		g.chainedClusters = in.Leftovers.Chains
	}
	endRepairs := g.handleRebuilds(ctx, func() bool { return true }) // a cleanup is always rolling back
	g.watchBalancers(ctx, in.Leftovers.Locks...)
	err := g.allowMembersBack(ctx, in.Leftovers)
	for _, separation := range in.Leftovers.Separations {
		if err == nil {
			err = g.startSeparation(ctx, g.runner, separation)
		}
	}
	if err == nil {
		err = g.cancelMovesOrDeleteDisks(ctx, in.Leftovers)
	}
	if err == nil {
		err = g.uncordonNodesInProgress(ctx, in.Leftovers)
	}
	if err == nil {
		err = g.restoreAfterRack(ctx, false)
	}
	g.endSeparations(ctx)
	err = mostSevere(err, endRepairs())
	if len(in.Leftovers.Added) > 0 {
		g.addNote(ctx, fmt.Sprintf("The upgrade had added the machines %s. They stay; remove any that you do not need.",
			wording.Enumerate(in.Leftovers.Added)))
	}
	g.end(ctx, err)
	return g.workflow.finish(ctx, g.result, err)
}

// allowMembersBack lets stopped members run again on their cordoned nodes, and uncordons the nodes whose upgrade had
// not begun. It must run before any request to a cluster, because the cluster may be unable to answer while one of its
// voters is stopped.
func (g *groupRun) allowMembersBack(ctx workflow.Context, leftovers kube.Leftovers) error {
	g.beginStep(ctx, upgrade.StepRecall)
	g.podsToKeepScheduled = leftovers.NodeLocalPods
	for _, machine := range leftovers.InProgress {
		if slices.Contains(leftovers.Stopping, machine.Node) {
			if _, err := execute(ctx, g.runner, "allow members back onto "+machine.Node, activities.Cordon, machine); err != nil {
				return err
			}
		}
	}
	return perform(ctx, g.runner, "uncordon the waiting nodes", activities.SetEarlyCordon, false)
}

// cancelMovesOrDeleteDisks recommissions the brokers on the nodes that were in progress. If a cluster has already
// removed such a broker, the broker can come back only on an empty disk, so its disk is deleted instead.
func (g *groupRun) cancelMovesOrDeleteDisks(ctx workflow.Context, leftovers kube.Leftovers) error {
	for _, machine := range leftovers.InProgress {
		for _, cluster := range leftovers.Locks {
			in := activities.MoveCancellation{Cluster: cluster, Nodes: []string{machine.Node}}
			removed, err := execute(ctx, g.runner, "cancel the moves off "+machine.Node, activities.CancelMoves, in)
			if err != nil {
				return err
			}
			n := &nodeRun{task: g.task, decision: model.NodeDecision{Machine: machine}, rollingBack: true}
			if err := n.finishWipe(ctx, removed...); err != nil {
				return err
			}
		}
	}
	return nil
}

// uncordonNodesInProgress uncordons the nodes that were in progress, except those whose machines may still be removed or rebooted.
func (g *groupRun) uncordonNodesInProgress(ctx workflow.Context, leftovers kube.Leftovers) error {
	g.beginStep(ctx, upgrade.StepUncordon)
	for _, name := range leftovers.RemovalRequested {
		if _, err := execute(ctx, g.runner, "leave "+name+" cordoned", activities.KeepCordonIfRemovalRequested, name); err != nil {
			return err
		}
		g.addNote(ctx, staysCordonedNote(name, "a provider"))
	}
	for _, machine := range leftovers.InProgress {
		awaitWithoutCancel(ctx, func() bool { return g.repairsPastInspection == 0 })
		if slices.Contains(leftovers.RemovalRequested, machine.Node) {
			continue
		}
		if err := perform(ctx, g.runner, "uncordon "+machine.Node, activities.Uncordon, machine.Node); err != nil {
			return err
		}
	}
	return nil
}
