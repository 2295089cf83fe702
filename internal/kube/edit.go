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

var patchOptions = metav1.PatchOptions{FieldManager: FieldManager}

type object interface {
	metav1.Object
	runtime.Object
}

type editable[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// Edit reads an object, calls change on a copy, and patches the difference. It starts again if somebody has written the
// object in the meantime. It patches rather than updates, because an update would drop the fields that this client does
// not know.
func Edit[T object](ctx context.Context, objects editable[T], name string, change func(T) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := objects.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return patchIfUnchanged(ctx, objects, before, change)
	})
}

// editListed is like Edit, but starts from an object that the caller has just listed. It reads the object again only
// after a conflict.
func editListed[T object](ctx context.Context, objects editable[T], listed T, change func(T) error) error {
	if err := patchIfUnchanged(ctx, objects, listed, change); !apierrors.IsConflict(err) {
		return err
	}
	return Edit(ctx, objects, listed.GetName(), change)
}

// patchIfUnchanged applies change to a copy of before, and patches the difference, if there is any. It fails with a
// conflict if before is not the object's latest version.
func patchIfUnchanged[T object](ctx context.Context, objects editable[T], before T, change func(T) error) error {
	after := before.DeepCopyObject().(T)
	if err := change(after); err != nil || equality.Semantic.DeepEqual(before, after) {
		return err
	}
	// With the version of before cleared, the difference includes the version of after, which acts as a precondition.
	before.SetResourceVersion("")
	patch, err := mergePatch(before, after)
	if err != nil {
		return fmt.Errorf("building a patch for %s: %w", before.GetName(), err)
	}
	_, err = objects.Patch(ctx, before.GetName(), types.StrategicMergePatchType, patch, patchOptions)
	return err
}

func mergePatch(before, after any) ([]byte, error) {
	from, fromErr := json.Marshal(before)
	to, toErr := json.Marshal(after)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(from, to, after)
}

// annotationPatch builds a JSON merge patch that changes the annotations from before to after, and sets the fields in
// spec. The patch has the given resource version as its precondition. Custom resources need this kind of patch, because
// they do not accept strategic merge patches.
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
	encoded, _ := json.Marshal(patch) // strings and numbers always encode
	return encoded
}
