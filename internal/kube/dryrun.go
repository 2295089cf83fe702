package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/kube/clientset"
)

// This file asks admission control what it would do, through dry runs that change nothing, and classifies its denials.

var dryRunAll = []string{metav1.DryRunAll}

// TryCreatePod creates a pod in a dry run. It returns the pod as admission control changed it, with its original name.
func (c *Client) TryCreatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	pod = pod.DeepCopy()
	for i := range pod.OwnerReferences {
		pod.OwnerReferences[i].BlockOwnerDeletion = nil // setting this field can require a permission on the owner
	}
	return tryCreate(ctx, c.api.CoreV1().Pods(pod.Namespace), pod)
}

// TryCreatePVC is like TryCreatePod, but for a PVC.
func (c *Client) TryCreatePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	return tryCreate(ctx, c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace), pvc.DeepCopy())
}

// tryCreate creates an object in a dry run. It first renames the object, so that it does not collide with a real one.
func tryCreate[T object](ctx context.Context, api clientset.Creator[T], candidate T) (none T, _ error) {
	name := candidate.GetName()
	candidate.SetName(name + "-dry-run")
	admitted, err := api.Create(ctx, candidate, metav1.CreateOptions{DryRun: dryRunAll})
	if err != nil {
		return none, err
	}
	admitted.SetName(name)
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
