package kube

import (
	"context"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/model"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"slices"
	"sync"
)

// WatchDrain signals whenever a pod on the node changes, or a disruption budget has room, until ctx ends.
func (c *Client) WatchDrain(ctx context.Context, node string) <-chan struct{} {
	return wakeOn(ctx,
		func() (watch.Interface, error) {
			return c.api.CoreV1().Pods("").Watch(ctx, cached(Scope{Node: node}.only("spec.nodeName")))
		},
		func() (watch.Interface, error) {
			return c.api.PolicyV1().PodDisruptionBudgets("").Watch(ctx, cached(metav1.ListOptions{}))
		})
}

// WatchNode signals whenever the node changes, until ctx ends.
func (c *Client) WatchNode(ctx context.Context, node string) <-chan struct{} {
	return wakeOn(ctx, func() (watch.Interface, error) {
		return c.api.CoreV1().Nodes().Watch(ctx, cached(Scope{Node: node}.only("metadata.name")))
	})
}

func cached(options metav1.ListOptions) metav1.ListOptions {
	options.ResourceVersion = "0"
	return options
}

// wakeOn merges watches into one signal. A watch that fails only costs speed, since the caller also polls.
func wakeOn(ctx context.Context, watches ...func() (watch.Interface, error)) <-chan struct{} {
	changed := make(chan struct{}, 1)
	for _, start := range watches {
		go func() {
			watcher, err := start()
			if err != nil {
				return
			}
			defer watcher.Stop()
			defer context.AfterFunc(ctx, watcher.Stop)()
			for event := range watcher.ResultChan() {
				if !matters(event) {
					continue
				}
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}()
	}
	return changed
}

// matters leaves out the changes that cannot let a drain go on.
func matters(event watch.Event) bool {
	if event.Type == watch.Deleted {
		return true
	}
	switch object := event.Object.(type) {
	case *policyv1.PodDisruptionBudget:
		return event.Type == watch.Modified && object.Status.DisruptionsAllowed > 0
	case *corev1.Pod:
		evicted := slices.ContainsFunc(object.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
		return event.Type == watch.Modified && object.DeletionTimestamp == nil && !evicted
	}
	return true
}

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

// PodInformer is NewInformer for pods. It shrinks each page of its first list as it comes. The usual informer asks for every pod in one answer, and holds them all whole.
func (c *Client) PodInformer(namespace string, transform cache.TransformFunc) cache.SharedIndexInformer {
	pods := c.api.CoreV1().Pods(namespace)
	listPage := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.ResourceVersion == "0" { // for which the API server ignores the page size
			options.ResourceVersion = ""
		}
		page, err := pods.List(ctx, options)
		if err == nil {
			shrink(page.Items, page.Continue != "")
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

// nodeCache is a watched copy of the nodes. The budget is counted before every node,
// and listing them each time would make a pool cost the square of its size.
type nodeCache struct {
	start    sync.Once
	informer cache.SharedIndexInformer
}

func (c *Client) cacheNodes() {
	c.nodes.informer = NewInformer(c, &corev1.Node{}, c.api.CoreV1().Nodes(), slim)
	go c.nodes.informer.RunWithContext(c.lifetime)
}

// NotReadyNodes lists the owner's nodes that are not Ready, by name. The watch behind it lasts until Close.
func (c *Client) NotReadyNodes(ctx context.Context, owner Owner) ([]model.PoolNode, error) {
	c.nodes.start.Do(c.cacheNodes)
	if !c.nodes.informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), c.nodes.informer.HasSynced) {
		return nil, ctx.Err()
	}
	var down []model.PoolNode
	for _, name := range c.nodes.unready() {
		// The copy may not show yet that the node is the owner's, or that it is back.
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

func (n *nodeCache) unready() []string {
	var names []string
	for _, item := range n.informer.GetStore().List() {
		if node := item.(*corev1.Node); !inventory.NodeReady(node) {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
	return names
}

// slim keeps of a node only what tells whether it is Ready.
func slim(item any) (any, error) {
	if node, ok := item.(*corev1.Node); ok {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion},
			Status:     corev1.NodeStatus{Conditions: node.Status.Conditions},
		}, nil
	}
	return item, nil
}
