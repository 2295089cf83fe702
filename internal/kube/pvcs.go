package kube

import (
	"context"
	"github.com/decant/decant/internal/model"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"maps"
)

// A write that has an object's version as its precondition is voided by giving the object a new one.
// Setting a mark and removing it again does that, and leaves nothing else.

// FencePVCDeletion changes the version of a pod's claims, which voids any deletion that is
// still on its way. It reports false if one has already arrived.
func (c *Client) FencePVCDeletion(ctx context.Context, anchor model.NodeLocalPod) (bool, error) {
	claims := c.api.CoreV1().PersistentVolumeClaims(anchor.Namespace)
	for _, pinned := range anchor.PVCs {
		for _, marked := range []bool{true, false} {
			intact := false
			err := Edit(ctx, claims, pinned.Name, func(claim *corev1.PersistentVolumeClaim) error {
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
				return false, IgnoreNotFound(err)
			}
		}
	}
	return true, nil
}

// RemoveFenceAnnotations removes the marks of those voidings that were cut off half way. Anybody may, since setting the mark was all that counted.
func (c *Client) RemoveFenceAnnotations(ctx context.Context) error {
	claims, err := listAll[corev1.PersistentVolumeClaim](ctx, c.api.CoreV1().PersistentVolumeClaims("").List, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, claim := range claims {
		if err := unspare(ctx, c.api.CoreV1().PersistentVolumeClaims(claim.Namespace), &claim); err != nil {
			return err
		}
	}
	sets, err := listAll[appsv1.StatefulSet](ctx, c.api.AppsV1().StatefulSets("").List, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, set := range sets {
		if err := unspare(ctx, c.api.AppsV1().StatefulSets(set.Namespace), &set); err != nil {
			return err
		}
	}
	return nil
}

func unspare[T object](ctx context.Context, objects editable[T], listed T) error {
	if listed.GetAnnotations()[markSpared] == "" {
		return nil
	}
	err := editListed(ctx, objects, listed, func(marked T) error {
		delete(marked.GetAnnotations(), markSpared)
		return nil
	})
	if apierrors.IsForbidden(err) {
		return nil // then another installation has set it
	}
	return IgnoreNotFound(err)
}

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
