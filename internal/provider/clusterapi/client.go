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

// requestTimeout includes the time that client-go waits when the server throttles it.
const requestTimeout = 30 * time.Second

// managementClient reads and writes Cluster API's management cluster. Every write succeeds only if the object has not
// changed since it was read.
type managementClient struct {
	settings Settings

	mu  sync.Mutex
	api dynamic.Interface // nil until the settings' kubeconfig has been loaded
}

func (c *managementClient) connect() (dynamic.Interface, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api != nil {
		return c.api, nil
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: c.settings.Kubeconfig}).Load()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the kubeconfig %s does not exist", c.settings.Kubeconfig)
	}
	if err != nil { // The parser's error is not shown, because it may quote a credential.
		return nil, fmt.Errorf("%s cannot be read as a kubeconfig", c.settings.Kubeconfig)
	}
	// Unlike client-go's usual loading, NewDefaultClientConfig never falls back to the cluster that the worker runs in.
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

func (c *managementClient) call(ctx context.Context, resource string, request func(context.Context, dynamic.ResourceInterface) error) error {
	api, err := c.connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	gvr := c.settings.resource(resource)
	err = request(ctx, api.Resource(gvr).Namespace(c.settings.Namespace))
	if apierrors.IsUnauthorized(err) && c.settings.Kubeconfig != "" {
		c.mu.Lock()
		c.api = nil // Load the kubeconfig again in the next call, because it may have a newer credential.
		c.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("%s of %s in namespace %s: %w", resource, gvr.GroupVersion(), c.settings.Namespace, err)
	}
	return nil
}

func get[T any](ctx context.Context, c *managementClient, resource, name string) (object T, err error) {
	err = c.call(ctx, resource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		found, err := api.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &object)
	})
	return object, err
}

// list returns the objects of one resource that belong to the configured Cluster. If ofDeployment is not empty, it
// returns only the objects of that MachineDeployment.
func list[T any](ctx context.Context, c *managementClient, resource, ofDeployment string) (objects []T, err error) {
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

func (c *managementClient) readCluster(ctx context.Context) (cluster, error) {
	return get[cluster](ctx, c, clusterResource, c.settings.Cluster)
}

// objectPatch changes the annotations of one object and, unless replicas is nil, its replicas.
type objectPatch struct {
	resource    string
	object      metav1.ObjectMeta
	annotations annotationPatch
	replicas    *int
}

// annotationPatch has the annotations to set. A nil value removes an annotation.
type annotationPatch map[string]any

// patch sends a patch, and returns the object's new resource version.
func (c *managementClient) patch(ctx context.Context, update objectPatch) (version string, err error) {
	body := map[string]any{"metadata": map[string]any{"resourceVersion": update.object.ResourceVersion, "annotations": update.annotations}}
	if update.replicas != nil {
		body["spec"] = map[string]any{"replicas": *update.replicas}
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		return "", err
	}
	err = c.call(ctx, update.resource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		patched, err := api.Patch(ctx, update.object.Name, types.MergePatchType, encoded, metav1.PatchOptions{})
		if err == nil {
			version = patched.GetResourceVersion()
		}
		return err
	})
	return version, err
}

func (c *managementClient) deleteMachine(ctx context.Context, m machine) error {
	return c.call(ctx, machineResource, func(ctx context.Context, api dynamic.ResourceInterface) error {
		return api.Delete(ctx, m.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.UID, ResourceVersion: &m.ResourceVersion}})
	})
}

// forbiddenAsRefusal turns a Forbidden error into a Refusal. A Refusal promises that the Provider method had no effect, so
// a method must not call forbiddenAsRefusal after one of its writes has succeeded.
func forbiddenAsRefusal(err error) error {
	if apierrors.IsForbidden(err) {
		return provider.Refusef("%v", err)
	}
	return err
}
