package activities

import (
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
	"github.com/decant/decant/internal/workload"
)

// This file has the steps for a workload.SuccessorScaler, in which a new broker permanently replaces an old broker.

// AddSuccessors asks a pool for the brokers that replace the leaving brokers.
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

// AwaitSuccessors waits until the pool has exactly the requested ids, and each new broker has joined with its id, in
// the rack of the broker that it replaces.
func (a *Activities) AwaitSuccessors(ctx context.Context, call Call, in SuccessorJoin) (Outcome[Nothing], error) {
	namespace, ids := in.Cluster.Namespace, slices.Sorted(maps.Values(in.NewIDs))
	return pollCluster(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (Nothing, error) {
		added := model.Surge{Cluster: in.Cluster, Pool: in.Pool, PoolKind: in.PoolKind, IDs: ids}
		pods, wait, err := a.scalerOf(in.Workload()).AddedPods(ctx, a.workloadAccess(call.Owner), added)
		if err != nil || !wait.Done() {
			return Nothing{}, a.requireWorkloadDone(in.Cluster, wait, err)
		}
		snapshot, found, err := s.observe(ctx, pods...)
		if err != nil {
			return Nothing{}, err
		}
		for i, pod := range pods {
			// A successor that an earlier try added is itself among the peers.
			peers := lists.Filter(in.Peers, func(peer model.Peer) bool { return peer.Pod != pod })
			status := membership.JoinStatusOf(snapshot, found, pod, peers)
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
		if blockers := health.ClusterBlockers(snapshot, found); len(blockers) > 0 {
			return Nothing{}, a.awaitingRecovery(blockers)
		}
		if id, how := plan.SuccessorInWrongRack(in.Successors, found.State); how != "" {
			return Nothing{}, &kube.InterferenceError{
				Subject: namespace + "/" + pods[slices.Index(ids, id)], Change: how,
				Fix: "Abort, which removes the new broker. Start again once the old broker's rack has a free node that the scheduler will choose.",
			}
		}
		return Nothing{}, nil
	})
}

// RestorePoolMembers brings back the brokers that an interrupted upgrade had removed from their pools, unless one of
// their PVCs has been deleted.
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
		// A broker that had no pod when the cleanup began is not in call.KeepScheduled, and a drain's cordon may keep
		// its new pod out.
		var localPods []model.NodeLocalPod
		for i := range objects.Nodes {
			if node := &objects.Nodes[i]; call.Owner.HasLocked(node) {
				localPods = append(localPods, objects.NodeLocalPodsOn(node)...)
			}
		}
		return a.keepScheduled(ctx, call.Owner, localPods, kube.StageWorking, kube.StageDone)
	})
}
