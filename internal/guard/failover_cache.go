package guard

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
)

// maxOwnerDepth stops a cycle of owner references. The longest real chain is a Job, its CronJob and an operator.
const maxOwnerDepth = 4

// objectCache is an informer cache of pods, and of their nodes, owners and volumes. It can lag behind the API server,
// so it never serves as a proof. Callers must not modify the objects that it returns.
type objectCache struct {
	nodes, volumes cache.Store
	// namespaces has the single key "" if all namespaces are watched.
	namespaces map[string]namespaceStores
}

type namespaceStores struct {
	pods, pvcs cache.Store
	owners     map[string]cache.Store // by kind
}

// newObjectCache watches the given namespaces until ctx ends, and returns once the cache has synced. An empty list
// means all namespaces.
func newObjectCache(ctx context.Context, client *kube.Client, namespaces []string) (*objectCache, error) {
	var synced []cache.InformerSynced
	start := func(informer cache.SharedIndexInformer) cache.Store {
		synced = append(synced, informer.HasSynced)
		go informer.RunWithContext(ctx)
		return informer.GetStore()
	}
	core, apps, batch := client.API().CoreV1(), client.API().AppsV1(), client.API().BatchV1()
	c := &objectCache{
		nodes:      start(kube.NewInformer(client, &corev1.Node{}, core.Nodes(), dropUnusedFields)),
		volumes:    start(kube.NewInformer(client, &corev1.PersistentVolume{}, core.PersistentVolumes(), dropUnusedFields)),
		namespaces: map[string]namespaceStores{},
	}
	for _, namespace := range namespacesOrAll(namespaces) {
		c.namespaces[namespace] = namespaceStores{
			pods: start(client.PodInformer(namespace, dropUnusedFields)),
			pvcs: start(kube.NewInformer(client, &corev1.PersistentVolumeClaim{}, core.PersistentVolumeClaims(namespace), dropUnusedFields)),
			// These are the owners whose annotations are read. DaemonSets are left out, because their pods tolerate a failed
			// node indefinitely.
			owners: map[string]cache.Store{
				"Deployment":  start(kube.NewInformer(client, &appsv1.Deployment{}, apps.Deployments(namespace), dropUnusedFields)),
				"ReplicaSet":  start(kube.NewInformer(client, &appsv1.ReplicaSet{}, apps.ReplicaSets(namespace), dropUnusedFields)),
				"StatefulSet": start(kube.NewInformer(client, &appsv1.StatefulSet{}, apps.StatefulSets(namespace), dropUnusedFields)),
				"Job":         start(kube.NewInformer(client, &batchv1.Job{}, batch.Jobs(namespace), dropUnusedFields)),
				"CronJob":     start(kube.NewInformer(client, &batchv1.CronJob{}, batch.CronJobs(namespace), dropUnusedFields)),
			},
		}
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, ctx.Err()
	}
	return c, nil
}

// dropUnusedFields saves memory by clearing fields that nothing reads. It must keep all annotations, because patches
// are computed from the cached pod. If that pod had only Decant's annotation, a patch to remove the annotation would
// set the whole map to null, and so remove the real pod's other annotations too.
func dropUnusedFields(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		object.Status = corev1.PodStatus{Phase: object.Status.Phase}
	case *corev1.Node:
		object.Status = corev1.NodeStatus{Conditions: object.Status.Conditions}
	case *appsv1.Deployment:
		object.Spec = appsv1.DeploymentSpec{}
	case *appsv1.ReplicaSet:
		object.Spec = appsv1.ReplicaSetSpec{}
	case *batchv1.Job:
		object.Spec = batchv1.JobSpec{}
	}
	if meta, has := object.(metav1.Object); has {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

// pods yields every cached pod. A pod's status has only the phase.
func (c *objectCache) pods(yield func(*corev1.Pod) bool) {
	for _, namespace := range c.namespaces {
		for _, pod := range namespace.pods.List() {
			if !yield(pod.(*corev1.Pod)) {
				return
			}
		}
	}
}

// node returns the node with the name, or nil.
func (c *objectCache) node(name string) *corev1.Node { return lookUp[*corev1.Node](c.nodes, "", name) }

// ownersOf returns a pod's controller, that controller's controller, and so on. The list ends with the first owner that
// is not in the cache.
func (c *objectCache) ownersOf(pod *corev1.Pod) (owners []failover.PodOwner) {
	for ref := metav1.GetControllerOfNoCopy(pod); ref != nil && len(owners) < maxOwnerDepth; {
		var owner failover.PodOwner
		owner.Ref = corev1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: pod.Namespace, Name: ref.Name, UID: ref.UID}
		item := lookUp[metav1.Object](c.storesOf(pod).owners[ref.Kind], pod.Namespace, ref.Name)
		if item == nil || item.GetUID() != ref.UID {
			return append(owners, owner)
		}
		owner.Annotations = item.GetAnnotations()
		owners, ref = append(owners, owner), metav1.GetControllerOfNoCopy(item)
	}
	return owners
}

// storageOf returns a pod's PVCs and their PersistentVolumes.
func (c *objectCache) storageOf(pod *corev1.Pod) (objects inventory.Objects) {
	for _, name := range inventory.PVCNames(pod) {
		pvc := lookUp[*corev1.PersistentVolumeClaim](c.storesOf(pod).pvcs, pod.Namespace, name)
		if pvc == nil {
			continue
		}
		objects.PVCs = append(objects.PVCs, *pvc)
		if volume := lookUp[*corev1.PersistentVolume](c.volumes, "", pvc.Spec.VolumeName); volume != nil {
			objects.Volumes = append(objects.Volumes, *volume)
		}
	}
	return objects
}

func (c *objectCache) storesOf(pod *corev1.Pod) namespaceStores {
	if all, watchesAll := c.namespaces[metav1.NamespaceAll]; watchesAll {
		return all
	}
	return c.namespaces[pod.Namespace]
}

func lookUp[T any](store cache.Store, namespace, name string) (object T) {
	if store != nil {
		item, _, _ := store.GetByKey(cache.NewObjectName(namespace, name).String()) // An in-memory store cannot fail.
		object, _ = item.(T)
	}
	return object
}

func namespacesOrAll(namespaces []string) []string {
	if len(namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}
