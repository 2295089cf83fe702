package kubernetes

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/test/sim/wire"
)

// The methods in this file read the cluster's true state directly, without a simulated request. Lists have a fixed
// order, and a look-up of a missing object returns nil.

// Nodes lists the Node objects.
func (c *Cluster) Nodes() []*corev1.Node { return c.nodes.rows }

// Node looks up a Node object.
func (c *Cluster) Node(name string) *corev1.Node { return c.nodes.get("", name) }

// Pods lists the pods.
func (c *Cluster) Pods() []*corev1.Pod { return c.pods.rows }

// Pod looks up a pod.
func (c *Cluster) Pod(namespace, name string) *corev1.Pod { return c.pods.get(namespace, name) }

// PVCs lists the PVCs.
func (c *Cluster) PVCs() []*corev1.PersistentVolumeClaim { return c.pvcs.rows }

// PVC looks up a PVC.
func (c *Cluster) PVC(namespace, name string) *corev1.PersistentVolumeClaim {
	return c.pvcs.get(namespace, name)
}

// Volumes lists the PersistentVolumes.
func (c *Cluster) Volumes() []*corev1.PersistentVolume { return c.volumes.rows }

// StatefulSets lists the StatefulSets.
func (c *Cluster) StatefulSets() []*appsv1.StatefulSet { return c.sets.rows }

// StatefulSet looks up a StatefulSet.
func (c *Cluster) StatefulSet(namespace, name string) *appsv1.StatefulSet {
	return c.sets.get(namespace, name)
}

// PDBs lists the PodDisruptionBudgets.
func (c *Cluster) PDBs() []*policyv1.PodDisruptionBudget { return c.pdbs.rows }

// ConfigMaps lists the ConfigMaps.
func (c *Cluster) ConfigMaps() []*corev1.ConfigMap { return c.configMaps.rows }

// Machines lists the machines, destroyed ones too, in the order in which they were added.
func (c *Cluster) Machines() []*Machine { return c.machines }

// Machine looks up a machine by name. If the name has been reused, it returns the newest machine.
func (c *Cluster) Machine(name string) *Machine {
	for i := len(c.machines) - 1; i >= 0; i-- {
		if c.machines[i].Name == name {
			return c.machines[i]
		}
	}
	return nil
}

// Disks lists the disks that have not been reclaimed. The erased disk of a destroyed machine is listed for as long as
// its PersistentVolume exists.
func (c *Cluster) Disks() []*wire.Disk {
	disks := make([]*wire.Disk, len(c.disks))
	for i, d := range c.disks {
		disks[i] = &d.Disk
	}
	return disks
}

// DiskOf looks up the disk behind a pod's bound PVC or its emptyDir.
func (c *Cluster) DiskOf(pod *corev1.Pod) *wire.Disk {
	if d := c.diskOf(pod); d != nil {
		return &d.Disk
	}
	return nil
}

// Process looks up a pod's process, even if the pod object has been deleted.
func (c *Cluster) Process(pod types.UID) wire.Process {
	for _, machine := range c.machines {
		if running := machine.container(pod); running != nil {
			return running.process
		}
	}
	return nil
}

// NodeReady reads a node's Ready condition.
func NodeReady(node *corev1.Node) bool { return readiness(node) == corev1.ConditionTrue }

func readiness(node *corev1.Node) corev1.ConditionStatus { return node.Status.Conditions[0].Status }

// PodReady reads a pod's Ready condition, which a terminating pod may still have.
func PodReady(pod *corev1.Pod) bool {
	return condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return pod.Status.Conditions[i]
		}
	}
	return corev1.PodCondition{}
}
