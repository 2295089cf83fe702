package kube

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// WatchDrain signals whenever a pod on the node changes, or a PodDisruptionBudget allows a disruption, until ctx ends.
func (c *Client) WatchDrain(ctx context.Context, node string) <-chan struct{} {
	return mergeWatches(ctx,
		func() (watch.Interface, error) {
			return c.api.CoreV1().Pods("").Watch(ctx, fromCache(Scope{Node: node}.nodeFilter("spec.nodeName")))
		},
		func() (watch.Interface, error) {
			return c.api.PolicyV1().PodDisruptionBudgets("").Watch(ctx, fromCache(metav1.ListOptions{}))
		})
}

// WatchNode signals whenever the node changes, until ctx ends.
func (c *Client) WatchNode(ctx context.Context, node string) <-chan struct{} {
	return mergeWatches(ctx, func() (watch.Interface, error) {
		return c.api.CoreV1().Nodes().Watch(ctx, fromCache(Scope{Node: node}.nodeFilter("metadata.name")))
	})
}

// fromCache lets the API server answer from its cache, which may be stale.
func fromCache(options metav1.ListOptions) metav1.ListOptions {
	options.ResourceVersion = "0"
	return options
}

// mergeWatches merges watches into one signal. It ignores errors, because the caller also polls.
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

// isWorthWaking is false for the changes to pods and PodDisruptionBudgets that cannot unblock a drain.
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
