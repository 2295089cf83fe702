package activities

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/progress"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/upgrade"
)

// RebuildInspection asks for the decision on a node that a person wants rebuilt.
type RebuildInspection struct {
	Request upgrade.Request `json:"request"`
	model.RebuildTarget
}

// InspectRebuild decides how to rebuild a node, and records its identities. It waits until nothing blocks the rebuild,
// or the rebuild is no longer needed.
func (a *Activities) InspectRebuild(ctx context.Context, call Call, in RebuildInspection) (Outcome[model.Wave], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (model.Wave, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
		if err == nil {
			snapshot.Rebuilds, snapshot.Rebuilding = call.Rebuilds, &in.RebuildTarget
			snapshot.AddDeletedNodes(in.Machine)
			err = a.completeSnapshot(ctx, &snapshot, call, in.Request.Provider, []string{in.Machine.Node}, in.Clusters)
		}
		if err != nil {
			return model.Wave{}, err
		}
		wave := plan.DecideRebuild(in.Request, in.RebuildTarget, call.WaveMembers, snapshot)
		if len(wave.Blockers) == 0 && len(wave.Nodes) > 0 {
			// Try the real proof now, so that no move is cancelled for a rebuild that would then be refused.
			wave.Blockers, err = copyBlockers(ctx, all, wave.Nodes[0].Members)
		}
		return wave, a.requireNoBlockers(wave.Blockers, err)
	})
}

// copyBlockers returns the blockers of the first broker to be rebuilt whose partitions lack copies on other brokers.
func copyBlockers(ctx context.Context, all *sessions, members []model.Member) ([]upgrade.Blocker, error) {
	for _, member := range lists.Filter(members, model.Member.RebuildsBroker) {
		blockers, err := withSession(ctx, all, member.Cluster, func(s session) ([]upgrade.Blocker, error) {
			_, blockers, err := safety.ProveNoPartitionLost(ctx, s, member)
			return blockers, err
		})
		if err != nil || len(blockers) > 0 {
			return blockers, err
		}
	}
	return nil, nil
}

// ForceCordon locks and cordons a node whatever its stage, even if the node is not part of the upgrade.
func (a *Activities) ForceCordon(ctx context.Context, call Call, machine model.Machine) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error { return a.Kube.ForceCordon(ctx, call.Owner, machine) })
}

// DecommissionOldID decommissions the old id of a broker whose disk was deleted, and whose pod has rejoined with a new
// id.
func (a *Activities) DecommissionOldID(ctx context.Context, call Call, in BrokerMove) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		state, err := s.Observe(ctx)
		if err != nil {
			return Nothing{}, err
		}
		broker, listed := state.Broker(in.Member.ID)
		if broker.Alive {
			return Nothing{}, a.expecting(in.Member.String(), "broker %d, whose disk was deleted, to be listed as down", in.Member.ID)
		}
		if listed && !broker.Leaving {
			if err := a.requireNoBlockers(safety.OtherBrokersDown(ctx, s, in.Member, call.WaveMembers)); err != nil {
				return Nothing{}, err
			}
		}
		return Nothing{}, s.Decommission(ctx, in.Member.ID, in.moveOptions(s))
	})
}

// AwaitRebuild waits, for as long as it takes, until a broker that started on an empty disk has all its replicas in
// sync.
func (a *Activities) AwaitRebuild(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	meter := progress.ResumeMeter(lastWait(ctx, call).Progress)
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		if err != nil || readiness.Pending == "" {
			return Nothing{}, err
		}
		state, err := s.Observe(ctx)
		if err != nil {
			return Nothing{}, err
		}
		broker, _ := state.Broker(member.ID)
		rebuild := system.MoveStatus{ReplicasLeft: state.LaggingReplicas(member.ID), BytesLeft: broker.BytesBehind}
		return Nothing{}, a.awaitingMove(meter, member.String(), fmt.Sprintf("broker %d to re-replicate its data", member.ID), rebuild)
	})
}
