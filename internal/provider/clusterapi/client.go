package clusterapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/provider"
)

// requestTimeout also bounds the client's own waits for a server that throttles.
const requestTimeout = 30 * time.Second

// management is the management cluster. Every write is conditional on the version that was read.
type management struct {
	settings Settings

	mu  sync.Mutex
	api dynamic.Interface // nil until the settings' kubeconfig has been loaded
}

func (c *management) connect() (dynamic.Interface, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		return c.api, nil
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.settings.Kubeconfig}).Load()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the kubeconfig %s does not exist", c.settings.Kubeconfig)
	}
	if err != nil { // the parser's words may quote a credential
		return nil, fmt.Errorf("%s cannot be read as a kubeconfig", c.settings.Kubeconfig)
	}
	// Unlike the usual loader, this one never falls back on the cluster that the worker runs in.
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig %s: %w", c.settings.Kubeconfig, err)
	}
	config.UserAgent, config.QPS, config.Burst = "decant", 50, 100
	kube.Trace(config, "cluster-api")
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig %s: %w", c.settings.Kubeconfig, err)
	}
	c.api = api
	return api, nil
}

func (c *management) call(ctx context.Context, resource string, request func(context.Context, dynamic.ResourceInterface) error) error {
	api, err := c.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	kind := c.settings.resource(resource)
	err = request(ctx, api.Resource(kind).Namespace(c.settings.Namespace))
	if apierrors.IsUnauthorized(err) && c.settings.Kubeconfig != "" {
		c.mu.Lock()
		c.api = nil // the file may hold a newer credential
		c.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("%s of %s in namespace %s: %w", resource, kind.GroupVersion(), c.settings.Namespace, err)
	}
	return nil
}

func get[T any](ctx context.Context, c *management, resource, name string) (object T, err error) {
	err = c.call(ctx, resource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		found, err := api.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &object)
	})
	return object, err
}

// list returns the cluster's objects: all, or those of one MachineDeployment.
func list[T any](ctx context.Context, c *management, resource, ofDeployment string) (objects []T, err error) {
	selector := labels.Set{clusterLabel: c.settings.Cluster}
	if ofDeployment != "" {
		selector[deploymentLabel] = ofDeployment
	}
	err = c.call(ctx, resource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		found, err := api.List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return err
		}
		objects = make([]T, len(found.Items))
		for i, item := range found.Items {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &objects[i]); err != nil {
				return err
			}
		}
		return nil
	})
	return objects, err
}

func (c *management) cluster(ctx context.Context) (cluster, error) {
	return get[cluster](ctx, c, clusters, c.settings.Cluster)
}

// change is one write.
type change struct {
	resource    string
	of          metav1.ObjectMeta
	annotations marks
	replicas    *int
}

// marks are annotations to set. A nil value removes one.
type marks map[string]any

// apply returns the object's new version.
func (c *management) apply(ctx context.Context, change change) (version string, err error) {
	patch := map[string]any{"metadata": map[string]any{"resourceVersion": change.of.ResourceVersion, "annotations": change.annotations}}
	if change.replicas != nil {
		patch["spec"] = map[string]any{"replicas": *change.replicas}
	}
	encoded, err := json.Marshal(patch)
	if err != nil {
		return "", err
	}
	err = c.call(ctx, change.resource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		patched, err := api.Patch(ctx, change.of.Name, types.MergePatchType, encoded, metav1.PatchOptions{})
		if err == nil {
			version = patched.GetResourceVersion()
		}
		return err
	})
	return version, err
}

func (c *management) deleteMachine(ctx context.Context, m machine) error {
	return c.call(ctx, machines, func(ctx context.Context, api dynamic.ResourceInterface) error {
		return api.Delete(ctx, m.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}})
	})
}

// refuseIfDenied is for the errors of a call that has changed nothing yet.
func refuseIfDenied(err error) error {
	if apierrors.IsForbidden(err) {
		return provider.Refusef("%v", err)
	}
	return err
}
