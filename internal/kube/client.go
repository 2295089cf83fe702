// Package kube reads, patches and locks Kubernetes objects, and dials pods. It has no code for any particular broker
// system, operator or cloud. Its changes to users' objects are conditional on a UID or a resource version, so such a
// request is safe to repeat, and safe if it arrives late.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/telemetry"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// Client is Decant's access to one Kubernetes cluster.
type Client struct {
	api    *clientset.Clientset
	custom dynamic.Interface
	config *rest.Config
	reach  Reach
	kinds  inventory.WorkloadKinds
	// scaleDownProtection keeps autoscalers from removing a node. It is set by the same write that locks the node.
	scaleDownProtection Override
	// nodeCache returns an informer of all nodes, and starts the informer at the first call. The check of
	// maxUnavailable reads this cache, because listing every node before each node's upgrade would take quadratic time.
	nodeCache     func() cache.SharedIndexInformer
	stopNodeCache func()
}

// New returns a Client that uses api. config is needed only by the methods that open their own connections, such as
// Dial. kinds are all the kinds of workload, such as StatefulSets and Strimzi. noScaleDown are the annotations that
// protect a node from scale-down.
func New(api *clientset.Clientset, config *rest.Config, reach Reach, kinds inventory.WorkloadKinds, noScaleDown map[string]string) *Client {
	lifetime, cancel := context.WithCancel(context.Background())
	c := &Client{
		api: api, config: config, reach: reach, kinds: kinds.All(),
		scaleDownProtection: Override{protectionAnnotation, noScaleDown}, stopNodeCache: cancel,
	}
	c.nodeCache = sync.OnceValue(func() cache.SharedIndexInformer {
		informer := NewInformer(c, &corev1.Node{}, api.CoreV1().Nodes(), keepOnlyConditions)
		go informer.RunWithContext(lifetime)
		return informer
	})
	return c
}

// Close ends the client's watch of the nodes.
func (c *Client) Close() { c.stopNodeCache() }

// WithCustom gives the client a dynamic client, which it needs to read custom resources.
func (c *Client) WithCustom(custom dynamic.Interface) *Client {
	c.custom = custom
	return c
}

// Load builds a client from the kubeconfig, as kubectl does, or from the pod's ServiceAccount. It makes no request.
func Load(reach Reach, kinds inventory.WorkloadKinds, noScaleDown map[string]string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no kubeconfig: check that KUBECONFIG names a file that exists")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load the kubeconfig; check KUBECONFIG: %w", err)
	}
	config.UserAgent, config.QPS, config.Burst = "decant", 200, 400
	Trace(config, "kubernetes")
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fence.Transport{Next: next, IsWrite: isWrite} })
	api, apiErr := clientset.New(config)
	custom, customErr := dynamic.NewForConfig(config)
	if err := cmp.Or(apiErr, customErr); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig; check KUBECONFIG: %w", err)
	}
	if reach == "" || reach == ReachAuto {
		reach = ReachPortForward
		if inside, err := rest.InClusterConfig(); err == nil && inside.Host == config.Host && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
			reach = ReachDirect
		}
	}
	return New(api, config, reach, kinds, noScaleDown).WithCustom(custom), nil
}

// Host returns the API server's address.
func (c *Client) Host() string { return c.config.Host }

// API returns the clientset, for the providers and the kinds of workload that make their own requests.
func (c *Client) API() *clientset.Clientset { return c.api }

// Kinds returns every kind of workload that Decant supports.
func (c *Client) Kinds() inventory.WorkloadKinds { return c.kinds }

// Custom returns the dynamic client, for custom resources.
func (c *Client) Custom() dynamic.Interface { return c.custom }

// Ping checks that the API server answers and accepts Decant's credentials. Permissions are checked later, by the plan.
func (c *Client) Ping(ctx context.Context) error {
	if _, err := c.api.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1}); err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("cannot list nodes on Kubernetes at %s; check KUBECONFIG, the network and Decant's permissions: %w", c.Host(), err)
	}
	return nil
}

// Node reads a node, or returns nil if it does not exist.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return nilIfNotFound(c.api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
}

// Nodes lists every node.
func (c *Client) Nodes(ctx context.Context) ([]corev1.Node, error) {
	return listAll[corev1.Node](ctx, c.api.CoreV1().Nodes().List, metav1.ListOptions{})
}

// Pod reads a pod, or returns nil if it does not exist.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return nilIfNotFound(c.api.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// Pods lists a namespace's pods.
func (c *Client) Pods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	return listAll[corev1.Pod](ctx, c.api.CoreV1().Pods(namespace).List, metav1.ListOptions{})
}

// UnscheduledPods lists a namespace's pods that have no node.
func (c *Client) UnscheduledPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods(namespace).List, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" }), err
}

// Services lists a namespace's Services.
func (c *Client) Services(ctx context.Context, namespace string) ([]corev1.Service, error) {
	return listAll[corev1.Service](ctx, c.api.CoreV1().Services(namespace).List, metav1.ListOptions{})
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

// Version returns the API server's version, such as v1.34.3-eks-5e0fdde. It needs no permission.
func (c *Client) Version(ctx context.Context) (string, error) {
	info, err := c.api.Discovery().ServerVersionWithContext(ctx)
	if err != nil {
		return "", fmt.Errorf("asking Kubernetes for its version: %w", err)
	}
	return info.GitVersion, nil
}

// NodeLabels returns each node's labels, by node name. It is used for shell completion, which must be quick and silent.
// So it reads only metadata, from the API server's cache, and does not let a login plugin prompt the user.
func (c *Client) NodeLabels(ctx context.Context) (map[string]map[string]string, error) {
	config := rest.CopyConfig(c.config)
	if config.ExecProvider != nil {
		config.ExecProvider = config.ExecProvider.DeepCopy()
		config.ExecProvider.StdinUnavailable = true
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, err := client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, fromServerCache(metav1.ListOptions{}))
	if err != nil {
		return nil, err
	}
	labels := map[string]map[string]string{}
	for _, node := range nodes.Items {
		labels[node.Name] = node.Labels
	}
	return labels, nil
}

// Trace adds tracing to every client that is later built from config. system names the server in the spans.
func Trace(config *rest.Config, system string) {
	describe := func(request *http.Request) telemetry.Request {
		prefixSegments := 2 // /api/VERSION
		if strings.Contains(request.URL.Path, "/apis/") {
			prefixSegments = 3 // /apis/GROUP/VERSION
		}
		described := telemetry.DescribeREST(system, request, prefixSegments)
		described.Writes = isWrite(request)
		return described
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &telemetry.Transport{Next: next, Describe: describe, Propagate: true}
	})
}

// isWrite reports whether a request changes an object. Access reviews, token reviews, dry runs and port-forwards are
// not GET requests, but change nothing.
func isWrite(request *http.Request) bool {
	path := request.URL.Path
	isReview := strings.HasSuffix(path, "reviews") && strings.Contains(path, ".k8s.io/") && !strings.Contains(path, "/namespaces/")
	isPortForward := strings.HasSuffix(path, "/portforward") && !strings.HasSuffix(path, "/pods/portforward") && request.Method == http.MethodPost
	return request.Method != http.MethodGet && !isReview && !isPortForward && !request.URL.Query().Has("dryRun")
}
