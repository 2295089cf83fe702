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

const selectedNode = "volume.kubernetes.io/selected-node"

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func (c *Cluster) schedule() {
	for _, pod := range c.pods.rows {
		if pod.Spec.NodeName == "" {
			c.place(pod)
		}
	}
}

// place binds a pod, or has its volume made first. A node once chosen for that stands, even if it is cordoned meanwhile.
func (c *Cluster) place(pod *corev1.Pod) {
	node := c.assumed[pod.UID]
	delete(c.assumed, pod.UID)
	claim, obstacle := c.claimFor(pod)
	if obstacle == "" && (node == "" || claim.Annotations[selectedNode] != node) {
		node, obstacle = c.choose(pod, claim)
	}
	switch {
	case obstacle != "":
		if message := fmt.Sprintf("0/%d nodes are available: %s.", len(c.nodes.rows), obstacle); condition(pod, corev1.PodScheduled).Message != message {
			c.pods.edit(pod, func(pod *corev1.Pod) {
				setCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message})
			})
		}
	case claim == nil || claim.Spec.VolumeName != "":
		c.bind(pod, node)
	default:
		if c.assumed[pod.UID] = node; claim.Annotations[selectedNode] != node {
			c.selectNode(claim, node)
		}
	}
}

func (c *Cluster) selectNode(claim *corev1.PersistentVolumeClaim, node string) *corev1.PersistentVolumeClaim {
	return c.claims.edit(claim, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, selectedNode, node)
	})
}

func (c *Cluster) bind(pod *corev1.Pod, node string) {
	c.pods.edit(pod, func(pod *corev1.Pod) {
		pod.Spec.NodeName = node
		setCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
	})
}

func (c *Cluster) claimFor(pod *corev1.Pod) (claim *corev1.PersistentVolumeClaim, obstacle string) {
	name := claimName(pod)
	if name == "" {
		return nil, ""
	}
	if claim = c.claims.get(pod.Namespace, name); claim == nil {
		return nil, fmt.Sprintf("persistentvolumeclaim %q not found", name)
	} else if claim.DeletionTimestamp != nil {
		return nil, fmt.Sprintf("persistentvolumeclaim %q is being deleted", name)
	}
	return claim, ""
}

// choose takes, of the nodes that fit, the one with the fewest taints that the pod would rather avoid, then with the fewest pods.
func (c *Cluster) choose(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) (best, obstacle string) {
	var leastDislike, leastLoad int
	misfits := map[string]int{}
	for _, node := range c.nodes.rows {
		neighbours := slices.DeleteFunc(slices.Clone(c.pods.rows), func(other *corev1.Pod) bool {
			return other.Spec.NodeName != node.Name && c.assumed[other.UID] != node.Name
		})
		if reason := c.misfit(pod, claim, node, neighbours); reason != "" {
			misfits[reason]++
			continue
		}
		dislike := 0
		for _, taint := range node.Spec.Taints {
			if !tolerates(pod, taint) {
				dislike++
			}
		}
		if best == "" || cmp.Or(dislike-leastDislike, len(neighbours)-leastLoad) < 0 {
			best, leastDislike, leastLoad = node.Name, dislike, len(neighbours)
		}
	}
	if best != "" {
		return best, ""
	}
	var reasons []string
	for _, reason := range slices.Sorted(maps.Keys(misfits)) {
		reasons = append(reasons, fmt.Sprintf("%d node(s) %s", misfits[reason], reason))
	}
	return "", cmp.Or(strings.Join(reasons, ", "), "no nodes available to schedule pods")
}

func (c *Cluster) misfit(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim, node *corev1.Node, neighbours []*corev1.Pod) string {
	switch {
	case node.Spec.Unschedulable && !tolerates(pod, cordonTaint):
		return "were unschedulable"
	case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, t) }):
		return "had untolerated taint(s)"
	case !hasLabels(node.Labels, pod.Spec.NodeSelector):
		return "didn't match Pod's node affinity/selector"
	case claim != nil && !c.reachable(claim, node):
		return "had volume node affinity conflict"
	case slices.ContainsFunc(neighbours, func(other *corev1.Pod) bool { return repels(pod, other) || repels(other, pod) }):
		return "didn't match pod anti-affinity rules"
	}
	return ""
}

func (c *Cluster) reachable(claim *corev1.PersistentVolumeClaim, node *corev1.Node) bool {
	if claim.Spec.VolumeName == "" {
		return cmp.Or(claim.Annotations[selectedNode], node.Name) == node.Name
	}
	required := c.volumes.get("", claim.Spec.VolumeName).Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0]
	return slices.Contains(required.Values, node.Labels[required.Key])
}

// repels knows only required anti-affinity by hostname.
func repels(pod, other *corev1.Pod) bool {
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
		if (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) && (t.Operator == corev1.TolerationOpExists || t.Value == taint.Value) {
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
