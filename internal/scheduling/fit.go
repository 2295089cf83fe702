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

// Changes are what will have happened by the time that a pod is scheduled. The zero value is the present.
type Changes struct {
	// Leaving, unless nil, picks the pods that will have gone. Arriving are pods that will have been given a node.
	Leaving  func(*corev1.Pod) bool
	Arriving []*corev1.Pod
	// FreedVolumes are the volumes whose room will be free again.
	FreedVolumes []*corev1.PersistentVolume
	// StorageLike is set for a machine that does not exist yet. It is the node whose storage that machine is taken to have.
	StorageLike *corev1.Node
	// AllowPreemption is true if pods of a lower priority make way, as the scheduler would have them.
	AllowPreemption bool
}

// running yields those of some pods that will still take up their nodes, and then the arriving ones.
func (c Changes) running(pods iter.Seq[*corev1.Pod]) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for pod := range pods {
			if pod.Spec.NodeName != "" && !inventory.PodFinished(pod) && (c.Leaving == nil || !c.Leaving(pod)) && !yield(pod) {
				return
			}
		}
		slices.Values(c.Arriving)(yield)
	}
}

// WhyUnschedulable says why the scheduler would not put a pod on a node, or returns "". It follows the scheduler's hard rules,
// except for topology spread, which TopologySpreadRoom judges.
func WhyUnschedulable(o inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	rules := []func(inventory.Objects, *corev1.Node, NextPod, Changes) string{WhyNotSelected, WhyNotAccepting, whyFull, whyNoStorage, whyAntiAffinity, whyAffinity}
	for _, rule := range rules {
		if why := rule(o, node, next, changes); why != "" {
			return why
		}
	}
	return ""
}

// Fits reports whether one more pod like this one could be scheduled on the node now, topology spread aside.
func Fits(o inventory.Objects, node *corev1.Node, pod *corev1.Pod) bool {
	return WhyUnschedulable(o, node, WithPVCs(o, pod, func(string) bool { return true }), Changes{}) == ""
}

// WhyNoNodeSelected says why a pod's selector and node affinity rule out the given node, if they rule out every other node too. Otherwise it returns "".
func WhyNoNodeSelected(o inventory.Objects, node *corev1.Node, next NextPod) string {
	for i := range o.Nodes {
		if WhyNotSelected(o, &o.Nodes[i], next, Changes{}) == "" {
			return ""
		}
	}
	return WhyNotSelected(o, node, next, Changes{})
}

func WhyNotSelected(o inventory.Objects, node *corev1.Node, next NextPod, _ Changes) string {
	pod := o.WithoutWebhookAffinity(next.Pod)
	for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
		if value, labelled := node.Labels[key]; !labelled || value != pod.Spec.NodeSelector[key] {
			return fmt.Sprintf("it lacks the label %s=%s, which the pod selects", key, pod.Spec.NodeSelector[key])
		}
	}
	if matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); matches && err == nil {
		return ""
	}
	var unmet []string
	for _, term := range inventory.RequiredTerms(pod) {
		for _, requirement := range term.MatchExpressions {
			alone := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}}}
			if matches, _ := schedulinghelpers.MatchNodeSelectorTerms(node, alone); !matches { // a malformed requirement matches nothing
				unmet = append(unmet, fmt.Sprint(requirement.Key, " ", requirement.Operator, " ", requirement.Values))
			}
		}
	}
	return "it does not meet the pod's required node affinity: " + cmp.Or(wording.Enumerate(unmet), "metadata.name")
}

func WhyNotAccepting(_ inventory.Objects, node *corev1.Node, next NextPod, _ Changes) string {
	switch {
	case !inventory.NodeReady(node):
		return "it is not Ready"
	case node.Spec.Unschedulable:
		return "it is cordoned"
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !inventory.Tolerates(&next.Pod.Spec, taint) {
			return fmt.Sprintf("it has the taint %s, which the pod does not tolerate", taint.ToString())
		}
	}
	return ""
}

// whyFull judges the resources and the host ports that the node's other pods leave.
func whyFull(o inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	wanted, ports := resourcehelpers.PodRequests(next.Pod, resourcehelpers.PodResourcesOptions{}), hostPorts(next.Pod)
	free, pods := node.Status.Allocatable.DeepCopy(), int64(1)
	for local := range changes.running(slices.Values(o.PodsOn(node.Name))) {
		if local.Spec.NodeName != node.Name || changes.AllowPreemption && outranks(next.Pod, local) {
			continue
		}
		pods++
		for name, amount := range resourcehelpers.PodRequests(local, resourcehelpers.PodResourcesOptions{}) {
			if left, offered := free[name]; offered {
				left.Sub(amount)
				free[name] = left
			}
		}
		for _, port := range hostPorts(local) {
			if slices.Contains(ports, port) {
				return fmt.Sprintf("pod %s uses host port %s there", inventory.NameOf(local), port)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if amount, left := wanted[name], free[name]; !amount.IsZero() && amount.Cmp(left) > 0 {
			return fmt.Sprintf("the pod requests %s of %s, and %s is free there", &amount, name, &left)
		}
	}
	if slots, limited := node.Status.Allocatable[corev1.ResourcePods]; limited && pods > slots.Value() {
		return fmt.Sprintf("it runs its limit of %d pods", slots.Value())
	}
	return ""
}

func outranks(pod, other *corev1.Pod) bool {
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
