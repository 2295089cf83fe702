package inventory

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// StillAttached finds a network volume that is attached to a node although no pod there mounts it, and quotes any error of its detach.
// A cloud can take minutes to free a volume whose machine has gone, and its pod cannot start meanwhile.
func (o Objects) StillAttached(node *corev1.Node, attachments []storagev1.VolumeAttachment) (volume, detachError string) {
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
