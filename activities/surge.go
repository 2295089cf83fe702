package activities

import (
	"context"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// PrepareSurge creates what the surge brokers need before they exist: their addresses, their Services, and any temporary workload.
func (a *Activities) PrepareSurge(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		wait, err := a.scalerOf(in.Workload()).PrepareMembers(ctx, a.workloadAccess(call.Owner), in)
		return a.workloadResult(in.Cluster, wait, err)
	})
}

// ScaleUp adds surge brokers.
func (a *Activities) ScaleUp(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		wait, err := a.scalerOf(in.Workload()).AddMembers(ctx, a.workloadAccess(call.Owner), in)
		return a.workloadResult(in.Cluster, wait, err)
	})
}

// FenceScaleUp follows a ScaleUp that was called off, and so may have left a write on its way.
func (a *Activities) FenceScaleUp(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		return doneUnless(a.scalerOf(in.Workload()).FenceAddMembers(ctx, a.workloadAccess(call.Owner), in))
	})
}

// SurgeJoin is a surge that has been asked for.
type SurgeJoin struct {
	model.Surge
	// Peers are the brokers that the new ones must not turn out to be.
	Peers []model.Peer `json:"peers,omitempty"`
}

// AwaitSurge waits until the surge brokers have joined the pinned cluster. Its value is their nodes.
func (a *Activities) AwaitSurge(ctx context.Context, call Call, in SurgeJoin) (Outcome[[]string], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[[]string], error) {
		pods, wait, err := a.scalerOf(in.Workload()).AddedPods(ctx, a.workloadAccess(call.Owner), in.Surge)
		if err != nil || !wait.Done() {
			return pollResult[[]string]{waitReason: a.awaitingWorkload(in.Cluster.String(), wait)}, err
		}
		var nodes []string
		snapshot, found, err := s.observe(ctx, pods...)
		if err != nil {
			return failed[[]string](err)
		}
		for _, pod := range pods {
			if reason, waiting := a.awaitingJoin(in.Cluster.Namespace+"/"+pod, membership.JoinStatusOf(snapshot, found, pod, in.Peers)); waiting {
				return waitFor[[]string](reason)
			}
			nodes = append(nodes, snapshot.Pod(in.Cluster.Namespace, pod).Spec.NodeName)
		}
		if blockers := health.ClusterBlockers(snapshot, found); len(blockers) > 0 {
			return waitFor[[]string](a.awaitingRecovery(blockers))
		}
		return done(nodes)
	})
}

// SurgeBrokers are those of one StatefulSet or pool that can go, the last first.
type SurgeBrokers struct {
	Members []model.Member `json:"members,omitempty"`
	// Bytes is what each of them holds, by its pod. Only the report reads it.
	Bytes map[string]upgrade.Bytes `json:"bytes,omitempty"`
	// KeepReason says why the others must stay.
	KeepReason string `json:"keep,omitempty"`
	// Pool names the pool, whose mark is to be removed even if no broker has to be.
	Pool     string `json:"pool,omitempty"`
	PoolKind string `json:"poolKind,omitempty"`
}

// FindSurgeBrokers finds and pins the upgrade's surge brokers in a cluster.
func (a *Activities) FindSurgeBrokers(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[SurgeBrokers], error) {
	started := a.Clock.Now()
	return pollCluster(ctx, a, call, cluster, func(ctx context.Context, s session) (pollResult[SurgeBrokers], error) {
		// One that an earlier try has cordoned may have to stay after all.
		mayWait := a.Clock.Since(started) < a.StallAfter
		if reason, waiting, err := s.uncordonBrokers(ctx); err != nil || waiting && mayWait {
			return pollResult[SurgeBrokers]{waitReason: reason}, err
		}
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		if err != nil {
			return failed[SurgeBrokers](err)
		}
		if surplus := a.findSurplus(objects, call.Owner, cluster); surplus != nil {
			return s.surgeBrokersToRemove(ctx, *surplus, mayWait)
		}
		return done(SurgeBrokers{})
	})
}

// findSurplus finds a workload of the cluster to which the owner has added brokers, or returns nil.
func (a *Activities) findSurplus(objects inventory.Objects, owner Owner, cluster model.ClusterRef) *workload.Surplus {
	for _, kind := range inventory.OfType[workload.Scaler](a.Kube.Kinds()) {
		if surplus := kind.FindSurplus(objects, a.workloadAccess(owner), cluster); surplus != nil {
			return surplus
		}
	}
	return nil
}

