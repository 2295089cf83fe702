package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
)

// Requests that pass through admission, and change nothing.

var dryRunAll = []string{metav1.DryRunAll}

// unusedSuffix gives a dry run's object a name that no StatefulSet or operator would.
const unusedSuffix = "-dry-run"

// TryCreatePod returns the pod as admission would leave it, under its own name again.
func (c *Client) TryCreatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	trial := pod.DeepCopy()
	trial.Name += unusedSuffix
	for i := range trial.OwnerReferences {
		trial.OwnerReferences[i].BlockOwnerDeletion = nil // it can take a permission on the owner
	}
	admitted, err := c.api.CoreV1().Pods(pod.Namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return nil, err
	}
	admitted.Name = pod.Name
	return admitted, nil
}

// TryCreatePVC returns the PVC as admission would leave it, under its own name again.
func (c *Client) TryCreatePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	trial := pvc.DeepCopy()
	trial.Name += unusedSuffix
	admitted, err := c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return nil, err
	}
	admitted.Name = pvc.Name
	return admitted, nil
}

// TryDeletePVC asks whether a PVC's deletion would be admitted.
func (c *Client) TryDeletePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pvc.UID)), DryRun: dryRunAll}
	return ignoreGone(c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Delete(fence.DryRun(ctx), pvc.Name, options))
}

// Quotas lists a namespace's ResourceQuotas.
func (c *Client) Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error) {
	return listAll[corev1.ResourceQuota](ctx, c.api.CoreV1().ResourceQuotas(namespace).List, metav1.ListOptions{})
}
