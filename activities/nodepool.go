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
	"github.com/decant/decant/internal/workload/strimzi"
)

// The steps that only a Strimzi KafkaNodePool has, in which a new broker takes an old one's place for good.

// markedPool finds a pool of the cluster that bears the owner's mark, or returns nil.
func markedPool(objects inventory.Objects, owner Owner, cluster model.ClusterRef) (*inventory.NodePool, inventory.PoolChange) {
	for i := range objects.NodePools {
		if mark, ours := kube.PoolChangeOf(owner, &objects.NodePools[i]); ours && mark.Cluster == cluster.String() {
			return &objects.NodePools[i], mark
		}
	}
	return nil, inventory.PoolChange{}
}

// AddSuccessors asks a pool for the brokers that take the leaving ones' places.
func (a *Activities) AddSuccessors(ctx context.Context, call Call, in model.Successors) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, in.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		if err := a.requireOpenGate(ctx, call.Gate); err != nil {
			return doneUnless(err)
		}
		wait, err := strimzi.New(a.access(ctx, call, in.Cluster), in.Pool).AddSuccessors(ctx, in)
		return a.onceOver(in.Cluster, wait, err)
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
		pods, wait, err := strimzi.New(a.access(ctx, call, in.Cluster), in.Pool).PodsOf(ctx, ids)
		if err != nil || !wait.Over() {
			return a.onceOver(in.Cluster, wait, err)
		}
		snapshot, found, err := s.observe(ctx, pods...)
		if err != nil {
			return doneUnless(err)
		}
		for i, pod := range pods {
			// One that an earlier try added is among the peers.
			peers := slices.DeleteFunc(slices.Clone(in.Peers), func(peer model.Peer) bool { return peer.Pod == pod })
			arrival := membership.JoinStatusOf(snapshot, found, pod, peers)
			if by, waiting := a.awaitArrival(namespace+"/"+pod, arrival); waiting {
				return waitFor[Nothing](by)
			}
			if arrival.ID != ids[i] {
				return doneUnless(&kube.InterferenceError{Subject: namespace + "/" + pod, Change: fmt.Sprintf("it came up as broker %d", arrival.ID), Fix: "Find out whose data is on its volumes, then abort."})
			}
		}
		if blockers := health.ClusterBlockers(snapshot, found); len(blockers) > 0 {
			return waitFor[Nothing](a.recovering(blockers))
		}
		if id, how := plan.Misplaced(in.Successors, found.State); how != "" {
			return doneUnless(&kube.InterferenceError{
				Subject: namespace + "/" + pods[slices.Index(ids, id)], Change: how,
				Fix: "Abort, which removes it. Start again once the old broker's rack has a free node that the scheduler will choose.",
			})
		}
		return done(Nothing{})
	})
}

// pinSurplus is FindSurgeBrokers for a pool.
func (s session) pinSurplus(ctx context.Context, pool *inventory.NodePool, mark inventory.PoolChange, patient bool) (pollResult[SurgeBrokers], error) {
	if wrong := pool.CompareWith(mark).Wrong; wrong != "" {
		return done(SurgeBrokers{Pool: pool.Name, Keep: fmt.Sprintf("%s is not as Decant left it: %s", pool, wrong)})
	}
	snapshot, found, err := s.observe(ctx, pool.PodNames(mark.Surplus())...)
	if err != nil {
		return failed[SurgeBrokers](err)
	}
	dismissal := plan.DecidePoolSurgeRemoval(snapshot, found, pool, mark, patient)
	verdict, err := s.a.surgeBrokersToRemove(inventory.NameOf(pool), found.State, dismissal)
	verdict.value.Pool = pool.Name
	return verdict, err
}

// RestorePoolMembers brings back the brokers that an interrupted upgrade had taken out of their pools, short of deleting a claim of theirs.
func (a *Activities) RestorePoolMembers(ctx context.Context, call Call, cluster model.ClusterRef) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		if err != nil {
			return doneUnless(err)
		}
		for i := range objects.NodePools {
			pool := &objects.NodePools[i]
			if mark, ours := kube.PoolChangeOf(call.Owner, pool); ours && mark.Cluster == cluster.String() {
				if pending, err := a.reinstateIn(ctx, call.Owner, objects, cluster, pool, mark); err != nil || pending != "" {
					return a.onceOver(cluster, workload.Wait{Pending: pending}, err)
				}
			}
		}
		// A broker that was absent when the cleanup began has no anchor in the call, and a drain's cordon may keep its pod out.
		var localPods []model.NodeLocalPod
		for i := range objects.Nodes {
			if node := &objects.Nodes[i]; call.Owner.Holds(node) {
				localPods = append(localPods, objects.NodeLocalPodsOn(node)...)
			}
		}
		return doneUnless(a.keepScheduled(ctx, call.Owner, localPods, kube.StageWorking, kube.StageDone))
	})
}

func (a *Activities) reinstateIn(ctx context.Context, owner Owner, objects inventory.Objects, cluster model.ClusterRef, pool *inventory.NodePool, mark inventory.PoolChange) (pending string, err error) {
	standing := pool.CompareWith(mark)
	if standing.Wrong != "" {
		return "", nil // the pool is left to whoever changed it, with a note
	}
	for _, member := range plan.RemovedFromPool(objects, cluster, pool, mark) {
		spared, err := a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod())
		if err != nil {
			return "", err
		}
		if spared {
			return a.Kube.ReturnToPool(ctx, owner, pool.Namespace, pool.Name, member.Position)
		}
	}
	// The cluster's health covers only the pods that exist, and the hand-back relies on it.
	for _, old := range slices.Sorted(maps.Keys(mark.Successors)) {
		if pod := objects.Pod(pool.Namespace, pool.PodName(old)); mark.Has(old) && (pod == nil || pod.DeletionTimestamp != nil) {
			return fmt.Sprintf("pod %s to be created", pool.PodName(old)), nil
		}
	}
	return standing.Pending, nil
}
