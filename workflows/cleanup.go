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

// CleanUp undoes what a terminated upgrade left, as its abort would have. It acts under that run's locks, and releases them last.
func CleanUp(ctx workflow.Context, run upgrade.Run) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, activities.Owner(run))
	u.namesLosses = namesLosses(ctx)
	u.handleRemoveGhosts(ctx)
	work, err := u.listen(ctx)
	if err == nil {
		err = u.cleanUp(work)
	}
	u.awaitGhostRemoval(ctx)
	return u.finish(work, err)
}

func (u *upgradeRun) cleanUp(ctx workflow.Context) error {
	u.announce(ctx, "reading what "+u.runner.owner.Upgrade+" left")
	leftovers, err := execute(ctx, u.runner, "read the marks", activities.FindLeftovers, activities.Nothing{})
	if err != nil {
		return err
	}
	u.decision.Clusters = leftovers.Locks
	ctx, u.cancelChildren = workflow.WithCancel(ctx)
	defer u.cancelChildren()
	_, ended := startChild(ctx, u, UndoUpgrade, "undo", "Undo "+leftovers.Upgrade, func(a ChildInput) UndoInput { return UndoInput{a, leftovers} })
	if awaitWithoutCancel(ctx, func() bool { return *ended }); u.failure != nil {
		return u.failure // the locks stay, for another cleanup
	}
	if err := perform(ctx, u.runner, "restore the providers", activities.ResumeAutoscaling, ""); err != nil {
		return err
	}
	return u.unlock(ctx, leftovers.Locks, nil)
}

// UndoInput is the input of UndoUpgrade.
type UndoInput struct {
	ChildInput
	Leftovers kube.Leftovers `json:"remains"`
}

// UndoUpgrade calls off the moves, opens the nodes, hands the replicas back and removes the surge brokers.
func UndoUpgrade(ctx workflow.Context, in UndoInput) (ChildResult, error) {
	g := newGroupRun(ctx, GroupInput{ChildInput: in.ChildInput, Name: "cleanup of " + in.Leftovers.Upgrade})
	g.movedClusters = in.Leftovers.Locks
	endRepairs := g.handleRebuilds(ctx, func() bool { return true })
	err := g.allowMembersBack(ctx, in.Leftovers)
	for _, separation := range in.Leftovers.Separations {
		if err == nil {
			err = g.startSeparation(ctx, g.runner, separation)
		}
	}
	if err == nil {
		err = g.cancelMoves(ctx, in.Leftovers)
	}
	if err == nil {
		err = g.uncordonAll(ctx, in.Leftovers)
	}
	if err == nil {
		err = g.restore(ctx, false)
	}
	g.endSeparations(ctx)
	if err = mostSevere(err, endRepairs()); len(in.Leftovers.Added) > 0 {
		g.addNote(ctx, fmt.Sprintf("The upgrade had added the machines %s. They stay; remove any that you do not need.", wording.Enumerate(in.Leftovers.Added)))
	}
	g.end(ctx, err)
	return g.parent.finish(ctx, g.result, err)
}

// allowMembersBack comes before the clusters are asked anything, since their voters may be among the pods that the cordons strand.
func (g *groupRun) allowMembersBack(ctx workflow.Context, leftovers kube.Leftovers) error {
	g.beginStep(ctx, upgrade.StepRecall)
	g.keepScheduled = leftovers.NodeLocalPods
	for _, machine := range leftovers.InProgress {
		if slices.Contains(leftovers.Stopping, machine.Node) {
			if _, err := execute(ctx, g.runner, "let the members of "+machine.Node+" back", activities.Cordon, machine); err != nil {
				return err
			}
		}
	}
	return perform(ctx, g.runner, "uncordon the nodes that waited", activities.CordonWaiting, false)
}

// cancelMoves also finishes with a broker that its cluster has removed, which can come back only on a blank disk.
func (g *groupRun) cancelMoves(ctx workflow.Context, leftovers kube.Leftovers) error {
	for _, machine := range leftovers.InProgress {
		for _, cluster := range leftovers.Locks {
			removed, err := execute(ctx, g.runner, "call off what was begun on "+machine.Node, activities.CancelMoves, activities.MoveCancellation{Cluster: cluster, Nodes: []string{machine.Node}})
			n := &nodeRun{task: g.task, decision: model.NodeDecision{Machine: machine}, rollingBack: true}
			for err == nil && len(n.notYetWiped(removed)) > 0 {
				g.beginStep(ctx, upgrade.StepDeleteClaims)
				if err = n.tryWipe(ctx, g.runner, n.notYetWiped(removed)); err == nil && len(n.notYetWiped(removed)) > 0 {
					err = g.backOffAfterFailedProof(ctx)
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *groupRun) uncordonAll(ctx workflow.Context, leftovers kube.Leftovers) error {
	g.beginStep(ctx, upgrade.StepUncordon)
	for _, name := range leftovers.RemovalRequested {
		if _, err := execute(ctx, g.runner, "leave "+name+" cordoned", activities.LeaveCordon, name); err != nil {
			return err
		}
		g.addNote(ctx, fmt.Sprintf("Node %s stays cordoned: a provider may have the order for its machine. Uncordon the node once you know that it is safe.", name))
	}
	for _, machine := range leftovers.InProgress {
		if awaitWithoutCancel(ctx, func() bool { return g.repairsBegun == 0 }); slices.Contains(leftovers.RemovalRequested, machine.Node) {
			continue
		}
		if err := perform(ctx, g.runner, "uncordon "+machine.Node, activities.Uncordon, machine.Node); err != nil {
			return err
		}
	}
	return nil
}
