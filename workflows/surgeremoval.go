package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// removeSurge empties and removes a cluster's surge brokers, until none is left that can be removed.
func (g *groupRun) removeSurge(ctx workflow.Context, cluster model.ClusterRef) error {
	defer func() { g.waveMembers = nil }()
	for {
		surge, err := execute(ctx, g.runner, "look for surge brokers", activities.FindSurgeBrokers, cluster)
		if err != nil {
			return err
		}
		if len(surge.Members) == 0 {
			if surge.KeepReason == "" && surge.Pool == "" {
				return nil
			}
			if surge.KeepReason != "" {
				g.addNote(ctx, fmt.Sprintf("The surge broker stays, and you must remove it yourself: %s.", surge.KeepReason))
			}
			err := perform(ctx, g.runner, "remove the surge annotation", activities.EndSurge, activities.SurgeEnd{Cluster: cluster, Pool: surge.Pool, PoolKind: surge.PoolKind})
			if err != nil || surge.Pool == "" {
				return err
			}
			continue // the cluster may have other pools
		}
		g.beginStep(ctx, upgrade.StepRemoveSurge)
		if err := g.emptySurge(ctx, surge.Members); errors.Is(err, errGaveUp) {
			g.setWait(ctx, upgrade.Wait{})
			continue
		} else if err != nil {
			return err
		}
		if err := g.scaleDownSurge(ctx, surge.Members); err != nil {
			return err
		}
	}
}

// emptySurge empties the surge brokers together, so that none of them receives the replicas of another. It returns
// errGaveUp if a new topic needs one of them, which must then stay.
func (g *groupRun) emptySurge(ctx workflow.Context, members []model.Member) error {
	move := activities.BrokerMove{Throttle: g.parent.Request.Throttle, Final: true}
	g.waveMembers = nil
	for _, member := range members {
		g.waveMembers = append(g.waveMembers, member.AsWaveMember())
	}
	members = slices.DeleteFunc(slices.Clone(members), func(member model.Member) bool { return member.IDUnknown })
	for _, member := range members {
		move.Route.Leaving = append(move.Route.Leaving, member.ID)
	}
	starting := g.runner
	if keepsNeededSurge(ctx) {
		starting = g.givingUpWhen(func(last upgrade.Wait) bool {
			return hasBlocker(last, upgrade.ReasonReplicationFactor, upgrade.ReasonRacks)
		})
	}
	for _, move.Member = range members {
		if err := startMove(ctx, starting, move); err != nil {
			return err
		}
	}
	for _, move.Member = range members {
		if err := awaitMove(ctx, g.runner, move); err != nil {
			return err
		}
	}
	if len(members) > 1 && move.Throttle != 0 {
		return unthrottle(ctx, g.runner, members[0].Cluster)
	}
	return nil
}

// scaleDownSurge scales the empty surge brokers down, and deletes their PVCs. If a proof fails, it keeps or brings back
// that broker and those with lower ordinals, and backs off so that removeSurge can try again.
func (g *groupRun) scaleDownSurge(ctx workflow.Context, members []model.Member) error {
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
