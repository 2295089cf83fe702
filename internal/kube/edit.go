package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"
)

// FieldManager names Decant as the manager of the fields that it writes.
const FieldManager = "decant"

var asDecant = metav1.PatchOptions{FieldManager: FieldManager}

type object interface {
	metav1.Object
	runtime.Object
}

type editable[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// Edit reads an object, lets change alter it, and writes the difference back unless the
// object has changed meanwhile. A patch keeps the fields that this client does not know.
func Edit[T object](ctx context.Context, objects editable[T], name string, change func(T) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := objects.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return write(ctx, objects, before, change)
	})
}

// editListed is edit for an object that has just been listed, which saves reading it again.
func editListed[T object](ctx context.Context, objects editable[T], listed T, change func(T) error) error {
	if err := write(ctx, objects, listed, change); !apierrors.IsConflict(err) {
		return err
	}
	return Edit(ctx, objects, listed.GetName(), change)
}

// write patches in what change makes of an object, if anything. It fails with a conflict unless before is still the latest version.
func write[T object](ctx context.Context, objects editable[T], before T, change func(T) error) error {
	after := before.DeepCopyObject().(T)
	if err := change(after); err != nil || equality.Semantic.DeepEqual(before, after) {
		return err
	}
	before.SetResourceVersion("") // which puts the version into the patch, as its precondition
	patch, err := difference(before, after)
	if err != nil {
		return fmt.Errorf("building a patch for %s: %w", before.GetName(), err)
	}
	_, err = objects.Patch(ctx, before.GetName(), types.StrategicMergePatchType, patch, asDecant)
	return err
}

func difference(before, after any) ([]byte, error) {
	from, fromErr := json.Marshal(before)
	to, toErr := json.Marshal(after)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(from, to, after)
}

// annotationPatch is a patch of annotations, and of any fields of the spec, that also suits a custom resource, which takes no strategic one.
// The version that was read is its precondition.
func annotationPatch(version string, before, after map[string]string, spec map[string]any) []byte {
	changes := map[string]any{}
	for key := range before {
		if _, kept := after[key]; !kept {
			changes[key] = nil
		}
	}
	for key, value := range after {
		if earlier, had := before[key]; !had || earlier != value {
			changes[key] = value
		}
	}
	patch := map[string]any{"metadata": map[string]any{"resourceVersion": version, "annotations": changes}}
	if spec != nil {
		patch["spec"] = spec
	}
	encoded, _ := json.Marshal(patch) // it is only strings and numbers
	return encoded
}
