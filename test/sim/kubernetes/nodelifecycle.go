package kubernetes

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// nodeMonitorGracePeriod is how long a kubelet may be silent before its node's Ready condition becomes Unknown.
	nodeMonitorGracePeriod = 50 * time.Second
	// orphanedPodDelay is how long the pods of a deleted Node remain.
	orphanedPodDelay = 40 * time.Second
)

func (c *Cluster) monitorNodes() {
	for _, node := range c.nodes.rows {
		machine := c.Machine(node.Name)
		if machine.isReporting() || readiness(node) == corev1.ConditionUnknown || !c.reachedOrSetTimer(machine.lastHeartbeat.Add(nodeMonitorGracePeriod)) {
			continue
		}
		c.nodes.edit(node, func(node *corev1.Node) { setReadiness(node, corev1.ConditionUnknown, "NodeStatusUnknown") })
		for _, pod := range c.pods.rows {
			if pod.Spec.NodeName == node.Name && PodReady(pod) {
				c.pods.edit(pod, func(pod *corev1.Pod) {
					setCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse})
				})
			}
		}
	}
}

func setReadiness(node *corev1.Node, status corev1.ConditionStatus, reason string) {
	if len(node.Status.Conditions) == 0 || readiness(node) != status {
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: status, Reason: reason, LastHeartbeatTime: now(), LastTransitionTime: now()},
		}
	}
}

// taintNodes turns cordons and conditions into taints. Like the node lifecycle controller, it sets no NoExecute taint
// if no node at all is Ready, because the control plane is then more likely at fault than the nodes.
func (c *Cluster) taintNodes() {
	anyNodeReady := slices.ContainsFunc(c.nodes.rows, NodeReady)
	for _, node := range c.nodes.rows {
		unknown, unready := readiness(node) == corev1.ConditionUnknown, readiness(node) == corev1.ConditionFalse
		node = c.syncTaint(node, corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable)
		node = c.syncTaint(node, corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule, unknown)
		node = c.syncTaint(node, corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute, unknown && anyNodeReady)
		node = c.syncTaint(node, corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule, unready)
		c.syncTaint(node, corev1.TaintNodeNotReady, corev1.TaintEffectNoExecute, unready && anyNodeReady)
	}
}

func (c *Cluster) syncTaint(node *corev1.Node, key string, effect corev1.TaintEffect, wanted bool) *corev1.Node {
	matches := func(taint corev1.Taint) bool { return taint.Key == key && taint.Effect == effect }
	if slices.ContainsFunc(node.Spec.Taints, matches) == wanted {
		return node
	}
	return c.nodes.edit(node, func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches)
		if wanted {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: effect, TimeAdded: new(now())})
		}
	})
}

// evictByTaint deletes the pods whose toleration of a NoExecute taint has expired. It ignores PDBs.
func (c *Cluster) evictByTaint() {
	for _, node := range c.nodes.rows {
		for _, taint := range node.Spec.Taints {
			if taint.Effect != corev1.TaintEffectNoExecute {
				continue
			}
			for _, pod := range c.pods.rows {
				if pod.Spec.NodeName == node.Name && pod.DeletionTimestamp == nil && c.isTolerationExpired(pod, taint) {
					c.terminate(pod, PodDeleted, metav1.DeleteOptions{})
				}
			}
		}
	}
}

func (c *Cluster) isTolerationExpired(pod *corev1.Pod, taint corev1.Taint) bool {
	toleration := tolerationOf(pod, taint)
	return toleration == nil || toleration.TolerationSeconds != nil &&
		c.reachedOrSetTimer(taint.TimeAdded.Add(time.Duration(*toleration.TolerationSeconds)*time.Second))
}

// garbageCollectPods force-deletes the pods of a deleted Node, and the terminating pods of a Node that is down and
// tainted out-of-service.
func (c *Cluster) garbageCollectPods() {
	outOfService := func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }
	for _, pod := range c.pods.rows {
		if pod.Spec.NodeName == "" {
			continue
		}
		node := c.Node(pod.Spec.NodeName)
		if node == nil && c.reachedOrSetTimer(c.nodeDeletedAt[pod.Spec.NodeName].Add(orphanedPodDelay)) ||
			node != nil && pod.DeletionTimestamp != nil && !NodeReady(node) && slices.ContainsFunc(node.Spec.Taints, outOfService) {
			c.terminate(pod, PodDeleted, withoutGrace())
		}
	}
}

func withoutGrace() metav1.DeleteOptions {
	return metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
}
