package kubernetes

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func isDryRun(options metav1.DeleteOptions) bool { return len(options.DryRun) > 0 }

func (c *Cluster) deleteConfigMap(namespace, name string, options metav1.DeleteOptions) error {
	configMap, err := c.configMaps.require(namespace, name, options.Preconditions)
	if err != nil || isDryRun(options) {
		return err
	}
	c.announce(deletionChange(LockDeleted, configMap, options))
	c.configMaps.remove(configMap)
	return nil
}

func (c *Cluster) deleteNode(_, name string, options metav1.DeleteOptions) error {
	node, err := c.nodes.require("", name, options.Preconditions)
	if err != nil || isDryRun(options) {
		return err
	}
	c.announce(deletionChange(NodeDeleted, node, options))
	c.nodes.remove(node)
	c.nodeDeletedAt[name] = time.Now()
	return nil
}

// deletePVC only sets the deletion timestamp. The PVC stays, as its finalizer requires, until removeDeletedPVCs runs.
func (c *Cluster) deletePVC(namespace, name string, options metav1.DeleteOptions) error {
	pvc, err := c.pvcs.require(namespace, name, options.Preconditions)
	if err == nil {
		err = c.admit(RefusePVCDeletion, c.pvcs.resource, namespace, name)
	}
	if err != nil || isDryRun(options) || pvc.DeletionTimestamp != nil {
		return err
	}
	change := deletionChange(PVCDeleted, pvc, options)
	if d := c.disk(pvc.Spec.VolumeName); d != nil {
		change.Disk, d.deletedBy = &d.Disk, c.actor
	}
	c.announce(change)
	c.pvcs.edit(pvc, func(pvc *corev1.PersistentVolumeClaim) { pvc.DeletionTimestamp = new(now()) })
	return nil
}

func (c *Cluster) deletePod(namespace, name string, options metav1.DeleteOptions) error {
	pod, err := c.pods.require(namespace, name, options.Preconditions)
	if err == nil && !isDryRun(options) {
		c.terminate(pod, PodDeleted, options)
	}
	return err
}

// terminate begins the deletion of a pod. The pod is removed at once if it has no node or the grace period is zero.
// Otherwise its kubelet removes it later.
func (c *Cluster) terminate(pod *corev1.Pod, kind ChangeKind, options metav1.DeleteOptions) {
	grace, scheduled := *cmp.Or(options.GracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds), pod.Spec.NodeName != ""
	if grace > 0 && pod.DeletionTimestamp != nil {
		return
	}
	if grace == 0 && scheduled {
		kind = PodForceDeleted
	}
	c.announce(deletionChange(kind, pod, options))
	if d := c.disk(emptyDirName(pod)); d != nil && pod.DeletionTimestamp == nil {
		d.deletedBy = c.actor
	}
	if grace == 0 || !scheduled {
		delete(c.assumedNodes, pod.UID)
		c.pods.remove(pod)
		return
	}
	c.pods.edit(pod, func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: now().Add(time.Duration(grace) * time.Second)}, &grace
		if kind == PodEvicted {
			setCondition(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI"})
		}
	})
}
