package activities

import (
	"context"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// This file has the activities for a cluster that has a balancer of its own. See system.BalancerHolder.

// clustersWithBalancers returns the clusters in which a wave empties brokers, and that place replicas themselves. It
// returns none for a run that an older worker began, because such a run leaves the balancers alone.
func clustersWithBalancers(snapshot observed.Snapshot, call Call, wave model.Wave) []model.ClusterRef {
	clusters := lists.Filter(snapshot.Clusters, func(cluster *observed.DiscoveredCluster) bool {
		return call.TracksDataLoss && len(wave.Leaving(cluster.Ref)) > 0 && cluster.State.Rules().PlacesReplicas()
	})
	return lists.Map(clusters, func(cluster *observed.DiscoveredCluster) model.ClusterRef { return cluster.Ref })
}

// balancerNotes returns a plan's notes about the balancers that the upgrade would hold off.
func (a *Activities) balancerNotes(ctx context.Context, snapshot observed.Snapshot, call Call, decision model.Decision) []string {
	clusters := clustersWithBalancers(snapshot, call, model.Wave{Nodes: decision.Nodes})
	return notesFromAdapters(ctx, a, clusters, func(ctx context.Context, ref model.ClusterRef, holder system.BalancerHolder) []string {
		if note, err := holder.DescribeHold(ctx); err == nil && note != "" {
			return []string{ref.String() + ": " + note}
		}
		return nil
	})
}

// BalancerHold is the input of HoldBalancer and ReleaseBalancer.
type BalancerHold struct {
	Cluster  model.ClusterRef `json:"cluster"`
	Throttle upgrade.Rate     `json:"throttle,omitempty"`
	Auto     AutoThrottle     `json:"auto,omitzero"`
}

// HoldResult is the result of HoldBalancer and ReleaseBalancer.
type HoldResult struct {
	// HasHold is false if the upgrade has never held the cluster's balancer off.
	HasHold bool   `json:"hasHold,omitempty"`
	Note    string `json:"note,omitempty"`
}

// HoldBalancer switches a cluster's own balancer off, so that each decommission fills the empty broker.
func (a *Activities) HoldBalancer(ctx context.Context, call Call, in BalancerHold) (Outcome[HoldResult], error) {
	return a.changeHold(ctx, call, in, system.BalancerHolder.HoldBalancer)
}

// ReleaseBalancer undoes HoldBalancer. RestorePlacement and Unthrottle must follow, for the rebalance that the hold has
// postponed.
func (a *Activities) ReleaseBalancer(ctx context.Context, call Call, in BalancerHold) (Outcome[HoldResult], error) {
	return a.changeHold(ctx, call, in, system.BalancerHolder.ReleaseBalancer)
}

func (a *Activities) changeHold(
	ctx context.Context, call Call, in BalancerHold, change func(system.BalancerHolder, context.Context, system.MoveOptions) (system.HoldStatus, error),
) (Outcome[HoldResult], error) {
	move := BrokerMove{Throttle: in.Throttle, Auto: in.Auto}
	return pollMove(ctx, a, call, in.Cluster, move, func(ctx context.Context, s session, options system.MoveOptions) (HoldResult, error) {
		holder, isHolder := s.Cluster.(system.BalancerHolder)
		if !isHolder {
			return HoldResult{}, nil
		}
		status, err := change(holder, ctx, options)
		return HoldResult{HasHold: status.HasHold, Note: status.Note}, a.requireReady(s.ref, status.Readiness, err)
	})
}

// WatchBalancer lets a cluster whose balancer is held off heal itself whenever a broker is down. It runs until it is
// cancelled, unless there is no hold.
func (a *Activities) WatchBalancer(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, cluster, func(ctx context.Context, s session) (Nothing, error) {
		holder, isHolder := s.Cluster.(system.BalancerHolder)
		if !isHolder {
			return Nothing{}, nil
		}
		if status, err := holder.WatchBalancer(ctx, s.lock); err != nil || !status.HasHold {
			return Nothing{}, err
		}
		return Nothing{}, waitFor("the end of the moves")
	})
}

// rebalance has the cluster move replicas onto the replacement brokers. A run without a hold skips this if there are
// surge brokers, because the surge brokers are about to be emptied onto the replacements.
func (s session) rebalance(ctx context.Context, balancer system.Balancer, replacements []model.Replacement, options system.MoveOptions) (system.MoveStatus, error) {
	if holder, isHolder := balancer.(system.BalancerHolder); isHolder {
		if status, hadHold, err := holder.RebalanceAfterHold(ctx, options); err != nil || hadHold {
			return status, err
		}
	}
	var ids []int32
	for _, replacement := range replacements {
		if replacement.NewID != nil {
			ids = append(ids, *replacement.NewID)
		}
	}
	if len(ids) == 0 {
		return system.MoveStatus{Done: true}, nil
	}
	objects, err := s.a.objects(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if err != nil || !lists.All(s.surpluses(objects), workload.Surplus.IsScaledBack) {
		return system.MoveStatus{Done: err == nil}, err
	}
	return balancer.Rebalance(ctx, ids)
}
