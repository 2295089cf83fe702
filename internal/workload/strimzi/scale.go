package strimzi

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/workload"
)

// reconcileAnnotation is set briefly on a KafkaNodePool, to trigger a reconciliation of its cluster.
const reconcileAnnotation = "decant/prompt"

// poolEdit alters the annotations and replicas of a KafkaNodePool, which this file calls a pool. If it has to wait for
// the operator, it alters nothing and returns what is pending.
type poolEdit func(*NodePool, poolChange) (pending string, _ error)

// editPool applies edit to a pool, and writes the annotations and the replicas in one conditional patch.
func editPool(ctx context.Context, a workload.Access, name model.WorkloadName, edit poolEdit) (wait workload.Wait, err error) {
	err = nodePools.Edit(ctx, a.Kube.Custom(), name.Namespace, name.Name, func(pool *NodePool) (spec map[string]any, err error) {
		replicas := pool.Spec.Replicas
		change, _ := changeOf(a.Owner, pool)
		wait.Pending, err = edit(pool, change)
		if pool.Spec.Replicas != replicas {
			spec = map[string]any{"replicas": pool.Spec.Replicas}
		}
		return spec, err
	})
	return wait, err
}

// editPoolIfResizable calls editPool, unless checkResize returns blockers.
func editPoolIfResizable(ctx context.Context, a workload.Access, name model.WorkloadName, edit poolEdit) (workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: name.Namespace})
	if err != nil {
		return workload.Wait{}, err
	}
	if blockers := checkResize(objects, name.Namespace, name.Name); len(blockers) > 0 {
		return workload.Wait{Blockers: blockers}, nil
	}
	return editPool(ctx, a, name, edit)
}

// AddSurgeBrokers adds the surge's node ids to the temporary pool. It skips an id that it has added before, even if
// that id has since been removed.
func (Kind) AddSurgeBrokers(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	return editPoolIfResizable(ctx, a, surge.Workload(), func(pool *NodePool, change poolChange) (string, error) {
		added := slices.DeleteFunc(slices.Clone(surge.IDs), func(id int32) bool { return slices.Contains(change.Surge, id) })
		change.Cluster, change.Surge = surge.Cluster.String(), append(change.Surge, added...)
		return setReplicasAndIDs(a.Owner, pool, change, nextNodeIDsAnnotation, added)
	})
}

// AddSuccessors adds the successors' node ids to the pool. It skips an id that it has added before, even if that id has
// since been removed.
func (Kind) AddSuccessors(ctx context.Context, a workload.Access, request model.Successors) (workload.Wait, error) {
	return editPoolIfResizable(ctx, a, request.Workload(), func(pool *NodePool, change poolChange) (string, error) {
		successors := map[int32]int32{}
		maps.Copy(successors, change.Successors)
		var added []int32
		for old, successor := range request.NewIDs {
			if known, has := successors[old]; has && known == successor {
				continue
			}
			if !change.wantsID(old) || change.wantsID(successor) {
				mismatch := fmt.Sprintf("the pool's node ids have become %v, so broker %d cannot replace broker %d", change.IDs, successor, old)
				return "", interferenceError(pool, mismatch)
			}
			successors[old], added = successor, append(added, successor)
		}
		slices.Sort(added)
		change.Cluster, change.Successors = request.Cluster.String(), successors
		return setReplicasAndIDs(a.Owner, pool, change, nextNodeIDsAnnotation, added)
	})
}

// FenceAddSurgeBrokers changes the pool's resource version, so that any AddSurgeBrokers still in flight fails.
func (Kind) FenceAddSurgeBrokers(ctx context.Context, a workload.Access, surge model.Surge) error {
	return triggerReconcile(ctx, a, surge.Workload())
}

// AddedPods names the pods of surge.IDs. It is pending until the pool has exactly the node ids that Decant asked for.
func (Kind) AddedPods(ctx context.Context, a workload.Access, surge model.Surge) ([]string, workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: surge.Cluster.Namespace})
	if err != nil {
		return nil, workload.Wait{}, err
	}
	wait, err := operatorProgress(objects, a.Owner, surge.Workload())
	if err != nil {
		return nil, wait, err
	}
	return findPool(objects, surge.Cluster.Namespace, surge.Pool).podNames(surge.IDs), wait, nil
}

