package cloud

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const evictionInterval = time.Second

// DrainAndDestroy imitates the way that a cloud upgrades a machine by itself. It cordons the node, evicts the pods, and
// destroys the machine once the pods are gone or the time limit has passed. It reports whether the pods were gone.
func (c *Cloud) DrainAndDestroy(ctx context.Context, name string, limit time.Duration) (drained bool, err error) {
	core := c.fleet.config.Client.CoreV1()
	if _, err := core.Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}); err != nil {
		return false, err
	}
	draining, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for draining.Err() == nil {
		drained = c.evictAll(draining, name)
		if drained {
			break
		}
		select {
		case <-time.After(evictionInterval):
		case <-draining.Done():
		}
	}
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	return drained, c.fleet.Remove(ctx, name)
}

// evictAll requests the eviction of each pod on the node, except DaemonSet pods. It returns true if the node had no pod
// left to evict.
func (c *Cloud) evictAll(ctx context.Context, node string) (empty bool) {
	core := c.fleet.config.Client.CoreV1()
	pods, err := core.Pods(corev1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return false
	}
	empty = true
	for _, pod := range pods.Items {
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "DaemonSet" {
			empty = false
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
			// DrainAndDestroy repeats a refused eviction soon. The client's own retries are disabled, because they
			// would wait much longer.
			core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx)
		}
	}
	return empty
}
