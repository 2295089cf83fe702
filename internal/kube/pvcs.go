package kube

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/model"
)

// To fence a write that is still in flight is to make its precondition fail. Decant's writes are conditional on a
// resource version, so it is enough to change that version, by setting versionBumpAnnotation and removing it again.

// FencePVCDeletion changes the resource version of a pod's PVCs, so that any deletion still in flight fails. It also
// removes rebuildAnnotation. It returns true if all the PVCs are intact, and false if any is deleted, replaced or
// terminating.
func (c *Client) FencePVCDeletion(ctx context.Context, pod model.NodeLocalPod) (bool, error) {
	pvcs := c.api.CoreV1().PersistentVolumeClaims(pod.Namespace)
	for _, recorded := range pod.PVCs {
		for _, annotate := range []bool{true, false} {
			intact := false
			err := Edit(ctx, pvcs, recorded.Name, func(pvc *corev1.PersistentVolumeClaim) error {
				intact = pvc.UID == recorded.UID && pvc.DeletionTimestamp == nil
				if intact && annotate {
					metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, versionBumpAnnotation, "true")
					delete(pvc.Annotations, rebuildAnnotation)
				} else {
					delete(pvc.Annotations, versionBumpAnnotation)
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

// RemoveVersionBumpAnnotations removes any versionBumpAnnotation that an interrupted FencePVCDeletion or FenceScaling
// has left behind. It is safe to remove another upgrade's annotation, because setting it has already changed the
// resource version.
func (c *Client) RemoveVersionBumpAnnotations(ctx context.Context) error {
	pvcs, err := listAll[corev1.PersistentVolumeClaim](ctx, c.api.CoreV1().PersistentVolumeClaims("").List, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pvc := range pvcs {
		if err := removeVersionBumpAnnotation(ctx, c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace), &pvc); err != nil {
			return err
		}
	}
	sets, err := listAll[appsv1.StatefulSet](ctx, c.api.AppsV1().StatefulSets("").List, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, set := range sets {
		if err := removeVersionBumpAnnotation(ctx, c.api.AppsV1().StatefulSets(set.Namespace), &set); err != nil {
			return err
		}
	}
	return nil
}

func removeVersionBumpAnnotation[T object](ctx context.Context, objects editable[T], listed T) error {
	if listed.GetAnnotations()[versionBumpAnnotation] == "" {
		return nil
	}
	err := editListed(ctx, objects, listed, func(live T) error {
		delete(live.GetAnnotations(), versionBumpAnnotation)
		return nil
	})
	if apierrors.IsForbidden(err) {
		return nil // another Decant, with other permissions, must have set the annotation
	}
	return IgnoreNotFound(err)
}

// DeletePVC deletes a PVC only if it is unchanged since it was read. The UID precondition keeps a late request from
// deleting a replacement PVC, and the version precondition lets FencePVCDeletion stop the request.
func (c *Client) DeletePVC(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	unchanged := &metav1.Preconditions{UID: &pvc.UID, ResourceVersion: &pvc.ResourceVersion}
	return IgnoreNotFound(c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Delete(ctx, pvc.Name, metav1.DeleteOptions{Preconditions: unchanged}))
}

// DeletePVCWithData is like DeletePVC, but for a rebuild. It first annotates the PVC with the upgrade's id, so that an
// audit can see why a disk with data was deleted.
func (c *Client) DeletePVCWithData(ctx context.Context, owner Owner, pvc *corev1.PersistentVolumeClaim) error {
	annotated := pvc.ObjectMeta.DeepCopy()
	metav1.SetMetaDataAnnotation(annotated, rebuildAnnotation, owner.Upgrade)
	patch := annotationPatch(pvc.ResourceVersion, pvc.Annotations, annotated.Annotations, nil)
	pvc, err := c.api.CoreV1().PersistentVolumeClaims(pvc.Namespace).Patch(ctx, pvc.Name, types.StrategicMergePatchType, patch, patchOptions)
	if err != nil {
		return IgnoreNotFound(err)
	}
	return c.DeletePVC(ctx, pvc)
}
