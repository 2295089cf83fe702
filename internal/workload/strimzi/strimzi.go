// Package strimzi adds and removes members through a KafkaNodePool. Decant only asks: the operator acts in its own time, and may refuse.
package strimzi

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// Pool is one KafkaNodePool.
type Pool struct {
	workload.Access
	namespace, name string
}

// New returns the named KafkaNodePool of the cluster's namespace.
func New(access workload.Access, name string) Pool {
	return Pool{Access: access, namespace: access.Cluster.Namespace, name: name}
}

func waitFor(pending string, err error) (workload.Wait, error) {
	return workload.Wait{Pending: pending}, err
}

func (p Pool) read(ctx context.Context) (inventory.Objects, error) {
	return p.Kube.Read(ctx, kube.Scope{Namespace: p.namespace})
}

// PrepareMembers creates the temporary pool, with no replicas. The operator gives each broker its addresses.
func (p Pool) PrepareMembers(ctx context.Context, surge model.Surge) (workload.Wait, error) {
	return workload.Wait{}, p.Kube.AddBrokerPool(ctx, p.Owner, p.Cluster, p.name, surge.CopyOf)
}

// AddMembers asks for the surge's node ids.
func (p Pool) AddMembers(ctx context.Context, surge model.Surge) (workload.Wait, error) {
	return p.resize(ctx, func() (string, error) { return p.Kube.AddSurgeToPool(ctx, p.Owner, surge) })
}

// AddSuccessors asks for the brokers that take the leaving ones' places for good.
func (p Pool) AddSuccessors(ctx context.Context, succession model.Successors) (workload.Wait, error) {
	return p.resize(ctx, func() (string, error) { return p.Kube.AddSuccessors(ctx, p.Owner, succession) })
}

func (p Pool) resize(ctx context.Context, change func() (pending string, err error)) (workload.Wait, error) {
	objects, err := p.read(ctx)
	if err != nil {
		return workload.Wait{}, err
	}
	if blockers := plan.MayResize(objects, p.namespace, p.name); len(blockers) > 0 {
		return workload.Wait{Blockers: blockers}, nil
	}
	return waitFor(change())
}

// FenceAddMembers changes the pool's resource version, which is that request's precondition.
func (p Pool) FenceAddMembers(ctx context.Context) error {
	return p.Kube.PromptOperator(ctx, p.namespace, p.name)
}

// AddedPods waits until the pool has exactly the node ids that were asked for.
func (p Pool) AddedPods(ctx context.Context, surge model.Surge) ([]string, workload.Wait, error) {
	return p.PodsOf(ctx, surge.IDs)
}

// PodsOf is AddedPods for any node ids.
func (p Pool) PodsOf(ctx context.Context, ids []int32) ([]string, workload.Wait, error) {
	objects, err := p.read(ctx)
	if err != nil {
		return nil, workload.Wait{}, err
	}
	wait, err := p.awaitOperator(objects)
	if err != nil {
		return nil, wait, err
	}
	return objects.NodePool(p.namespace, p.name).PodNames(ids), wait, nil
}

// awaitOperator says what the operator has yet to do to the pool, and fails if the pool is not as it was asked to be.
func (p Pool) awaitOperator(objects inventory.Objects) (workload.Wait, error) {
	pool := objects.NodePool(p.namespace, p.name)
	if pool == nil {
		return workload.Wait{}, &kube.InterferenceError{Subject: p.namespace + "/" + p.name, Change: "this KafkaNodePool is gone", Fix: "Put it back, or abort."}
	}
	mark, _ := kube.PoolChangeOf(p.Owner, pool)
	standing := pool.CompareWith(mark)
	if standing.Wrong != "" {
		return workload.Wait{}, kube.PoolInterference(pool, standing)
	}
	return waitFor(standing.Pending, nil)
}

// CheckRemove reads the pool's annotations, and those of its Kafka.
func (p Pool) CheckRemove(ctx context.Context, member model.Member) (bool, workload.Wait, error) {
	objects, err := p.read(ctx)
	if err != nil {
		return false, workload.Wait{}, err
	}
	if pool := objects.NodePool(p.namespace, p.name); pool != nil {
		if mark, _ := kube.PoolChangeOf(p.Owner, pool); slices.Contains(mark.Departed(), member.Position) {
			return true, workload.Wait{}, nil
		}
	}
	return false, workload.Wait{Blockers: plan.MayResize(objects, p.namespace, p.name)}, nil
}

// RemoveMember can take out any node id.
func (p Pool) RemoveMember(ctx context.Context, member model.Member) (workload.Wait, error) {
	return waitFor(p.Kube.RemoveFromPool(ctx, p.Owner, p.namespace, p.name, member.Position))
}

// AwaitRemove never ends if the broker has received a replica meanwhile, since the operator then refuses.
func (p Pool) AwaitRemove(objects inventory.Objects, _ model.Member) (workload.Wait, error) {
	return p.awaitOperator(objects)
}

// MayReturn is true until the pool's status has dropped the member's node id.
func (Pool) MayReturn(objects inventory.Objects, member model.Member) bool {
	return !objects.OutOfPool(member)
}

// RestoreMember asks for the member's node id again.
func (p Pool) RestoreMember(ctx context.Context, member model.Member) (workload.Wait, error) {
	objects, err := p.read(ctx)
	if err != nil || plan.PastPointOfNoReturn(objects, member) {
		return workload.Wait{}, err
	}
	return waitFor(p.Kube.ReturnToPool(ctx, p.Owner, p.namespace, p.name, member.Position))
}

// CheckDiskDeletion blocks while the operator would not reconcile the cluster.
func (Pool) CheckDiskDeletion(objects inventory.Objects, member model.Member) []upgrade.Blocker {
	return plan.MayRebuild(objects, member)
}

// AfterDiskDeleted has the cluster reconciled. Strimzi creates PVCs only then, and no change to a pod or a PVC makes it do that.
func (p Pool) AfterDiskDeleted(ctx context.Context) error {
	return p.Kube.PromptOperator(ctx, p.namespace, p.name)
}

// NeedsNewPod is false, since the operator creates PVCs for the pods that it has.
func (Pool) NeedsNewPod(inventory.Objects, model.Member, *corev1.Pod) bool { return false }