// operatorProgress says what the operator has yet to do to the pool. It fails if the pool differs from its poolChange
// in a way that waiting will not fix.
func operatorProgress(o inventory.Objects, owner kube.Owner, name model.WorkloadName) (workload.Wait, error) {
	pool := findPool(o, name.Namespace, name.Name)
	if pool == nil {
		return workload.Wait{}, &kube.InterferenceError{Subject: name.String(), Change: "this KafkaNodePool is gone", Fix: "Restore it, or abort."}
	}
	change, _ := changeOf(owner, pool)
	comparison := pool.compareWith(change)
	if comparison.Mismatch != "" {
		return workload.Wait{}, interferenceError(pool, comparison.Mismatch)
	}
	return workload.Wait{Pending: comparison.Pending}, nil
}

// CheckBeforeRemoval reports whether this upgrade has already asked the operator to remove the member. If not, it
// returns checkResize's blockers.
func (Kind) CheckBeforeRemoval(ctx context.Context, a workload.Access, member model.Member) (bool, workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
	if err != nil {
		return false, workload.Wait{}, err
	}
	if pool := findPool(objects, member.Cluster.Namespace, member.Pool); pool != nil {
		if change, _ := changeOf(a.Owner, pool); slices.Contains(change.removedIDs(), member.Position) {
			return true, workload.Wait{}, nil
		}
	}
	return false, workload.Wait{Blockers: checkResize(objects, member.Cluster.Namespace, member.Pool)}, nil
}

// RemoveMember takes one broker out of a pool. It fails unless the broker has a successor, or was itself added by this
// upgrade.
func (Kind) RemoveMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	id := member.Position
	return editPool(ctx, a, member.Workload(), func(pool *NodePool, change poolChange) (string, error) {
		successor, hasSuccessor := change.Successors[id]
		switch {
		case slices.Contains(change.removedIDs(), id):
			return "", nil
		case hasSuccessor && change.wantsID(successor), slices.Contains(change.surplusIDs(), id):
			return setReplicasAndIDs(a.Owner, pool, change, removeNodeIDsAnnotation, []int32{id})
		}
		return "", interferenceError(pool, fmt.Sprintf("Decant's annotations on the pool name no successor for broker %d", id))
	})
}

// RemovalProgress is pending until the operator has removed the member. The operator refuses to do so while the broker
// has a replica, which it may have received since it was emptied.
func (Kind) RemovalProgress(o inventory.Objects, owner kube.Owner, member model.Member) (workload.Wait, error) {
	return operatorProgress(o, owner, member.Workload())
}

// MayRestart is true until the pool's status has dropped the member's node id.
func (Kind) MayRestart(o inventory.Objects, member model.Member) bool { return !isOutOfPool(o, member) }

func (Kind) HasDropped(o inventory.Objects, member model.Member) bool { return isOutOfPool(o, member) }

// RestoreMember asks the operator to put the member's node id back in the pool, unless the member has left the pool and
// lost a PVC.
func (Kind) RestoreMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
	if err != nil || isUnrestorable(objects, member) {
		return workload.Wait{}, err
	}
	return returnToPool(ctx, a, member)
}

// isUnrestorable reports whether a broker has left its pool and lost a PVC. It counts the PVCs that the pool declares
// rather than member.PVCs, because during a cleanup member.PVCs has only the PVCs that still exist.
func isUnrestorable(o inventory.Objects, member model.Member) bool {
	if !isOutOfPool(o, member) {
		return false
	}
	pool := findPool(o, member.Cluster.Namespace, member.Pool)
	member.PVCs = o.PVCsCreatedFor(podSetOf(o, pool), member.Pod)
	return len(o.UndeletedPVCs(member)) < len(pool.PVCNames(member.Pod))
}

