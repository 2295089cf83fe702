package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// toRestore is what the nodes of one rack have left to be put right.
type toRestore struct {
	// clusters are those in which replicas may have moved.
	clusters        []model.ClusterRef
	replacedBrokers []Replacement
	// surgeHosts are the nodes of the surge brokers.
	surgeHosts []string
	// surplus are machines to return. One of the replacements goes instead if the scheduler put the brokers the other way round.
	surplus, replacements []string
	// reordered are the added machines that were lost, and that their nodes ordered again. rebuilt are the nodes whose machines a repair replaced.
	reordered, rebuilt []string
}

// restore gives back what the rack borrowed. Each part waits at the gate, unless the upgrade
// is aborted, and is then finished whatever happens.
func (g *groupRun) restore(ctx workflow.Context, cutShort bool) error {
	for _, node := range g.remaining {
		if name := node.Task.NewMachine; name != "" && cutShort {
			g.surplus = append(g.surplus, name)
		}
	}
	var lines []runbookStep
	for _, cluster := range g.clusters {
		lines = append(lines,
			runbookStep{upgrade.StepHandBack, func(ctx workflow.Context) error { return g.restorePlacement(ctx, cluster) }},
			runbookStep{upgrade.StepRemoveSurge, func(ctx workflow.Context) error { return g.removeSurge(ctx, cluster) }})
	}
	if len(g.surplus) > 0 {
		lines = append(lines, runbookStep{upgrade.StepReturnMachines, g.returnMachines})
	}
	for _, line := range lines {
		awaitAnyway(ctx, func() bool { return g.repairsBegun == 0 })
		err := g.awaitGate(ctx, line.step)
		if err == nil || temporal.IsCanceledError(err) {
			err = line.do(uninterruptible(ctx))
		}
		if err != nil {
			return abandon(g.owner.Upgrade, g.group.Name, err)
		}
	}
	clusters := g.clusters
	g.toRestore = toRestore{}
	return g.confirmHealth(ctx, clusters)
}

func (g *groupRun) awaitGate(ctx workflow.Context, step upgrade.Step) error {
	gate := g.parent.gate()
	if !g.control.Paused && len(gate.Windows)+len(gate.Alerts) == 0 {
		return nil
	}
	return perform(ctx, g.shownAs(step).withGate(gate), "wait for leave to "+step.Label(), activities.AwaitGate, activities.Nothing{})
}

func (g *groupRun) restorePlacement(ctx workflow.Context, cluster model.ClusterRef) error {
	g.begin(ctx, upgrade.StepHandBack)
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
		g.note(ctx, fmt.Sprintf("Replicas of %s stay where they were moved to: going back would need a broker that is gone, cost them a rack or overfill a disk.", stranded))
	}
	return unthrottle(ctx, g.runner, cluster)
}

func (g *groupRun) removeSurge(ctx workflow.Context, cluster model.ClusterRef) error {
	defer func() { g.waveMembers = nil }()
	for {
		surge, err := execute(ctx, g.runner, "look for surge brokers", activities.FindSurgeBrokers, cluster)
		if err != nil {
			return err
		}
		if len(surge.Members) == 0 {
			if surge.Keep == "" && surge.Pool == "" {
				return nil
			}
			if surge.Keep != "" {
				g.note(ctx, fmt.Sprintf("The surge broker stays, and is yours to remove: %s.", surge.Keep))
			}
			if err := perform(ctx, g.runner, "clear the surge mark", activities.EndSurge, activities.SurgeEnd{Cluster: cluster, Pool: surge.Pool}); err != nil || surge.Pool == "" {
				return err
			}
			continue // the cluster may have other pools
		}
		g.begin(ctx, upgrade.StepRemoveSurge)
		if err := g.emptySurge(ctx, surge.Members); errors.Is(err, errStopped) {
			g.setWait(ctx, upgrade.Wait{})
			continue
		} else if err != nil {
			return err
		}
		if err := g.dropSurge(ctx, surge.Members); err != nil {
			return err
		}
	}
}

