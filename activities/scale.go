package activities

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// PrepareSurge creates what the surge brokers need before they can start: their addresses, their Services, and a
// temporary workload if they need one.
func (a *Activities) PrepareSurge(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return a.growWorkload(ctx, call, in.Cluster, func(ctx context.Context) (workload.Wait, error) {
		return a.scalerOf(in.Workload()).PrepareSurge(ctx, a.workloadAccess(call.Owner), in)
	})
}

// ScaleUp adds surge brokers.
func (a *Activities) ScaleUp(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return a.growWorkload(ctx, call, in.Cluster, func(ctx context.Context) (workload.Wait, error) {
		return a.scalerOf(in.Workload()).AddSurgeBrokers(ctx, a.workloadAccess(call.Owner), in)
	})
}

// FenceScaleUp runs after a ScaleUp was cancelled. It makes sure that any write of that ScaleUp which is still in
// flight has no effect.
func (a *Activities) FenceScaleUp(ctx context.Context, call Call, in model.Surge) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, in.Cluster, func(ctx context.Context) error {
		return a.scalerOf(in.Workload()).FenceAddSurgeBrokers(ctx, a.workloadAccess(call.Owner), in)
	})
}

// SurgeJoin is the surge brokers that have been requested and are expected to join.
type SurgeJoin struct {
	model.Surge
	// Peers are the existing brokers. A new pod must not have the id or the disk of any of them.
	Peers []model.Peer `json:"peers,omitempty"`
}

// AwaitSurge waits until the surge brokers have joined their cluster, and the cluster is healthy. It returns the names
// of their nodes.
func (a *Activities) AwaitSurge(ctx context.Context, call Call, in SurgeJoin) (Outcome[[]string], error) {
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) ([]string, error) {
		pods, wait, err := a.scalerOf(in.Workload()).AddedPods(ctx, a.workloadAccess(call.Owner), in.Surge)
		if err != nil || !wait.Done() {
			return nil, a.requireWorkloadDone(in.Cluster, wait, err)
		}
		var nodes []string
		snapshot, discovered, err := s.observe(ctx, pods...)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			if reason, waiting := a.awaitingJoin(in.Cluster.Namespace+"/"+pod, membership.JoinStatusOf(snapshot, discovered, pod, in.Peers)); waiting {
				return nil, reason
			}
			nodes = append(nodes, snapshot.Pod(in.Cluster.Namespace, pod).Spec.NodeName)
		}
		if blockers := health.ClusterBlockers(snapshot, discovered); len(blockers) > 0 {
			return nil, a.awaitingRecovery(blockers)
		}
		return nodes, nil
	})
}

// SurgeBrokers are the surge brokers of one workload that can be removed, starting with the highest ordinal.
type SurgeBrokers struct {
	Members []model.Member `json:"members,omitempty"`
	// Bytes is the size of each broker's data, by the name of its pod. Only `decant report` reads it.
	Bytes map[string]upgrade.Bytes `json:"bytes,omitempty"`
	// KeepReason is set if a surge broker cannot be removed, and so is missing from Members. It says why.
	KeepReason string `json:"keep,omitempty"` // stored histories use this JSON name
	// Pool names the operator's pool of brokers, such as a KafkaNodePool, or is empty for a StatefulSet. Decant's
	// annotations must be removed from that pool even if Members is empty.
	Pool     string `json:"pool,omitempty"`
	PoolKind string `json:"poolKind,omitempty"`
}

// FindSurgeBrokers returns the upgrade's surge brokers in a cluster, with their identities. It first lifts the Kafka
// cordons that Decant has set in the cluster, and unregisters any broker whose removal lacks only that step.
func (a *Activities) FindSurgeBrokers(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[SurgeBrokers], error) {
	started := a.Clock.Now()
	return pollCluster(ctx, a, call, cluster, func(ctx context.Context, s session) (SurgeBrokers, error) {
		// Lift the Kafka cordons. An earlier try may have begun to decommission a surge broker that now has to stay.
		mayWait := a.Clock.Since(started) < a.StallAfter
		if readiness, err := s.Uncordon(ctx, s.lock); err != nil || readiness.Pending != "" && mayWait {
			return SurgeBrokers{}, a.requireReady(s.ref, readiness, err)
		}
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		if err != nil {
			return SurgeBrokers{}, err
		}
		for _, surplus := range s.surpluses(objects) {
			if surge, err := s.surgeBrokersToRemove(ctx, surplus, mayWait); err != nil || len(surge.Members) > 0 || !surplus.IsScaledBack() {
				return surge, err
			}
		}
		return SurgeBrokers{}, nil
	})
}

// surpluses returns a Surplus for each of the cluster's workloads to which the upgrade has added brokers.
func (s session) surpluses(objects inventory.Objects) (all []workload.Surplus) {
	for _, kind := range inventory.OfType[workload.Scaler](s.a.Kube.Kinds()) {
		all = append(all, kind.FindSurplus(objects, s.a.workloadAccess(s.owner), s.ref)...)
	}
	return all
}

