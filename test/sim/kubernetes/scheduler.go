package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const selectedNodeAnnotation = "volume.kubernetes.io/selected-node"

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func (c *Cluster) schedule() {
	for _, pod := range c.pods.rows {
		if pod.Spec.NodeName == "" {
			c.schedulePod(pod)
		}
	}
}

// schedulePod binds a pod to a node. If the pod's PVC has no volume yet, it only chooses the node, and binds the pod
// once the volume has been provisioned there. That choice stands even if the node is cordoned in the meantime.
func (c *Cluster) schedulePod(pod *corev1.Pod) {
	node := c.assumedNodes[pod.UID]
	delete(c.assumedNodes, pod.UID)
	pvc, reason := c.pvcFor(pod)
	if reason == "" && (node == "" || pvc.Annotations[selectedNodeAnnotation] != node) {
		node, reason = c.chooseNode(pod, pvc)
	}
	switch {
	case reason != "":
		if message := fmt.Sprintf("0/%d nodes are available: %s.", len(c.nodes.rows), reason); condition(pod, corev1.PodScheduled).Message != message {
			c.pods.edit(pod, func(pod *corev1.Pod) {
				setCondition(pod, corev1.PodCondition{
					Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message,
				})
			})
		}
	case pvc == nil || pvc.Spec.VolumeName != "":
		c.bind(pod, node)
	default:
		c.assumedNodes[pod.UID] = node
		if pvc.Annotations[selectedNodeAnnotation] != node {
			c.selectNode(pvc, node)
		}
	}
}

func (c *Cluster) selectNode(pvc *corev1.PersistentVolumeClaim, node string) *corev1.PersistentVolumeClaim {
	return c.pvcs.edit(pvc, func(pvc *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&pvc.ObjectMeta, selectedNodeAnnotation, node)
	})
}

func (c *Cluster) bind(pod *corev1.Pod, node string) {
	c.pods.edit(pod, func(pod *corev1.Pod) {
		pod.Spec.NodeName = node
		setCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
	})
}

func (c *Cluster) pvcFor(pod *corev1.Pod) (pvc *corev1.PersistentVolumeClaim, reason string) {
	name := pvcName(pod)
	if name == "" {
		return nil, ""
	}
	pvc = c.pvcs.get(pod.Namespace, name)
	if pvc == nil {
		return nil, fmt.Sprintf("persistentvolumeclaim %q not found", name)
	}
	if pvc.DeletionTimestamp != nil {
		return nil, fmt.Sprintf("persistentvolumeclaim %q is being deleted", name)
	}
	return pvc, ""
}

// chooseNode returns the best node on which the pod fits. It prefers the fewest untolerated PreferNoSchedule taints,
// and then the fewest pods. If no node fits, it says why.
func (c *Cluster) chooseNode(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) (best, whyNot string) {
	var fewestTaints, fewestPods int
	unfitNodes := map[string]int{}
	for _, node := range c.nodes.rows {
		podsOnNode := slices.DeleteFunc(slices.Clone(c.pods.rows), func(other *corev1.Pod) bool {
			return other.Spec.NodeName != node.Name && c.assumedNodes[other.UID] != node.Name
		})
		if reason := c.unfitReason(pod, pvc, node, podsOnNode); reason != "" {
			unfitNodes[reason]++
			continue
		}
		untolerated := 0
		for _, taint := range node.Spec.Taints {
			if !tolerates(pod, taint) {
				untolerated++
			}
		}
		if best == "" || cmp.Or(untolerated-fewestTaints, len(podsOnNode)-fewestPods) < 0 {
			best, fewestTaints, fewestPods = node.Name, untolerated, len(podsOnNode)
		}
	}
	if best != "" {
		return best, ""
	}
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(unfitNodes)) {
		reasons = append(reasons, fmt.Sprintf("%d node(s) %s", unfitNodes[reason], reason))
	}
	return "", cmp.Or(strings.Join(reasons, ", "), "no nodes available to schedule pods")
}

func (c *Cluster) unfitReason(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim, node *corev1.Node, podsOnNode []*corev1.Pod) string {
	switch {
	case node.Spec.Unschedulable && !tolerates(pod, cordonTaint):
		return "were unschedulable"
	case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, t) }):
		return "had untolerated taint(s)"
	case !hasLabels(node.Labels, pod.Spec.NodeSelector):
		return "didn't match Pod's node affinity/selector"
	case pvc != nil && !c.isVolumeReachable(pvc, node):
		return "had volume node affinity conflict"
	case slices.ContainsFunc(podsOnNode, func(other *corev1.Pod) bool { return hasAntiAffinityTo(pod, other) || hasAntiAffinityTo(other, pod) }):
		return "didn't match pod anti-affinity rules"
	}
	return ""
}

func (c *Cluster) isVolumeReachable(pvc *corev1.PersistentVolumeClaim, node *corev1.Node) bool {
	if pvc.Spec.VolumeName == "" {
		return cmp.Or(pvc.Annotations[selectedNodeAnnotation], node.Name) == node.Name
	}
	required := c.volumes.get("", pvc.Spec.VolumeName).Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0]
	return slices.Contains(required.Values, node.Labels[required.Key])
}

// hasAntiAffinityTo reports whether a pod refuses to share a node with the other pod. It supports only required
// anti-affinity by hostname.
func hasAntiAffinityTo(pod, other *corev1.Pod) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil || pod.Namespace != other.Namespace {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		return selects(term.LabelSelector, other)
	})
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool { return tolerationOf(pod, taint) != nil }

func tolerationOf(pod *corev1.Pod, taint corev1.Taint) *corev1.Toleration {
	for i, t := range pod.Spec.Tolerations {
		if (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value) {
			return &pod.Spec.Tolerations[i]
		}
	}
	return nil
}

func setCondition(pod *corev1.Pod, to corev1.PodCondition) {
	to.LastTransitionTime = now()
	for i, was := range pod.Status.Conditions {
		if was.Type == to.Type {
			if was.Status == to.Status {
				to.LastTransitionTime = was.LastTransitionTime
			}
			pod.Status.Conditions[i] = to
			return
		}
	}
	pod.Status.Conditions = append(pod.Status.Conditions, to)
}
