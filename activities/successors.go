package activities

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/workload"
)

// The steps that only a workload.Replacer has, in which a new broker takes an old one's place for good.

// AddSuccessors asks a pool for the brokers that take the leaving ones' places.
func (a *Activities) AddSuccessors(ctx context.Context, call Call, in model.Successors) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		wait, err := workload.KindOf[workload.Replacer](a.Kube.Kinds(), in.Workload()).AddSuccessors(ctx, a.workloadAccess(call.Owner), in)
		return a.workloadResult(in.Cluster, wait, err)
	})
}

// SuccessorJoin is a succession that has been asked for.
type SuccessorJoin struct {
	model.Successors
	// Peers are the brokers that the new ones must not turn out to be.
	Peers []model.Peer `json:"peers,omitempty"`
}

// AwaitSuccessors waits until the pool has exactly the ids that were asked for, and the new brokers have joined under them, each in its predecessor's rack.
func (a *Activities) AwaitSuccessors(ctx context.Context, call Call, in SuccessorJoin) (Outcome[Nothing], error) {
	namespace, ids := in.Cluster.Namespace, slices.Sorted(maps.Values(in.NewIDs))
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (pollResult[Nothing], error) {
		pods, wait, err := a.scalerOf(in.Workload()).AddedPods(ctx, a.workloadAccess(call.Owner), model.Surge{Cluster: in.Cluster, Pool: in.Pool, PoolKind: in.PoolKind, IDs: ids})
		if err != nil || !wait.Done() {
			return a.workloadResult(in.Cluster, wait, err)
		}
		snapshot, found, err := s.observe(ctx, pods...)
		if err != nil {
			return doneUnless(err)
		}
		for i, pod := range pods {
			// One that an earlier try added is among the peers.
			peers := slices.DeleteFunc(slices.Clone(in.Peers), func(peer model.Peer) bool { return peer.Pod == pod })
			status := membership.JoinStatusOf(snapshot, found, pod, peers)
			if reason, waiting := a.awaitingJoin(namespace+"/"+pod, status); waiting {
				return waitFor[Nothing](reason)
			}
			if status.ID != ids[i] {
				return doneUnless(&kube.InterferenceError{Subject: namespace + "/" + pod, Change: fmt.Sprintf("it came up as broker %d", status.ID), Fix: "Find out whose data is on its volumes, then abort."})
			}
		}
		if blockers := health.ClusterBlockers(snapshot, found); len(blockers) > 0 {
			return waitFor[Nothing](a.awaitingRecovery(blockers))
		}
		if id, how := plan.SuccessorInWrongRack(in.Successors, found.State); how != "" {
			return doneUnless(&kube.InterferenceError{
				Subject: namespace + "/" + pods[slices.Index(ids, id)], Change: how,
				Fix: "Abort, which removes it. Start again once the old broker's rack has a free node that the scheduler will choose.",
			})
		}
		return done(Nothing{})
	})
}

// RestorePoolMembers brings back the brokers that an interrupted upgrade had taken out of their pools, short of deleting a claim of theirs.
func (a *Activities) RestorePoolMembers(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		if err != nil {
			return doneUnless(err)
		}
		for _, kind := range inventory.OfType[workload.Replacer](objects.Kinds.All()) {
			if wait, err := kind.RestoreRemoved(ctx, a.workloadAccess(call.Owner), objects, cluster); err != nil || !wait.Done() {
				return a.workloadResult(cluster, wait, err)
			}
		}
		// A broker that was absent when the cleanup began has no anchor in the call, and a drain's cordon may keep its pod out.
		var localPods []model.NodeLocalPod
		for i := range objects.Nodes {
			if node := &objects.Nodes[i]; call.Owner.HasLocked(node) {
				localPods = append(localPods, objects.NodeLocalPodsOn(node)...)
			}
		}
		return doneUnless(a.keepScheduled(ctx, call.Owner, localPods, kube.StageWorking, kube.StageDone))
	})
}
