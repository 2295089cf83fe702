package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
)

// DeletePod stops exactly this pod, with its usual grace and without asking its disruption budget.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}

// ForceDeletePod frees the name of exactly this pod without its kubelet's word that it has stopped. The caller has proof that its machine is dead.
func (c *Client) ForceDeletePod(ctx context.Context, pod *corev1.Pod) error {
	atOnce := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), GracePeriodSeconds: new(int64(0))}
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, atOnce))
}

// DeleteUnscheduled deletes a pod that has not changed since it was read without a node, or with no container started, and so has never run.
func (c *Client) DeleteUnscheduled(ctx context.Context, pod *corev1.Pod) error {
	unchanged := &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion}
	return ignoreGone(c.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// TolerateCordon lets one unscheduled pod tolerate the cordon, and the taints of somebody's drain, so that it returns to its disk.
// The node stays closed to every other pod, this one's successors included.
func (c *Client) TolerateCordon(ctx context.Context, pod *corev1.Pod, taints ...corev1.Taint) error {
	return IgnoreNotFound(Edit(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.Name, func(live *corev1.Pod) error {
		for _, taint := range append([]corev1.Taint{inventory.CordonTaint}, taints...) {
			if live.UID == pod.UID && taint.Effect == corev1.TaintEffectNoSchedule && !inventory.Tolerates(&live.Spec, taint) {
				metav1.SetMetaDataAnnotation(&live.ObjectMeta, markRevived, "true")
				live.Spec.Tolerations = append(live.Spec.Tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
			}
		}
		return nil
	}))
}

// ToleratesCordon reports whether Revive was applied to the pod.
func ToleratesCordon(pod *corev1.Pod) bool { return metav1.HasAnnotation(pod.ObjectMeta, markRevived) }

// PatchPod writes what change makes of a pod. It leaves a pod that has changed since it was read, for the caller to judge again.
func (c *Client) PatchPod(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod) error) error {
	return ignoreGone(write(ctx, c.api.CoreV1().Pods(pod.Namespace), pod.DeepCopy(), change))
}