func (s session) surgeBrokersToRemove(ctx context.Context, surplus workload.Surplus, mayWait bool) (pollResult[SurgeBrokers], error) {
	surge := SurgeBrokers{Pool: surplus.Pool, PoolKind: surplus.PoolKind, KeepReason: surplus.KeepReason}
	if surplus.KeepReason != "" {
		return done(surge)
	}
	snapshot, found, err := s.observe(ctx, surplus.Pods...)
	if err != nil {
		return failed[SurgeBrokers](err)
	}
	removal := plan.DecideSurgeRemoval(snapshot, found, surplus, mayWait)
	switch {
	case removal.WaitingFor != "":
		return waitFor[SurgeBrokers](s.a.expecting(surplus.Subject, "%s", removal.WaitingFor))
	case len(removal.HealthBlockers) > 0:
		return waitFor[SurgeBrokers](s.a.awaitingRecovery(removal.HealthBlockers))
	}
	surge.Members, surge.Bytes, surge.KeepReason = removal.Members, map[string]upgrade.Bytes{}, removal.KeepReason
	for _, member := range surge.Members {
		if _, bytes := found.State.Load(member.ID); !member.Unregistered {
			surge.Bytes[member.Pod] = upgrade.Bytes(bytes)
		}
	}
	return done(surge)
}

// ScaleDown takes the last pod off a StatefulSet, or any pod out of a pool, once its broker is proven empty.
func (a *Activities) ScaleDown(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	proofs, started, rehearsal := PodProofs{}, a.Clock.Now(), rehearser{a: a, call: call}
	return proofs.attach(pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Verdict], error) {
		scaler := a.scalerOf(member.Workload())
		requested, wait, err := scaler.CheckRemove(ctx, a.workloadAccess(call.Owner), member)
		if err != nil || requested {
			return pollResult[Verdict]{done: true}, err
		}
		if err := a.requireOpenGate(ctx, call.Gate); err != nil || !wait.Done() {
			return pollResult[Verdict]{waitReason: a.awaitingWorkload(member.String(), wait)}, err
		}
		if rehearsalBlockers, err := rehearsal.blockers(ctx); err != nil {
			return failed[Verdict](err)
		} else if len(rehearsalBlockers) > 0 {
			return waitFor[Verdict](a.blockedBy(rehearsalBlockers...))
		}
		// Only a running broker can lift its cordon, which would otherwise await the next broker with its id. One that stays down goes with it.
		if member.HasID() {
			if reason, waiting, err := s.uncordonBrokers(ctx, member.ID); err != nil || waiting && a.Clock.Since(started) < a.StallAfter {
				return pollResult[Verdict]{waitReason: reason}, err
			}
		}
		c := s.memberCase(call, member)
		if c.Snapshot.Objects, err = a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace}); err != nil {
			return failed[Verdict](err)
		}
		if objection, err := safety.MayScaleDown.Run(ctx, c); err != nil || objection != nil {
			return a.objectionResult(member.String(), objection, err)
		}
		if c.Snapshot.ScaleDownErases(member) {
			proofs[member.String()] = a.newProof("the disk of "+member.String(), c.Proof.Evidence)
		}
		wait, err = scaler.RemoveMember(ctx, a.workloadAccess(call.Owner), member)
		return pollResult[Verdict]{done: wait.Done(), waitReason: a.awaitingWorkload(member.String(), wait)}, err
	}))
}

// awaitRemoval returns nil once the workload has dropped the member. An operator never will if the broker has received a replica meanwhile.
func (s session) awaitRemoval(ctx context.Context, owner Owner, objects inventory.Objects, member model.Member) (*pollResult[Verdict], error) {
	own := s.a.scalerOf(member.Workload())
	wait, err := own.AwaitRemove(objects, owner, member)
	switch {
	case err != nil || wait.Done() && !own.MayReturn(objects, member):
		return nil, err
	case wait.Done():
		return &pollResult[Verdict]{done: true, value: Verdict{Refusal: "pod " + member.Pod + " is in its pool again"}}, nil
	}
	proof, err := safety.ProveDisk(ctx, s, member)
	return &pollResult[Verdict]{done: !proof.Empty, value: Verdict{Refusal: proof.Evidence}, waitReason: s.a.awaitingWorkload(member.String(), wait)}, err
}

// UndoScaleDown brings back a broker that was scaled away and still has its claims, and those before it.
// It first voids any deletion of the claims that is still on its way.
func (a *Activities) UndoScaleDown(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, member.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if _, err := a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod()); err != nil {
			return doneUnless(err)
		}
		wait, err := a.scalerOf(member.Workload()).RestoreMember(ctx, a.workloadAccess(call.Owner), member)
		return a.workloadResult(member.Cluster, wait, err)
	})
}

// SurgeEnd is a cluster's pool, or without one its StatefulSet.
type SurgeEnd struct {
	Cluster  model.ClusterRef `json:"cluster"`
	Pool     string           `json:"pool,omitempty"`
	PoolKind string           `json:"poolKind,omitempty"`
}

// EndSurge removes the upgrade's mark. Surge brokers that must stay then count as the cluster's own.
func (a *Activities) EndSurge(ctx context.Context, call Call, in SurgeEnd) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		wait, err := a.scalerOf(model.NameWorkload(in.Cluster, "", in.Pool, in.PoolKind)).Release(ctx, a.workloadAccess(call.Owner), in.Cluster, in.Pool)
		return a.workloadResult(in.Cluster, wait, err)
	})
}
