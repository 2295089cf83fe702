package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// DeletePod deletes the pod with this UID. The usual grace period applies, but PodDisruptionBudgets do not.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}

// ForceDeletePod deletes the pod with this UID without waiting for its kubelet to confirm that it has stopped. The
// caller must have proof that the pod's machine is dead.
func (c *Client) ForceDeletePod(ctx context.Context, pod *corev1.Pod) error {
	noGracePeriod := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), GracePeriodSeconds: new(int64(0))}
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, noGracePeriod))
}

// DeleteUnscheduled deletes a pod that has never run: the caller read it with no node, or with no container started. It
// does nothing if the pod has changed since, because it may be running now.
func (c *Client) DeleteUnscheduled(ctx context.Context, pod *corev1.Pod) error {
	unchanged := &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// TolerateCordon gives one unscheduled pod tolerations for the cordon and the given taints, so that it can return to
// its local disk. The node stays closed to every other pod, including a later pod of the same name.
func (c *Client) TolerateCordon(ctx context.Context, pod *corev1.Pod, taints ...corev1.Taint) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.Name, func(live *corev1.Pod) error {
		for _, taint := range append([]corev1.Taint{inventory.CordonTaint}, taints...) {
			if live.UID == pod.UID && taint.Effect == corev1.TaintEffectNoSchedule && !inventory.Tolerates(&live.Spec, taint) {
				metav1.SetMetaDataAnnotation(&live.ObjectMeta, model.ToleratesCordonAnnotation, "true")
				live.Spec.Tolerations = append(live.Spec.Tolerations, tolerationOf(taint))
			}
		}
		return nil
	}))
}

func tolerationOf(taint corev1.Taint) corev1.Toleration {
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect}
}

// ToleratesCordon reports whether TolerateCordon has changed the pod.
func ToleratesCordon(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, model.ToleratesCordonAnnotation)
}

// PatchPod applies change to a pod. It does nothing if the pod has changed since it was read, so the caller must read
// it and decide again.
func (c *Client) PatchPod(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod) error) error {
	return ignoreGone(patchIfUnchanged(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.DeepCopy(), change))
}
