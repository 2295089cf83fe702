package fakecontrollers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/decant/decant/test/lab/redpanda"
)

const (
	managedAnnotation       = "cluster.redpanda.com/managed"
	pauseUnbinderAnnotation = "operator.redpanda.com/pause-pvc-unbinder"
	finalizer               = "operator.redpanda.com/finalizer"
)

var redpandas = schema.GroupVersionResource{Group: "cluster.redpanda.com", Version: "v1alpha2", Resource: "redpandas"}

// RedpandaOperator fakes two parts of the Redpanda operator 26.2. The reconciler scales the StatefulSet. The PVC
// unbinder deletes the local PVCs of an unschedulable pod, and unlike the real unbinder it does so without a delay.
type RedpandaOperator struct {
	Reconciler, Unbinder ActionLog

	client    kubernetes.Interface
	resources dynamic.ResourceInterface
	cluster   *redpanda.Simulator
	namespace string
}

// NewRedpandaOperator creates a custom resource of the kind Redpanda, makes it the owner of the simulated cluster's
// StatefulSet, and reconciles the resource once.
func NewRedpandaOperator(ctx context.Context, client kubernetes.Interface, dynamicClient dynamic.Interface, cluster *redpanda.Simulator, namespace string) (*RedpandaOperator, error) {
	if err := installCRD(ctx, dynamicClient, redpandas, "Redpanda", "Namespaced"); err != nil {
		return nil, fmt.Errorf("defining Redpandas: %w", err)
	}
	o := &RedpandaOperator{client: client, resources: dynamicClient.Resource(redpandas).Namespace(namespace), cluster: cluster, namespace: namespace}
	spec := map[string]any{"clusterSpec": map[string]any{"statefulset": map[string]any{"replicas": int64(len(cluster.Members()))}}}
	resource, err := o.resources.Create(ctx, newObject(redpandas, "Redpanda", redpanda.Release, spec), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	sets := client.AppsV1().StatefulSets(namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		set, err := sets.Get(ctx, redpanda.Release, metav1.GetOptions{})
		if err != nil {
			return err
		}
		set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(resource, resource.GroupVersionKind())}
		metav1.SetMetaDataLabel(&set.ObjectMeta, "helm.toolkit.fluxcd.io/name", redpanda.Release) // the real operator adds this label even without Flux
		_, err = sets.Update(ctx, set, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return o, o.reconcile(ctx)
}

// RedpandaOperatorPod returns the operator's pod as its Helm chart creates it, with additional flags.
func RedpandaOperatorPod(name, node string, flags ...string) *corev1.Pod {
	const image = "docker.redpanda.com/redpandadata/redpanda-operator"
	return controllerPod(name, node, corev1.Container{
		Image: image + ":v26.2.1", Command: []string{"/manager"},
		Args: append([]string{"--configurator-base-image=" + image, "--configurator-tag=v26.2.1", "--leader-elect"}, flags...),
	})
}

// Resource reads the Redpanda resource.
func (o *RedpandaOperator) Resource(ctx context.Context) (*unstructured.Unstructured, error) {
	return o.resources.Get(ctx, redpanda.Release, metav1.GetOptions{})
}

// RunReconciler runs the reconciler until ctx ends.
func (o *RedpandaOperator) RunReconciler(ctx context.Context) { o.Reconciler.runLoop(ctx, o.reconcile) }

// RunUnbinder runs the PVC unbinder until ctx ends.
func (o *RedpandaOperator) RunUnbinder(ctx context.Context) { o.Unbinder.runLoop(ctx, o.unbind) }

func (o *RedpandaOperator) reconcile(ctx context.Context) error {
	resource, err := o.Resource(ctx)
	if err != nil {
		return err
	}
	paused := resource.GetAnnotations()[managedAnnotation] == "false"
	if changed := o.syncFinalizer(resource, paused); changed {
		_, err := o.resources.Update(ctx, resource, metav1.UpdateOptions{})
		return err
	}
	sets := o.client.AppsV1().StatefulSets(o.namespace)
	set, err := sets.Get(ctx, redpanda.Release, metav1.GetOptions{})
	if err != nil {
		return err
	}
	declared, _, _ := unstructured.NestedInt64(resource.Object, "spec", "clusterSpec", "statefulset", "replicas")
	switch actual := *set.Spec.Replicas; {
	case actual == int32(declared):
		return nil
	case paused:
		o.Reconciler.add(&o.Reconciler.skipped, set.Name)
		return nil
	case actual < int32(declared):
		*set.Spec.Replicas = int32(declared)
	default:
		o.Reconciler.add(&o.Reconciler.actedOn, set.Name)
		if gone, err := o.decommission(ctx, fmt.Sprintf("%s-%d", set.Name, actual-1)); !gone {
			return err
		}
		*set.Spec.Replicas--
	}
	o.Reconciler.add(&o.Reconciler.actedOn, set.Name)
	_, err = sets.Update(ctx, set, metav1.UpdateOptions{})
	return err
}

// syncFinalizer edits the resource in memory, so that it has the operator's finalizer unless it is paused. When it adds
// the finalizer, it also sets managedAnnotation to "true" if that annotation is missing.
func (o *RedpandaOperator) syncFinalizer(resource *unstructured.Unstructured, paused bool) (changed bool) {
	if slices.Contains(resource.GetFinalizers(), finalizer) != paused {
		return false
	}
	if paused {
		resource.SetFinalizers(slices.DeleteFunc(resource.GetFinalizers(), func(name string) bool { return name == finalizer }))
		return true
	}
	resource.SetFinalizers(append(resource.GetFinalizers(), finalizer))
	if _, present := resource.GetAnnotations()[managedAnnotation]; !present {
		_ = unstructured.SetNestedField(resource.Object, "true", "metadata", "annotations", managedAnnotation) // fails only if the path contains something other than maps
	}
	return true
}

// decommission asks Redpanda to decommission the broker in the pod. It reports whether that broker had already left the
// cluster.
func (o *RedpandaOperator) decommission(ctx context.Context, pod string) (gone bool, err error) {
	members := o.cluster.Members()
	i := slices.IndexFunc(members, func(member redpanda.Member) bool { return member.Pod == pod })
	if i < 0 {
		return true, nil
	}
	url := fmt.Sprintf("%s/v1/brokers/%d/decommission", o.cluster.AdminURL(members[0].Pod), members[i].ID)
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, nil)
	if err != nil {
		return false, err
	}
	response, err := o.cluster.Client().Do(request)
	if err != nil {
		return false, err
	}
	return false, response.Body.Close()
}

func (o *RedpandaOperator) unbind(ctx context.Context) error {
	pods, err := o.client.CoreV1().Pods(o.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		unschedulable := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable
		})
		if owner := metav1.GetControllerOf(&pod); unschedulable && owner != nil && owner.Kind == "StatefulSet" {
			err = errors.Join(err, o.unbindPod(ctx, &pod))
		}
	}
	return err
}

