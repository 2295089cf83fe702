package guard

import (
	"context"
	"iter"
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

// mostOwners ends a circle of owner references. No real chain is longer than a pod's Job, its CronJob and an operator.
const mostOwners = 4

// mirror is a copy of pods and of what stands behind them, which watches keep up to date.
// It may lag, so it is no proof of anything. What it returns must not be changed.
type mirror struct {
	nodes, volumes cache.Store
	// namespaces has the one key "" where all are mirrored.
	namespaces map[string]mirrored
}

type mirrored struct {
	pods, claims cache.Store
	workloads    map[string]cache.Store // by kind
}

// newMirror watches these namespaces, or all if there are none, until ctx ends. It returns once it has read them.
func newMirror(ctx context.Context, c *kube.Client, namespaces []string) (*mirror, error) {
	var synced []cache.InformerSynced
	start := func(informer cache.SharedIndexInformer) cache.Store {
		synced = append(synced, informer.HasSynced)
		go informer.RunWithContext(ctx)
		return informer.GetStore()
	}
	core, apps, batch := c.API().CoreV1(), c.API().AppsV1(), c.API().BatchV1()
	m := &mirror{
		nodes:      start(kube.NewInformer(c, &corev1.Node{}, core.Nodes(), dropBulk)),
		volumes:    start(kube.NewInformer(c, &corev1.PersistentVolume{}, core.PersistentVolumes(), dropBulk)),
		namespaces: map[string]mirrored{},
	}
	for _, namespace := range orAll(namespaces) {
		m.namespaces[namespace] = mirrored{
			pods:   start(c.PodInformer(namespace, dropBulk)),
			claims: start(kube.NewInformer(c, &corev1.PersistentVolumeClaim{}, core.PersistentVolumeClaims(namespace), dropBulk)),
			// These are the owners whose annotations are read. DaemonSets are left out, because their pods tolerate a failed
			// node indefinitely.
			workloads: map[string]cache.Store{
				"Deployment":  start(kube.NewInformer(c, &appsv1.Deployment{}, apps.Deployments(namespace), dropBulk)),
				"ReplicaSet":  start(kube.NewInformer(c, &appsv1.ReplicaSet{}, apps.ReplicaSets(namespace), dropBulk)),
				"StatefulSet": start(kube.NewInformer(c, &appsv1.StatefulSet{}, apps.StatefulSets(namespace), dropBulk)),
				"Job":         start(kube.NewInformer(c, &batchv1.Job{}, batch.Jobs(namespace), dropBulk)),
				"CronJob":     start(kube.NewInformer(c, &batchv1.CronJob{}, batch.CronJobs(namespace), dropBulk)),
			},
		}
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil, ctx.Err()
	}
	return m, nil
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
func (m *mirror) Pods() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, namespace := range m.namespaces {
			if slices.ContainsFunc(namespace.pods.List(), func(pod any) bool { return !yield(pod.(*corev1.Pod)) }) {
				return
			}
		}
	}
}

// Node returns nil if there is no such node.
func (m *mirror) Node(name string) *corev1.Node { return stored[*corev1.Node](m.nodes, "", name) }

// Owners lists a pod's controller, that one's controller and so on, up to the first that is not mirrored.
func (m *mirror) Owners(pod *corev1.Pod) (owners []failover.PodOwner) {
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
func (m *mirror) Storage(pod *corev1.Pod) (objects inventory.Objects) {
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

func (m *mirror) of(pod *corev1.Pod) mirrored {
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

// FailoverNeeds are the permissions that faster failover takes in these namespaces, or in all if there are none.
func FailoverNeeds(namespaces []string) []kube.Permission {
	needed := slices.Concat(
		kube.Permissions("", "", "nodes", "get", "list", "watch"),
		kube.Permissions("", "", "persistentvolumes", "list", "watch"),
		kube.Permissions("", "storage.k8s.io", "storageclasses", "list"),
	)
	for _, namespace := range orAll(namespaces) {
		needed = slices.Concat(needed,
			kube.Permissions(namespace, "", "pods", "list", "watch", "patch", "delete"),
			kube.Permissions(namespace, "", "persistentvolumeclaims", "list", "watch"),
			kube.Permissions(namespace, "", "events", "create"),
			kube.Permissions(namespace, "apps", "deployments", "list", "watch"),
			kube.Permissions(namespace, "apps", "replicasets", "list", "watch"),
			kube.Permissions(namespace, "apps", "statefulsets", "list", "watch"),
			kube.Permissions(namespace, "batch", "jobs", "list", "watch"),
			kube.Permissions(namespace, "batch", "cronjobs", "list", "watch"),
		)
	}
	return needed
}

func orAll(namespaces []string) []string {
	if len(namespaces) == 0 {
		return []string{metav1.NamespaceAll}
	}
	return slices.Compact(slices.Sorted(slices.Values(namespaces)))
}
