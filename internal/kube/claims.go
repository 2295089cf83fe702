package kube

import (
	"context"
	"encoding/json"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/plan"
)

// DeleteClaim deletes a claim exactly as it was read. Its UID keeps a late request from
// hitting a replacement, and its version from hitting a claim that has been spared since.
func (c *Client) DeleteClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	unchanged := &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}
	return ignoreNotFound(c.api.CoreV1().PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// DeleteFullClaim is DeleteClaim for a rebuild. It first marks the claim, for whoever audits the loss of a disk with data.
func (c *Client) DeleteFullClaim(ctx context.Context, owner Owner, claim *corev1.PersistentVolumeClaim) error {
	marked := maps.Clone(claim.Annotations)
	if marked == nil {
		marked = map[string]string{}
	}
	marked[markRebuild] = owner.Upgrade
	patch, _ := json.Marshal(annotationPatch(claim.ResourceVersion, claim.Annotations, marked)) // it is only strings
	claim, err := c.api.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, patch, asDecant)
	if err != nil {
		return ignoreNotFound(err)
	}
	return c.DeleteClaim(ctx, claim)
}

// SpareClaims changes the version of a pod's claims, which voids any deletion that is
// still on its way. It reports false if one has already arrived.
func (c *Client) SpareClaims(ctx context.Context, anchor plan.Anchor) (bool, error) {
	claims := c.api.CoreV1().PersistentVolumeClaims(anchor.Namespace)
	for _, pinned := range anchor.Claims {
		// Setting a mark and removing it again leaves nothing but a new version.
		for _, marked := range []bool{true, false} {
			intact := false
			err := edit(ctx, claims, pinned.Name, func(claim *corev1.PersistentVolumeClaim) error {
				intact = claim.UID == pinned.UID && claim.DeletionTimestamp == nil
				if intact && marked {
					metav1.SetMetaDataAnnotation(&claim.ObjectMeta, markSpared, "true")
					delete(claim.Annotations, markRebuild)
				} else {
					delete(claim.Annotations, markSpared)
				}
				return nil
			})
			if err != nil || !intact {
				return false, ignoreNotFound(err)
			}
		}
	}
	return true, nil
}