// returnToPool undoes RemoveMember, whether or not the operator has acted on it. It is pending until the broker is sure to stay.
func returnToPool(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	id := member.Position
	return editPool(ctx, a, member.Workload(), func(pool *NodePool, change poolChange) (pending string, err error) {
		// The broker also stays if somebody else raised the replicas again before the operator acted on RemoveMember.
		staysInPool := slices.Contains(pool.Status.NodeIDs, id) && pool.Spec.Replicas >= len(pool.Status.NodeIDs)
		switch comparison := pool.compareWith(change); {
		case comparison.Mismatch != "" && staysInPool:
		case pool.Spec.Replicas != len(change.IDs):
			err = &kube.InterferenceError{Subject: inventory.NameOf(pool), Change: comparison.Mismatch, Fix: fmt.Sprintf(
				"Set its replicas to %d. If that removes brokers, first make sure that they have no data. "+
					"An abort waits for this change too, because broker %d has to come back.", len(change.IDs), id)}
		case slices.Contains(change.removedIDs(), id):
			if _, err = setReplicasAndIDs(a.Owner, pool, change, nextNodeIDsAnnotation, []int32{id}); err == nil {
				pending = fmt.Sprintf("the Strimzi operator to give %s its node id %d back", pool, id)
			}
		case comparison.Mismatch != "":
			err = interferenceError(pool, comparison.Mismatch)
		case slices.Contains(change.AnnotatedIDs, id):
			pending = comparison.Pending
		}
		return pending, err
	})
}

func (Kind) RestoreRemoved(ctx context.Context, a workload.Access, o inventory.Objects, cluster model.ClusterRef) (workload.Wait, error) {
	for pool, change := range changedPools(o, a.Owner, cluster) {
		if wait, err := restoreRemovedFrom(ctx, a, o, cluster, pool, change); err != nil || !wait.Done() {
			return wait, err
		}
	}
	return workload.Wait{}, nil
}

func restoreRemovedFrom(ctx context.Context, a workload.Access, o inventory.Objects, cluster model.ClusterRef,
	pool *NodePool, change poolChange) (workload.Wait, error) {
	comparison := pool.compareWith(change)
	if comparison.Mismatch != "" {
		return workload.Wait{}, nil // somebody else has changed the pool, so Decant leaves it alone and reports a note
	}
	for _, member := range restorableBrokers(o, cluster, pool, change) {
		intact, err := a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod())
		if err != nil {
			return workload.Wait{}, err
		}
		if intact {
			return returnToPool(ctx, a, member)
		}
	}
	// Wait until the old brokers have pods again. The health check that precedes restoring replica placement sees only
	// the pods that exist.
	for _, old := range slices.Sorted(maps.Keys(change.Successors)) {
		if pod := o.Pod(pool.Namespace, pool.PodName(old)); change.wantsID(old) && (pod == nil || pod.DeletionTimestamp != nil) {
			return workload.Wait{Pending: fmt.Sprintf("pod %s to be created", pool.PodName(old))}, nil
		}
	}
	return workload.Wait{Pending: comparison.Pending}, nil
}

// restorableBrokers lists the brokers that an upgrade took out of a pool, and that still have all their PVCs.
func restorableBrokers(o inventory.Objects, cluster model.ClusterRef, pool *NodePool, change poolChange) []model.Member {
	var members []model.Member
	for _, id := range change.removedIDs() {
		pod := pool.PodName(id)
		member := model.Member{Cluster: cluster, Pool: pool.Name, Pod: pod, Position: id, PVCs: o.PVCsCreatedFor(podSetOf(o, pool), pod)}
		if undeleted := len(o.UndeletedPVCs(member)); undeleted > 0 && undeleted == len(pool.PVCNames(pod)) {
			members = append(members, member)
		}
	}
	return members
}

// Release removes Decant's annotations from the pool, and restores the Strimzi annotation that Decant overwrote. It is
// pending until the operator has finished the latest resize.
func (Kind) Release(ctx context.Context, a workload.Access, cluster model.ClusterRef, name string) (workload.Wait, error) {
	return editPool(ctx, a, model.WorkloadName{Namespace: cluster.Namespace, Name: name}, func(pool *NodePool, change poolChange) (string, error) {
		if _, ours := changeOf(a.Owner, pool); !ours {
			return "", nil
		}
		pending := pool.compareWith(change).Pending
		if pending == "" {
			restoreIDsAnnotation(pool, change)
			delete(pool.Annotations, changeAnnotation)
			kube.RemoveOwnerAnnotations(&pool.ObjectMeta)
		}
		return pending, nil
	})
}

