package activities

import (
	"context"
	"slices"

	"go.temporal.io/sdk/activity"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// Inspection asks for the decision on one plain node.
type Inspection struct {
	Request upgrade.Request `json:"request"`
	Node    string          `json:"node"`
}

// Inspect decides a node from fresh state and pins it, once nothing blocks it. If it turns out to host members, it returns at once.
func (a *Activities) Inspect(ctx context.Context, call Call, in Inspection) (Outcome[plan.NodeDecision], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[plan.NodeDecision], error) {
		snapshot, err := a.snapshotAround(ctx, kube.Scope{Node: in.Node, Budgets: true})
		if err == nil {
			err = a.complete(ctx, &snapshot, call, in.Request.Provider, []string{in.Node}, nil)
		}
		if err != nil {
			return failed[plan.NodeDecision](err)
		}
		decision := plan.DecideNode(in.Request, in.Node, snapshot)
		if len(decision.Blockers) > 0 && len(decision.Plan.Members()) == 0 {
			return held[plan.NodeDecision](a.blockedBy(decision.Blockers...))
		}
		return done(decision)
	})
}

// WaveInspection asks which nodes go next.
type WaveInspection struct {
	Request upgrade.Request `json:"request"`
	Agenda  plan.Agenda     `json:"agenda"`
	// Clusters are all those that the upgrade has locked.
	Clusters []plan.ClusterRef `json:"clusters,omitempty"`
	Retiring []string          `json:"retiring,omitempty"`
}

// InspectWave decides the next wave from fresh state and pins its identities, once nothing blocks it.
func (a *Activities) InspectWave(ctx context.Context, call Call, in WaveInspection) (Outcome[plan.Wave], error) {
	return untilOnSeveral(ctx, a, call, func(ctx context.Context, all *sessions) (finding[plan.Wave], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Budgets: true})
		if err == nil {
			snapshot.Rebuilds = call.Rebuilds
			snapshot.AddLost(plan.Named(in.Agenda.Nodes...)...)
			err = a.complete(ctx, &snapshot, call, in.Request.Provider, in.Agenda.Nodes, in.Clusters)
		}
		if err == nil {
			err = a.shield(ctx, call.Owner, in.Clusters, snapshot.ReliedOn(in.Request, in.Clusters))
		}
		if err == nil {
			err = a.requirePaused(ctx, call.Owner, in.Clusters...)
		}
		if err != nil {
			return failed[plan.Wave](err)
		}
		snapshot.Retiring = in.Retiring
		wave, err := a.nextWaveRehearsed(ctx, call, in.Request, in.Agenda, snapshot)
		if err != nil {
			return failed[plan.Wave](err)
		}
		wave.Blockers = append(wave.Blockers, snapshot.RivalsOf(in.Request, wave)...)
		for _, node := range wave.Nodes {
			for _, member := range node.Members {
				if !slices.Contains(in.Clusters, member.Cluster) {
					wave.Blockers = append(wave.Blockers, plan.BrokerInTheWay(snapshot.Pod(member.Cluster.Namespace, member.Pod), member.Node))
				}
			}
		}
		if len(wave.Blockers) == 0 {
			return done(wave)
		}
		return finding[plan.Wave]{holdUp: a.blockedBy(wave.Blockers...)}, clearStale(ctx, all, in.Clusters, wave.Blockers)
	})
}

// clearStale frees a maintenance slot that blocks, if its holder is proven to have been replaced.
func clearStale(ctx context.Context, all *sessions, clusters []plan.ClusterRef, blockers []upgrade.Blocker) error {
	for _, ref := range clusters {
		if !slices.ContainsFunc(blockers, func(b upgrade.Blocker) bool {
			return b.Reason == upgrade.ReasonMaintenance && b.Subject == ref.String()
		}) {
			continue
		}
		err := all.with(ctx, ref, func(s session) error {
			// A look-up that fails proves nothing, and the blocker stands.
			if cleared, _ := s.ClearStale(ctx); cleared != "" {
				activity.GetLogger(ctx).Info("Cleared a stale maintenance flag.", "cluster", ref.String(), "proof", cleared)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
