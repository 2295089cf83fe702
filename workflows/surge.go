package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// makeRoom adds the wave's surge brokers or successors, and chooses a target broker for each broker that leaves. The
// status shows its waits under the wave's first node.
func (g *groupRun) makeRoom(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) (map[string]model.Route, error) {
	r := *nodes[0].runner
	r.keepScheduled = nil
	for _, n := range nodes {
		n.beginStep(ctx, upgrade.StepMakeRoom)
		r.keepScheduled = append(r.keepScheduled, n.keepScheduled...)
	}
	clusters := clustersOf(nodes[0].decision.MovingBrokers())
	g.movedClusters = lists.AppendNew(g.movedClusters, clusters...)
	steer := func(only ...string) error {
		// Each call replaces the list of nodes to avoid. The first cluster goes last, so its list is the one that stays.
		for _, cluster := range slices.Backward(clusters) {
			steering := activities.Steering{Cluster: cluster, Avoid: slices.Concat(wave.Avoid, g.surgeHosts), RackLabel: wave.RackLabel, Only: only}
			if err := perform(ctx, &r, "steer new pods to the right nodes", activities.SteerNewPods, steering); err != nil {
				return err
			}
		}
		return nil
	}
	var surgeMachines []string
	for _, n := range nodes {
		// After a lifecycle hook, the provider may have added its own replacement machine. Keep the surge brokers off
		// that machine, because Decant must not remove it afterwards.
		if g.parent.Request.Trigger == upgrade.TriggerHold {
			surgeMachines = append(surgeMachines, n.result.SurplusMachines...)
		}
	}
	if err := steer(surgeMachines...); err != nil {
		return nil, err
	}
	for _, surge := range wave.Surges {
		if err := g.addSurge(ctx, &r, surge, wave.Peers[surge.Cluster.String()]); err != nil {
			return nil, err
		}
	}
	for _, successors := range wave.Successors {
		if err := g.addSuccessors(ctx, &r, successors, wave.Peers[successors.Cluster.String()]); err != nil {
			return nil, err
		}
	}
	if len(wave.Surges)+len(wave.Successors) > 0 {
		// Steer again, now that the new brokers have nodes. A voter that was scheduled beside a surge broker would keep
		// that machine from being removed, and a successor's node must be protected from scale-down.
		if err := steer(); err != nil {
			return nil, err
		}
	}
	routes := map[string]model.Route{}
	for _, cluster := range clusters {
		in := activities.LeavingBrokers{Cluster: cluster, Brokers: wave.Leaving(cluster), Successors: wave.Successors}
		route, err := execute(ctx, &r, "choose the target brokers", activities.ChooseTargets, in)
		if err != nil {
			return nil, err
		}
		routes[cluster.String()] = route
	}
	return routes, nil
}

func (g *groupRun) addSurge(ctx workflow.Context, r *runner, surge model.Surge, peers []model.Peer) error {
	gated := r.withGate(g.parent.gate())
	if surge.NeedsObjects() && preparesPods(ctx) {
		if err := perform(ctx, gated, "create what the surge brokers need", activities.PrepareSurge, surge); err != nil {
			return err
		}
	}
	if surge.Separation != nil {
		if err := g.startSeparation(ctx, gated, *surge.Separation); err != nil {
			return err
		}
	}
	summary := fmt.Sprintf("scale %s up by %d", cmp.Or(surge.StatefulSet, surge.Pool), surge.Brokers)
	if err := perform(ctx, gated, summary, activities.ScaleUp, surge); err != nil {
		return mostSevere(err, perform(withoutCancel(ctx), r, "fence any scale-up that is still in flight", activities.FenceScaleUp, surge))
	}
	hosts, err := execute(ctx, r, "wait for the surge brokers to join", activities.AwaitSurge, activities.SurgeJoin{Surge: surge, Peers: peers})
	g.surgeHosts = append(g.surgeHosts, hosts...)
	return err
}

func (g *groupRun) addSuccessors(ctx workflow.Context, r *runner, successors model.Successors, peers []model.Peer) error {
	gated := r.withGate(g.parent.gate())
	if successors.Separation != nil {
		if err := g.startSeparation(ctx, gated, *successors.Separation); err != nil {
			return err
		}
	}
	if err := perform(ctx, gated, "add the new brokers to pool "+successors.Pool, activities.AddSuccessors, successors); err != nil {
		return err
	}
	in := activities.SuccessorJoin{Successors: successors, Peers: peers}
	return perform(ctx, r, "wait for the new brokers to join", activities.AwaitSuccessors, in)
}
