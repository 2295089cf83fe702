package inventory

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
)

// The checks in this file are made again just before the step that relies on them,
// since hours can pass between the plan and that step.

// IsOnRecordedDisk reports whether a pod is the pinned broker's: the same pod, or a restart of it on the same claims.
func (o Objects) IsOnRecordedDisk(member model.Member, pod *corev1.Pod) bool {
	if pod == nil || pod.UID != member.PodUID && member.Storage == model.StorageEmptyDir {
		return false
	}
	return o.Mounts(pod, member.PVCs)
}

// Mounts reports whether a pod mounts exactly these claims, and not others of the same names.
func (o Objects) Mounts(pod *corev1.Pod, pvcs []model.PVC) bool {
	return !slices.ContainsFunc(pvcs, func(pinned model.PVC) bool {
		pvc := o.PVC(pod.Namespace, pinned.Name)
		return pvc == nil || pvc.UID != pinned.UID || !slices.Contains(PVCNames(pod), pinned.Name)
	})
}

// UndeletedPVCs lists the pinned claims that exist and are not being deleted.
func (o Objects) UndeletedPVCs(member model.Member) []model.PVC {
	return slices.DeleteFunc(slices.Clone(member.PVCs), func(pinned model.PVC) bool {
		pvc := o.PVC(member.Cluster.Namespace, pinned.Name)
		return pvc == nil || pvc.UID != pinned.UID || pvc.DeletionTimestamp != nil
	})
}

func (o Objects) PodOnDeletedDisk(member model.Member) *corev1.Pod {
	pod, undeleted := o.Pod(member.Cluster.Namespace, member.Pod), o.UndeletedPVCs(member)
	holds := func(pinned model.PVC) bool {
		return o.Mounts(pod, []model.PVC{pinned}) && !slices.Contains(undeleted, pinned)
	}
	if pod == nil || pod.Spec.NodeName == "" || !slices.ContainsFunc(member.PVCs, holds) {
		return nil
	}
	return pod
}

// VolumesOf lists the volumes behind a member's pinned PVCs.
func (o Objects) VolumesOf(member model.Member) (volumes []*corev1.PersistentVolume) {
	for _, pinned := range member.PVCs {
		if volume := Find(o.Volumes, "", pinned.Volume); volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// EphemeralVolumesOf lists the volumes behind the generic ephemeral volumes of a member's pod.
func (o Objects) EphemeralVolumesOf(member model.Member) (volumes []*corev1.PersistentVolume) {
	pod := cmp.Or(o.Pod(member.Cluster.Namespace, member.Pod), &corev1.Pod{})
	for _, source := range pod.Spec.Volumes {
		if volume := o.VolumeBehind(pod, PVCName(pod, source)); source.Ephemeral != nil && volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}