func (s session) surgeBrokersToRemove(ctx context.Context, surplus workload.Surplus, mayWait bool) (SurgeBrokers, error) {
	surge := SurgeBrokers{Pool: surplus.Pool, PoolKind: surplus.PoolKind, KeepReason: surplus.KeepReason}
	if surplus.KeepReason != "" {
		return surge, nil
	}
	snapshot, discovered, err := s.observe(ctx, surplus.Pods...)
	if err != nil {
		return SurgeBrokers{}, err
	}
	for _, id := range plan.RemovedButRegistered(snapshot, discovered, surplus) {
		if err := s.Unregister(ctx, id); err != nil {
			return SurgeBrokers{}, err
		}
	}
	removal := plan.DecideSurgeRemoval(snapshot, discovered, surplus, mayWait)
	switch {
	case removal.WaitingFor != "":
		return SurgeBrokers{}, s.a.expecting(surplus.Subject, "%s", removal.WaitingFor)
	case len(removal.HealthBlockers) > 0:
		return SurgeBrokers{}, s.a.awaitingRecovery(removal.HealthBlockers)
	}
	surge.Members, surge.Bytes, surge.KeepReason = removal.Members, map[string]upgrade.Bytes{}, removal.KeepReason
	for _, member := range surge.Members {
		if _, bytes := discovered.State.Load(member.ID); !member.IDUnknown {
			surge.Bytes[member.Pod] = upgrade.Bytes(bytes)
		}
	}
	return surge, nil
}

// ScaleDown removes a broker's pod from its workload, once the broker is proven empty. In a StatefulSet that must be
// the last pod. In an operator's pool, such as a KafkaNodePool, it can be any pod.
func (a *Activities) ScaleDown(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	proofs, started, rehearsal := PodProofs{}, a.Clock.Now(), rehearser{a: a, call: call}
	return proofs.addToOutcome(pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Verdict, error) {
		scaler := a.scalerOf(member.Workload())
		alreadyRequested, wait, err := scaler.CheckBeforeRemoval(ctx, a.workloadAccess(call.Owner), member)
		if err != nil || alreadyRequested {
			return Verdict{}, err
		}
		if err := a.requireOpenGate(ctx, call.Gate); err != nil || !wait.Done() {
			return Verdict{}, a.requireWorkloadDone(member, wait, err)
		}
		if err := a.requireNoBlockers(rehearsal.blockers(ctx)); err != nil {
			return Verdict{}, err
		}
		// Lift the broker's Kafka cordon, which would otherwise apply to the next broker with this id. Only a running
		// broker can be uncordoned, so a broker that stays down for StallAfter is removed with its cordon.
		if member.HasID() {
			if readiness, err := s.Uncordon(ctx, s.lock, member.ID); err != nil || readiness.Pending != "" && a.Clock.Since(started) < a.StallAfter {
				return Verdict{}, a.requireReady(s.ref, readiness, err)
			}
		}
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return Verdict{}, err
		}
		input := s.newCheckInput(call, member, objects)
		if objection, err := safety.MayScaleDown.Run(ctx, input); err != nil || objection != nil {
			return a.objectionAsVerdict(member.String(), objection, err)
		}
		if input.Snapshot.ScaleDownErases(member) {
			proofs[member.String()] = a.newProof("the disk of "+member.String(), input.Proof.Evidence)
		}
		wait, err = scaler.RemoveMember(ctx, a.workloadAccess(call.Owner), member)
		return Verdict{}, a.requireWorkloadDone(member, wait, err)
	}))
}

// UndoScaleDown brings back a broker that was scaled down and still has its PVCs. In a StatefulSet, that also brings
// back the brokers with lower ordinals. It first makes any deletion of the broker's PVCs that is still in flight fail.
func (a *Activities) UndoScaleDown(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, member.Cluster, func(ctx context.Context) error {
		if _, err := a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod()); err != nil {
			return err
		}
		wait, err := a.scalerOf(member.Workload()).RestoreMember(ctx, a.workloadAccess(call.Owner), member)
		return a.requireWorkloadDone(member.Cluster, wait, err)
	})
}

// SurgeEnd names the workload that had a surge: an operator's pool, or the cluster's StatefulSet if Pool is empty.
type SurgeEnd struct {
	Cluster  model.ClusterRef `json:"cluster"`
	Pool     string           `json:"pool,omitempty"`
	PoolKind string           `json:"poolKind,omitempty"`
}

// EndSurge removes the upgrade's annotations from the workload. A surge broker that stays becomes a regular broker.
func (a *Activities) EndSurge(ctx context.Context, call Call, in SurgeEnd) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		wait, err := a.scalerOf(model.NameWorkload(in.Cluster, "", in.Pool, in.PoolKind)).Release(ctx, a.workloadAccess(call.Owner), in.Cluster, in.Pool)
		return Nothing{}, a.requireWorkloadDone(in.Cluster, wait, err)
	})
}

