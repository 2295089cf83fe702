package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
)

// This file has the dry runs: requests that pass through admission control and change nothing.

var dryRunAll = []string{metav1.DryRunAll}

// dryRunSuffix is appended to the name in a dry run, so that it does not collide with a real object.
const dryRunSuffix = "-dry-run"

// TryCreatePod creates a pod in a dry run. It returns the pod as admission control changed it, with its original name.
func (c *Client) TryCreatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	renamed := pod.DeepCopy()
	renamed.Name += dryRunSuffix
	for i := range renamed.OwnerReferences {
		renamed.OwnerReferences[i].BlockOwnerDeletion = nil // setting this field can require a permission on the owner
	}
	admitted, err := c.api.CoreV1().Pods(pod.Namespace).Create(ctx, renamed, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return nil, err
	}
	admitted.Name = pod.Name
	return admitted, nil
}

// TryCreatePVC creates a PVC in a dry run. It returns the PVC as admission control changed it, with its original name.
func (c *Client) TryCreatePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	renamed := pvc.DeepCopy()
	renamed.Name += dryRunSuffix
	admitted, err := c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Create(ctx, renamed, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return nil, err
	}
	admitted.Name = pvc.Name
	return admitted, nil
}

// TryDeletePVC deletes a PVC in a dry run, and returns an error if the API server would refuse.
func (c *Client) TryDeletePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pvc.UID)), DryRun: dryRunAll}
	return ignoreGone(c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Delete(fence.DryRun(ctx), pvc.Name, options))
}

// Quotas lists a namespace's ResourceQuotas.
func (c *Client) Quotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error) {
	return listAll[corev1.ResourceQuota](ctx, c.api.CoreV1().ResourceQuotas(namespace).List, metav1.ListOptions{})
}
