package lab

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/volumes"
)

// deploy creates the workloads. The lab binds their first pods itself and only
// then starts the scheduler, so each is on a known node with nothing pinning it there.
func (l *Lab) deploy(ctx context.Context) error {
	if err := l.create(ctx, l.objects()); err != nil {
		return err
	}
	if err := l.startStrimzi(ctx); err != nil {
		return err
	}
	var placement map[*corev1.Pod]string
	if err := await(ctx, func() (err error) {
		placement, err = l.firstPlacement()
		return err
	}); err != nil {
		return err
	}
	var binding errgroup.Group
	binding.SetLimit(parallelRequests)
	for pod, node := range placement {
		binding.Go(func() error {
			if err := l.bind(ctx, pod, node); err != nil {
				return fmt.Errorf("place %s on %s: %w", pod.Name, node, err)
			}
			return nil
		})
	}
	if err := binding.Wait(); err != nil {
		return err
	}
	return l.controlPlane.StartScheduler()
}

func (l *Lab) create(ctx context.Context, objects []runtime.Object) error {
	client, err := dynamic.NewForConfig(l.RESTConfig)
	if err != nil {
		return err
	}
	for _, object := range objects {
		var generic unstructured.Unstructured
		if err := scheme.Scheme.Convert(object, &generic, nil); err != nil {
			return err
		}
		resource, _ := meta.UnsafeGuessKindToResource(generic.GroupVersionKind())
		_, err := client.Resource(resource).Namespace(generic.GetNamespace()).Create(ctx, &generic, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create %s %s: %w", generic.GetKind(), generic.GetName(), err)
		}
	}
	return nil
}

// firstPlacement chooses a node for each pod. It fails until all of them exist.
func (l *Lab) firstPlacement() (map[*corev1.Pod]string, error) {
	placement, plain := map[*corev1.Pod]string{}, l.options.plainWorkloads()
	for _, pod := range l.pods() {
		if _, ordinal, _ := statefulset.ParsePodName(pod.Name); setOf(pod) != "" {
			placement[pod] = l.options.firstNode(setOf(pod), ordinal)
		} else if app := pod.Labels["app"]; len(plain[app]) > 0 {
			placement[pod], plain[app] = plain[app][0], plain[app][1:]
		}
	}
	if want := l.placedPods(); len(placement) < want {
		return nil, fmt.Errorf("%d of %d pods exist", len(placement), want)
	}
	return placement, nil
}

func (o Options) firstNode(set string, ordinal int) string {
	switch set {
	case BrokerSet:
		return oldNode(ordinal / o.BrokersPerNode)
	case strimzi.ControllerSet:
		return oldNode(ordinal - kafka.FirstControllerID)
	case SecondBrokerSet:
		return newNode(o.SpareNodes + ordinal)
	}
	return oldNode(ordinal)
}

// placedPods counts the pods that do not belong to the DaemonSet.
func (l *Lab) placedPods() int {
	count := l.options.PlainNodes
	if l.Strimzi != nil {
		count += l.Strimzi.Brokers + l.Strimzi.Controllers
	}
	for _, s := range l.systems {
		for _, object := range s.objects {
			if set, ok := object.(*appsv1.StatefulSet); ok {
				count += int(*set.Spec.Replicas)
			}
		}
	}
	return count
}

// bind does what the scheduler would do, had it chosen this node.
func (l *Lab) bind(ctx context.Context, pod *corev1.Pod, node string) error {
	selectNode := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, volumes.SelectedNode, node)
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claims := l.Client.CoreV1().PersistentVolumeClaims(pod.Namespace)
			if _, err := claims.Patch(ctx, claim.ClaimName, types.MergePatchType, selectNode, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	return l.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
}

// awaitPods waits until every pod is ready, except those that are held.
func (l *Lab) awaitPods(ctx context.Context) error {
	want := l.placedPods()
	if !l.options.large() {
		want += l.options.nodes()
	}
	return await(ctx, func() error {
		pods := l.pods()
		if len(pods) < want {
			return fmt.Errorf("%d of %d pods exist", len(pods), want)
		}
		for _, pod := range pods {
			if err := checkReady(pod); err != nil && !l.holds.Held(pod.Name) {
				return fmt.Errorf("%w; see %s", err, l.LogDir())
			}
		}
		return nil
	})
}

// awaitBudgets waits until the disruption budgets know that every pod is ready.
func (l *Lab) awaitBudgets(ctx context.Context) error {
	return await(ctx, func() error {
		budgets, err := l.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, budget := range budgets.Items {
			if status := budget.Status; status.ExpectedPods == 0 || status.CurrentHealthy < status.ExpectedPods {
				return fmt.Errorf("disruption budget %s is not up to date", budget.Name)
			}
		}
		return nil
	})
}

func checkReady(pod *corev1.Pod) error {
	if statuses := pod.Status.ContainerStatuses; len(statuses) == 0 || !statuses[0].Ready {
		return fmt.Errorf("pod %s is not ready", pod.Name)
	}
	return nil
}

func (l *Lab) pods() []*corev1.Pod {
	pods, _ := l.watches.Core().V1().Pods().Lister().List(labels.Everything()) // listing a cache cannot fail
	return pods
}

// Await polls until the check passes. If ctx ends first, the error says what was lacking.
func Await(ctx context.Context, every time.Duration, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(every):
		}
	}
}

func await(ctx context.Context, check func() error) error {
	return Await(ctx, 50*time.Millisecond, check)
}
