package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/sim/wire"
)

const localProvisioner, networkProvisioner = "rancher.io/local-path", "ebs.csi.aws.com"

type disk struct {
	wire.Disk
	// pod is the pod that owns the disk if the disk is an emptyDir. It is nil for a PersistentVolume.
	pod *corev1.Pod
	// deletedBy is who deleted the disk's PVC, or the emptyDir's pod.
	deletedBy Actor
}

func (c *Cluster) disk(name string) *disk {
	if at := slices.IndexFunc(c.disks, func(d *disk) bool { return d.Name == name }); at >= 0 {
		return c.disks[at]
	}
	return nil
}

func (c *Cluster) diskOf(pod *corev1.Pod) *disk {
	if pvc := c.pvcs.get(pod.Namespace, pvcName(pod)); pvc != nil {
		return c.disk(pvc.Spec.VolumeName)
	}
	return c.disk(emptyDirName(pod))
}

func emptyDirName(pod *corev1.Pod) string { return "emptydir-" + string(pod.UID) }

// pvcName returns the name of the pod's only PVC, or "".
func pvcName(pod *corev1.Pod) string {
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			return source.ClaimName
		}
	}
	return ""
}

func (c *Cluster) isMounted(d *disk) bool {
	return slices.ContainsFunc(c.machines, func(m *Machine) bool {
		return slices.ContainsFunc(m.containers, func(running *container) bool { return running.disk == d })
	})
}

// provision creates a volume for each PVC whose node the scheduler has chosen, once that node's kubelet is reporting.
func (c *Cluster) provision() {
	for _, pvc := range c.pvcs.rows {
		name := pvc.Annotations[selectedNodeAnnotation]
		if name == "" || pvc.Spec.VolumeName != "" || pvc.DeletionTimestamp != nil {
			continue
		}
		if node := c.Node(name); node == nil || !NodeReady(node) {
			c.pvcs.edit(pvc, func(pvc *corev1.PersistentVolumeClaim) { delete(pvc.Annotations, selectedNodeAnnotation) })
		} else if c.Machine(name).isReporting() {
			c.createVolume(pvc, node)
		}
	}
}

func (c *Cluster) createVolume(pvc *corev1.PersistentVolumeClaim, node *corev1.Node) {
	class, size := c.classes.get("", *pvc.Spec.StorageClassName), pvc.Spec.Resources.Requests
	d := &disk{Disk: wire.Disk{Name: "pvc-" + string(pvc.UID), Bytes: size.Storage().Value()}}
	key, source := corev1.LabelTopologyZone, corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: networkProvisioner, VolumeHandle: d.Name},
	}
	if class.Provisioner == localProvisioner {
		d.Node, key, source = node.Name, corev1.LabelHostname, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/" + d.Name}}
	}
	c.disks = append(c.disks, d)
	c.volumes.put(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: pvc.Spec.AccessModes, PersistentVolumeSource: source,
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			ClaimRef: &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: pvc.Namespace, Name: pvc.Name, UID: pvc.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[key]}}},
			}}}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	})
	c.pvcs.edit(pvc, func(pvc *corev1.PersistentVolumeClaim) {
		pvc.Spec.VolumeName, pvc.Status = d.Name, corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size}
	})
}

// removeDeletedPVCs is the pvc-protection controller. It removes a deleted PVC once no scheduled pod uses it.
func (c *Cluster) removeDeletedPVCs() {
	for _, pvc := range c.pvcs.rows {
		uses := func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != "" && pod.Namespace == pvc.Namespace && pvcName(pod) == pvc.Name
		}
		if pvc.DeletionTimestamp == nil || slices.ContainsFunc(c.pods.rows, uses) {
			continue
		}
		c.pvcs.remove(pvc)
		if volume := c.volumes.get("", pvc.Spec.VolumeName); volume != nil {
			c.volumes.edit(volume, func(volume *corev1.PersistentVolume) { volume.Status.Phase = corev1.VolumeReleased })
		}
	}
}

// reclaimDisks erases the disks that nothing uses any more. A local disk is erased only while its machine's kubelet is
// reporting, so the disk can outlive its PVC.
func (c *Cluster) reclaimDisks() {
	for _, d := range slices.Clone(c.disks) {
		volume := c.volumes.get("", d.Name)
		released := d.pod != nil && c.storedPod(d.pod) == nil ||
			volume != nil && volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if !released || c.isMounted(d) || d.Node != "" && !c.Machine(d.Node).isReporting() {
			continue
		}
		c.As(d.deletedBy, func() { c.announce(Change{Kind: DiskErased, Disk: &d.Disk}) })
		d.Data = nil
		c.disks = slices.DeleteFunc(c.disks, func(other *disk) bool { return other == d })
		if volume != nil {
			c.volumes.remove(volume)
		}
	}
}