// AfterDiskDeleted triggers a reconciliation. Strimzi creates PVCs only while it reconciles, and a change to a pod or a
// PVC does not trigger that.
func (Kind) AfterDiskDeleted(ctx context.Context, a workload.Access, member model.Member) error {
	return triggerReconcile(ctx, a, member.Workload())
}

// NeedsNewPod is false, because the operator creates missing PVCs for existing pods.
func (Kind) NeedsNewPod(inventory.Objects, model.Member, *corev1.Pod) bool { return false }

// triggerReconcile makes the operator reconcile the pool's cluster at once. Any change to a pool has that effect.
func triggerReconcile(ctx context.Context, a workload.Access, name model.WorkloadName) error {
	_, err := editPool(ctx, a, name, func(pool *NodePool, _ poolChange) (string, error) {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, reconcileAnnotation, "true")
		return "", nil
	})
	if err != nil {
		return err
	}
	_, err = editPool(ctx, a, name, func(pool *NodePool, _ poolChange) (string, error) {
		delete(pool.Annotations, reconcileAnnotation)
		return "", nil
	})
	return err
}

// PrepareSurge creates the temporary pool, with only the broker role and zero replicas. It creates no Services, because
// the operator gives each broker its addresses.
func (k Kind) PrepareSurge(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	return workload.Wait{}, workload.RecordAndWriteSurgeObject(ctx, a, surge.Cluster, workload.SurgeObject{
		Kind: k.Name(), Name: surge.Pool,
	}, func() error {
		return nodePools.TryVersions(a.Kube.Custom(), surge.Cluster.Namespace, func(pools dynamic.ResourceInterface) error {
			original, err := pools.Get(ctx, surge.CopyOf, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return workload.CreateSurgeObject(ctx, customObjects{pools}, a.Owner, brokerPoolLike(original, surge.Pool))
		})
	})
}

// RemoveSurgeObject deletes the temporary pool only once its spec and its status have no brokers. If a pool with
// brokers is deleted, Strimzi stops them without checking that they are empty.
func (Kind) RemoveSurgeObject(ctx context.Context, a workload.Access, namespace string, object workload.SurgeObject) (stays bool, err error) {
	err = nodePools.WithObject(ctx, a.Kube.Custom(), namespace, object.Name, func(pools dynamic.ResourceInterface, pool *NodePool) error {
		stays = pool.Spec.Replicas+len(pool.Status.NodeIDs) > 0
		if stays {
			return nil
		}
		return workload.DeleteSurgeObject(ctx, customObjects{pools}.Delete, pool)
	})
	return stays, kube.IgnoreNotFound(err)
}

// brokerPoolLike builds a broker-only pool with zero replicas. It copies the original's whole spec, to keep the fields
// that Decant does not know.
func brokerPoolLike(original *unstructured.Unstructured, name string) *unstructured.Unstructured {
	spec, _, _ := unstructured.NestedMap(original.Object, "spec") // the API server has validated it
	spec["roles"], spec["replicas"] = []any{"broker"}, int64(0)
	// The operator must not delete the PVCs. Decant deletes them itself, once the broker is proven empty.
	storage, _ := spec["storage"].(map[string]any)
	volumes, _ := storage["volumes"].([]any)
	for _, volume := range append(volumes, storage) {
		if volume, _ := volume.(map[string]any); volume != nil {
			delete(volume, "deleteClaim")
		}
	}
	pool := &unstructured.Unstructured{Object: map[string]any{"apiVersion": original.GetAPIVersion(), "kind": original.GetKind(), "spec": spec}}
	pool.SetNamespace(original.GetNamespace())
	pool.SetName(name)
	pool.SetLabels(map[string]string{ClusterLabel: original.GetLabels()[ClusterLabel], model.CopyOfLabel: original.GetName()})
	return pool
}

// customObjects adapts a dynamic client to the method signatures of a typed client.
type customObjects struct{ client dynamic.ResourceInterface }

func (o customObjects) Get(ctx context.Context, name string, options metav1.GetOptions) (*unstructured.Unstructured, error) {
	return o.client.Get(ctx, name, options)
}

func (o customObjects) Create(ctx context.Context, item *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return o.client.Create(ctx, item, opts)
}

func (o customObjects) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return o.client.Delete(ctx, name, options)
}
