package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/model"
)

// WatchDrain returns a channel that is signalled after each change that may unblock the node's drain: a change to a pod
// on the node, or a PodDisruptionBudget that allows a disruption. The watch stops when ctx ends.
func (c *Client) WatchDrain(ctx context.Context, node string) <-chan struct{} {
	return mergeWatches(ctx,
		func() (watch.Interface, error) {
			return c.api.CoreV1().Pods("").Watch(ctx, fromServerCache(Scope{Node: node}.nodeFilter("spec.nodeName")))
		},
		func() (watch.Interface, error) {
			return c.api.PolicyV1().PodDisruptionBudgets("").Watch(ctx, fromServerCache(metav1.ListOptions{}))
		})
}

// WatchNode returns a channel that is signalled whenever the node changes. The watch stops when ctx ends.
func (c *Client) WatchNode(ctx context.Context, node string) <-chan struct{} {
	return mergeWatches(ctx, func() (watch.Interface, error) {
		return c.api.CoreV1().Nodes().Watch(ctx, fromServerCache(Scope{Node: node}.nodeFilter("metadata.name")))
	})
}

// fromServerCache lets the API server answer from its cache, which may be stale.
func fromServerCache(options metav1.ListOptions) metav1.ListOptions {
	options.ResourceVersion = "0"
	return options
}

// mergeWatches starts the watches, and signals their events on one channel. It ignores a watch that fails, because the
// caller also reads the state at intervals.
func mergeWatches(ctx context.Context, watches ...func() (watch.Interface, error)) <-chan struct{} {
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
				if !isWorthWaking(event) {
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

// isWorthWaking reports whether an event should wake the caller. Every event should, except the changes to pods and
// PodDisruptionBudgets that cannot unblock a drain.
func isWorthWaking(event watch.Event) bool {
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

// NewInformer returns an informer for objects of the example's type. Decant does not use client-go's informer factory,
// because that would link the clients of every API group into the binary.
func NewInformer[T, L runtime.Object](c *Client, example T, api clientset.Resource[T, L], transform cache.TransformFunc) cache.SharedIndexInformer {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.List(ctx, options)
	}
	return c.newInformer(example, &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: api.Watch}, transform)
}

func (c *Client) newInformer(example runtime.Object, source *cache.ListWatch, transform cache.TransformFunc) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(cache.ToListWatcherWithWatchListSemantics(source, c.api), example, 0, nil)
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
	source, previous := &cache.ListWatch{ListWithContextFunc: listPage, WatchFuncWithContext: pods.Watch}, &corev1.Pod{}
	// Share equal fields here too. If the API server streams the first list, the pods arrive one by one and never pass
	// through listPage.
	return c.newInformer(&corev1.Pod{}, source, func(object any) (any, error) {
		if pod, isPod := object.(*corev1.Pod); isPod && pod != previous {
			shareEqualParts(pod, previous)
			previous = pod
		}
		return transform(object)
	})
}

// NotReadyNodes lists the nodes that an upgrade, owner, has locked and that are not Ready, sorted by name. It leaves
// out the nodes at StageJoining. Its first call starts the node cache.
func (c *Client) NotReadyNodes(ctx context.Context, owner Owner) ([]model.PoolNode, error) {
	informer := c.nodeCache()
	if !informer.HasSynced() && !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil, ctx.Err()
	}
	var names []string
	for _, cached := range informer.GetStore().List() {
		if node := cached.(*corev1.Node); !inventory.NodeReady(node) {
			names = append(names, node.Name)
		}
	}
	var down []model.PoolNode
	for _, name := range slices.Sorted(slices.Values(names)) {
		// Read the node from the API server: the cache has no annotations, and may not show yet that the node is Ready
		// again.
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
