package inventory

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file has what Decant knows about particular storage drivers.

// networkDrivers are the CSI drivers whose volumes outlive any node. A volume whose affinity selects one node, such as
// a host-local volume of vSphere, is local even with these drivers.
//
// This list is needed because a missing node affinity does not prove that a volume is on the network. Some local
// drivers record the node elsewhere, and Longhorn stores its copies of a volume on the nodes' disks.
var networkDrivers = []string{
	"ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "efs.csi.aws.com", "pd.csi.storage.gke.io", "filestore.csi.storage.gke.io",
	"disk.csi.azure.com", "file.csi.azure.com", "nfs.csi.k8s.io", "cinder.csi.openstack.org", "csi.vsphere.vmware.com",
}

// IsNetworkDriver reports whether a CSI driver keeps its volumes off the nodes. Ceph's drivers are matched by suffix,
// because Rook puts its namespace before their names.
func IsNetworkDriver(name string) bool {
	return slices.Contains(networkDrivers, name) || strings.HasSuffix(name, ".csi.ceph.com")
}

func hasNetworkSource(source corev1.PersistentVolumeSource) bool {
	return source.NFS != nil || source.ISCSI != nil || source.FC != nil || source.RBD != nil || source.CephFS != nil || source.VsphereVolume != nil ||
		source.CSI != nil && IsNetworkDriver(source.CSI.Driver)
}

// Azure's driver for local NVMe disks gives its volumes no node affinity by default. Instead, Azure's webhook gives
// each new pod an affinity for the volume's node. If the pod starts on another node anyway, it gets a new, empty disk
// under the same PVC.
const (
	AzureLocalDriver          = "localdisk.csi.acstor.io"
	azureNodeAnnotation       = AzureLocalDriver + "/selected-node"
	azureInitialNodeAttribute = AzureLocalDriver + "/selected-initial-node"
	AzureFailoverMode         = AzureLocalDriver + "/failover-mode"
)

func isAzureLocal(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == AzureLocalDriver
}

// azureWebhookTerm returns the node affinity term that Azure's webhook adds to the pods of a volume, or nil if the
// webhook adds none.
func azureWebhookTerm(volume *corev1.PersistentVolume) *corev1.NodeSelectorTerm {
	if !isAzureLocal(volume) || volume.Spec.NodeAffinity != nil {
		return nil
	}
	node := cmp.Or(volume.Annotations[azureNodeAnnotation], volume.Spec.CSI.VolumeAttributes[azureInitialNodeAttribute])
	if node == "" {
		return nil
	}
	onNode := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	return &corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{onNode}}
}

// MayRestartOnEmptyDisk reports whether a pod with a local Azure volume could be recreated on another node, where it
// would get an empty disk under the same PVC. The affinity that Azure's webhook adds is a requirement only in the
// failover mode "durability". The webhook appends its term to the template's required terms, and terms are ORed.
// So even in that mode, any term in the template lets the pod move.
func MayRestartOnEmptyDisk(pod *corev1.Pod, volume *corev1.PersistentVolume) bool {
	return azureWebhookTerm(volume) != nil &&
		(volume.Spec.CSI.VolumeAttributes[AzureFailoverMode] != "durability" || !SelectsOneNode(RequiredTerms(pod)))
}

// WithoutWebhookAffinity returns the pod as it would be with a new PVC: without the node affinity that Azure's webhook
// added for its volume.
func (o Objects) WithoutWebhookAffinity(pod *corev1.Pod) *corev1.Pod {
	hasWebhookTerm := func(pvc string) bool { return azureWebhookTerm(o.VolumeBehind(pod, pvc)) != nil }
	if !SelectsOneNode(RequiredTerms(pod)) || !slices.ContainsFunc(PVCNames(pod), hasWebhookTerm) {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	return pod
}

// RequiresNode reports whether a pod's required node affinity matches only the named node. A storage driver's webhook
// can add such an affinity for a local volume, and the pod keeps the affinity after the volume is deleted.
func RequiresNode(pod *corev1.Pod, node string) bool {
	terms := RequiredTerms(pod)
	return SelectsOneNode(terms) && nodesNamedBy(terms...)[0] == node
}

// RequiredTerms returns the terms of a pod's required node affinity.
func RequiredTerms(pod *corev1.Pod) []corev1.NodeSelectorTerm {
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil &&
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// LVMEvictionAnnotation makes metal-stack's csi-driver-lvm delete the PVCs of a StatefulSet's pod when the pod is
// evicted from a cordoned node.
const LVMEvictionAnnotation = "metal-stack.io/csi-driver-lvm.is-eviction-allowed"

// WhatDeletesPVCOnEviction names the object whose LVMEvictionAnnotation causes a PVC to be deleted when its pod is
// evicted. It returns "" if the eviction leaves the PVC alone.
func (o Objects) WhatDeletesPVCOnEviction(pod *corev1.Pod, pvc *corev1.PersistentVolumeClaim) string {
	optsIn := func(meta metav1.ObjectMeta) bool {
		allowed, _ := strconv.ParseBool(meta.Annotations[LVMEvictionAnnotation]) // the driver also treats an invalid value as false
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
