package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// CleanUp undoes what a terminated upgrade left, as its abort would have. It acts under that run's locks, and releases them last.
func CleanUp(ctx workflow.Context, run upgrade.Run) (upgrade.Status, error) {
	u := newUpgradeRun(ctx, activities.Owner(run))
	u.namesLosses = namesLosses(ctx)
	u.takeGhostErrands(ctx)
	work, err := u.listen(ctx)
	if err == nil {
		err = u.cleanUp(work)
	}
	u.awaitGhostErrand(ctx)
	return u.conclude(work, err)
}

func (u *upgradeRun) cleanUp(ctx workflow.Context) error {
	u.announce(ctx, "reading what "+u.runner.owner.Upgrade+" left")
	remains, err := do(ctx, u.runner, "read the marks", activities.FindRemains, activities.Nothing{})
	if err != nil {
		return err
	}
	u.decision.Clusters = remains.Locks
	ctx, u.stop = workflow.WithCancel(ctx)
	defer u.stop()
	_, ended := launch(ctx, u, UndoUpgrade, "undo", "Undo "+remains.Upgrade, func(a Assignment) Undoing { return Undoing{a, remains} })
	if awaitAnyway(ctx, func() bool { return *ended }); u.failure != nil {
		return u.failure // the locks stay, for another cleanup
	}
	if err := act(ctx, u.runner, "restore the providers", activities.Unrestrain, ""); err != nil {
		return err
	}
	return u.unlock(ctx, remains.Locks, nil)
}

// Undoing is the input of UndoUpgrade.
type Undoing struct {
	Assignment
	Remains kube.Remains `json:"remains"`
}

// UndoUpgrade calls off the moves, opens the nodes, hands the replicas back and removes the surge brokers.
func UndoUpgrade(ctx workflow.Context, in Undoing) (Result, error) {
	g := newGroupRun(ctx, Group{Assignment: in.Assignment, Name: "cleanup of " + in.Remains.Upgrade})
	g.clusters = in.Remains.Locks
	endRepairs := g.heedRebuilds(ctx, func() bool { return true })
	err := g.letAllBack(ctx, in.Remains)
	for _, separation := range in.Remains.Separations {
		if err == nil {
			err = g.keepApart(ctx, g.runner, separation)
		}
	}
	if err == nil {
		err = g.rescind(ctx, in.Remains)
	}
	if err == nil {
		err = g.reopen(ctx, in.Remains)
	}
	if err == nil {
		err = g.restore(ctx, false)
	}
	g.endSeparations(ctx)
	if err = gravest(err, endRepairs()); len(in.Remains.Added) > 0 {
		g.note(ctx, fmt.Sprintf("The upgrade had added the machines %s. They stay; remove any that you do not need.", plan.Enumerate(in.Remains.Added)))
	}
	g.end(ctx, err)
	return g.uplink.finish(ctx, g.result, err)
}

// letAllBack comes before the clusters are asked anything, since their voters may be among the pods that the cordons strand.
func (g *groupRun) letAllBack(ctx workflow.Context, remains kube.Remains) error {
	g.begin(ctx, upgrade.StepRecall)
	g.tend = remains.Anchors
	for _, machine := range remains.InWork {
		if slices.Contains(remains.Stopping, machine.Node) {
			if _, err := do(ctx, g.runner, "let the members of "+machine.Node+" back", activities.Cordon, machine); err != nil {
				return err
			}
		}
	}
	return act(ctx, g.runner, "uncordon the nodes that waited", activities.CordonWaiting, false)
}

// rescind also finishes with a broker that its cluster has removed, which can come back only on a blank disk.
func (g *groupRun) rescind(ctx workflow.Context, remains kube.Remains) error {
	for _, machine := range remains.InWork {
		for _, cluster := range remains.Locks {
			outcasts, err := do(ctx, g.outwaiting(), "call off what was begun on "+machine.Node, activities.Rescind, activities.Interrupted{Cluster: cluster, Nodes: []string{machine.Node}})
			n := &nodeRun{task: g.task, decision: plan.NodeDecision{Machine: machine}, windingUp: true}
			for err == nil && len(n.standing(outcasts)) > 0 {
				g.begin(ctx, upgrade.StepDeleteClaims)
				if err = n.wipe(ctx, g.runner, n.standing(outcasts)); err == nil && len(n.standing(outcasts)) > 0 {
					err = g.pauseAfterRefusal(ctx)
				}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *groupRun) reopen(ctx workflow.Context, remains kube.Remains) error {
	g.begin(ctx, upgrade.StepUncordon)
	for _, name := range remains.GivenUp {
		if _, err := do(ctx, g.runner, "leave "+name+" cordoned", activities.LeaveCordon, name); err != nil {
			return err
		}
		g.note(ctx, fmt.Sprintf("Node %s stays cordoned: a provider may have the order for its machine. Uncordon the node once you know that it is safe.", name))
	}
	for _, machine := range remains.InWork {
		if awaitAnyway(ctx, func() bool { return g.repairsBegun == 0 }); slices.Contains(remains.GivenUp, machine.Node) {
			continue
		}
		if err := act(ctx, g.runner, "uncordon "+machine.Node, activities.Finish, machine.Node); err != nil {
			return err
		}
	}
	return nil
}
