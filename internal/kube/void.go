package kube

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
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

// FenceScaling changes the version of a StatefulSet, so that a Scale which is still on its way has either arrived or never will.
func (c *Client) FenceScaling(ctx context.Context, namespace, name string) error {
	for _, marked := range []bool{true, false} {
		err := Edit(ctx, c.api.AppsV1().StatefulSets(namespace), name, func(set *appsv1.StatefulSet) error {
			delete(set.Annotations, markSpared)
			if marked {
				metav1.SetMetaDataAnnotation(&set.ObjectMeta, markSpared, "true")
			}
			return nil
		})
		if err != nil {
			return IgnoreNotFound(err)
		}
	}
	return nil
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
