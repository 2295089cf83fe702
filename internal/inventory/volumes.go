package inventory

import (
	"fmt"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"path"
	"slices"
	"strings"
)

// VolumeKind says whether a volume's data dies with a machine.
type VolumeKind string

// The kinds of volume.
const (
	VolumeLocal   VolumeKind = "local"
	VolumeNetwork VolumeKind = "network"
	VolumeUnknown VolumeKind = "unknown"
)

// Last segments of topology keys, such as topology.topolvm.io/node or topology.gke.io/zone.
var (
	perNodeKeys = []string{"hostname", "node", "nodename", "nodeid", "metadata.name"}
	perZoneKeys = []string{"zone", "region"}
)

// KindOf tells a node-local volume from a network one. An unbound claim's nil volume is unknown.
// The configuration cannot make a network volume of one that is known to be local.
func (o Objects) KindOf(volume *corev1.PersistentVolume) VolumeKind {
	if volume == nil {
		return VolumeUnknown
	}
	source, terms := volume.Spec.PersistentVolumeSource, AffinityTerms(volume)
	if source.Local != nil || source.HostPath != nil || isAzureLocal(volume) {
		return VolumeLocal
	}
	if kind, set := o.ClassKinds[volume.Spec.StorageClassName]; set {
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

// SelectsOneNode needs every term to name the same node, since terms are alternatives.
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

func AffinityTerms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		return affinity.Required.NodeSelectorTerms
	}
	if term := webhookTerm(volume); term != nil {
		return []corev1.NodeSelectorTerm{*term}
	}
	return nil
}

// IsTiedTo reports whether the volume has a node affinity, and the node satisfies it.
func IsTiedTo(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	terms := AffinityTerms(volume)
	// Parsing a selector for each volume and each node of a large pool would take minutes, so a label that differs settles it first.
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

// PVCsOn lists the claims whose data is, or may be, on the node, whether or not a pod mounts them now.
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

// UsesStorage reports whether a node has a volume tied to it or a pod with a claim. One that is absent may.
func (o Objects) UsesStorage(name string) bool {
	node := o.Node(name)
	return node == nil || slices.ContainsFunc(o.PodsOn(name), func(pod *corev1.Pod) bool { return len(PVCNames(pod)) > 0 }) ||
		slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
			return o.KindOf(&volume) != VolumeNetwork && IsTiedTo(&volume, node)
		})
}

// PVCName returns the claim behind one of a pod's volumes, or "" if it is of another type.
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

// PVCNames lists the claims that a pod mounts.
func PVCNames(pod *corev1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		if name := PVCName(pod, volume); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// KeepsDataOnNode reports whether a volume that is not a claim can hold data that the machine takes with it.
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

func MountsOf(pod *corev1.Pod) []corev1.VolumeMount {
	var mounts []corev1.VolumeMount
	for _, container := range pod.Spec.Containers {
		mounts = append(mounts, container.VolumeMounts...)
	}
	return mounts
}

func (o Objects) VolumeUIDs(pod *corev1.Pod) []types.UID {
	var uids []types.UID
	for _, name := range PVCNames(pod) {
		if volume := o.VolumeBehind(pod, name); volume != nil {
			uids = append(uids, volume.UID)
		}
	}
	return uids
}

// PodsMounting lists the pods that name a PVC. Kubernetes keeps a deleted PVC for as long as one of them has a node, even one that has finished.
func (o Objects) PodsMounting(namespace, pvc string) (pods []*corev1.Pod) {
	for pod := range o.AllPods {
		if pod.Namespace == namespace && slices.Contains(PVCNames(pod), pvc) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func RecordPVC(pvc *corev1.PersistentVolumeClaim, bound *corev1.PersistentVolume) model.PVC {
	pinned := model.PVC{Name: pvc.Name, UID: pvc.UID}
	if bound != nil {
		pinned.Volume, pinned.VolumeUID = bound.Name, bound.UID
		pinned.Retained = bound.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	}
	return pinned
}

// HasLocalCSIVolumes reports whether a CSI driver keeps volumes on the nodes, so that it matters where it runs and has room.
func (o Objects) HasLocalCSIVolumes() bool {
	return slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
		return volume.Spec.CSI != nil && SelectsOneNode(AffinityTerms(&volume))
	})
}

// VolumeStillAttached finds a network volume that is attached to a node although no pod there mounts it, and quotes any error of its detach.
// A cloud can take minutes to free a volume whose machine has gone, and its pod cannot start meanwhile.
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
