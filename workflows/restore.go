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

// restoreWork is what the group must restore or remove after the nodes of one rack.
type restoreWork struct {
	// clustersWithMoves are the clusters in which replicas may have moved.
	clustersWithMoves []model.ClusterRef
	replacedBrokers   []ClusterReplacement
	heldBalancers     []heldBalancer
	// surgeHosts are the nodes of the surge brokers.
	surgeHosts []string
	// surplusMachines are the machines that Decant added and must remove again. replacementMachines are the machines
	// that it added to replace old nodes. If the scheduler has put a permanent broker on a surplus machine, an unused
	// replacement machine is removed instead.
	surplusMachines, replacementMachines []string
	// A machine that Decant added for a node can itself be lost. machinesReplacedByNode are the lost machines that the
	// node's workflow replaced. machinesReplacedByRepair are the machines that a repair (rebuild.go) replaced.
	machinesReplacedByNode, machinesReplacedByRepair []string
	chainWork
}

// restoreAfterRack ends a rack: it restores the replica placement, and removes the surge brokers and the surplus
// machines. Each step first waits for the gate to open. An abort ends that wait, but the steps themselves still run to
// their end.
func (g *groupRun) restoreAfterRack(ctx workflow.Context, interrupted bool) error {
	for _, node := range g.remainingNodes {
		if name := node.Task.NewMachine; name != "" && interrupted {
			g.surplusMachines = append(g.surplusMachines, name)
		}
	}
	var steps []step
	for _, cluster := range g.chainedClusters {
		steps = append(steps, step{upgrade.StepHandBack, func(ctx workflow.Context) error { return g.endChain(ctx, cluster) }})
	}
	for _, cluster := range g.clustersWithMoves {
		steps = append(steps, step{upgrade.StepHandBack, func(ctx workflow.Context) error { return g.restorePlacement(ctx, cluster) }})
		if slices.ContainsFunc(g.chainedClusters, cluster.Is) {
			steps = append(steps, step{upgrade.StepHandBack, func(ctx workflow.Context) error { return g.forgetChain(ctx, cluster) }})
		}
		steps = append(steps, step{upgrade.StepRemoveSurge, func(ctx workflow.Context) error { return g.removeSurge(ctx, cluster) }})
	}
	steps = append(steps, g.balancerSteps()...)
	if len(g.surplusMachines) > 0 {
		steps = append(steps, step{upgrade.StepReturnMachines, g.removeSurplusMachines})
	}
	for _, s := range steps {
		awaitWithoutCancel(ctx, func() bool { return g.repairsPastInspection == 0 })
		err := g.awaitGate(ctx, s.name)
		if err == nil || temporal.IsCanceledError(err) {
			err = s.run(withoutCancel(ctx))
		}
		if err != nil {
			return failWithoutRollback(g.owner.Upgrade, g.group.Name, err)
		}
	}
	clusters := g.clustersWithMoves
	g.restoreWork = restoreWork{}
	return g.confirmHealth(ctx, clusters)
}

func (g *groupRun) awaitGate(ctx workflow.Context, name upgrade.Step) error {
	gate := g.workflow.gate()
	if !g.control.Paused && len(gate.Windows)+len(gate.Alerts) == 0 {
		return nil
	}
	r := g.shownWhileWaiting(name).withGate(gate)
	return perform(ctx, r, "wait for an open gate to "+name.Label(), activities.AwaitGate, activities.Nothing{})
}

func (g *groupRun) restorePlacement(ctx workflow.Context, cluster model.ClusterRef) error {
	g.beginStep(ctx, upgrade.StepHandBack)
	// In an upgrade, each node's workflow brings back the brokers that it removed from an operator's pool. A cleanup
	// has no node workflows, so it brings those brokers back here.
	if len(g.group.Nodes) == 0 {
		if err := perform(ctx, g.runner, "bring back the brokers that still have their disks", activities.RestorePoolMembers, cluster); err != nil {
			return err
		}
	}
	restore := activities.PlacementRestore{Cluster: cluster, Throttle: g.workflow.Request.Throttle, Auto: g.workflow.autoThrottle()}
	for _, replacement := range g.replacedBrokers {
		if replacement.Cluster == cluster {
			restore.Replacements = append(restore.Replacements, replacement.Replacement)
		}
	}
	notRestored, err := execute(ctx, g.runner, "restore the placement of replicas and leaders", activities.RestorePlacement, restore)
	if err != nil {
		return err
	}
	if notRestored != "" {
		g.addNote(ctx, fmt.Sprintf("Replicas of %s stay where they were moved to. "+
			"Moving them back would need a broker that is gone, leave them in fewer racks, or overfill a disk.", notRestored))
	}
	return unthrottle(ctx, g.runner, cluster)
}

// wasReplacedTwice reports whether a lost machine got two replacements: one from a repair, and one from the workflow of
// the node for which the machine was added.
func (g *groupRun) wasReplacedTwice(ctx workflow.Context, lost string) bool {
	return slices.Contains(g.machinesReplacedByNode, lost) && slices.Contains(g.machinesReplacedByRepair, lost) &&
		usesNewBehavior(ctx, changeRemoveDuplicateMachine)
}

func (g *groupRun) removeSurplusMachines(ctx workflow.Context) error {
	g.beginStep(ctx, upgrade.StepReturnMachines)
	for _, surplus := range g.surplusMachines {
		removed, err := g.removeAddedMachine(ctx, "spare", surplus, g.replacementMachines...)
		if err != nil {
			return err
		}
		g.replacementMachines = slices.DeleteFunc(g.replacementMachines, func(name string) bool { return name == removed })
	}
	return nil
}

// confirmHealth waits until the clusters are healthy. An upgrade that is shown as done has therefore seen them healthy
// after its last change.
func (g *groupRun) confirmHealth(ctx workflow.Context, clusters []model.ClusterRef) error {
	if len(clusters) == 0 || ctx.Err() != nil {
		g.endCurrentStep(withoutCancel(ctx)) // the last step finished, so it must not be shown as interrupted
		return ctx.Err()
	}
	defer g.endCurrentStep(ctx)
	g.beginStep(ctx, upgrade.StepWaitHealthy)
	check := activities.HealthCheck{Clusters: clusters}
	if g.group.IsCanary {
		check.HealthyFor = *g.workflow.Request.Settle
	}
	return perform(ctx, g.runner, "wait until the cluster is healthy", activities.AwaitHealthy, check)
}
