package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/decant/decant/internal/inventory"
)

// CustomResource reads and edits one kind of custom object. T is a struct with the fields that the caller needs,
// and embeds metav1.ObjectMeta.
type CustomResource[T any] struct {
	Group, Name string
	// Versions are the API versions to try, in order.
	Versions []string
}

// Permissions returns the permissions for some verbs on the resource.
func (r CustomResource[T]) Permissions(namespace string, verbs ...string) []Permission {
	return Permissions(namespace, r.Group, r.Name, verbs...)
}

// TryVersions calls request with a client for each API version in turn, until the answer is anything but "not found".
func (r CustomResource[T]) TryVersions(api dynamic.Interface, namespace string, request func(dynamic.ResourceInterface) error) (err error) {
	if api == nil {
		return errors.New("this client has no access to custom resources")
	}
	for _, version := range r.Versions {
		served := schema.GroupVersionResource{Group: r.Group, Version: version, Resource: r.Name}
		if err = request(api.Resource(served).Namespace(namespace)); !apierrors.IsNotFound(err) {
			break
		}
	}
	return err
}

// List lists the objects of a namespace. It fails with "not found" if the API server does not serve the resource.
func (r CustomResource[T]) List(ctx context.Context, api dynamic.Interface, namespace string) ([]T, error) {
	var listed []unstructured.Unstructured
	err := r.TryVersions(api, namespace, func(client dynamic.ResourceInterface) (err error) {
		listed, err = listAll[unstructured.Unstructured](ctx, client.List, metav1.ListOptions{})
		return err
	})
	objects := make([]T, len(listed))
	for i := range listed {
		if err := decode(&listed[i], &objects[i]); err != nil {
			return nil, err
		}
	}
	return objects, err
}

// Listable is a CustomResource with its type parameter hidden, so that one slice can hold different resources.
type Listable interface {
	listObjects(ctx context.Context, api dynamic.Interface, namespace string) ([]metav1.Object, error)
}

func (r CustomResource[T]) listObjects(ctx context.Context, api dynamic.Interface, namespace string) (objects []metav1.Object, _ error) {
	listed, err := r.List(ctx, api, namespace)
	for i := range listed {
		objects = append(objects, any(&listed[i]).(metav1.Object))
	}
	return objects, err
}

// Get reads one object.
func (r CustomResource[T]) Get(ctx context.Context, api dynamic.Interface, namespace, name string) (object T, err error) {
	err = r.WithObject(ctx, api, namespace, name, func(_ dynamic.ResourceInterface, read *T) error {
		object = *read
		return nil
	})
	return object, err
}

// WithObject reads one object and calls use. use gets the object, and a client for the API version that had the object.
func (r CustomResource[T]) WithObject(ctx context.Context, api dynamic.Interface, namespace, name string,
	use func(dynamic.ResourceInterface, *T) error) error {
	return r.TryVersions(api, namespace, func(client dynamic.ResourceInterface) error {
		raw, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		var object T
		if err := decode(raw, &object); err != nil {
			return err
		}
		return use(client, &object)
	})
}

// Edit reads an object and calls change, which may alter the object's annotations and return spec fields to set. Edit
// writes both in one patch, which is conditional on the resource version that was read. If no annotation changed, Edit
// writes nothing, not even the spec fields.
func (r CustomResource[T]) Edit(ctx context.Context, api dynamic.Interface, namespace, name string,
	change func(*T) (spec map[string]any, _ error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		return r.WithObject(ctx, api, namespace, name, func(client dynamic.ResourceInterface, object *T) error {
			meta := any(object).(metav1.Object)
			before := maps.Clone(meta.GetAnnotations())
			spec, err := change(object)
			if err != nil || maps.Equal(before, meta.GetAnnotations()) {
				return err
			}
			patch := annotationPatch(meta.GetResourceVersion(), before, meta.GetAnnotations(), spec)
			_, err = client.Patch(ctx, name, types.MergePatchType, patch, patchOptions)
			return err
		})
	})
}

func decode(raw *unstructured.Unstructured, into any) error {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, into); err != nil {
		return fmt.Errorf("reading a %s: %w", raw.GetKind(), err)
	}
	return nil
}

// CustomKind is a kind of workload, such as Strimzi, that has custom resources. The client reads those resources only
// in the namespaces where a pod or a PVC is labelled as a member of this kind.
type CustomKind interface {
	inventory.WorkloadKind
	// Resources returns the resources to list into Objects.Custom. A resource that is not served counts as empty.
	Resources() []Listable
	// DeclaredPods lists the pods whose full spec the operator has stored in a custom resource. It also returns the
	// name of that resource, for the message about a missing permission.
	DeclaredPods(ctx context.Context, api dynamic.Interface, namespace string) (_ []corev1.Pod, resource string, _ error)
	// PermissionsNeeded returns the permissions that an upgrade needs on the custom resources.
	PermissionsNeeded(namespace string, deletesBrokerDisks bool) []Permission
	// PodSelector returns a label selector that matches at least the kind's members, for finding their namespaces.
	PodSelector() string
	// SurgePods names the pods that an upgrade, owner, has added by editing a custom object, and has yet to remove.
	SurgePods(owner Owner, object metav1.Object) []string
}

// kindInNamespace is a CustomKind together with one namespace that has members of that kind.
type kindInNamespace struct {
	CustomKind
	namespace string
}

func (c *Client) customKindsInUse(objects inventory.Objects) (found []kindInNamespace) {
	for _, kind := range inventory.OfType[CustomKind](c.kinds) {
		seen := sets.New[string]()
		add := func(object metav1.Object) {
			if namespace := object.GetNamespace(); kind.LabelsOf(object).IsMember && !seen.Has(namespace) {
				seen.Insert(namespace)
				found = append(found, kindInNamespace{kind, namespace})
			}
		}
		for i := range objects.Pods {
			add(&objects.Pods[i])
		}
		for i := range objects.PVCs {
			add(&objects.PVCs[i])
		}
	}
	return found
}

// readCustom lists the custom resources of each CustomKind, in the namespaces that have its members. A missing
// permission is an error only if the scope names a namespace. Otherwise the resource is skipped, so that an unrelated
// cluster does not stop the upgrade of other nodes.
func (c *Client) readCustom(ctx context.Context, scope Scope, objects *inventory.Objects) error {
	for _, kind := range c.customKindsInUse(*objects) {
		for _, resource := range kind.Resources() {
			listed, err := resource.listObjects(ctx, c.custom, kind.namespace)
			if IgnoreNotFound(err) != nil && (!apierrors.IsForbidden(err) || scope.Namespace != "") {
				return err
			}
			objects.Custom = append(objects.Custom, listed...)
		}
	}
	return nil
}
