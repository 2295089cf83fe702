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

// Request calls request with a client for each version in turn, until the answer is anything but "not found".
func (r CustomResource[T]) Request(api dynamic.Interface, namespace string, request func(dynamic.ResourceInterface) error) (err error) {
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
	err := r.Request(api, namespace, func(client dynamic.ResourceInterface) (err error) {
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
	err = r.With(ctx, api, namespace, name, func(_ dynamic.ResourceInterface, read *T) error {
		object = *read
		return nil
	})
	return object, err
}

// With reads one object, and passes it to use together with a client for the version that is served.
func (r CustomResource[T]) With(ctx context.Context, api dynamic.Interface, namespace, name string,
	use func(dynamic.ResourceInterface, *T) error) error {
	return r.Request(api, namespace, func(client dynamic.ResourceInterface) error {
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

// Edit reads an object and lets change alter its annotations. Only if the annotations changed, Edit patches them
// together with the spec fields that change returns. The patch is conditional on the resource version that was read.
func (r CustomResource[T]) Edit(ctx context.Context, api dynamic.Interface, namespace, name string,
	change func(*T) (spec map[string]any, _ error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		return r.With(ctx, api, namespace, name, func(client dynamic.ResourceInterface, object *T) error {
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

// CustomKind is a kind of workload that has custom resources. The client reads them only in the namespaces that have a
// pod or a PVC with the kind's member labels.
type CustomKind interface {
	inventory.WorkloadKind
	// Resources returns the resources to list into Objects.Custom. A resource that is not served counts as empty.
	Resources() []Listable
	// DeclaredPods lists the pods whose full spec the operator has stored in a custom resource, and names the resource.
	DeclaredPods(ctx context.Context, api dynamic.Interface, namespace string) (_ []corev1.Pod, resource string, _ error)
	// Needs returns the permissions that an upgrade needs on the resources.
	Needs(namespace string, movesData bool) []Permission
	// PodSelector returns a label selector that matches at least the kind's members, for finding their namespaces.
	PodSelector() string
	// SurgePods names the pods that the owner has added by editing a custom object, and has yet to remove.
	SurgePods(owner Owner, object metav1.Object) []string
}

// installation is a CustomKind together with one namespace that has members of that kind.
type installation struct {
	CustomKind
	namespace string
}

func (c *Client) installationsIn(objects inventory.Objects) (found []installation) {
	for _, kind := range inventory.OfType[CustomKind](c.kinds) {
		seen := sets.New[string]()
		add := func(object metav1.Object) {
			if namespace := object.GetNamespace(); kind.LabelsOf(object).IsMember && !seen.Has(namespace) {
				seen.Insert(namespace)
				found = append(found, installation{kind, namespace})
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

// readCustom lists the custom resources of each installation. Unless the scope names a namespace, it skips the
// namespaces that Decant may not read, so that an unrelated cluster does not stop the upgrade of other nodes.
func (c *Client) readCustom(ctx context.Context, scope Scope, objects *inventory.Objects) error {
	for _, installed := range c.installationsIn(*objects) {
		for _, resource := range installed.Resources() {
			listed, err := resource.listObjects(ctx, c.custom, installed.namespace)
			if IgnoreNotFound(err) != nil && (!apierrors.IsForbidden(err) || scope.Namespace != "") {
				return err
			}
			objects.Custom = append(objects.Custom, listed...)
		}
	}
	return nil
}
