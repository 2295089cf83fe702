package activities

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/kube"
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

// InspectRebuild decides the node's rebuild and pins its identities, once nothing blocks it or there is no more call for it.
func (a *Activities) InspectRebuild(ctx context.Context, call Call, in RebuildInspection) (Outcome[model.Wave], error) {
	return pollClusters(ctx, a, call, func(ctx context.Context, all *sessions) (pollResult[model.Wave], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{ForPlanning: true})
		if err == nil {
			snapshot.Rebuilds, snapshot.Rebuilding = call.Rebuilds, &in.RebuildTarget
			snapshot.AddDeletedNodes(in.Machine)
			err = a.completeSnapshot(ctx, &snapshot, call, in.Request.Provider, []string{in.Machine.Node}, in.Clusters)
		}
		if err != nil {
			return failed[model.Wave](err)
		}
		wave := plan.DecideRebuild(in.Request, in.RebuildTarget, call.WaveMembers, snapshot)
		if len(wave.Blockers) == 0 && len(wave.Nodes) > 0 {
			// The proof itself, so that no move is given up for a rebuild that could not go through.
			wave.Blockers, err = copyBlockers(ctx, all, wave.Nodes[0].Members)
		}
		if err == nil && len(wave.Blockers) > 0 {
			return waitFor[model.Wave](a.blockedBy(wave.Blockers...))
		}
		return pollResult[model.Wave]{done: true, value: wave}, err
	})
}

func copyBlockers(ctx context.Context, all *sessions, members []model.Member) (blockers []upgrade.Blocker, err error) {
	for _, member := range members {
		if member.RebuildsBroker() && len(blockers) == 0 && err == nil {
			err = all.with(ctx, member.Cluster, func(s session) (err error) {
				_, blockers, err = safety.ProveBrokerData(ctx, s, member)
				return err
			})
		}
	}
	return blockers, err
}

// ForceCordon puts a node in work and cordons it, whether its turn had yet to come, was over, or was never to be.
func (a *Activities) ForceCordon(ctx context.Context, call Call, machine model.Machine) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error {
		return a.Kube.ForceCordon(ctx, call.Owner, machine)
	})
}

// DecommissionOldID starts to empty the id of a broker whose disk was deleted, and whose pod has come back under another.
func (a *Activities) DecommissionOldID(ctx context.Context, call Call, in BrokerMove) (Outcome[Nothing], error) {
	return pollCluster(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		state, err := s.Observe(ctx)
		if err != nil {
			return doneUnless(err)
		}
		if broker, listed := state.Broker(in.Member.ID); broker.Alive {
			return waitFor[Nothing](a.expecting(in.Member.String(), "broker %d, whose disk was deleted, to be listed as down", in.Member.ID))
		} else if listed && !broker.Leaving {
			if blockers, err := safety.OtherBrokersDown(ctx, s, in.Member, call.WaveMembers); err != nil {
				return doneUnless(err)
			} else if len(blockers) > 0 {
				return waitFor[Nothing](a.blockedBy(blockers...))
			}
		}
		return doneUnless(s.Decommission(ctx, in.Member.ID, in.moveOptions(s)))
	})
}

// AwaitRebuild waits, for as long as it takes, until a broker on a blank disk is in sync on every replica.
func (a *Activities) AwaitRebuild(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	meter := progress.ResumeMeter(lastWait(ctx, call).Progress)
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		readiness, err := s.CatchUp(ctx, member.ID)
		if err != nil || readiness.Pending == "" {
			return doneUnless(err)
		}
		state, err := s.Observe(ctx)
		if err != nil {
			return doneUnless(err)
		}
		broker, _ := state.Broker(member.ID)
		rebuild := system.Movement{ReplicasLeft: state.LaggingReplicas(member.ID), BytesLeft: broker.BytesBehind}
		return waitFor[Nothing](a.awaitingMove(meter, member.String(), fmt.Sprintf("broker %d to be refilled", member.ID), rebuild))
	})
}
