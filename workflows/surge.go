package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// makeRoom adds the wave's surge brokers or successors, and chooses a target broker for each broker that is to be
// emptied. The status shows what makeRoom is waiting for in the row of the wave's first node.
func (g *groupRun) makeRoom(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) (map[string]model.Evacuation, error) {
	r := *nodes[0].runner
	r.podsToKeepScheduled = nil
	for _, n := range nodes {
		n.beginStep(ctx, upgrade.StepMakeRoom)
		r.podsToKeepScheduled = append(r.podsToKeepScheduled, n.podsToKeepScheduled...)
	}
	clusters := clustersOf(nodes[0].decision.MovingBrokers())
	g.clustersWithMoves = lists.AppendNew(g.clustersWithMoves, clusters...)
	if err := g.holdBalancers(ctx, &r, wave.Balancers); err != nil {
		return nil, err
	}
	steer := func(preferredNodes ...string) error {
		// Each call of SteerNewPods replaces the list of nodes that new pods avoid. The loop runs backwards, so that
		// the first cluster's list is set last and stays in effect.
		for _, cluster := range slices.Backward(clusters) {
			steering := activities.Steering{
				Cluster: cluster, Avoid: slices.Concat(wave.Avoid, g.surgeHosts), RackLabel: wave.RackLabel,
				Preferred: preferredNodes,
			}
			if err := perform(ctx, &r, "steer new pods to the right nodes", activities.SteerNewPods, steering); err != nil {
				return err
			}
		}
		return nil
	}
	var surgeMachines []string
	for _, n := range nodes {
		// If a lifecycle hook started the upgrade, the provider may have added a replacement machine of its own, which
		// Decant must not remove. Steer the surge brokers to the machines that Decant added, because a surge broker's
		// machine is removed afterwards.
		if g.workflow.Request.Trigger == upgrade.TriggerHold {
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
		// Steer again, now that the new brokers have nodes. That keeps voters off a surge broker's machine, which could
		// otherwise not be removed, and protects a successor's node from scale-down.
		if err := steer(); err != nil {
			return nil, err
		}
	}
	evacuations := map[string]model.Evacuation{}
	for _, cluster := range clusters {
		in := activities.LeavingBrokers{Cluster: cluster, Brokers: wave.Leaving(cluster), Successors: wave.Successors}
		evacuation, err := execute(ctx, &r, "choose the target brokers", activities.ChooseTargets, in)
		if err != nil {
			return nil, err
		}
		evacuation.KeepsRacks = wave.KeepsRacks
		evacuations[cluster.String()] = evacuation
	}
	return evacuations, nil
}

func (g *groupRun) addSurge(ctx workflow.Context, r *runner, surge model.Surge, peers []model.Peer) error {
	gated := r.withGate(g.workflow.gate())
	if surge.NeedsObjects() && usesNewBehavior(ctx, changePreparePods) {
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
	gated := r.withGate(g.workflow.gate())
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

// removeSurge empties and removes a cluster's surge brokers. If a surge broker has to stay, it adds a note.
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
			in := activities.SurgeEnd{Cluster: cluster, Pool: surge.Pool, PoolKind: surge.PoolKind}
			if err := perform(ctx, g.runner, "remove the surge annotation", activities.EndSurge, in); err != nil || surge.Pool == "" {
				return err
			}
			continue // the cluster may have other pools
		}
		g.beginStep(ctx, upgrade.StepRemoveSurge)
		if err := g.emptySurgeBrokers(ctx, surge.Members); errors.Is(err, errStoppedWaiting) {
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

// emptySurgeBrokers empties the surge brokers together, so that no surge broker receives the replicas of another. It
// returns errStoppedWaiting if a surge broker has to stay because a new topic needs it.
func (g *groupRun) emptySurgeBrokers(ctx workflow.Context, members []model.Member) error {
	move := activities.BrokerMove{Throttle: g.workflow.Request.Throttle, Auto: g.workflow.autoThrottle(), Permanent: true}
	g.waveMembers = lists.Map(members, model.Member.AsWaveMember)
	members = slices.DeleteFunc(slices.Clone(members), func(member model.Member) bool { return member.IDUnknown })
	move.Evacuation.Leaving = lists.Map(members, func(member model.Member) int32 { return member.ID })
	startRunner := g.runner
	if usesNewBehavior(ctx, changeKeepNeededSurge) {
		startRunner = g.waitingOnlyUntil(func(last upgrade.Wait) bool {
			return hasBlocker(last, upgrade.ReasonReplicationFactor, upgrade.ReasonRacks)
		})
	}
	for _, move.Member = range members {
		if err := startMove(ctx, startRunner, move); err != nil {
			return err
		}
	}
	for _, move.Member = range members {
		if err := awaitMove(ctx, g.runner, move); err != nil {
			return err
		}
	}
	if len(members) > 1 && move.Throttle.IsSetByDecant() {
		return unthrottle(ctx, g.runner, members[0].Cluster)
	}
	return nil
}

// scaleDownSurge scales the empty surge brokers down, and deletes their PVCs. If a broker's proof fails, that broker
// and the surge brokers with lower ordinals are kept, and are scaled up again if necessary. removeSurge then tries
// again.
func (g *groupRun) scaleDownSurge(ctx workflow.Context, members []model.Member) error {
	for i, member := range members {
		verdict, err := scaleDown(ctx, g.runner, member)
		if err != nil {
			return err
		}
		if !g.recordAndCheckProof(ctx, verdict) {
			members = members[:i]
			break
		}
	}
	if len(members) > 1 && usesNewBehavior(ctx, changeFenceSurgeTogether) {
		var err error
		if members, err = g.awaitAllFenced(ctx, members); err != nil {
			return err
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

// awaitAllFenced waits until every surge broker that was scaled down is fenced, and so can receive no new replica. It
// brings back each broker that has received one, because no PVC is deleted while a broker with replicas is down. It
// returns the brokers whose ordinals are higher than those of all the brokers that it brought back.
func (g *groupRun) awaitAllFenced(ctx workflow.Context, members []model.Member) ([]model.Member, error) {
	var refused []model.Member
	removable := len(members)
	for i, member := range members {
		verdict, err := g.awaitFenced(ctx, member)
		if err != nil {
			return nil, err
		}
		if verdict.Refusal != "" {
			refused, removable, g.lastProofFailure = append(refused, member), min(removable, i), verdict.Refusal
		}
	}
	for _, member := range slices.Backward(refused) {
		if err := undoScaleDown(ctx, g.runner, member); err != nil {
			return nil, err
		}
	}
	return members[:removable], nil
}
