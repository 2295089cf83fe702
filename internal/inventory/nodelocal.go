package inventory

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/decant/decant/internal/model"
)

// This file finds the pods, the PVCs and the volumes that are tied to a node.

// HostOf names the node that a pod runs on. For a pod that is not scheduled, it names the node that has the pod's local
// volume. It returns "" if there is neither.
func (o Objects) HostOf(pod *corev1.Pod) string {
	host := pod.Spec.NodeName
	for _, name := range PVCNames(pod) {
		if volume := o.VolumeBehind(pod, name); host == "" && o.KindOf(volume) == VolumeLocal {
			host = o.nodeOf(volume)
		}
	}
	return host
}

// nodeOf names the node of a local volume. If the Node no longer exists, the name comes from the volume's affinity.
func (o Objects) nodeOf(volume *corev1.PersistentVolume) string {
	for i := range o.Nodes {
		if IsTiedTo(volume, &o.Nodes[i]) {
			return o.Nodes[i].Name
		}
	}
	for _, term := range AffinityTerms(volume) {
		for _, requirement := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			if slices.Contains(perNodeKeys, path.Base(requirement.Key)) && len(requirement.Values) > 0 {
				return requirement.Values[0]
			}
		}
	}
	return ""
}

// PodsTiedTo lists the pods that run on the node, and the pods that mount a PVC whose data is on the node.
func (o Objects) PodsTiedTo(node *corev1.Node) []*corev1.Pod {
	pvcs := o.PVCsOn(node)
	if len(pvcs) == 0 {
		return o.PodsOn(node.Name)
	}
	return o.PodsWhere(func(pod *corev1.Pod) bool {
		isMounted := func(pvc *corev1.PersistentVolumeClaim) bool { return mountsPVC(pod, pvc.Namespace, pvc.Name) }
		return pod.Spec.NodeName == node.Name || slices.ContainsFunc(pvcs, isMounted)
	})
}

// NodeLocalPodsOn lists the stateful pods, brokers or not, that have a local PVC on the node. If such a pod were
// recreated while the node is cordoned, it could not be scheduled.
func (o Objects) NodeLocalPodsOn(node *corev1.Node) []model.NodeLocalPod {
	var localPods []model.NodeLocalPod
	for _, pod := range o.PodsTiedTo(node) {
		localPod := model.NodeLocalPod{Namespace: pod.Namespace, Pod: pod.Name, Node: node.Name, NodeUID: node.UID}
		for _, volume := range pod.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil {
				pvc := o.PVC(pod.Namespace, source.ClaimName)
				if bound := o.VolumeOf(pvc); o.KindOf(bound) == VolumeLocal && IsTiedTo(bound, node) {
					localPod.PVCs = append(localPod.PVCs, model.PVC{Name: pvc.Name, UID: pvc.UID})
				}
			}
		}
		if len(localPod.PVCs) > 0 && o.StatefulWorkloadOf(pod) != nil {
			localPods = append(localPods, localPod)
		}
	}
	return localPods
}

// HasDiskOn reports whether any of localPods was recorded on the named node, and still has a recorded PVC that is not
// being deleted.
func (o Objects) HasDiskOn(node string, localPods []model.NodeLocalPod) bool {
	return slices.ContainsFunc(localPods, func(pod model.NodeLocalPod) bool {
		return pod.Node == node && o.HasUndeletedPVC(model.Member{Cluster: model.ClusterRef{Namespace: pod.Namespace}, PVCs: pod.PVCs})
	})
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

// UsesStorage reports whether the named node has a volume tied to it, or a pod with a PVC. It reports true if the Node
// does not exist, because its volumes cannot then be matched.
func (o Objects) UsesStorage(name string) bool {
	node := o.Node(name)
	return node == nil || slices.ContainsFunc(o.PodsOn(name), func(pod *corev1.Pod) bool { return len(PVCNames(pod)) > 0 }) ||
		slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
			return o.KindOf(&volume) != VolumeNetwork && IsTiedTo(&volume, node)
		})
}

// VolumeStillAttached names a network volume that is attached to a node although no pod there mounts it, or returns "".
// detachError is the error that Kubernetes reports for detaching the volume, if any. If the machine is removed before
// the volume is detached, a cloud can take minutes to free the volume, and the volume's pod cannot start until then.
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
