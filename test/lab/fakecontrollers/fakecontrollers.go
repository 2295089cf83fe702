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

// ActedOn returns the names of the nodes that the controller has removed, the StatefulSets that it has scaled, or the
// pods whose PVCs it has deleted.
func (l *ActionLog) ActedOn() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.actedOn)
}

// Skipped returns the names of the objects that the controller left alone because of an annotation.
func (l *ActionLog) Skipped() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.skipped)
}

func (l *ActionLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprintf("acted on %v, skipped %v, last error: %v", l.actedOn, l.skipped, l.lastErr)
}

func (l *ActionLog) add(list *[]string, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(*list, name) {
		*list = append(*list, name)
	}
}

// runLoop calls reconcile repeatedly until ctx ends. Like a real controller, it retries after an error.
func (l *ActionLog) runLoop(ctx context.Context, reconcile func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := reconcile(ctx); err != nil && ctx.Err() == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.lastErr = err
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
