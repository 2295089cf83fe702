// Package fakecontrollers fakes the controllers that can conflict with an upgrade, because they act on the same nodes
// and brokers: the cluster autoscaler, Karpenter and the Redpanda operator. Each fake is a client of the API server,
// and follows the source code of the real controller.
package fakecontrollers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

const reconcileInterval = 200 * time.Millisecond

// ActionLog records what a fake controller has done, and what it skipped because of an annotation.
type ActionLog struct {
	mu               sync.Mutex
	actedOn, skipped []string
	lastErr          error
}

// ActedOn returns the names of the objects that the controller has removed, scaled or unbound.
func (r *ActionLog) ActedOn() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.actedOn)
}

// Skipped returns the names of the objects that the controller left alone because of an annotation.
func (r *ActionLog) Skipped() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.skipped)
}

func (r *ActionLog) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprintf("acted on %v, spared %v, last error: %v", r.actedOn, r.skipped, r.lastErr)
}

func (r *ActionLog) add(list *[]string, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(*list, name) {
		*list = append(*list, name)
	}
}

// runLoop calls reconcile repeatedly until ctx ends. Like a real controller, it retries after an error.
func (r *ActionLog) runLoop(ctx context.Context, reconcile func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := reconcile(ctx); err != nil && ctx.Err() == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.lastErr = err
		}
	}, reconcileInterval)
}

// installCRD creates a CustomResourceDefinition whose schema accepts any fields, and waits until the API server serves
// it.
func installCRD(ctx context.Context, dynamicClient dynamic.Interface, resource schema.GroupVersionResource, kind, scope string) error {
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	definition := newObject(definitions, "CustomResourceDefinition", resource.GroupResource().String(), map[string]any{
		"group": resource.Group, "scope": scope,
		"names": map[string]any{"kind": kind, "plural": resource.Resource, "singular": strings.ToLower(kind)},
		"versions": []any{map[string]any{
			"name": resource.Version, "served": true, "storage": true,
			"schema": map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
		}},
	})
	if _, err := dynamicClient.Resource(definitions).Create(ctx, definition, metav1.CreateOptions{}); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, reconcileInterval, true, func(ctx context.Context) (bool, error) {
		_, err := dynamicClient.Resource(resource).List(ctx, metav1.ListOptions{})
		return err == nil, nil
	})
}

func newObject(resource schema.GroupVersionResource, kind, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": resource.GroupVersion().String(), "kind": kind, "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}
