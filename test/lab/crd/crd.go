// Package crd installs CustomResourceDefinitions and handles unstructured custom resources, for the lab's fake
// operators.
package crd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

// Fields is a part of an unstructured object.
type Fields = map[string]any

// Kind describes a kind of custom resource. Install defines the kind as namespaced, with a schema that accepts any
// fields. It makes the status a subresource, so that the generation counts only changes of the spec.
type Kind struct {
	Group, Version, Name, Plural string
	// Scalable adds the scale subresource, which maps to spec.replicas.
	Scalable bool
	// VersionLabel is an optional label key. The CustomResourceDefinition gets this label, with Version as its value.
	VersionLabel string
}

// APIVersion returns the apiVersion of the kind's resources.
func (k Kind) APIVersion() string { return k.Group + "/" + k.Version }

// Client returns the client of the kind's resources in a namespace.
func (k Kind) Client(client dynamic.Interface, namespace string) dynamic.ResourceInterface {
	return client.Resource(schema.GroupVersionResource{Group: k.Group, Version: k.Version, Resource: k.Plural}).Namespace(namespace)
}

// New returns a resource of the kind, without creating it in the API server.
func (k Kind) New(name string, spec Fields) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: Fields{"apiVersion": k.APIVersion(), "kind": k.Name, "metadata": Fields{"name": name}, "spec": spec}}
}

// OwnerReferences returns the owner references for an object that the given resource controls.
func (k Kind) OwnerReferences(resource metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(resource, schema.GroupVersionKind{Group: k.Group, Version: k.Version, Kind: k.Name})}
}

// Install creates the kinds' CustomResourceDefinitions, and waits until the API server serves them.
func Install(ctx context.Context, client dynamic.Interface, kinds ...Kind) error {
	definitions := Kind{Group: "apiextensions.k8s.io", Version: "v1", Name: "CustomResourceDefinition", Plural: "customresourcedefinitions"}
	for _, k := range kinds {
		subresources := Fields{"status": Fields{}}
		if k.Scalable {
			subresources["scale"] = Fields{"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
		}
		definition := definitions.New(k.Plural+"."+k.Group, Fields{
			"group": k.Group, "scope": "Namespaced", "names": Fields{"kind": k.Name, "plural": k.Plural},
			"versions": []Fields{{
				"name": k.Version, "served": true, "storage": true, "subresources": subresources,
				"schema": Fields{"openAPIV3Schema": Fields{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
			}},
		})
		if k.VersionLabel != "" {
			definition.SetLabels(map[string]string{k.VersionLabel: k.Version})
		}
		if _, err := definitions.Client(client, "").Create(ctx, definition, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for _, k := range kinds {
		err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			_, err := k.Client(client, "").List(ctx, metav1.ListOptions{})
			return err == nil, nil
		})
		if err != nil {
			return fmt.Errorf("wait for %s to be served: %w", k.Plural, err)
		}
	}
	return nil
}

// List lists the client's resources, and decodes each into a T.
func List[T any](ctx context.Context, client dynamic.ResourceInterface) ([]T, error) {
	listed, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	encoded, err := listed.MarshalJSON()
	if err != nil {
		return nil, err
	}
	var decoded struct{ Items []T }
	err = json.Unmarshal(encoded, &decoded)
	return decoded.Items, err
}

// Patch applies a JSON merge patch to a resource.
func Patch(ctx context.Context, client dynamic.ResourceInterface, name string, change Fields, subresources ...string) error {
	patch, err := json.Marshal(change)
	if err == nil {
		_, err = client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, subresources...)
	}
	return err
}
