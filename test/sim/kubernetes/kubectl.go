package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The methods in this file make the changes that a person would make with kubectl. Each does nothing if its object does
// not exist.

// DeletePod deletes a pod with its usual grace period.
func (c *Cluster) DeletePod(namespace, name string) {
	_ = c.deletePod(namespace, name, metav1.DeleteOptions{})
}

// ForceDeletePod deletes a pod without waiting for its kubelet.
func (c *Cluster) ForceDeletePod(namespace, name string) {
	_ = c.deletePod(namespace, name, withoutGrace())
}

// CrashPod kills a pod's process, which its kubelet starts again in the same pod.
func (c *Cluster) CrashPod(namespace, name string) {
	pod := c.Pod(namespace, name)
	if pod == nil || pod.Spec.NodeName == "" {
		return
	}
	machine := c.Machine(pod.Spec.NodeName)
	if running := machine.container(pod.UID); running != nil {
		running.process.Kill()
		machine.removeContainer(running)
		c.changed = true
	}
}

// DeletePVC deletes a PVC.
func (c *Cluster) DeletePVC(namespace, name string) {
	_ = c.deletePVC(namespace, name, metav1.DeleteOptions{})
}

// DeleteNode deletes a Node object, and leaves its machine alone.
func (c *Cluster) DeleteNode(name string) { _ = c.deleteNode("", name, metav1.DeleteOptions{}) }

// DeleteConfigMap deletes a ConfigMap.
func (c *Cluster) DeleteConfigMap(namespace, name string) {
	_ = c.deleteConfigMap(namespace, name, metav1.DeleteOptions{})
}

// EditNode changes a node's metadata or spec.
func (c *Cluster) EditNode(name string, change func(*corev1.Node)) {
	if before := c.Node(name); before != nil {
		after := before.DeepCopy()
		change(after)
		_, _ = c.nodes.update(NodeChanged, before, after)
	}
}

// Cordon cordons or uncordons a node.
func (c *Cluster) Cordon(name string, cordoned bool) {
	c.EditNode(name, func(node *corev1.Node) { node.Spec.Unschedulable = cordoned })
}

// Annotate sets an annotation of a node. An empty value removes it.
func (c *Cluster) Annotate(name, key, value string) {
	c.EditNode(name, func(node *corev1.Node) {
		delete(node.Annotations, key)
		if value != "" {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
		}
	})
}

// Taint adds a taint to a node, or removes it.
func (c *Cluster) Taint(name string, taint corev1.Taint, wanted bool) {
	taint.TimeAdded = new(now())
	c.EditNode(name, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		if wanted {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	})
}

// Scale sets a StatefulSet's replicas.
func (c *Cluster) Scale(namespace, name string, replicas int32) {
	if before := c.StatefulSet(namespace, name); before != nil {
		after := before.DeepCopy()
		after.Spec.Replicas = &replicas
		_, _ = c.sets.update(StatefulSetChanged, before, after)
	}
}

// EditTemplate changes a StatefulSet's pod template. No pod is replaced, as under the OnDelete update strategy.
func (c *Cluster) EditTemplate(namespace, name string, change func(*corev1.PodSpec)) {
	if before := c.StatefulSet(namespace, name); before != nil {
		after := before.DeepCopy()
		change(&after.Spec.Template.Spec)
		_, _ = c.sets.update(StatefulSetChanged, before, after)
	}
}