// AddSuccessors asks an operator's pool for new brokers that permanently take over from the leaving brokers.
func (a *Activities) AddSuccessors(ctx context.Context, call Call, in model.Successors) (Outcome[Nothing], error) {
	return a.growWorkload(ctx, call, in.Cluster, func(ctx context.Context) (workload.Wait, error) {
		return workload.KindOf[workload.SuccessorScaler](a.Kube.Kinds(), in.Workload()).AddSuccessors(ctx, a.workloadAccess(call.Owner), in)
	})
}

// SuccessorJoin is the successors that have been requested and are expected to join.
type SuccessorJoin struct {
	model.Successors
	// Peers are the existing brokers. A new pod must not have the id or the disk of any of them.
	Peers []model.Peer `json:"peers,omitempty"`
}

// AwaitSuccessors waits until the operator's pool has exactly the requested ids, and each successor has joined with its
// id, in the rack of the broker that it takes over from.
func (a *Activities) AwaitSuccessors(ctx context.Context, call Call, in SuccessorJoin) (Outcome[Nothing], error) {
	namespace, ids := in.Cluster.Namespace, slices.Sorted(maps.Values(in.NewIDs))
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		added := model.Surge{Cluster: in.Cluster, Pool: in.Pool, PoolKind: in.PoolKind, IDs: ids}
		pods, wait, err := a.scalerOf(in.Workload()).AddedPods(ctx, a.workloadAccess(call.Owner), added)
		if err != nil || !wait.Done() {
			return Nothing{}, a.requireWorkloadDone(in.Cluster, wait, err)
		}
		snapshot, discovered, err := s.observe(ctx, pods...)
		if err != nil {
			return Nothing{}, err
		}
		for i, pod := range pods {
			// A successor that an earlier try added is itself among the peers.
			peers := lists.Filter(in.Peers, func(peer model.Peer) bool { return peer.Pod != pod })
			status := membership.JoinStatusOf(snapshot, discovered, pod, peers)
			if reason, waiting := a.awaitingJoin(namespace+"/"+pod, status); waiting {
				return Nothing{}, reason
			}
			if status.ID != ids[i] {
				return Nothing{}, &kube.InterferenceError{
					Subject: namespace + "/" + pod, Change: fmt.Sprintf("this pod came up as broker %d instead of broker %d", status.ID, ids[i]),
					Fix: "Find out whose data is on the pod's volumes, then abort.",
				}
			}
		}
		if blockers := health.ClusterBlockers(snapshot, discovered); len(blockers) > 0 {
			return Nothing{}, a.awaitingRecovery(blockers)
		}
		if id, problem := plan.SuccessorInWrongRack(in.Successors, discovered.State); problem != "" {
			return Nothing{}, &kube.InterferenceError{
				Subject: namespace + "/" + pods[slices.Index(ids, id)], Change: problem,
				Fix: "Abort, which removes the new broker. Start again once the old broker's rack has a free node that the scheduler will choose.",
			}
		}
		return Nothing{}, nil
	})
}

// RestorePoolMembers brings back each broker that an interrupted upgrade had removed from an operator's pool, unless
// one of that broker's PVCs has been deleted.
func (a *Activities) RestorePoolMembers(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, cluster, func(ctx context.Context) error {
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		if err != nil {
			return err
		}
		for _, kind := range inventory.OfType[workload.SuccessorScaler](objects.Kinds.All()) {
			if wait, err := kind.RestoreRemoved(ctx, a.workloadAccess(call.Owner), objects, cluster); err != nil || !wait.Done() {
				return a.requireWorkloadDone(cluster, wait, err)
			}
		}
		// Let the restored brokers' pods back onto nodes that are still cordoned. call.KeepScheduled does not cover
		// them, because they had no pods when the cleanup began.
		var localPods []model.NodeLocalPod
		for i := range objects.Nodes {
			if node := &objects.Nodes[i]; call.Owner.HasLocked(node) {
				localPods = append(localPods, objects.NodeLocalPodsOn(node)...)
			}
		}
		return a.keepScheduled(ctx, call.Owner, localPods, kube.StageWorking, kube.StageDone)
	})
}

// growWorkload is like pollUnderLock, but for a step that adds brokers, or adds objects that new brokers need. It calls
// grow only while call.Gate is open.
func (a *Activities) growWorkload(
	ctx context.Context, call Call, cluster model.ClusterRef, grow func(context.Context) (workload.Wait, error),
) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, cluster, func(ctx context.Context) error {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return err
		}
		wait, err := grow(ctx)
		return a.requireWorkloadDone(cluster, wait, err)
	})
}

// requireWorkloadDone returns err if it is set. Otherwise it returns a wait while the workload has not finished a
// requested change, and nil once it has.
func (a *Activities) requireWorkloadDone(subject fmt.Stringer, wait workload.Wait, err error) error {
	if err := a.requireNoBlockers(wait.Blockers, err); err != nil || wait.Done() {
		return err
	}
	reason := a.expecting(subject.String(), "%s", wait.Pending)
	reason.blockers[0].Fix = cmp.Or(wait.Fix, reason.blockers[0].Fix)
	return reason
}
