package inventory

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What Decant knows of particular storage drivers.

// networkDrivers are the CSI drivers whose volumes outlive any node, unless they are pinned to one, as vSphere's host-local ones are.
// For any other driver a missing affinity proves nothing: some record their node elsewhere, and Longhorn keeps its replicas on the nodes.
var networkDrivers = []string{
	"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "efs.csi.aws.com", "pd.csi.storage.gke.io", "filestore.csi.storage.gke.io",
	"disk.csi.azure.com", "file.csi.azure.com", "nfs.csi.k8s.io", "cinder.csi.openstack.org", "csi.vsphere.vmware.com",
}

// IsNetworkDriver takes Ceph's drivers by their suffix, since Rook puts its namespace before their names.
func IsNetworkDriver(name string) bool {
	return slices.Contains(networkDrivers, name) || strings.HasSuffix(name, ".csi.ceph.com")
}

func isRemote(source corev1.PersistentVolumeSource) bool {
	return source.NFS != nil || source.ISCSI != nil || source.FC != nil || source.RBD != nil || source.CephFS != nil || source.VsphereVolume != nil ||
		source.CSI != nil && IsNetworkDriver(source.CSI.Driver)
}

// Azure's driver for local NVMe disks gives its volumes no node affinity by default. A webhook adds the volume's node
// to the affinity of each new pod, and a pod that starts elsewhere gets a new, empty disk under the same PVC.
const (
	AzureLocalDriver  = "localdisk.csi.acstor.io"
	azureNode         = AzureLocalDriver + "/selected-node"
	azureInitialNode  = AzureLocalDriver + "/selected-initial-node"
	AzureFailoverMode = AzureLocalDriver + "/failover-mode"
)

func isAzureLocal(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == AzureLocalDriver
}

// webhookTerm is the term that Azure's webhook gives to the pods of a volume. It is nil for any other volume.
func webhookTerm(volume *corev1.PersistentVolume) *corev1.NodeSelectorTerm {
	if !isAzureLocal(volume) || volume.Spec.NodeAffinity != nil {
		return nil
	}
	node := cmp.Or(volume.Annotations[azureNode], volume.Spec.CSI.VolumeAttributes[azureInitialNode])
	if node == "" {
		return nil
	}
	return &corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}}}
}

// MayRestartOnEmptyDisk reports whether a pod could be recreated on another node, with an empty disk under the same PVC.
// The webhook's term is required only in the mode durability, and is then an alternative to any that the pod has of its own.
func MayRestartOnEmptyDisk(pod *corev1.Pod, volume *corev1.PersistentVolume) bool {
	return webhookTerm(volume) != nil && (volume.Spec.CSI.VolumeAttributes[AzureFailoverMode] != "durability" || !SelectsOneNode(RequiredTerms(pod)))
}

// WithoutWebhookAffinity is a pod without the affinity that a webhook gave it for its volume, as a pod with a new PVC would be.
func (o Objects) WithoutWebhookAffinity(pod *corev1.Pod) *corev1.Pod {
	pinnedByWebhook := func(pvc string) bool { return webhookTerm(o.VolumeBehind(pod, pvc)) != nil }
	if !SelectsOneNode(RequiredTerms(pod)) || !slices.ContainsFunc(PVCNames(pod), pinnedByWebhook) {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	return pod
}

// RequiresNode reports whether a pod's own affinity admits only the named node. A webhook adds that for a volume, and it outlasts the volume.
func RequiresNode(pod *corev1.Pod, node string) bool {
	terms := RequiredTerms(pod)
	return SelectsOneNode(terms) && nodesNamedBy(terms)[0] == node
}

func RequiredTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// LVMEvictionAnnotation has metal-stack's csi-driver-lvm delete a StatefulSet pod's PVCs when the pod is evicted from a cordoned node.
const LVMEvictionAnnotation = "metal-stack.io/csi-driver-lvm.is-eviction-allowed"

// WhatDeletesPVCOnEviction names the object whose annotation has a pod's PVC deleted at the pod's eviction, or returns "".
func (o Objects) WhatDeletesPVCOnEviction(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) string {
	optsIn := func(meta metav1.ObjectMeta) bool {
		allowed, _ := strconv.ParseBool(meta.Annotations[LVMEvictionAnnotation]) // the driver deletes nothing on a value that it cannot read
		return allowed
	}
	switch set := o.StatefulSetOf(pod); {
	case set == nil || pvc == nil:
		return ""
	case optsIn(set.Spec.Template.ObjectMeta):
		return "the pod template of StatefulSet " + NameOf(set)
	case optsIn(pod.ObjectMeta):
		return "pod " + NameOf(pod)
	case optsIn(pvc.ObjectMeta):
		return "PVC " + NameOf(pvc)
	}
	return ""
}
