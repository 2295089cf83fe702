package scheduling

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// This file has the few rules of volume binding that Decant needs. They are also in k8s.io/component-helpers/storage/volume,
// but that package would link every API group of Kubernetes into the program.

const (
	noProvisioner           = "kubernetes.io/no-provisioner"
	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
	selectedNodeAnnotation  = "volume.kubernetes.io/selected-node"
)

// RequestedClass returns the StorageClass that a PVC names, and whether it names one. An empty name asks for no class.
func RequestedClass(pvc *corev1.PersistentVolumeClaim) (name string, named bool) {
	if name, named := pvc.Annotations[corev1.BetaStorageClassAnnotation]; named {
		return name, true
	}
	return ptr.Deref(pvc.Spec.StorageClassName, ""), pvc.Spec.StorageClassName != nil
}

// modesMatch reports whether a volume has the volume mode and all the access modes that a PVC asks for.
func modesMatch(pvc *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) bool {
	const defaultMode = corev1.PersistentVolumeFilesystem
	return ptr.Deref(pvc.Spec.VolumeMode, defaultMode) == ptr.Deref(volume.Spec.VolumeMode, defaultMode) &&
		sets.New(volume.Spec.AccessModes...).HasAll(pvc.Spec.AccessModes...)
}
