package inventory

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

// CordonTaint is the taint that Kubernetes puts on a cordoned node.
var CordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// Tolerates reports whether a pod tolerates a taint.
func Tolerates(pod *corev1.PodSpec, taint corev1.Taint) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Background(), pod.Tolerations, &taint, true)
}

// HasTaint reports whether a node has a taint whose key begins with keyPrefix.
func HasTaint(node *corev1.Node, keyPrefix string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, keyPrefix) })
}

// WithoutTaints returns a shallow copy of a node without the taints whose keys begin with keyPrefix.
func WithoutTaints(node *corev1.Node, keyPrefix string) *corev1.Node {
	copied := *node
	copied.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool {
		return strings.HasPrefix(taint.Key, keyPrefix)
	})
	return &copied
}

// AsSchedulable returns a copy of a node, and makes the copy Ready, uncordons it, and removes the temporary taints that
// Kubernetes and Decant set.
func AsSchedulable(node *corev1.Node) *corev1.Node {
	copied := node.DeepCopy()
	copied.Spec.Unschedulable, copied.Status.Conditions = false, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	copied.Spec.Taints = slices.DeleteFunc(copied.Spec.Taints, isKubernetesOrDecantTaint)
	return copied
}

func isKubernetesOrDecantTaint(taint corev1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "decant/")
}

// ExternalCordon describes how somebody other than Decant has closed a node to new pods, by a cordon or by taints.
type ExternalCordon struct {
	Cordoned bool
	// Taints are the node's NoSchedule and NoExecute taints. They leave out Decant's taints, and the taints that
	// Kubernetes sets for a cordon or for the node's health.
	Taints []corev1.Taint
	// RemovalTaint is the key of a taint that proves that the machine is being removed. It is "" if the node has no
	// such taint.
	RemovalTaint string
	// Since is when the cordon or the removal taint was set, or zero if the node does not record that.
	Since time.Time
}

// AutoscalerTaint is the taint that Cluster Autoscaler puts on a node that it is removing.
const AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// removalTaints are the taints that are set only once a machine's removal has been decided. A maintenance warning, such
// as GKE's impending-node-termination, is not listed, because the machine may only reboot.
var removalTaints = []string{
	AutoscalerTaint, "karpenter.sh/disrupted", "karpenter.sh/disruption",
	"aws-node-termination-handler/asg-lifecycle-termination", "aws-node-termination-handler/spot-itn",
}

// ExternalCordonOf returns how somebody other than Decant has closed a node. Pass true as cordonedByDecant if Decant
// itself cordoned the node. The cordon is read from spec.unschedulable, because Kubernetes adds CordonTaint only some
// time later.
func ExternalCordonOf(node *corev1.Node, cordonedByDecant bool) ExternalCordon {
	cordon := ExternalCordon{Cordoned: node.Spec.Unschedulable && !cordonedByDecant}
	for _, taint := range node.Spec.Taints {
		isExternalCordon := taint.Key == CordonTaint.Key && cordon.Cordoned
		isExternalTaint := taint.Effect != corev1.TaintEffectPreferNoSchedule && !isKubernetesOrDecantTaint(taint)
		if isExternalTaint {
			cordon.Taints = append(cordon.Taints, taint)
		}
		isRemoval := isExternalTaint && slices.Contains(removalTaints, taint.Key)
		if isRemoval {
			cordon.RemovalTaint = taint.Key
		}
		if (isExternalCordon || isRemoval) && taint.TimeAdded != nil && (cordon.Since.IsZero() || taint.TimeAdded.Time.Before(cordon.Since)) {
			cordon.Since = taint.TimeAdded.Time
		}
	}
	return cordon
}

// DrainTaintKeys lists the keys of the taints that suggest a drain: the removal taint, and each taint that at least one
// of the pods does not tolerate. A taint that all the pods tolerate is no sign of a drain, because such taints usually
// reserve nodes for brokers.
func (c ExternalCordon) DrainTaintKeys(pods ...*corev1.Pod) []string {
	var keys []string
	for _, taint := range c.Taints {
		if taint.Key == c.RemovalTaint || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !Tolerates(&pod.Spec, taint) }) {
			keys = append(keys, taint.Key)
		}
	}
	return keys
}

// SuggestsDrainOf reports whether the cordon or the taints suggest that somebody wants the given pod off its node.
func (c ExternalCordon) SuggestsDrainOf(pod *corev1.Pod) bool {
	return c.Cordoned || len(c.DrainTaintKeys(pod)) > 0
}

// StillApplies reports whether the node is still cordoned, is being removed, or still has one of the given taints.
func (c ExternalCordon) StillApplies(taints []string) bool {
	return c.Cordoned || c.RemovalTaint != "" ||
		slices.ContainsFunc(c.Taints, func(taint corev1.Taint) bool { return slices.Contains(taints, taint.Key) })
}
