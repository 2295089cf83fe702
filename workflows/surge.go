package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// makeRoom adds the surge brokers or the successors, and pairs each leaving broker with an empty one. The wave's first node shows the waits.
func (g *groupRun) makeRoom(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) (map[string]model.Route, error) {
	r := *nodes[0].runner
	r.keepScheduled = nil
	for _, n := range nodes {
		n.beginStep(ctx, upgrade.StepMakeRoom)
		r.keepScheduled = append(r.keepScheduled, n.keepScheduled...)
	}
	clusters := clustersOf(nodes[0].decision.MovingBrokers())
	for _, cluster := range clusters {
		if !slices.Contains(g.movedClusters, cluster) {
			g.movedClusters = append(g.movedClusters, cluster)
		}
	}
	steer := func(only ...string) error {
		// Each call replaces the nodes to avoid, so those of the first cluster are the ones that stand.
		for _, cluster := range slices.Backward(clusters) {
			steering := activities.Steering{Cluster: cluster, Avoid: slices.Concat(wave.Avoid, g.surgeHosts), RackLabel: wave.RackLabel, Only: only}
			if err := perform(ctx, &r, "steer new pods to the right nodes", activities.SteerNewPods, steering); err != nil {
				return err
			}
		}
		return nil
	}
	keepApart := func(in *model.Separation) error {
		if in == nil {
			return nil
		}
		return g.startSeparation(ctx, r.withGate(g.parent.gate()), *in)
	}
	var surgeMachines []string
	for _, n := range nodes {
		if g.parent.Request.Trigger == upgrade.TriggerHold { // the provider's own replacement may be there by now, and is not Decant's to return
			surgeMachines = append(surgeMachines, n.result.SurplusMachines...)
		}
	}
	if err := steer(surgeMachines...); err != nil {
		return nil, err
	}
	for _, surge := range wave.Surges {
		if surge.NeedsObjects() && preparesPods(ctx) {
			if err := perform(ctx, r.withGate(g.parent.gate()), "create what the surge brokers need", activities.PrepareSurge, surge); err != nil {
				return nil, err
			}
		}
		if err := keepApart(surge.Separation); err != nil {
			return nil, err
		}
		if err := perform(ctx, r.withGate(g.parent.gate()), fmt.Sprintf("scale %s up by %d", cmp.Or(surge.StatefulSet, surge.Pool), surge.Brokers), activities.ScaleUp, surge); err != nil {
			return nil, mostSevere(err, perform(withoutCancel(ctx), &r, "void a scaling that may be on its way", activities.FenceScaleUp, surge))
		}
		hosts, err := execute(ctx, &r, "wait for the surge brokers to join", activities.AwaitSurge, activities.SurgeJoin{Surge: surge, Peers: wave.Peers[surge.Cluster.String()]})
		if g.surgeHosts = append(g.surgeHosts, hosts...); err != nil {
			return nil, err
		}
	}
	for _, successors := range wave.Successors {
		if err := keepApart(successors.Separation); err != nil {
			return nil, err
		}
		if err := perform(ctx, r.withGate(g.parent.gate()), "add the new brokers to pool "+successors.Pool, activities.AddSuccessors, successors); err != nil {
			return nil, err
		}
		joining := activities.SuccessorJoin{Successors: successors, Peers: wave.Peers[successors.Cluster.String()]}
		if err := perform(ctx, &r, "wait for the new brokers to join", activities.AwaitSuccessors, joining); err != nil {
			return nil, err
		}
	}
	if len(wave.Surges)+len(wave.Successors) > 0 {
		// A voter that settled beside a surge broker would keep that machine from being returned. A successor's is shielded from autoscalers.
		if err := steer(); err != nil {
			return nil, err
		}
	}
	routes := map[string]model.Route{}
	for _, cluster := range clusters {
		route, err := execute(ctx, &r, "choose who takes the replicas", activities.ChooseTargets, activities.LeavingBrokers{Cluster: cluster, Brokers: wave.Leaving(cluster), Successors: wave.Successors})
		if routes[cluster.String()] = route; err != nil {
			return nil, err
		}
	}
	return routes, nil
}
