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

// promptAnnotation is on a KafkaNodePool for a moment, to have its cluster reconciled.
const promptAnnotation = "decant/prompt"

// editPool lets change alter a pool's annotations and replicas, and writes both in one conditional patch.
// A change that must wait for the operator alters nothing, and returns what is pending.
func editPool(ctx context.Context, a workload.Access, name model.WorkloadName, change func(*NodePool, poolChange) (pending string, _ error)) (wait workload.Wait, err error) {
	err = nodePools.Edit(ctx, a.Kube.Custom(), name.Namespace, name.Name, func(pool *NodePool) (spec map[string]any, err error) {
		replicas := pool.Spec.Replicas
		mark, _ := changeOf(a.Owner, pool)
		wait.Pending, err = change(pool, mark)
		if pool.Spec.Replicas != replicas {
			spec = map[string]any{"replicas": pool.Spec.Replicas}
		}
		return spec, err
	})
	return wait, err
}

// growPool is editPool unless something blocks a change of the pool's replicas.
func growPool(ctx context.Context, a workload.Access, name model.WorkloadName, change func(*NodePool, poolChange) (string, error)) (workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: name.Namespace})
	if err != nil {
		return workload.Wait{}, err
	}
	if blockers := mayResize(objects, name.Namespace, name.Name); len(blockers) > 0 {
		return workload.Wait{Blockers: blockers}, nil
	}
	return editPool(ctx, a, name, change)
}

// AddMembers asks the temporary pool for the surge's node ids. One that was added before is not added again, even if it has since been removed.
func (Kind) AddMembers(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	return growPool(ctx, a, surge.Workload(), func(pool *NodePool, mark poolChange) (string, error) {
		added := slices.DeleteFunc(slices.Clone(surge.IDs), func(id int32) bool { return slices.Contains(mark.Surge, id) })
		mark.Cluster, mark.Surge = surge.Cluster.String(), append(mark.Surge, added...)
		return resize(a.Owner, pool, mark, nextNodeIDs, added)
	})
}

// AddSuccessors does not add a successor again that was added before, even if it has since been removed.
func (Kind) AddSuccessors(ctx context.Context, a workload.Access, in model.Successors) (workload.Wait, error) {
	return growPool(ctx, a, in.Workload(), func(pool *NodePool, mark poolChange) (string, error) {
		successors := map[int32]int32{}
		maps.Copy(successors, mark.Successors)
		var added []int32
		for old, next := range in.NewIDs {
			if known, has := successors[old]; has && known == next {
				continue
			}
			if !mark.has(old) || mark.has(next) {
				return "", interference(pool, poolStatus{Wrong: fmt.Sprintf("its node ids have become %v, so broker %d cannot succeed broker %d", mark.IDs, next, old)})
			}
			successors[old], added = next, append(added, next)
		}
		slices.Sort(added)
		mark.Cluster, mark.Successors = in.Cluster.String(), successors
		return resize(a.Owner, pool, mark, nextNodeIDs, added)
	})
}

// FenceAddMembers changes the pool's resource version, which is that request's precondition.
func (Kind) FenceAddMembers(ctx context.Context, a workload.Access, surge model.Surge) error {
	return promptOperator(ctx, a, surge.Workload())
}

// AddedPods is pending until the pool has exactly the node ids that were asked for.
func (Kind) AddedPods(ctx context.Context, a workload.Access, surge model.Surge) ([]string, workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: surge.Cluster.Namespace})
	if err != nil {
		return nil, workload.Wait{}, err
	}
	wait, err := awaitOperator(objects, a.Owner, surge.Workload())
	if err != nil {
		return nil, wait, err
	}
	return findPool(objects, surge.Cluster.Namespace, surge.Pool).podNames(surge.IDs), wait, nil
}

// awaitOperator says what the operator has yet to do to the pool, and fails if the pool is not as it was asked to be.
func awaitOperator(o inventory.Objects, owner kube.Owner, name model.WorkloadName) (workload.Wait, error) {
	pool := findPool(o, name.Namespace, name.Name)
	if pool == nil {
		return workload.Wait{}, &kube.InterferenceError{Subject: name.String(), Change: "this KafkaNodePool is gone", Fix: "Put it back, or abort."}
	}
	mark, _ := changeOf(owner, pool)
	standing := pool.compareWith(mark)
	if standing.Wrong != "" {
		return workload.Wait{}, interference(pool, standing)
	}
	return workload.Wait{Pending: standing.Pending}, nil
}

// CheckRemove reads the pool's annotations, and those of its Kafka.
func (Kind) CheckRemove(ctx context.Context, a workload.Access, member model.Member) (bool, workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
	if err != nil {
		return false, workload.Wait{}, err
	}
	if pool := findPool(objects, member.Cluster.Namespace, member.Pool); pool != nil {
		if mark, _ := changeOf(a.Owner, pool); slices.Contains(mark.departed(), member.Position) {
			return true, workload.Wait{}, nil
		}
	}
	return false, workload.Wait{Blockers: mayResize(objects, member.Cluster.Namespace, member.Pool)}, nil
}

