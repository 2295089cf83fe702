package inventory

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// CordonTaint is the taint that a cordon amounts to.
var CordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// Tolerates reports whether the pod may be scheduled in spite of the taint.
func Tolerates(pod *corev1.PodSpec, taint corev1.Taint) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Background(), pod.Tolerations, &taint, true)
}

// WithoutTaints is a shallow copy of a node without the taints whose keys have a prefix.
func WithoutTaints(node *corev1.Node, keyPrefix string) *corev1.Node {
	open := *node
	open.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, keyPrefix) })
	return &open
}

// AsSchedulable is a node once it is Ready, and rid of its cordon and of the taints that Kubernetes and Decant set for a while.
func AsSchedulable(node *corev1.Node) *corev1.Node {
	open := node.DeepCopy()
	open.Spec.Unschedulable, open.Status.Conditions = false, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	open.Spec.Taints = slices.DeleteFunc(open.Spec.Taints, func(taint corev1.Taint) bool {
		return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "decant/")
	})
	return open
}
