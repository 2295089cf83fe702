package fakecontrollers

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
)

// NodePoolLabel is on the nodes that Karpenter manages. The fake cluster autoscaler manages all other nodes.
const NodePoolLabel = "karpenter.sh/nodepool"

// Autoscaler is a fake cluster autoscaler or Karpenter. It removes machines that have run only DaemonSet pods for a
// while, regardless of the data on their disks. Unlike the real controllers, it never adds nodes, and never
// consolidates nodes that are in use.
type Autoscaler struct {
	ActionLog
	client      kubernetes.Interface
	remove      RemoveMachine
	minIdleTime time.Duration

	isKarpenter      bool
	optOutAnnotation string
	removalTaint     string
	idleSince        map[types.UID]time.Time
}

// RemoveMachine destroys a machine and deletes its Node.
type RemoveMachine func(ctx context.Context, node string) error

// NewClusterAutoscaler returns a fake cluster autoscaler, with minIdleTime as its --scale-down-unneeded-time.
func NewClusterAutoscaler(client kubernetes.Interface, remove RemoveMachine, minIdleTime time.Duration) *Autoscaler {
	return &Autoscaler{
		client: client, remove: remove, minIdleTime: minIdleTime, optOutAnnotation: "cluster-autoscaler.kubernetes.io/scale-down-disabled",
		removalTaint: "ToBeDeletedByClusterAutoscaler",
	}
}

// NewKarpenter returns a fake Karpenter, with minIdleTime as its consolidateAfter.
func NewKarpenter(client kubernetes.Interface, remove RemoveMachine, minIdleTime time.Duration) *Autoscaler {
	return &Autoscaler{
		client: client, remove: remove, minIdleTime: minIdleTime, isKarpenter: true, optOutAnnotation: "karpenter.sh/do-not-disrupt",
		removalTaint: "karpenter.sh/disrupted",
	}
}

// Run removes idle nodes until ctx ends.
func (a *Autoscaler) Run(ctx context.Context) { a.runLoop(ctx, a.reconcile) }

func (a *Autoscaler) reconcile(ctx context.Context) error {
	idle, err := IdleNodes(ctx, a.client)
	if err != nil {
		return err
	}
	earlier := a.idleSince
	a.idleSince = map[types.UID]time.Time{}
	for _, node := range idle {
		since, known := earlier[node.UID]
		if !known {
			since = time.Now()
		}
		a.idleSince[node.UID] = since
		switch {
		case a.isKarpenter != (node.Labels[NodePoolLabel] != ""), time.Since(since) < a.minIdleTime:
		case node.Annotations[a.optOutAnnotation] == "true":
			a.add(&a.skipped, node.Name)
		default:
			return a.taintAndRemove(ctx, &node)
		}
	}
	return nil
}

func (a *Autoscaler) taintAndRemove(ctx context.Context, node *corev1.Node) error {
	if !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == a.removalTaint }) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: a.removalTaint, Effect: corev1.TaintEffectNoSchedule})
		if _, err := a.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	a.add(&a.actedOn, node.Name)
	return a.remove(ctx, node.Name)
}

// IdleNodes lists the nodes that run only DaemonSet pods.
func IdleNodes(ctx context.Context, client kubernetes.Interface) ([]corev1.Node, error) {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool {
		return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			owner := metav1.GetControllerOf(&pod)
			return pod.Spec.NodeName == node.Name && (owner == nil || owner.Kind != "DaemonSet")
		})
	}), nil
}

// CreateNodeClaim installs the NodeClaim CRD and creates a NodeClaim for a node, with the default expireAfter. The fake
// Karpenter never expires a node.
func CreateNodeClaim(ctx context.Context, dynamicClient dynamic.Interface, node string) error {
	nodeClaims := schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}
	if err := installCRD(ctx, dynamicClient, nodeClaims, "NodeClaim", "Cluster"); err != nil {
		return fmt.Errorf("defining NodeClaims: %w", err)
	}
	nodeClaim := newObject(nodeClaims, "NodeClaim", "default-x7k2p", map[string]any{"expireAfter": "720h"})
	nodeClaim.Object["status"] = map[string]any{"nodeName": node}
	_, err := dynamicClient.Resource(nodeClaims).Create(ctx, nodeClaim, metav1.CreateOptions{})
	return err
}

// ClusterAutoscalerPod returns the pod of a self-hosted cluster autoscaler. To imitate an autoscaler that the cloud
// runs, a test creates no pod, because such an autoscaler has no visible pod.
func ClusterAutoscalerPod(node string) *corev1.Pod {
	return controllerPod("cluster-autoscaler", node,
		corev1.Container{Image: "autoscaling/cluster-autoscaler:v1.34.0", Command: []string{"./cluster-autoscaler"}})
}

func controllerPod(name, node string, container corev1.Container) *corev1.Pod {
	container.Name = name
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{container}},
	}
}
