package kube

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DeletePVC deletes a claim exactly as it was read. Its UID keeps a late request from
// hitting a replacement, and its version from hitting a claim that has been spared since.
func (c *Client) DeletePVC(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	unchanged := &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}
	return IgnoreNotFound(c.api.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// DeletePVCWithData is DeletePVC for a rebuild. It first marks the claim, for whoever audits the loss of a disk with data.
func (c *Client) DeletePVCWithData(ctx context.Context, owner Owner, claim *corev1.PersistentVolumeClaim) error {
	marked := maps.Clone(claim.Annotations)
	if marked == nil {
		marked = map[string]string{}
	}
	marked[markRebuild] = owner.Upgrade
	patch := annotationPatch(claim.ResourceVersion, claim.Annotations, marked, nil)
	claim, err := c.api.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, patch, asDecant)
	if err != nil {
		return IgnoreNotFound(err)
	}
	return c.DeletePVC(ctx, claim)
}
