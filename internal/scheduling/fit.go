// Package scheduling predicts whether the Kubernetes scheduler would put a pod on a node, and says why not. The pod, its
// PVCs and the node need not exist yet. Start with [WhyUnschedulable].
package scheduling

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/wording"
)

// Changes describes what will have changed by the time that a pod is scheduled. The zero value means no change.
type Changes struct {
	// Leaving selects the pods that will be gone, and may be nil. Arriving are the pods that will have been scheduled
	// by then.
	Leaving  func(*corev1.Pod) bool
	Arriving []*corev1.Pod
	// FreedVolumes are the volumes whose space will be free again.
	FreedVolumes []*corev1.PersistentVolume
	// SameStorageAs is set when the pod is checked against a machine that does not exist yet. That machine is assumed
	// to have the same storage as the existing node in this field.
	SameStorageAs *corev1.Node
	// AllowPreemption is true if pods of a lower priority may be preempted to make room.
	AllowPreemption bool
}

// podsAfterwards yields those of the given pods that will still be on their nodes, and then the arriving pods.
func (c Changes) podsAfterwards(pods iter.Seq[*corev1.Pod]) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for pod := range pods {
			if pod.Spec.NodeName != "" && !inventory.PodFinished(pod) && (c.Leaving == nil || !c.Leaving(pod)) && !yield(pod) {
				return
			}
		}
		slices.Values(c.Arriving)(yield)
	}
}

// WhyUnschedulable says why the scheduler would not put a pod on a node, or returns "". It applies the scheduler's hard
// rules except for topology spread, which PodsAllowedBySpread checks.
func WhyUnschedulable(objects inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	if why := cmp.Or(WhyNotSelected(objects, node, next.Pod), WhyNotAccepting(node, next.Pod)); why != "" {
		return why
	}
	if why := whyNodeIsFull(objects, node, next.Pod, changes); why != "" {
		return why
	}
	if why := whyNoStorage(objects, node, next, changes); why != "" {
		return why
	}
	if other := AntiAffinityConflict(objects, node, next.Pod, changes); other != nil {
		return "required anti-affinity keeps the pod away from pod " + inventory.NameOf(other)
	}
	return whyAffinityIsUnmet(objects, node, next.Pod, changes)
}

// Fits reports whether one more pod like the given one could be scheduled on the node now. It ignores topology spread.
func Fits(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod) bool {
	return WhyUnschedulable(objects, node, withAllNewPVCs(objects, pod), Changes{}) == ""
}

// WhyNotSelected says why the pod's nodeSelector or required node affinity rules out the node, or returns "".
func WhyNotSelected(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod) string {
	pod = objects.WithoutWebhookAffinity(pod)
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		if value, labelled := node.Labels[key]; !labelled || value != pod.Spec.NodeSelector[key] {
			return fmt.Sprintf("the node lacks the label %s=%s, which the pod selects", key, pod.Spec.NodeSelector[key])
		}
	}
	if matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); matches && err == nil {
		return ""
	}
	var unmet []string
	for _, term := range inventory.RequiredTerms(pod) {
		for _, requirement := range term.MatchExpressions {
			onlyThisRequirement := &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}},
			}
			if matches, _ := schedulinghelpers.MatchNodeSelectorTerms(node, onlyThisRequirement); !matches { // a malformed requirement matches nothing
				unmet = append(unmet, fmt.Sprint(requirement.Key, " ", requirement.Operator, " ", requirement.Values))
			}
		}
	}
	return "the node does not meet the pod's required node affinity: " + cmp.Or(wording.Enumerate(unmet), "metadata.name")
}

// WhyNotAccepting says why a node does not accept the pod: the node is not Ready, is cordoned, or has a taint that the
// pod does not tolerate. Otherwise it returns "".
func WhyNotAccepting(node *corev1.Node, pod *corev1.Pod) string {
	switch {
	case !inventory.NodeReady(node):
		return "the node is not Ready"
	case node.Spec.Unschedulable:
		return "the node is cordoned"
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !inventory.Tolerates(&pod.Spec, taint) {
			return fmt.Sprintf("the node has the taint %s, which the pod does not tolerate", taint.ToString())
		}
	}
	return ""
}

// whyNodeIsFull says which resource or host port the node's other pods have used up, or returns "".
func whyNodeIsFull(objects inventory.Objects, node *corev1.Node, pod *corev1.Pod, changes Changes) string {
	wanted, ports := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}), hostPorts(pod)
	free, podCount := node.Status.Allocatable.DeepCopy(), int64(1)
	for other := range changes.podsAfterwards(slices.Values(objects.PodsOn(node.Name))) {
		if other.Spec.NodeName != node.Name || changes.AllowPreemption && canPreempt(pod, other) {
			continue
		}
		podCount++
		for name, amount := range resourcehelpers.PodRequests(other, resourcehelpers.PodResourcesOptions{}) {
			if left, isAllocatable := free[name]; isAllocatable {
				left.Sub(amount)
				free[name] = left
			}
		}
		for _, port := range hostPorts(other) {
			if slices.Contains(ports, port) {
				return fmt.Sprintf("pod %s uses host port %s there", inventory.NameOf(other), port)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if amount, left := wanted[name], free[name]; !amount.IsZero() && amount.Cmp(left) > 0 {
			return fmt.Sprintf("the pod requests %s of %s, and %s is free there", &amount, name, &left)
		}
	}
	if maxPods, limited := node.Status.Allocatable[corev1.ResourcePods]; limited && podCount > maxPods.Value() {
		return fmt.Sprintf("the node runs its limit of %d pods", maxPods.Value())
	}
	return ""
}

func canPreempt(pod, other *corev1.Pod) bool {
	return ptr.Deref(pod.Spec.PreemptionPolicy, "") != corev1.PreemptNever && schedulinghelpers.PodPriority(pod) > schedulinghelpers.PodPriority(other)
}

func hostPorts(pod *corev1.Pod) (ports []string) {
	for i := range pod.Spec.Containers {
		for _, port := range pod.Spec.Containers[i].Ports {
			if port.HostPort != 0 {
				ports = append(ports, fmt.Sprintf("%d/%s", port.HostPort, cmp.Or(port.Protocol, corev1.ProtocolTCP)))
			}
		}
	}
	return ports
}
