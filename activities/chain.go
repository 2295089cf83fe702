package activities

import (
	"context"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
)

// RecordChain stores a chain in its cluster's lock, or removes the record if the chain has no links.
func (a *Activities) RecordChain(ctx context.Context, call Call, chain model.Chain) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, chain.Cluster, func(ctx context.Context) error { return a.Kube.RecordChain(ctx, call.Owner, chain) })
}

// InspectChainEnd reads the chain in a cluster's lock, waits until the cluster is healthy, and decides what is left to
// do. It first lifts the Kafka cordons that Decant has set, because a broker whose move was cancelled may have to take
// replicas back.
func (a *Activities) InspectChainEnd(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[model.ChainEnd], error) {
	return pollCluster(ctx, a, call, cluster, func(ctx context.Context, s session) (model.ChainEnd, error) {
		chain, err := a.Kube.Chain(ctx, call.Owner, cluster)
		if err != nil || !chain.HasBegun() {
			return model.ChainEnd{}, err
		}
		readiness, err := s.Uncordon(ctx, s.lock)
		if err != nil {
			return model.ChainEnd{}, err
		}
		if readiness.Pending != "" {
			return model.ChainEnd{}, s.withUnscheduledMembers(ctx, a.expecting(s.ref.String(), "%s", readiness.Pending))
		}
		snapshot, discovered, err := s.observe(ctx, lists.Map(chain.Links, func(link model.Link) string { return link.Pod })...)
		if err != nil {
			return model.ChainEnd{}, err
		}
		addLocksAndStages(&snapshot, call.Owner)
		end, blockers := plan.DecideChainEnd(snapshot, discovered, chain)
		if len(blockers) > 0 {
			return model.ChainEnd{}, a.awaitingRecovery(blockers)
		}
		return end, nil
	})
}
