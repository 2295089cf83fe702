// Package kube reads and changes Kubernetes objects. Every change is conditional on a
// UID or a resource version, so that it is safe to make twice, or late.
package kube

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/decant/decant/internal/plan"
)

// Client is Decant's access to one Kubernetes cluster.
type Client struct {
	api    kubernetes.Interface
	config *rest.Config
	reach  Reach
}

// New wraps a clientset. The configuration is needed only for port-forwarding.
func New(api kubernetes.Interface, config *rest.Config, reach Reach) *Client {
	return &Client{api: api, config: config, reach: reach}
}

// Load finds the cluster as kubectl does, or from inside a pod. It makes no request.
func Load(reach Reach) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no kubeconfig: check that KUBECONFIG names a file that exists")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load the kubeconfig; check KUBECONFIG: %w", err)
	}
	config.UserAgent, config.QPS, config.Burst = "decant", 100, 200
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig; check KUBECONFIG: %w", err)
	}
	if reach == "" || reach == ReachAuto {
		reach = ReachPortForward
		if inside, err := rest.InClusterConfig(); err == nil && inside.Host == config.Host && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
			reach = ReachDirect
		}
	}
	return New(api, config, reach), nil
}

// Host is the API server's address.
func (c *Client) Host() string { return c.config.Host }

// Ping checks that the API server answers and lets Decant read nodes.
func (c *Client) Ping(ctx context.Context) error {
	if _, err := c.api.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("cannot list nodes on Kubernetes at %s; check KUBECONFIG, the network and Decant's permissions: %w", c.Host(), err)
	}
	return nil
}

// Scope narrows a reading. The zero value reads everything.
type Scope struct {
	// Namespace limits pods, claims and StatefulSets.
	Namespace string
	// Node limits pods and nodes.
	Node string
}

func (s Scope) only(field string) metav1.ListOptions {
	if s.Node == "" {
		return metav1.ListOptions{}
	}
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, s.Node).String()}
}

// Read lists the objects that decisions need, from the API server and never from a cache.
func (c *Client) Read(ctx context.Context, scope Scope) (plan.Objects, error) {
	var objects plan.Objects
	group, ctx := errgroup.WithContext(ctx)
	core, all := c.api.CoreV1(), metav1.ListOptions{}
	group.Go(func() error {
		list, err := core.Nodes().List(ctx, scope.only("metadata.name"))
		if err == nil {
			objects.Nodes = list.Items
		}
		return err
	})
	group.Go(func() error {
		list, err := core.Pods(scope.Namespace).List(ctx, scope.only("spec.nodeName"))
		if err == nil {
			objects.Pods = list.Items
		}
		return err
	})
	group.Go(func() error {
		list, err := core.PersistentVolumeClaims(scope.Namespace).List(ctx, all)
		if err == nil {
			objects.Claims = list.Items
		}
		return err
	})
	group.Go(func() error {
		list, err := core.PersistentVolumes().List(ctx, all)
		if err == nil {
			objects.Volumes = list.Items
		}
		return err
	})
	group.Go(func() error {
		list, err := c.api.StorageV1().StorageClasses().List(ctx, all)
		if err == nil {
			objects.StorageClasses = list.Items
		}
		return err
	})
	group.Go(func() error {
		list, err := c.api.AppsV1().StatefulSets(scope.Namespace).List(ctx, all)
		if err == nil {
			objects.StatefulSets = list.Items
		}
		return err
	})
	return objects, group.Wait()
}

// Node returns nil if there is no such node.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return orNil(c.api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
}

// Pod returns nil if there is no such pod.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return orNil(c.api.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// Pods lists a namespace's pods.
func (c *Client) Pods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	list, err := c.api.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Secret returns a Secret's data.
func (c *Client) Secret(ctx context.Context, namespace, name string) (map[string][]byte, error) {
	secret, err := c.api.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

// ConfigMap returns a ConfigMap's data.
func (c *Client) ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	configMap, err := c.api.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return configMap.Data, nil
}

// WatchDrain signals whenever a pod on the node or any disruption budget changes,
// until ctx ends. A watch that fails only costs speed, since the caller also polls.
func (c *Client) WatchDrain(ctx context.Context, node string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	forward := func(watcher watch.Interface, err error) {
		if err != nil {
			return
		}
		defer watcher.Stop()
		defer context.AfterFunc(ctx, watcher.Stop)()
		for range watcher.ResultChan() {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}
	go func() { forward(c.api.CoreV1().Pods("").Watch(ctx, Scope{Node: node}.only("spec.nodeName"))) }()
	go func() { forward(c.api.PolicyV1().PodDisruptionBudgets("").Watch(ctx, metav1.ListOptions{})) }()
	return changed
}

func orNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}
