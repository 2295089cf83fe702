package kube

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/model"
)

// NewInformer returns an informer for objects of the example's type. It takes the place of client-go's informer factory,
// which would link the clients of every API group.
func NewInformer[T, L runtime.Object](c *Client, example T, client clientset.Resource[T, L], transform cache.TransformFunc) cache.SharedIndexInformer {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: client.Watch}, c.api)
	informer := cache.NewSharedIndexInformer(source, example, 0, nil)
	_ = informer.SetTransform(transform) // SetTransform fails only once the informer runs.
	return informer
}

// PodInformer is like NewInformer, but for pods. It lists the pods in pages, and shrinks each page as it arrives. The
// usual informer asks for every pod in one response, which takes far more memory.
func (c *Client) PodInformer(namespace string, transform cache.TransformFunc) cache.SharedIndexInformer {
	pods := c.api.CoreV1().Pods(namespace)
	listPage := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.ResourceVersion == "0" { // the API server ignores the page size for version "0"
			options.ResourceVersion = ""
		}
		page, err := pods.List(ctx, options)
		if err == nil {
			shrinkPods(page.Items, page.Continue != "")
		}
		return page, err
	}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: listPage, WatchFuncWithContext: pods.Watch}, c.api)
	informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil)
	previous := &corev1.Pod{}
	// A server that can stream the first list sends the pods one by one. SetTransform fails only once the informer runs.
	_ = informer.SetTransform(func(object any) (any, error) {
		if pod, isPod := object.(*corev1.Pod); isPod && pod != previous {
			shareEqualParts(pod, previous)
			previous = pod
		}
		return transform(object)
	})
	return informer
}

// nodeCache is a watched copy of the nodes. maxUnavailable is checked before each node's upgrade, and listing every
// node each time would cost the square of the pool's size.
type nodeCache struct {
	start    sync.Once
	informer cache.SharedIndexInformer
}

func (n *nodeCache) notReadyNames() []string {
	var names []string
	for _, item := range n.informer.GetStore().List() {
		if node := item.(*corev1.Node); !inventory.NodeReady(node) {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *Client) startNodeCache() {
	c.nodes.informer = NewInformer(c, &corev1.Node{}, c.api.CoreV1().Nodes(), keepOnlyConditions)
	go c.nodes.informer.RunWithContext(c.lifetime)
}

// NotReadyNodes lists the owner's nodes that are not Ready, sorted by name. The first call starts a watch that runs
// until Close.
func (c *Client) NotReadyNodes(ctx context.Context, owner Owner) ([]model.PoolNode, error) {
	c.nodes.start.Do(c.startNodeCache)
	if !c.nodes.informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), c.nodes.informer.HasSynced) {
		return nil, ctx.Err()
	}
	var down []model.PoolNode
	for _, name := range c.nodes.notReadyNames() {
		// Read the node itself: the cache has no annotations, and may not show yet that the node is Ready again.
		node, err := c.Node(ctx, name)
		if err != nil {
			return nil, err
		}
		if stage := owner.StageOf(node); stage != "" && stage != StageJoining && !inventory.NodeReady(node) {
			down = append(down, model.PoolNode{Name: node.Name, Rack: model.MachineOf(node).Zone})
		}
	}
	return down, nil
}

// keepOnlyConditions reduces a node to what is needed to know whether it is Ready.
func keepOnlyConditions(item any) (any, error) {
	if node, ok := item.(*corev1.Node); ok {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion},
			Status:     corev1.NodeStatus{Conditions: node.Status.Conditions},
		}, nil
	}
	return item, nil
}