// emptySurge empties them together, so that none receives another's replicas.
// It returns errStopped if a new topic has come to need one of them, which must then stay.
func (g *groupRun) emptySurge(ctx workflow.Context, members []model.Member) error {
	evacuation := activities.BrokerMove{Throttle: g.parent.Request.Throttle, Final: true}
	g.waveMembers = nil
	for _, member := range members {
		g.waveMembers = append(g.waveMembers, member.AsWaveMember())
	}
	members = slices.DeleteFunc(slices.Clone(members), func(member model.Member) bool { return member.Unregistered })
	for _, member := range members {
		evacuation.Route.Leaving = append(evacuation.Route.Leaving, member.ID)
	}
	starting := g.runner
	if keepsNeededSurge(ctx) {
		starting = g.stoppingWhen(func(last upgrade.Wait) bool {
			return blockedFor(last, upgrade.ReasonReplicationFactor, upgrade.ReasonRacks)
		})
	}
	for _, evacuation.Member = range members {
		if err := startMove(ctx, starting, evacuation); err != nil {
			return err
		}
	}
	for _, evacuation.Member = range members {
		if err := awaitMove(ctx, g.runner, evacuation); err != nil {
			return err
		}
	}
	if len(members) > 1 && evacuation.Throttle != 0 {
		return unthrottle(ctx, g.runner, members[0].Cluster)
	}
	return nil
}

// dropSurge scales the empty brokers away and deletes their claims. If a proof fails,
// that broker and those before it are brought back, to be looked at afresh.
func (g *groupRun) dropSurge(ctx workflow.Context, members []model.Member) error {
	for i, member := range members {
		verdict, err := scaleDown(ctx, g.runner, member)
		if err != nil {
			return err
		}
		if !g.proofPassed(ctx, verdict) {
			members = members[:i]
			break
		}
	}
	for _, member := range members {
		deleted, err := g.deletePVCs(ctx, g.runner, member)
		switch {
		case err != nil:
			return err
		case !deleted:
			return mostSevere(undoScaleDown(ctx, g.runner, member), g.backOffAfterFailedProof(ctx))
		}
		if err = g.awaitPVCsGone(ctx, member); err == nil {
			err = unregister(ctx, g.runner, member)
		}
		if err != nil {
			return err
		}
	}
	if len(members) == 0 {
		return g.backOffAfterFailedProof(ctx)
	}
	return nil
}

// isSurplus reports whether a lost machine has been replaced twice: by a repair, and by the node for which it was added.
func (g *groupRun) isSurplus(ctx workflow.Context, lost string) bool {
	return slices.Contains(g.reordered, lost) && slices.Contains(g.rebuilt, lost) &&
		returnsDuplicateMachine(ctx)
}

func (g *groupRun) returnMachines(ctx workflow.Context) error {
	g.begin(ctx, upgrade.StepReturnMachines)
	for _, spare := range g.surplus {
		returned, err := g.returnMachine(ctx, "spare", spare, g.replacements...)
		if err != nil {
			return err
		}
		g.replacements = slices.DeleteFunc(g.replacements, func(name string) bool { return name == returned })
	}
	return nil
}

// confirmHealth makes "done" mean that the clusters were seen healthy after Decant's last change.
func (g *groupRun) confirmHealth(ctx workflow.Context, clusters []model.ClusterRef) error {
	if len(clusters) == 0 || ctx.Err() != nil {
		g.endCurrentStep(uninterruptible(ctx)) // an abort has not cut the last step short
		return ctx.Err()
	}
	defer g.endCurrentStep(ctx)
	g.begin(ctx, upgrade.StepWaitHealthy)
	settling := activities.HealthCheck{Clusters: clusters}
	if g.group.IsCanary {
		settling.For = *g.parent.Request.Settle
	}
	return perform(ctx, g.runner, "wait until the cluster is healthy", activities.AwaitHealthy, settling)
}
