package kubelet

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

const nodeIndex = "node"

// Cache is the informer cache that all kubelets of a lab share. When a pod changes, it wakes only the kubelet of that
// pod's node.
type Cache struct {
	pods      corelisters.PodLister
	nodes     corelisters.NodeLister
	byNode    cache.Indexer
	notifiers sync.Map // by node name
}

// NewCache returns a cache that uses the factory's informers. Call it before the factory is started.
func NewCache(factory informers.SharedInformerFactory) (*Cache, error) {
	pods := factory.Core().V1().Pods()
	c := &Cache{pods: pods.Lister(), nodes: factory.Core().V1().Nodes().Lister(), byNode: pods.Informer().GetIndexer()}
	err := pods.Informer().AddIndexers(cache.Indexers{nodeIndex: func(object any) ([]string, error) {
		return []string{object.(*corev1.Pod).Spec.NodeName}, nil
	}})
	if err != nil {
		return nil, err
	}
	_, err = pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.onPodChange,
		DeleteFunc: c.onPodChange,
		UpdateFunc: func(before, after any) {
			c.onPodChange(before) // after a gap in the watch, "before" may be an earlier pod of the same name, on another node
			c.onPodChange(after)
		},
	})
	return c, err
}

func (c *Cache) onPodChange(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	c.notifierFor(object.(*corev1.Pod).Spec.NodeName).notify()
}

func (c *Cache) notifierFor(node string) notifier {
	n, _ := c.notifiers.LoadOrStore(node, newNotifier())
	return n.(notifier)
}

func (c *Cache) podsOn(node string) (pods []*corev1.Pod) {
	objects, _ := c.byNode.ByIndex(nodeIndex, node) // fails only for an unknown index
	for _, object := range objects {
		pods = append(pods, object.(*corev1.Pod))
	}
	return pods
}

// notifier wakes one goroutine. Notifications that the goroutine has not received yet merge into one.
type notifier chan struct{}

func newNotifier() notifier { return make(notifier, 1) }

func (n notifier) notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}
