package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/decant/decant/internal/kube/clientset"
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
