package kube

import (
	"context"
	"iter"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
)

// mostOwners ends a circle of owner references. No real chain is longer than a pod's Job, its CronJob and an operator.
const mostOwners = 4

// Mirror is a copy of pods and of what stands behind them, which watches keep up to date.
// It may lag, so it is no proof of anything. What it returns must not be changed.
type Mirror struct {
	nodes, volumes cache.Store
	// namespaces has the one key "" where all are mirrored.
	namespaces map[string]mirrored
}

type mirrored struct {
	pods, claims cache.Store
	workloads    map[string]cache.Store // by kind
}

// Mirror watches these namespaces, or all if there are none, until ctx ends. It returns once it has read them.
func (c *Client) Mirror(ctx context.Context, namespaces []string) (*Mirror, error) {
	var synced []cache.InformerSynced
	start := func(informer cache.SharedIndexInformer) cache.Store {
		synced = append(synced, informer.HasSynced)
		go informer.RunWithContext(ctx)
		return informer.GetStore()
	}
	core, apps, batch := c.api.CoreV1(), c.api.AppsV1(), c.api.BatchV1()
	m := &Mirror{
		nodes:      start(newInformer(c, &corev1.Node{}, core.Nodes())),
		volumes:    start(newInformer(c, &corev1.PersistentVolume{}, core.PersistentVolumes())),
		namespaces: map[string]mirrored{},
	}
	for _, namespace := range orAll(namespaces) {
		m.namespaces[namespace] = mirrored{
			pods:   start(c.podInformer(namespace)),
			claims: start(newInformer(c, &corev1.PersistentVolumeClaim{}, core.PersistentVolumeClaims(namespace))),
			// These are the owners whose annotations are read. DaemonSets are left out, because their pods tolerate a failed
			// node indefinitely.
			workloads: map[string]cache.Store{
				"Deployment":  start(newInformer(c, &appsv1.Deployment{}, apps.Deployments(namespace))),
				"ReplicaSet":  start(newInformer(c, &appsv1.ReplicaSet{}, apps.ReplicaSets(namespace))),
				"StatefulSet": start(newInformer(c, &appsv1.StatefulSet{}, apps.StatefulSets(namespace))),
				"Job":         start(newInformer(c, &batchv1.Job{}, batch.Jobs(namespace))),
				"CronJob":     start(newInformer(c, &batchv1.CronJob{}, batch.CronJobs(namespace))),
			},
		}
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, ctx.Err()
	}
	return m, nil
}

// newInformer returns an informer for objects of the example's type. It takes the place of client-go's informer factory,
// which would link the clients of every API group.
func newInformer[T, L runtime.Object](c *Client, example T, client clientset.Resource[T, L]) cache.SharedIndexInformer {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: client.Watch}, c.api)
	informer := cache.NewSharedIndexInformer(source, example, 0, nil)
	_ = informer.SetTransform(dropBulk) // SetTransform fails only once the informer runs.
	return informer
}

// podInformer shrinks each page of its first list as it comes. The usual informer asks for every pod in one answer, and holds them all whole.
func (c *Client) podInformer(namespace string) cache.SharedIndexInformer {
	pods := c.api.CoreV1().Pods(namespace)
	listPage := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.ResourceVersion == "0" { // for which the API server ignores the page size
			options.ResourceVersion = ""
		}
		page, err := pods.List(ctx, options)
		if err == nil {
			shrink(page.Items, page.Continue != "")
		}
		return page, err
	}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: listPage, WatchFuncWithContext: pods.Watch}, c.api)
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil)
	previous := &corev1.Pod{}
	// A server that can stream the first list sends the pods one by one. SetTransform fails only once the informer runs.
	_ = informer.SetTransform(func(object any) (any, error) {
		if pod, isPod := object.(*corev1.Pod); isPod && pod != previous {
			shareEqualParts(pod, previous)
			previous = pod
		}
		return dropBulk(object)
	})
	return informer
}

// dropBulk saves the memory of what nothing reads. Annotations stay whole, since a patch that takes the last one away clears them all.
func dropBulk(object any) (any, error) {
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

// Pods yields every pod. Of its status each has only the phase.
func (m *Mirror) Pods() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, namespace := range m.namespaces {
			if slices.ContainsFunc(namespace.pods.List(), func(pod any) bool { return !yield(pod.(*corev1.Pod)) }) {
				return
			}
		}
	}
}

// Node returns nil if there is no such node.
func (m *Mirror) Node(name string) *corev1.Node { return stored[*corev1.Node](m.nodes, "", name) }

// Owners lists a pod's controller, that one's controller and so on, up to the first that is not mirrored.
func (m *Mirror) Owners(pod *corev1.Pod) (owners []failover.PodOwner) {
	for ref := metav1.GetControllerOfNoCopy(pod); ref != nil && len(owners) < mostOwners; {
		owner := failover.PodOwner{Ref: corev1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: pod.Namespace, Name: ref.Name, UID: ref.UID}}
		found := stored[metav1.Object](m.of(pod).workloads[ref.Kind], pod.Namespace, ref.Name)
		if found == nil || found.GetUID() != ref.UID {
			return append(owners, owner)
		}
		owner.Annotations = found.GetAnnotations()
		owners, ref = append(owners, owner), metav1.GetControllerOfNoCopy(found)
	}
	return owners
}

// Storage returns a pod's claims and their volumes.
func (m *Mirror) Storage(pod *corev1.Pod) (objects inventory.Objects) {
	for _, name := range inventory.PVCNames(pod) {
		claim := stored[*corev1.PersistentVolumeClaim](m.of(pod).claims, pod.Namespace, name)
		if claim == nil {
			continue
		}
		objects.PVCs = append(objects.PVCs, *claim)
		if volume := stored[*corev1.PersistentVolume](m.volumes, "", claim.Spec.VolumeName); volume != nil {
			objects.Volumes = append(objects.Volumes, *volume)
		}
	}
	return objects
}

func (m *Mirror) of(pod *corev1.Pod) mirrored {
	if all, whole := m.namespaces[metav1.NamespaceAll]; whole {
		return all
	}
	return m.namespaces[pod.Namespace]
}

func stored[T any](store cache.Store, namespace, name string) (object T) {
	if store != nil {
		found, _, _ := store.GetByKey(cache.NewObjectName(namespace, name).String()) // a store in memory cannot fail
		object, _ = found.(T)
	}
	return object
}
