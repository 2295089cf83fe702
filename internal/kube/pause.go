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

	"github.com/decant/decant/internal/plan"
)

// OperatorFinalizer is the Redpanda operator's receipt. It drops it when it first sees that it is
// paused, which is after its last pass has ended, and puts it back before it does anything again.
const OperatorFinalizer = "operator.redpanda.com/finalizer"

var paused = override{mark: markPaused, values: map[string]string{plan.Managed: "false", plan.PauseUnbinder: "true"}}

// PauseNeeds are the permissions that pausing takes.
func PauseNeeds(pauses []plan.Pause) []Permission {
	var needs []Permission
	for _, pause := range pauses {
		resource := redpandasOf(pause)
		for _, need := range permissions(pause.Cluster.Namespace, resource.Group, resource.Resource, "get", "patch") {
			need.Name = pause.Name
			needs = append(needs, need)
		}
	}
	return needs
}

// PauseOperator annotates a locked cluster's Redpanda resources. It first lists them in the lock, where a cleanup finds them.
func (c *Client) PauseOperator(ctx context.Context, owner Owner, cluster plan.ClusterRef, pauses []plan.Pause) error {
	if len(pauses) == 0 {
		return nil
	}
	editAll := func(change func(*metav1.ObjectMeta)) error {
		for _, pause := range pauses {
			if err := c.editRedpanda(ctx, pause, change); err != nil {
				return err
			}
		}
		return nil
	}
	return c.whileLocked(ctx, owner, cluster, func() error {
		encoded, _ := json.Marshal(pauses) // it is only strings and numbers
		if err := c.annotateLock(ctx, owner, cluster, markPauses, string(encoded)); err != nil {
			return err
		}
		return editAll(func(meta *metav1.ObjectMeta) { paused.set(meta, owner) })
	}, func() error {
		return editAll(func(meta *metav1.ObjectMeta) { paused.release(meta, owner) })
	})
}

// Pauses lists what the owner has paused for a cluster, while it holds that.
func (c *Client) Pauses(ctx context.Context, owner Owner, cluster plan.ClusterRef) ([]plan.Pause, error) {
	lock, err := c.ownLock(ctx, owner, cluster)
	if lock == nil || lock.Annotations[markPauses] == "" {
		return nil, err
	}
	var pauses []plan.Pause
	if err := json.Unmarshal([]byte(lock.Annotations[markPauses]), &pauses); err != nil {
		return nil, fmt.Errorf("the annotation %s of ConfigMap %s is damaged: %w", markPauses, plan.NameOf(lock), err)
	}
	return pauses, nil
}

// PauseHeeded reports whether the operator has stopped. It returns an InterferenceError if somebody has ended the pause.
func (c *Client) PauseHeeded(ctx context.Context, pause plan.Pause) (bool, error) {
	meta, err := c.readRedpanda(ctx, pause)
	if err != nil {
		return false, err
	}
	for _, key := range slices.Sorted(maps.Keys(paused.values)) {
		if wanted := paused.values[key]; meta.Annotations[key] != wanted {
			return false, &InterferenceError{pause.String(), "somebody changed the annotation " + key + ", which pauses the operator",
				fmt.Sprintf("Set it to %q again, and suspend any GitOps tool that reverts it. Or abort.", wanted)}
		}
	}
	return !slices.Contains(meta.Finalizers, OperatorFinalizer), nil
}

// ResumeOperator restores a Redpanda resource, but for the annotations that have a reason to stay.
// Those become a person's to restore, and the resource says so in the words that are returned.
func (c *Client) ResumeOperator(ctx context.Context, owner Owner, pause plan.Pause, reasons map[string]string) (left string, err error) {
	err = c.editRedpanda(ctx, pause, func(meta *metav1.ObjectMeta) {
		var sentences []string
		for _, key := range paused.release(meta, owner, slices.Collect(maps.Keys(reasons))...) {
			sentences = append(sentences, fmt.Sprintf("Upgrade %s left %s set: %s, then remove that annotation and this one.", owner.Upgrade, key, reasons[key]))
		}
		if left = strings.Join(sentences, " "); left != "" {
			metav1.SetMetaDataAnnotation(meta, markLeftPaused, left)
		}
	})
	return left, ignoreNotFound(err)
}

func redpandasOf(pause plan.Pause) schema.GroupVersionResource {
	return schema.FromAPIVersionAndKind(pause.APIVersion, "").GroupVersion().WithResource("redpandas")
}

func (c *Client) redpandas(pause plan.Pause) dynamic.ResourceInterface {
	return c.custom.Resource(redpandasOf(pause)).Namespace(pause.Cluster.Namespace)
}

func (c *Client) readRedpanda(ctx context.Context, pause plan.Pause) (*metav1.ObjectMeta, error) {
	if c.custom == nil {
		return nil, errNoCustom
	}
	object, err := c.redpandas(pause).Get(ctx, pause.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", pause, err)
	}
	return &metav1.ObjectMeta{ResourceVersion: object.GetResourceVersion(), Annotations: object.GetAnnotations(), Finalizers: object.GetFinalizers()}, nil
}

// editRedpanda is edit for the annotations of a Redpanda resource.
func (c *Client) editRedpanda(ctx context.Context, pause plan.Pause, change func(*metav1.ObjectMeta)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		meta, err := c.readRedpanda(ctx, pause)
		if err != nil {
			return err
		}
		before := maps.Clone(meta.Annotations)
		change(meta)
		if maps.Equal(before, meta.Annotations) {
			return nil
		}
		patch, _ := json.Marshal(annotationPatch(meta.ResourceVersion, before, meta.Annotations)) // it is only strings
		_, err = c.redpandas(pause).Patch(ctx, pause.Name, types.MergePatchType, patch, asDecant)
		return err
	})
}
