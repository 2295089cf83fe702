package workflows

import (
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// restoreWork is what the nodes of one rack have left to be put right.
type restoreWork struct {
	// movedClusters are those in which replicas may have moved.
	movedClusters   []model.ClusterRef
	replacedBrokers []ClusterReplacement
	// surgeHosts are the nodes of the surge brokers.
	surgeHosts []string
	// surplusMachines are machines to return. One of the replacements goes instead if the scheduler put the brokers the other way round.
	surplusMachines, replacementMachines []string
	// replacedByNode are the added machines that were lost, and that their nodes ordered again. rebuilt are the nodes whose machines a repair replaced.
	replacedByNode, replacedByRepair []string
}

// restore gives back what the rack borrowed. Each part waits at the gate, unless the upgrade
// is aborted, and is then finished whatever happens.
func (g *groupRun) restore(ctx workflow.Context, cutShort bool) error {
	for _, node := range g.remaining {
		if name := node.Task.NewMachine; name != "" && cutShort {
			g.surplusMachines = append(g.surplusMachines, name)
		}
	}
	var steps []step
	for _, cluster := range g.movedClusters {
		steps = append(steps,
			step{upgrade.StepHandBack, func(ctx workflow.Context) error { return g.restorePlacement(ctx, cluster) }},
			step{upgrade.StepRemoveSurge, func(ctx workflow.Context) error { return g.removeSurge(ctx, cluster) }})
	}
	if len(g.surplusMachines) > 0 {
		steps = append(steps, step{upgrade.StepReturnMachines, g.removeSurplusMachines})
	}
	for _, s := range steps {
		awaitWithoutCancel(ctx, func() bool { return g.repairsBegun == 0 })
		err := g.awaitGate(ctx, s.name)
		if err == nil || temporal.IsCanceledError(err) {
			err = s.run(withoutCancel(ctx))
		}
		if err != nil {
			return abandon(g.owner.Upgrade, g.group.Name, err)
		}
	}
	clusters := g.movedClusters
	g.restoreWork = restoreWork{}
	return g.confirmHealth(ctx, clusters)
}

func (g *groupRun) awaitGate(ctx workflow.Context, name upgrade.Step) error {
	gate := g.parent.gate()
	if !g.control.Paused && len(gate.Windows)+len(gate.Alerts) == 0 {
		return nil
	}
	return perform(ctx, g.shownWhileWaiting(name).withGate(gate), "wait for leave to "+name.Label(), activities.AwaitGate, activities.Nothing{})
}

func (g *groupRun) restorePlacement(ctx workflow.Context, cluster model.ClusterRef) error {
	g.beginStep(ctx, upgrade.StepHandBack)
	// A cleanup has no nodes, and so no workflows of theirs that have brought their brokers back.
	if len(g.group.Nodes) == 0 {
		if err := perform(ctx, g.runner, "bring back the brokers that still have their disks", activities.RestorePoolMembers, cluster); err != nil {
			return err
		}
	}
	restore := activities.PlacementRestore{Cluster: cluster, Throttle: g.parent.Request.Throttle}
	for _, replacement := range g.replacedBrokers {
		if replacement.Cluster == cluster {
			restore.Replacements = append(restore.Replacements, replacement.Replacement)
		}
	}
	stranded, err := execute(ctx, g.runner, "hand replicas and leaders back", activities.RestorePlacement, restore)
	if err != nil {
		return err
	}
	if stranded != "" {
		g.addNote(ctx, fmt.Sprintf("Replicas of %s stay where they were moved to: going back would need a broker that is gone, cost them a rack or overfill a disk.", stranded))
	}
	return unthrottle(ctx, g.runner, cluster)
}

// wasReplacedTwice reports whether a lost machine has been replaced twice: by a repair, and by the node for which it was added.
func (g *groupRun) wasReplacedTwice(ctx workflow.Context, lost string) bool {
	return slices.Contains(g.replacedByNode, lost) && slices.Contains(g.replacedByRepair, lost) &&
		returnsDuplicateMachine(ctx)
}

func (g *groupRun) removeSurplusMachines(ctx workflow.Context) error {
	g.beginStep(ctx, upgrade.StepReturnMachines)
	for _, surplus := range g.surplusMachines {
		returned, err := g.removeAddedMachine(ctx, "spare", surplus, g.replacementMachines...)
		if err != nil {
			return err
		}
		g.replacementMachines = slices.DeleteFunc(g.replacementMachines, func(name string) bool { return name == returned })
	}
	return nil
}

// confirmHealth makes "done" mean that the clusters were seen healthy after Decant's last change.
func (g *groupRun) confirmHealth(ctx workflow.Context, clusters []model.ClusterRef) error {
	if len(clusters) == 0 || ctx.Err() != nil {
		g.endCurrentStep(withoutCancel(ctx)) // an abort has not cut the last step short
		return ctx.Err()
	}
	defer g.endCurrentStep(ctx)
	g.beginStep(ctx, upgrade.StepWaitHealthy)
	check := activities.HealthCheck{Clusters: clusters}
	if g.group.IsCanary {
		check.For = *g.parent.Request.Settle
	}
	return perform(ctx, g.runner, "wait until the cluster is healthy", activities.AwaitHealthy, check)
}
