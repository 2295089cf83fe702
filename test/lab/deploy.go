package lab

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/volumes"
)

// deploy creates the workloads. It binds their first pods to nodes itself, and starts the scheduler only afterwards.
// Each pod therefore starts on a known node, yet has no affinity that would keep it there.
func (l *Lab) deploy(ctx context.Context) error {
	if err := l.create(ctx, l.objects()); err != nil {
		return err
	}
	for _, c := range l.clusters {
		if c.startOperator != nil {
			if err := c.startOperator(ctx); err != nil {
				return err
			}
		}
	}
	// Binding takes several rounds, because an OrderedReady StatefulSet creates each pod only once the previous pod
	// runs.
	placed, unusedPlainNodes := map[types.UID]bool{}, l.options.plainNodesByDeployment()
	for want := l.initialPodCount(); len(placed) < want; {
		var placement map[*corev1.Pod]string
		if err := await(ctx, func() error {
			placement = l.chooseInitialNodes(placed, unusedPlainNodes)
			if len(placement) == 0 {
				return fmt.Errorf("%d of %d pods exist; see %s", len(placed), want, l.LogDir())
			}
			return nil
		}); err != nil {
			return err
		}
		if err := l.bindAll(ctx, placement); err != nil {
			return err
		}
	}
	return l.controlPlane.StartScheduler()
}

func (l *Lab) bindAll(ctx context.Context, placement map[*corev1.Pod]string) error {
	var binding errgroup.Group
	binding.SetLimit(maxParallelRequests)
	for pod, node := range placement {
		binding.Go(func() error {
			if err := l.bind(ctx, pod, node); err != nil {
				return fmt.Errorf("place %s on %s: %w", pod.Name, node, err)
			}
			return nil
		})
	}
	return binding.Wait()
}

// create creates the objects, and skips any that already exist.
func (l *Lab) create(ctx context.Context, objects []runtime.Object) error {
	for _, object := range objects {
		var generic unstructured.Unstructured
		if err := scheme.Scheme.Convert(object, &generic, nil); err != nil {
			return err
		}
		resource, _ := meta.UnsafeGuessKindToResource(generic.GroupVersionKind())
		_, err := l.Dynamic.Resource(resource).Namespace(generic.GetNamespace()).Create(ctx, &generic, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create %s %s: %w", generic.GetKind(), generic.GetName(), err)
		}
	}
	return nil
}

// chooseInitialNodes chooses a node for each pod that is not in placed, and adds the pod to placed. It skips the
// DaemonSet's pods. unusedPlainNodes lists, by Deployment name, the nodes without brokers that have no pod of that
// Deployment yet. A chosen node is removed from its list.
func (l *Lab) chooseInitialNodes(placed map[types.UID]bool, unusedPlainNodes map[string][]string) map[*corev1.Pod]string {
	placement := map[*corev1.Pod]string{}
	for _, pod := range l.pods() {
		_, ordinal, _ := statefulset.ParsePodName(pod.Name)
		switch app := pod.Labels["app"]; {
		case placed[pod.UID]:
			continue
		case podSetOf(pod) != "":
			placement[pod] = l.options.initialNode(podSetOf(pod), ordinal)
		case pod.Namespace == Namespace: // a Deployment or Job that comes with the brokers' chart or operator
			placement[pod] = oldNodeName(0)
		case len(unusedPlainNodes[app]) > 0:
			placement[pod], unusedPlainNodes[app] = unusedPlainNodes[app][0], unusedPlainNodes[app][1:]
		default:
			continue
		}
		placed[pod.UID] = true
	}
	return placement
}

// initialNode returns the node on which a pod of a StatefulSet or StrimziPodSet starts.
func (o Options) initialNode(set string, ordinal int) string {
	switch set {
	case BrokerSet:
		return oldNodeName(ordinal / o.BrokersPerNode)
	case strimzi.ControllerSet:
		return oldNodeName(ordinal - kafka.FirstControllerID)
	case secondBrokerSet:
		return newNodeName(o.SpareNodes + ordinal)
	}
	return oldNodeName(ordinal)
}

// initialPodCount returns the number of pods that deploy must bind, which is all pods except the DaemonSet's.
func (l *Lab) initialPodCount() int {
	count := l.options.PlainNodes
	for _, c := range l.clusters {
		count += c.operatorPodCount
		for _, object := range c.objects {
			switch workload := object.(type) {
			case *appsv1.StatefulSet:
				count += int(*workload.Spec.Replicas)
			case *appsv1.Deployment:
				count += int(*workload.Spec.Replicas)
			case *batchv1.Job:
				count++
			}
		}
	}
	return count
}

// bind does what the scheduler would do if it had chosen this node: it selects the node for the pod's PVCs, and binds
// the pod.
func (l *Lab) bind(ctx context.Context, pod *corev1.Pod, node string) error {
	selectNode := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, volumes.SelectedNodeAnnotation, node)
	for _, volume := range pod.Spec.Volumes {
		if pvc := volume.PersistentVolumeClaim; pvc != nil {
			pvcs := l.Client.CoreV1().PersistentVolumeClaims(pod.Namespace)
			if _, err := pvcs.Patch(ctx, pvc.ClaimName, types.MergePatchType, selectNode, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	return l.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
}

// awaitPods waits until every pod is ready, except pods that have succeeded or that startBlocker keeps from starting.
func (l *Lab) awaitPods(ctx context.Context) error {
	want := l.initialPodCount()
	if !l.options.isLarge() {
		want += l.options.nodeCount()
	}
	return await(ctx, func() error {
		pods := l.pods()
		if len(pods) < want {
			return fmt.Errorf("%d of %d pods exist", len(pods), want)
		}
		for _, pod := range pods {
			if err := checkReady(pod); err != nil && !l.startBlocker.IsBlocked(pod.Name) && pod.Status.Phase != corev1.PodSucceeded {
				return fmt.Errorf("%w; see %s", err, l.LogDir())
			}
		}
		return nil
	})
}

// awaitPDBs waits until the status of every PodDisruptionBudget counts all of its pods as healthy.
func (l *Lab) awaitPDBs(ctx context.Context) error {
	return await(ctx, func() error {
		pdbs, err := l.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pdb := range pdbs.Items {
			selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
			if err != nil {
				return err
			}
			pods, _ := l.informers.Core().V1().Pods().Lister().Pods(pdb.Namespace).List(selector) // listing a cache cannot fail
			if status := pdb.Status; int(status.CurrentHealthy) < len(pods) || status.CurrentHealthy < status.ExpectedPods {
				return fmt.Errorf("the status of PodDisruptionBudget %s is not up to date", pdb.Name)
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
	pods, _ := l.informers.Core().V1().Pods().Lister().List(labels.Everything()) // listing a cache cannot fail
	return pods
}

// Await calls check at the given interval until check returns nil. If ctx ends first, Await returns an error that wraps
// the last error of check.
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
