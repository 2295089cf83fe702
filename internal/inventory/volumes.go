package inventory

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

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

// The last segments of the topology keys that name a node or a zone, as in topology.topolvm.io/node and
// topology.gke.io/zone.
var (
	perNodeKeys = []string{"hostname", "node", "nodename", "nodeid", "metadata.name"}
	perZoneKeys = []string{"zone", "region"}
)

// KindOf classifies a volume as local or network. A nil volume, as of an unbound PVC, is unknown. The configured
// ClassKinds override what the affinity suggests, but never make a network volume of a volume whose source is local.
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
	case len(nodesNamedBy(terms)) > 0: // storage that is replicated between nodes
		return VolumeUnknown
	case isRemote(source), len(terms) > 0 && !slices.ContainsFunc(terms, namesMoreThanZones):
		return VolumeNetwork
	}
	return VolumeUnknown
}

// SelectsOneNode reports whether the terms admit exactly one node. Terms are alternatives, so every term must name that
// node.
func SelectsOneNode(terms []corev1.NodeSelectorTerm) bool {
	namesNone := func(term corev1.NodeSelectorTerm) bool {
		return len(nodesNamedBy([]corev1.NodeSelectorTerm{term})) == 0
	}
	return len(nodesNamedBy(terms)) == 1 && !slices.ContainsFunc(terms, namesNone)
}

func nodesNamedBy(terms []corev1.NodeSelectorTerm) []string {
	var nodes []string
	for _, term := range terms {
		requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
		i := slices.IndexFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpIn && slices.Contains(perNodeKeys, path.Base(r.Key))
		})
		if i >= 0 {
			nodes = lists.AppendNew(nodes, requirements[i].Values...)
		}
	}
	return nodes
}

func namesMoreThanZones(term corev1.NodeSelectorTerm) bool {
	namesNoZone := func(r corev1.NodeSelectorRequirement) bool { return !slices.Contains(perZoneKeys, path.Base(r.Key)) }
	return len(term.MatchExpressions) == 0 || len(term.MatchFields) > 0 || slices.ContainsFunc(term.MatchExpressions, namesNoZone)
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

// IsTiedTo reports whether the volume has a node affinity, and the node satisfies it.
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

// PVCsOn lists the PVCs whose data is, or may be, on the node, whether or not a pod mounts them.
func (o Objects) PVCsOn(node *corev1.Node) []*corev1.PersistentVolumeClaim {
	var pvcs []*corev1.PersistentVolumeClaim
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		if ref := volume.Spec.ClaimRef; ref != nil && IsTiedTo(volume, node) && o.KindOf(volume) != VolumeNetwork {
			if pvc := o.PVC(ref.Namespace, ref.Name); pvc != nil && (ref.UID == "" || ref.UID == pvc.UID) {
				pvcs = append(pvcs, pvc)
			}
		}
	}
	return pvcs
}

// UsesStorage reports whether the named node has a volume tied to it, or a pod with a PVC. It is true of a node that
// does not exist, because nothing rules that out.
func (o Objects) UsesStorage(name string) bool {
	node := o.Node(name)
	return node == nil || slices.ContainsFunc(o.PodsOn(name), func(pod *corev1.Pod) bool { return len(PVCNames(pod)) > 0 }) ||
		slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
			return o.KindOf(&volume) != VolumeNetwork && IsTiedTo(&volume, node)
		})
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
	if volume.HostPath == nil {
		return false
	}
	devices := []corev1.HostPathType{corev1.HostPathSocket, corev1.HostPathCharDev}
	if volume.HostPath.Type != nil && slices.Contains(devices, *volume.HostPath.Type) {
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
func (o Objects) PodsMounting(namespace, pvc string) (pods []*corev1.Pod) {
	for pod := range o.AllPods {
		if pod.Namespace == namespace && slices.Contains(PVCNames(pod), pvc) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// RecordPVC records the identity of a PVC and of its volume, which may be nil.
func RecordPVC(pvc *corev1.PersistentVolumeClaim, bound *corev1.PersistentVolume) model.PVC {
	recorded := model.PVC{Name: pvc.Name, UID: pvc.UID}
	if bound != nil {
		recorded.Volume, recorded.VolumeUID = bound.Name, bound.UID
		recorded.Retained = bound.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	}
	return recorded
}

// HasLocalCSIVolumes reports whether any CSI volume is tied to one node. If so, scheduling depends on where the driver
// runs and has capacity.
func (o Objects) HasLocalCSIVolumes() bool {
	return slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
		return volume.Spec.CSI != nil && SelectsOneNode(AffinityTerms(&volume))
	})
}

// VolumeStillAttached names a network volume that is attached to a node although no pod there mounts it, and returns
// any error from detaching it. Once the machine is gone, a cloud can take minutes to free such a volume, and the
// volume's pod cannot start until then.
func (o Objects) VolumeStillAttached(node *corev1.Node, attachments []storagev1.VolumeAttachment) (volume, detachError string) {
	inUse := map[string]bool{}
	for _, pod := range o.PodsOn(node.Name) {
		for _, name := range PVCNames(pod) {
			if pvc := o.PVC(pod.Namespace, name); pvc != nil && !PodFinished(pod) {
				inUse[pvc.Spec.VolumeName] = true
			}
		}
	}
	for _, attachment := range attachments {
		name := attachment.Spec.Source.PersistentVolumeName
		if attachment.Spec.NodeName != node.Name || name == nil || inUse[*name] || o.KindOf(Find(o.Volumes, "", *name)) == VolumeLocal {
			continue
		}
		if failure := attachment.Status.DetachError; failure != nil {
			detachError = failure.Message
		}
		return fmt.Sprintf("%s (VolumeAttachment %s)", *name, attachment.Name), detachError
	}
	for _, attached := range node.Status.VolumesAttached {
		_, handle, _ := strings.Cut(string(attached.Name), "^")
		i := slices.IndexFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
			return volume.Spec.CSI != nil && volume.Spec.CSI.VolumeHandle == handle
		})
		switch {
		case i >= 0 && !inUse[o.Volumes[i].Name] && o.KindOf(&o.Volumes[i]) != VolumeLocal:
			return o.Volumes[i].Name, ""
		case i < 0 && len(inUse) == 0:
			return string(attached.Name), ""
		}
	}
	return "", ""
}
