package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/decant/decant/internal/conflicts"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

func pausing(pause model.OperatorPause) override {
	return override{mark: markPaused, values: conflicts.OperatorOf(pause).Annotations}
}

// PauseNeeds are the permissions that pausing takes.
func PauseNeeds(pauses []model.OperatorPause) []Permission {
	var needs []Permission
	for _, pause := range pauses {
		resource := resourceOf(pause)
		for _, need := range permissions(pause.Cluster.Namespace, resource.Group, resource.Resource, "get", "patch") {
			need.Name = pause.Name
			needs = append(needs, need)
		}
	}
	return needs
}

// PauseOperator annotates a locked cluster's operator resources. It first lists them in the lock, where a cleanup finds them.
func (c *Client) PauseOperator(ctx context.Context, owner Owner, cluster model.ClusterRef, pauses []model.OperatorPause) error {
	if len(pauses) == 0 {
		return nil
	}
	editAll := func(change func(override, *metav1.ObjectMeta)) error {
		for _, pause := range pauses {
			if err := c.editPaused(ctx, pause, func(meta *metav1.ObjectMeta) { change(pausing(pause), meta) }); err != nil {
				return err
			}
		}
		return nil
	}
	if _, err := c.RequireLock(ctx, owner, cluster); err != nil {
		return err
	}
	encoded, _ := json.Marshal(pauses) // it is only strings and numbers
	if err := c.annotateLock(ctx, owner, cluster, markPauses, string(encoded)); err != nil {
		return err
	}
	return editAll(func(paused override, meta *metav1.ObjectMeta) { paused.set(meta, owner) })
}

// Pauses lists what the owner has paused for a cluster, while it holds that.
func (c *Client) Pauses(ctx context.Context, owner Owner, cluster model.ClusterRef) ([]model.OperatorPause, error) {
	lock, err := c.ownLock(ctx, owner, cluster)
	if lock == nil || lock.Annotations[markPauses] == "" {
		return nil, err
	}
	var pauses []model.OperatorPause
	if err := json.Unmarshal([]byte(lock.Annotations[markPauses]), &pauses); err != nil {
		return nil, fmt.Errorf("the annotation %s of ConfigMap %s is damaged: %w", markPauses, inventory.NameOf(lock), err)
	}
	return pauses, nil
}

// PauseHeeded reports whether the operator has stopped, where it shows that. It returns an InterferenceError if somebody has ended the pause.
func (c *Client) PauseHeeded(ctx context.Context, pause model.OperatorPause) (bool, error) {
	meta, err := c.readPaused(ctx, pause)
	if err != nil {
		return false, err
	}
	paused := pausing(pause)
	for _, key := range slices.Sorted(maps.Keys(paused.values)) {
		if wanted := paused.values[key]; meta.Annotations[key] != wanted {
			return false, &InterferenceError{pause.String(), "somebody changed the annotation " + key + ", which pauses the operator",
				fmt.Sprintf("Set it to %q again, and suspend any GitOps tool that reverts it. Or abort.", wanted)}
		}
	}
	return !slices.Contains(meta.Finalizers, conflicts.OperatorOf(pause).Finalizer), nil
}

// ResumeOperator restores an operator's resource, but for the annotations that have a reason to stay.
// Those become a person's to restore, and the resource says so in the words that are returned.
func (c *Client) ResumeOperator(ctx context.Context, owner Owner, pause model.OperatorPause, reasons map[string]string) (left string, err error) {
	err = c.editPaused(ctx, pause, func(meta *metav1.ObjectMeta) {
		var sentences []string
		for _, key := range pausing(pause).release(meta, owner, slices.Collect(maps.Keys(reasons))...) {
			sentences = append(sentences, fmt.Sprintf("Upgrade %s left %s set: %s, then remove that annotation and this one.", owner.Upgrade, key, reasons[key]))
		}
		if left = strings.Join(sentences, " "); left != "" {
			metav1.SetMetaDataAnnotation(meta, markLeftPaused, left)
		}
	})
	return left, ignoreNotFound(err)
}

func resourceOf(pause model.OperatorPause) schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(pause.APIVersion, "").GroupVersion().WithResource(conflicts.OperatorOf(pause).Resource)
}

func (c *Client) pausable(pause model.OperatorPause) dynamic.ResourceInterface {
	return c.custom.Resource(resourceOf(pause)).Namespace(pause.Cluster.Namespace)
}

func (c *Client) readPaused(ctx context.Context, pause model.OperatorPause) (*metav1.ObjectMeta, error) {
	if c.custom == nil {
		return nil, errNoCustom
	}
	object, err := c.pausable(pause).Get(ctx, pause.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", pause, err)
	}
	return &metav1.ObjectMeta{ResourceVersion: object.GetResourceVersion(), Annotations: object.GetAnnotations(), Finalizers: object.GetFinalizers()}, nil
}

// editPaused is edit for the annotations of an operator's resource.
func (c *Client) editPaused(ctx context.Context, pause model.OperatorPause, change func(*metav1.ObjectMeta)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		meta, err := c.readPaused(ctx, pause)
		if err != nil {
			return err
		}
		before := maps.Clone(meta.Annotations)
		change(meta)
		if maps.Equal(before, meta.Annotations) {
			return nil
		}
		patch, _ := json.Marshal(annotationPatch(meta.ResourceVersion, before, meta.Annotations)) // it is only strings
		_, err = c.pausable(pause).Patch(ctx, pause.Name, types.MergePatchType, patch, asDecant)
		return err
	})
}