// unbindPod deletes the pod's local PVCs and then the pod, unless an annotation pauses the unbinder. Like the real
// unbinder, it does not check whether the brokers can afford to lose the disks.
func (o *RedpandaOperator) unbindPod(ctx context.Context, pod *corev1.Pod) error {
	resource, err := o.resources.Get(ctx, pod.Labels["app.kubernetes.io/instance"], metav1.GetOptions{})
	if err != nil {
		return err
	}
	pvcs, err := o.localPVCs(ctx, pod)
	if err != nil || len(pvcs) == 0 {
		return err
	}
	if resource.GetAnnotations()[pauseUnbinderAnnotation] == "true" {
		o.Unbinder.add(&o.Unbinder.skipped, pod.Name)
		return nil
	}
	o.Unbinder.add(&o.Unbinder.actedOn, pod.Name)
	core := o.client.CoreV1()
	for _, pvc := range pvcs {
		retain := []byte(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
		if _, err := core.PersistentVolumes().Patch(ctx, pvc.Spec.VolumeName, types.MergePatchType, retain, metav1.PatchOptions{}); err != nil {
			return err
		}
		if err := core.PersistentVolumeClaims(o.namespace).Delete(ctx, pvc.Name, *metav1.NewPreconditionDeleteOptions(string(pvc.UID))); err != nil {
			return err
		}
	}
	return core.Pods(o.namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
}

func (o *RedpandaOperator) localPVCs(ctx context.Context, pod *corev1.Pod) ([]*corev1.PersistentVolumeClaim, error) {
	var pvcs []*corev1.PersistentVolumeClaim
	for _, mounted := range pod.Spec.Volumes {
		if mounted.PersistentVolumeClaim == nil {
			continue
		}
		pvc, err := o.client.CoreV1().PersistentVolumeClaims(o.namespace).Get(ctx, mounted.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		if pvc.Spec.VolumeName == "" {
			continue
		}
		volume, err := o.client.CoreV1().PersistentVolumes().Get(ctx, pvc.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		if volume.Spec.NodeAffinity != nil && (volume.Spec.Local != nil || volume.Spec.HostPath != nil) {
			pvcs = append(pvcs, pvc)
		}
	}
	return pvcs, nil
}