// RemoveMember takes exactly one broker out of a pool: one that the upgrade has added, or one that has a successor.
func (Kind) RemoveMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	id := member.Position
	return editPool(ctx, a, member.Workload(), func(pool *NodePool, mark poolChange) (string, error) {
		next, succeeded := mark.Successors[id]
		switch {
		case slices.Contains(mark.departed(), id):
			return "", nil
		case succeeded && mark.has(next), slices.Contains(mark.surplus(), id):
			return resize(a.Owner, pool, mark, removeNodeIDs, []int32{id})
		}
		return "", interference(pool, poolStatus{Wrong: fmt.Sprintf("Decant's marks on it name no broker that takes the place of broker %d", id)})
	})
}

// AwaitRemove never ends if the broker has received a replica meanwhile, since the operator then refuses.
func (Kind) AwaitRemove(o inventory.Objects, owner kube.Owner, member model.Member) (workload.Wait, error) {
	return awaitOperator(o, owner, member.Workload())
}

// MayReturn is true until the pool's status has dropped the member's node id.
func (Kind) MayReturn(o inventory.Objects, member model.Member) bool  { return !isOutOfPool(o, member) }
func (Kind) HasDropped(o inventory.Objects, member model.Member) bool { return isOutOfPool(o, member) }

// RestoreMember asks for the member's node id again.
func (Kind) RestoreMember(ctx context.Context, a workload.Access, member model.Member) (workload.Wait, error) {
	objects, err := a.Kube.Read(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
	if err != nil || isPastReturn(objects, member) {
		return workload.Wait{}, err
	}
	return returnToPool(ctx, a, member)
}

// isPastReturn reports whether a broker has left its pool and lost a claim.
// It goes by the claims that the pool declares, since a cleanup pins only those that are left.
func isPastReturn(o inventory.Objects, member model.Member) bool {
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
	return editPool(ctx, a, member.Workload(), func(pool *NodePool, mark poolChange) (pending string, err error) {
		// Somebody else may have raised the replicas first.
		kept := slices.Contains(pool.Status.NodeIDs, id) && pool.Spec.Replicas >= len(pool.Status.NodeIDs)
		switch standing := pool.compareWith(mark); {
		case standing.Wrong != "" && kept:
		case pool.Spec.Replicas != len(mark.IDs):
			err = &kube.InterferenceError{Subject: inventory.NameOf(pool), Change: standing.Wrong, Fix: fmt.Sprintf(
				"Set its replicas to %d, once no broker that this would remove holds data. An abort waits for that too, since broker %d has to come back.", len(mark.IDs), id)}
		case slices.Contains(mark.departed(), id):
			if _, err = resize(a.Owner, pool, mark, nextNodeIDs, []int32{id}); err == nil {
				pending = fmt.Sprintf("the Strimzi operator to give %s its node id %d back", pool, id)
			}
		case standing.Wrong != "":
			err = interference(pool, standing)
		case slices.Contains(mark.Changed, id):
			pending = standing.Pending
		}
		return pending, err
	})
}

func (Kind) RestoreRemoved(ctx context.Context, a workload.Access, o inventory.Objects, cluster model.ClusterRef) (workload.Wait, error) {
	for pool, mark := range changedPools(o, a.Owner, cluster) {
		if wait, err := restoreRemovedFrom(ctx, a, o, cluster, pool, mark); err != nil || !wait.Done() {
			return wait, err
		}
	}
	return workload.Wait{}, nil
}

func restoreRemovedFrom(ctx context.Context, a workload.Access, o inventory.Objects, cluster model.ClusterRef, pool *NodePool, mark poolChange) (workload.Wait, error) {
	standing := pool.compareWith(mark)
	if standing.Wrong != "" {
		return workload.Wait{}, nil // the pool is left to whoever changed it, with a note
	}
	for _, member := range removedFromPool(o, cluster, pool, mark) {
		intact, err := a.Kube.FencePVCDeletion(ctx, member.AsNodeLocalPod())
		if err != nil {
			return workload.Wait{}, err
		}
		if intact {
			return returnToPool(ctx, a, member)
		}
	}
	// The cluster's health covers only the pods that exist, and the restoring of the replicas' placement relies on it.
	for _, old := range slices.Sorted(maps.Keys(mark.Successors)) {
		if pod := o.Pod(pool.Namespace, pool.PodName(old)); mark.has(old) && (pod == nil || pod.DeletionTimestamp != nil) {
			return workload.Wait{Pending: fmt.Sprintf("pod %s to be created", pool.PodName(old))}, nil
		}
	}
	return workload.Wait{Pending: standing.Pending}, nil
}

// removedFromPool records the brokers that an upgrade took out of a pool, and none of whose claims it has deleted.
func removedFromPool(o inventory.Objects, cluster model.ClusterRef, pool *NodePool, mark poolChange) []model.Member {
	var members []model.Member
	for _, id := range mark.departed() {
		pod := pool.PodName(id)
		member := model.Member{Cluster: cluster, Pool: pool.Name, Pod: pod, Position: id, PVCs: o.PVCsCreatedFor(podSetOf(o, pool), pod)}
		if intact := len(o.UndeletedPVCs(member)); intact > 0 && intact == len(pool.PVCNames(pod)) {
			members = append(members, member)
		}
	}
	return members
}

// Release also restores Strimzi's annotation. It is pending until the operator has no more use for that annotation.
func (Kind) Release(ctx context.Context, a workload.Access, cluster model.ClusterRef, name string) (workload.Wait, error) {
	return editPool(ctx, a, model.WorkloadName{Namespace: cluster.Namespace, Name: name}, func(pool *NodePool, mark poolChange) (string, error) {
		if _, ours := changeOf(a.Owner, pool); !ours {
			return "", nil
		}
		pending := pool.compareWith(mark).Pending
		if pending == "" {
			restoreAnnotation(pool, mark)
			delete(pool.Annotations, changeAnnotation)
			kube.RemoveOwnerAnnotations(&pool.ObjectMeta)
		}
		return pending, nil
	})
}

// AfterDiskDeleted has the cluster reconciled. Strimzi creates PVCs only then, and no change to a pod or a PVC makes it do that.
func (Kind) AfterDiskDeleted(ctx context.Context, a workload.Access, member model.Member) error {
	return promptOperator(ctx, a, member.Workload())
}

// NeedsNewPod is false, since the operator creates PVCs for the pods that it has.
func (Kind) NeedsNewPod(inventory.Objects, model.Member, *corev1.Pod) bool { return false }

// promptOperator has the pool's cluster reconciled now, and not at the operator's next round. Any change to a pool does that.
func promptOperator(ctx context.Context, a workload.Access, name model.WorkloadName) error {
	_, err := editPool(ctx, a, name, func(pool *NodePool, _ poolChange) (string, error) {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, promptAnnotation, "true")
		return "", nil
	})
	if err != nil {
		return err
	}
	_, err = editPool(ctx, a, name, func(pool *NodePool, _ poolChange) (string, error) {
		delete(pool.Annotations, promptAnnotation)
		return "", nil
	})
	return err
}

