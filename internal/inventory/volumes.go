package inventory

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
)

// VolumeKind says whether a volume's data is lost with its machine.
type VolumeKind string

// The kinds of volume.
const (
	VolumeLocal   VolumeKind = "local"
	VolumeNetwork VolumeKind = "network"
	VolumeUnknown VolumeKind = "unknown"
)

// perNodeKeys and perZoneKeys are the last path segments of the label keys that identify a node or a zone, as in
// topology.topolvm.io/node and topology.gke.io/zone.
var (
	perNodeKeys = []string{"hostname", "node", "nodename", "nodeid", "metadata.name"}
	perZoneKeys = []string{"zone", "region"}
)

// KindOf classifies a volume as local, network or unknown. A nil volume, such as that of an unbound PVC, is unknown. A
// volume of type local or hostPath, or on a local Azure disk, is always local. For any other volume, the configured
// ClassKinds take precedence over what the volume's affinity suggests.
func (o Objects) KindOf(volume *corev1.PersistentVolume) VolumeKind {
	if volume == nil {
		return VolumeUnknown
	}
	source, terms := volume.Spec.PersistentVolumeSource, AffinityTerms(volume)
	if source.Local != nil || source.HostPath != nil || isAzureLocal(volume) {
		return VolumeLocal
	}
	if kind, configured := o.ClassKinds[volume.Spec.StorageClassName]; configured {
		return kind
	}
	switch {
	case SelectsOneNode(terms):
		return VolumeLocal
	case len(nodesNamedBy(terms...)) > 0: // storage that is replicated between nodes
		return VolumeUnknown
	case hasNetworkSource(source), len(terms) > 0 && lists.All(terms, selectsOnlyByZone):
		return VolumeNetwork
	}
	return VolumeUnknown
}

// SelectsOneNode reports whether the terms match exactly one node, by its name. A node needs to match only one term, so
// every term must name that same node.
func SelectsOneNode(terms []corev1.NodeSelectorTerm) bool {
	return len(nodesNamedBy(terms...)) == 1 && lists.All(terms, func(term corev1.NodeSelectorTerm) bool { return len(nodesNamedBy(term)) > 0 })
}

func nodesNamedBy(terms ...corev1.NodeSelectorTerm) (nodes []string) {
	for _, term := range terms {
		byName, _ := lists.Find(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && slices.Contains(perNodeKeys, path.Base(r.Key))
		})
		nodes = lists.AppendNew(nodes, byName.Values...)
	}
	return nodes
}

func selectsOnlyByZone(term corev1.NodeSelectorTerm) bool {
	namesZone := func(r corev1.NodeSelectorRequirement) bool { return slices.Contains(perZoneKeys, path.Base(r.Key)) }
	return len(term.MatchExpressions) > 0 && len(term.MatchFields) == 0 && lists.All(term.MatchExpressions, namesZone)
}

// AffinityTerms returns the terms of a volume's node affinity. For a local Azure volume without an affinity, it returns
// the term that Azure's webhook gives to the volume's pods.
func AffinityTerms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	if term := azureWebhookTerm(volume); term != nil {
		return []corev1.NodeSelectorTerm{*term}
	}
	return nil
}

// IsTiedTo reports whether the volume has a node affinity, and the node satisfies it. Other nodes may satisfy it too,
// as with an affinity for a zone.
func IsTiedTo(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	terms := AffinityTerms(volume)
	// Parsing a selector for each volume and each node of a large pool would take minutes, so first rule the node out
	// by a cheap comparison of labels.
	mayMatch := func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && !slices.Contains(r.Values, node.Labels[r.Key])
		})
	}
	if !slices.ContainsFunc(terms, mayMatch) {
		return false
	}
	matches, err := schedulinghelpers.MatchNodeSelectorTerms(node, &corev1.NodeSelector{NodeSelectorTerms: terms})
	return matches && err == nil
}

// PVCName names the PVC behind one of a pod's volumes, or returns "" if the volume is of another type.
func PVCName(pod *corev1.Pod, volume corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return pod.Name + "-" + volume.Name
	default:
		return ""
	}
}

// PVCNames names the PVCs that a pod mounts.
func PVCNames(pod *corev1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		if name := PVCName(pod, volume); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// KeepsDataOnNode reports whether a pod's volume is an emptyDir on disk or a writable hostPath, whose data would be
// lost with the machine.
func KeepsDataOnNode(pod *corev1.Pod, volume corev1.Volume) bool {
	if volume.EmptyDir != nil {
		return volume.EmptyDir.Medium == corev1.StorageMediumDefault
	}
	devices := []corev1.HostPathType{corev1.HostPathSocket, corev1.HostPathCharDev}
	if volume.HostPath == nil || slices.Contains(devices, ptr.Deref(volume.HostPath.Type, "")) {
		return false
	}
	return slices.ContainsFunc(MountsOf(pod), func(m corev1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly })
}

// MountsOf lists the volume mounts of a pod's containers, without those of its init containers.
func MountsOf(pod *corev1.Pod) []corev1.VolumeMount {
	var mounts []corev1.VolumeMount
	for _, container := range pod.Spec.Containers {
		mounts = append(mounts, container.VolumeMounts...)
	}
	return mounts
}

// VolumeUIDs lists the UIDs of the PersistentVolumes behind a pod's PVCs.
func (o Objects) VolumeUIDs(pod *corev1.Pod) []types.UID {
	var uids []types.UID
	for _, name := range PVCNames(pod) {
		if volume := o.VolumeBehind(pod, name); volume != nil {
			uids = append(uids, volume.UID)
		}
	}
	return uids
}

// PodsMounting lists the pods that refer to a PVC. Kubernetes keeps a deleted PVC for as long as any of these pods is
// scheduled to a node, even if the pod has finished.
func (o Objects) PodsMounting(namespace, pvc string) []*corev1.Pod {
	return o.PodsWhere(func(pod *corev1.Pod) bool { return mountsPVC(pod, namespace, pvc) })
}

func mountsPVC(pod *corev1.Pod, namespace, pvc string) bool {
	return pod.Namespace == namespace && slices.Contains(PVCNames(pod), pvc)
}

// RecordPVC returns the names and UIDs of a PVC and of its volume, so that a later step can recognize both. The volume
// may be nil.
func RecordPVC(pvc *corev1.PersistentVolumeClaim, bound *corev1.PersistentVolume) model.PVC {
	recorded := model.PVC{Name: pvc.Name, UID: pvc.UID}
	if bound != nil {
		recorded.Volume, recorded.VolumeUID = bound.Name, bound.UID
		recorded.Retained = bound.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	}
	return recorded
}

// HasLocalCSIVolumes reports whether any CSI volume can be mounted on only one node. If so, scheduling depends on the
// nodes on which the CSI driver runs and has capacity.
func (o Objects) HasLocalCSIVolumes() bool {
	return slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
		return volume.Spec.CSI != nil && SelectsOneNode(AffinityTerms(&volume))
	})
}
