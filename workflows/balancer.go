package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file holds a cluster's own balancer off, from before the first new broker joins until the surge brokers are gone.

// heldBalancer is a cluster whose balancer may be held off.
type heldBalancer struct {
	cluster model.ClusterRef
	// stopWatching cancels the activity WatchBalancer, and waits for it to end.
	stopWatching func()
}

// holdBalancers holds off the balancers of those clusters that are not held off yet.
func (g *groupRun) holdBalancers(ctx workflow.Context, r *runner, clusters []model.ClusterRef) error {
	for _, cluster := range clusters {
		isHeld := slices.ContainsFunc(g.heldBalancers, func(held heldBalancer) bool { return held.cluster == cluster })
		if isHeld || !usesNewBehavior(ctx, changeHoldBalancer) {
			continue
		}
		result, err := execute(ctx, r, "hold the cluster's own balancer off", activities.HoldBalancer, g.holdInput(cluster))
		g.watchBalancers(ctx, cluster) // even a cancelled activity may have switched the balancer off
		if err != nil {
			return err
		}
		g.addHoldNote(ctx, cluster, result)
	}
	return nil
}

// watchBalancers starts the activities that switch each balancer on while a broker is down. They run beside the group's
// steps, because some of those steps ask no broker, and some waits need no activity at all.
func (g *groupRun) watchBalancers(ctx workflow.Context, clusters ...model.ClusterRef) {
	if len(clusters) == 0 || !usesNewBehavior(ctx, changeHoldBalancer) {
		return
	}
	for _, cluster := range clusters {
		r := g.inBackground("balancer of " + cluster.String())
		r.podsToKeepScheduled = nil
		stop := goUntilStopped(withoutCancel(ctx), func(ctx workflow.Context) {
			// The activity fails only if the upgrade has ended, which the group's own steps also find.
			_ = perform(ctx, r, "switch the balancer on whenever a broker is down", activities.WatchBalancer, cluster)
		})
		g.heldBalancers = append(g.heldBalancers, heldBalancer{cluster, stop})
	}
}

// balancerSteps returns the steps that end the holds. Each restores a balancer's setting, and then waits for the
// rebalance that the hold has postponed.
func (g *groupRun) balancerSteps() (steps []step) {
	for _, held := range g.heldBalancers {
		steps = append(steps, step{upgrade.StepHandBack, func(ctx workflow.Context) error {
			held.stopWatching()
			r := g.shownWhileWaiting(upgrade.StepHandBack)
			result, err := execute(ctx, r, "restore the cluster's own balancer", activities.ReleaseBalancer, g.holdInput(held.cluster))
			if err != nil || !result.HasHold {
				return err
			}
			g.addHoldNote(ctx, held.cluster, result)
			return g.restorePlacement(ctx, held.cluster)
		}})
	}
	return steps
}

func (g *groupRun) holdInput(cluster model.ClusterRef) activities.BalancerHold {
	return activities.BalancerHold{Cluster: cluster, Throttle: g.workflow.Request.Throttle, Auto: g.workflow.autoThrottle()}
}

func (g *groupRun) addHoldNote(ctx workflow.Context, cluster model.ClusterRef, result activities.HoldResult) {
	if note := cluster.String() + ": " + result.Note; result.Note != "" && !slices.Contains(g.Task.Notes, note) {
		g.addNote(ctx, note)
	}
}
