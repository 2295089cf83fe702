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
	// pod is set for an emptyDir, which has no volume.
	pod        *corev1.Pod
	releasedBy Actor
}

func (c *Cluster) disk(name string) *disk {
	if at := slices.IndexFunc(c.disks, func(d *disk) bool { return d.Name == name }); at >= 0 {
		return c.disks[at]
	}
	return nil
}

func (c *Cluster) diskOf(pod *corev1.Pod) *disk {
	if claim := c.claims.get(pod.Namespace, claimName(pod)); claim != nil {
		return c.disk(claim.Spec.VolumeName)
	}
	return c.disk(emptyDirName(pod))
}

func emptyDirName(pod *corev1.Pod) string { return "emptydir-" + string(pod.UID) }

// claimName is that of the pod's one claim, or "".
func claimName(pod *corev1.Pod) string {
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			return source.ClaimName
		}
	}
	return ""
}

func (c *Cluster) mounted(d *disk) bool {
	return slices.ContainsFunc(c.machines, func(m *Machine) bool {
		return slices.ContainsFunc(m.containers, func(running *container) bool { return running.disk == d })
	})
}

// provision makes a volume for each claim for which the scheduler has chosen a node. A local one takes that node's help.
func (c *Cluster) provision() {
	for _, claim := range c.claims.rows {
		name := claim.Annotations[selectedNode]
		if name == "" || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
			continue
		}
		if node := c.Node(name); node == nil || !NodeReady(node) {
			c.claims.edit(claim, func(claim *corev1.PersistentVolumeClaim) { delete(claim.Annotations, selectedNode) })
		} else if c.Machine(name).reporting() {
			c.makeVolume(claim, node)
		}
	}
}

func (c *Cluster) makeVolume(claim *corev1.PersistentVolumeClaim, node *corev1.Node) {
	class, size := c.classes.get("", *claim.Spec.StorageClassName), claim.Spec.Resources.Requests
	d := &disk{Disk: wire.Disk{Name: "pvc-" + string(claim.UID), Bytes: size.Storage().Value()}}
	key, source := corev1.LabelTopologyZone, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: networkProvisioner, VolumeHandle: d.Name}}
	if class.Provisioner == localProvisioner {
		d.Node, key, source = node.Name, corev1.LabelHostname, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/" + d.Name}}
	}
	c.disks = append(c.disks, d)
	c.volumes.put(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: d.Name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: claim.Spec.AccessModes, PersistentVolumeSource: source,
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			ClaimRef: &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[key]}}},
			}}}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	})
	c.claims.edit(claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.VolumeName, claim.Status = d.Name, corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size}
	})
}

// releaseClaims is pvc-protection: a deleted claim stays while a pod with a node refers to it.
func (c *Cluster) releaseClaims() {
	for _, claim := range c.claims.rows {
		uses := func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != "" && pod.Namespace == claim.Namespace && claimName(pod) == claim.Name
		}
		if claim.DeletionTimestamp == nil || slices.ContainsFunc(c.pods.rows, uses) {
			continue
		}
		c.claims.remove(claim)
		if volume := c.volumes.get("", claim.Spec.VolumeName); volume != nil {
			c.volumes.edit(volume, func(volume *corev1.PersistentVolume) { volume.Status.Phase = corev1.VolumeReleased })
		}
	}
}

// reclaimDisks erases what nothing refers to any more. A disk on a machine that is away outlives its claim.
func (c *Cluster) reclaimDisks() {
	for _, d := range slices.Clone(c.disks) {
		volume := c.volumes.get("", d.Name)
		released := d.pod != nil && c.current(d.pod) == nil ||
			volume != nil && volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if !released || c.mounted(d) || d.Node != "" && !c.Machine(d.Node).reporting() {
			continue
		}
		c.As(d.releasedBy, func() { c.tell(Fact{Kind: DiskErased, Disk: &d.Disk}) })
		d.Data = nil
		c.disks = slices.DeleteFunc(c.disks, func(other *disk) bool { return other == d })
		if volume != nil {
			c.volumes.remove(volume)
		}
	}
}
