package inventory

import (
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"slices"
	"strings"
	"time"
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

// ExternalCordon is how somebody other than Decant has closed a node to new pods.
type ExternalCordon struct {
	Cordoned bool
	// Taints are those of effect NoSchedule or NoExecute that neither follow from a cordon nor tell of the node's health.
	Taints []corev1.Taint
	// RemovalTaint is the key of a taint which proves that the machine is going away, if it has one.
	RemovalTaint string
	// Since is zero where the node does not tell.
	Since time.Time
}

const AutoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// removalTaints are set only once a machine's removal has been decided. A warning of maintenance,
// such as GKE's impending-node-termination, is not among them, since the machine may only reboot.
var removalTaints = []string{
	AutoscalerTaint, "karpenter.sh/disrupted", "karpenter.sh/disruption",
	"aws-node-termination-handler/asg-lifecycle-termination", "aws-node-termination-handler/spot-itn",
}

// ExternalCordonOf reads the node's own fields, because the cordon's taint trails the cordon.
func ExternalCordonOf(node *corev1.Node, cordonIsDecants bool) ExternalCordon {
	c := ExternalCordon{Cordoned: node.Spec.Unschedulable && !cordonIsDecants}
	for _, taint := range node.Spec.Taints {
		theirCordon := taint.Key == CordonTaint.Key && c.Cordoned
		theirTaint := taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") && !strings.HasPrefix(taint.Key, "decant/")
		if theirTaint {
			c.Taints = append(c.Taints, taint)
		}
		departs := theirTaint && slices.Contains(removalTaints, taint.Key)
		if departs {
			c.RemovalTaint = taint.Key
		}
		if (theirCordon || departs) && taint.TimeAdded != nil && (c.Since.IsZero() || taint.TimeAdded.Time.Before(c.Since)) {
			c.Since = taint.TimeAdded.Time
		}
	}
	return c
}

// TaintsAgainst lists the keys of the taints that close the node to any of the pods on it. One that they all
// tolerate is how a pool is set aside for brokers, and so is no sign of a drain, unless it tells of a departure.
func (c ExternalCordon) TaintsAgainst(pods ...*corev1.Pod) []string {
	var keys []string
	for _, taint := range c.Taints {
		if taint.Key == c.RemovalTaint || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !Tolerates(&pod.Spec, taint) }) {
			keys = append(keys, taint.Key)
		}
	}
	return keys
}

// Excludes reports whether the node has been closed to a pod that runs on it.
func (c ExternalCordon) Excludes(pod *corev1.Pod) bool {
	return c.Cordoned || len(c.TaintsAgainst(pod)) > 0
}

// StillApplies reports whether the node is still cordoned, or bears one of the taints that once closed it.
func (c ExternalCordon) StillApplies(taints []string) bool {
	return c.Cordoned || c.RemovalTaint != "" || slices.ContainsFunc(c.Taints, func(taint corev1.Taint) bool { return slices.Contains(taints, taint.Key) })
}