// PrepareMembers creates the temporary pool, with only the broker role and no replicas. The operator gives each broker its addresses.
func (k Kind) PrepareMembers(ctx context.Context, a workload.Access, surge model.Surge) (workload.Wait, error) {
	return workload.Wait{}, workload.AddSurgeObject(ctx, a, surge.Cluster, workload.SurgeObject{Kind: k.Name(), Name: surge.Pool}, func() error {
		return nodePools.Request(a.Kube.Custom(), surge.Cluster.Namespace, func(pools dynamic.ResourceInterface) error {
			original, err := pools.Get(ctx, surge.CopyOf, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return workload.CreateSurgeObject(ctx, customObjects{pools}, a.Owner, brokerPoolLike(original, surge.Pool))
		})
	})
}

// RemoveSurgeObject deletes the temporary pool only once the operator shows it empty. Strimzi stops the brokers of a
// deleted pool without any check.
func (Kind) RemoveSurgeObject(ctx context.Context, a workload.Access, namespace string, object workload.SurgeObject) (stays bool, err error) {
	err = nodePools.With(ctx, a.Kube.Custom(), namespace, object.Name, func(pools dynamic.ResourceInterface, pool *NodePool) error {
		if stays = pool.Spec.Replicas+len(pool.Status.NodeIDs) > 0; stays {
			return nil
		}
		return workload.DeleteSurgeObject(ctx, customObjects{pools}.Delete, pool)
	})
	return stays, kube.IgnoreNotFound(err)
}

// brokerPoolLike copies the whole spec, so that it keeps the fields that Decant does not know.
func brokerPoolLike(original *unstructured.Unstructured, name string) *unstructured.Unstructured {
	spec, _, _ := unstructured.NestedMap(original.Object, "spec") // the API server has validated it
	spec["roles"], spec["replicas"] = []any{"broker"}, int64(0)
	// The operator must leave the PVCs for Decant to delete, on proof.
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

// customObjects gives a dynamic client the methods of a typed one.
type customObjects struct{ client dynamic.ResourceInterface }

func (o customObjects) Get(ctx context.Context, name string, options metav1.GetOptions) (*unstructured.Unstructured, error) {
	return o.client.Get(ctx, name, options)
}

func (o customObjects) Create(ctx context.Context, object *unstructured.Unstructured, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return o.client.Create(ctx, object, options)
}

func (o customObjects) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return o.client.Delete(ctx, name, options)
}
