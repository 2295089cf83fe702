package activities

import (
	"context"
	"slices"

	"go.temporal.io/sdk/activity"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// Inspection is the input of Inspect: one node that is expected to have no brokers.
type Inspection struct {
	Request upgrade.Request `json:"request"`
	Node    string          `json:"node"`
}

// Inspect decides from fresh state how to upgrade a node, and waits until nothing blocks that decision. The decision
// includes the node's identity, against which later steps check the node. If the node turns out to host members,
// Inspect returns at once, even with blockers.
func (a *Activities) Inspect(ctx context.Context, call Call, in Inspection) (Outcome[model.NodeDecision], error) {
	return poll(ctx, a, call, func(ctx context.Context) (model.NodeDecision, error) {
		snapshot, err := a.snapshotWidenedIfNeeded(ctx, kube.Scope{Node: in.Node, ForPlanning: true})
		if err == nil {
			err = a.completeSnapshot(ctx, &snapshot, call, in.Request.Provider, []string{in.Node}, nil)
		}
		if err != nil {
			return model.NodeDecision{}, err
		}
		decision := plan.DecideNode(in.Request, in.Node, snapshot)
		if len(decision.Blockers) > 0 && len(decision.Plan.Members()) == 0 {
			return model.NodeDecision{}, a.blockedBy(decision.Blockers...)
		}
		return decision, nil
	})
}

// WaveInspection is the input of InspectWave.
type WaveInspection struct {
	Request   upgrade.Request      `json:"request"`
	Remaining model.RemainingNodes `json:"agenda"` // stored histories use this JSON name
	// Clusters are all the clusters that the upgrade has locked.
	Clusters []model.ClusterRef `json:"clusters,omitempty"`
	Retiring []string           `json:"retiring,omitempty"`
}

// InspectWave decides the next wave from fresh state, and waits until nothing blocks the wave. The result includes the
// identities of the wave's nodes, members and disks, against which later steps check them.
func (a *Activities) InspectWave(ctx context.Context, call Call, in WaveInspection) (Outcome[model.Wave], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, conns *connections) (model.Wave, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
		if err == nil {
			snapshot.Rebuilds = call.Rebuilds
			snapshot.AddDeletedNodes(model.MachinesNamed(in.Remaining.Nodes...)...)
			err = a.completeSnapshot(ctx, &snapshot, call, in.Request.Provider, in.Remaining.Nodes, in.Clusters)
		}
		if err == nil {
			err = a.protectFromScaleDown(ctx, call.Owner, in.Clusters, conflicts.NodesToProtect(snapshot, in.Request, in.Clusters))
		}
		if err == nil {
			err = a.requirePaused(ctx, call.Owner, in.Clusters...)
		}
		if err != nil {
			return model.Wave{}, err
		}
		snapshot.Retiring = in.Retiring
		wave, err := a.decideAndRehearseWave(ctx, call, in.Request, in.Remaining, snapshot)
		if err != nil {
			return model.Wave{}, err
		}
		wave.Blockers = append(wave.Blockers, conflicts.BlockersFor(snapshot, in.Request, wave)...)
		for _, node := range wave.Nodes {
			for _, member := range node.Members {
				if !slices.Contains(in.Clusters, member.Cluster) {
					wave.Blockers = append(wave.Blockers, membership.UnexpectedMemberBlocker(snapshot.PodOf(member), member.Node))
				}
			}
		}
		if len(wave.Blockers) == 0 {
			wave.Balancers = clustersWithBalancers(snapshot, call, wave)
			return wave, nil
		}
		return model.Wave{}, waitOrError(a.blockedBy(wave.Blockers...), clearStaleMaintenance(ctx, conns, in.Clusters, wave.Blockers))
	})
}

// clearStaleMaintenance acts on the clusters that are blocked by a broker in maintenance mode. It ends that mode if the
// broker is dead and is proven to have been replaced.
func clearStaleMaintenance(ctx context.Context, conns *connections, clusters []model.ClusterRef, blockers []upgrade.Blocker) error {
	for _, ref := range clusters {
		isMaintenance := func(b upgrade.Blocker) bool {
			return b.Reason == upgrade.ReasonMaintenance && b.Subject == ref.String()
		}
		if !slices.ContainsFunc(blockers, isMaintenance) {
			continue
		}
		evidence, err := withSession(ctx, conns, ref, func(s session) (string, error) {
			evidence, _ := s.ClearStaleMaintenance(ctx) // a failed request proves nothing, so the blocker stays
			return evidence, nil
		})
		if err != nil {
			return err
		}
		if evidence != "" {
			activity.GetLogger(ctx).Info("Cleared a stale maintenance flag.", "cluster", ref.String(), "proof", evidence)
		}
	}
	return nil
}

// RebuildInspection is the input of InspectRebuild: a node that a person wants rebuilt.
type RebuildInspection struct {
	Request upgrade.Request `json:"request"`
	model.RebuildTarget
}

// InspectRebuild decides how to rebuild a node, and returns a wave of that one node, as InspectWave would. It waits
// until nothing blocks the rebuild, or the rebuild is no longer needed.
func (a *Activities) InspectRebuild(ctx context.Context, call Call, in RebuildInspection) (Outcome[model.Wave], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, conns *connections) (model.Wave, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
		if err == nil {
			snapshot.Rebuilds, snapshot.RequestedRebuild = call.Rebuilds, &in.RebuildTarget
			snapshot.AddDeletedNodes(in.Machine)
			err = a.completeSnapshot(ctx, &snapshot, call, in.Request.Provider, []string{in.Machine.Node}, in.Clusters)
		}
		if err != nil {
			return model.Wave{}, err
		}
		wave := plan.DecideRebuild(in.Request, in.RebuildTarget, call.WaveMembers, snapshot)
		if len(wave.Blockers) == 0 && len(wave.Nodes) > 0 {
			// Check now that the other brokers have enough copies. The workflow may cancel a move in order to rebuild,
			// and should not do that for a rebuild whose proof would then fail.
			wave.Blockers, err = missingCopyBlockers(ctx, conns, wave.Nodes[0].Members)
		}
		return wave, a.requireNoBlockers(wave.Blockers, err)
	})
}

// missingCopyBlockers checks that other brokers have enough copies of each rebuilt broker's partitions. It returns the
// blockers of the first broker that fails this check.
func missingCopyBlockers(ctx context.Context, conns *connections, members []model.Member) ([]upgrade.Blocker, error) {
	for _, member := range lists.Filter(members, model.Member.RebuildsBroker) {
		blockers, err := withSession(ctx, conns, member.Cluster, func(s session) ([]upgrade.Blocker, error) {
			_, blockers, err := safety.ProveNoPartitionLost(ctx, s, member)
			return blockers, err
		})
		if err != nil || len(blockers) > 0 {
			return blockers, err
		}
	}
	return nil, nil
}
