package scheduling

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
)

// This file predicts whether a pod's PVCs could be bound on a node. Some of these rules are also in
// k8s.io/component-helpers/storage/volume, but that package would link every API group of Kubernetes into the program.

const (
	noProvisioner           = "kubernetes.io/no-provisioner"
	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
	selectedNodeAnnotation  = "volume.kubernetes.io/selected-node"
)

// RequestedClass returns the StorageClass that a PVC names, and whether it names one. A PVC that names the class ""
// asks for a volume without a class.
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

// WaitsForFirstConsumer reports whether the class binds a volume only after its pod has been scheduled.
func WaitsForFirstConsumer(class *storagev1.StorageClass) bool {
	return ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// EffectiveClass returns the StorageClass that a new PVC would get: the class that the PVC names, or else the newest
// default class. known is false if the PVC names no class and there is no default class.
func EffectiveClass(objects inventory.Objects, pvc *corev1.PersistentVolumeClaim) (name string, known bool) {
	if name, named := RequestedClass(pvc); named {
		return name, true
	}
	defaults := lists.Filter(objects.StorageClasses, func(class storagev1.StorageClass) bool {
		return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
	})
	if len(defaults) == 0 {
		return "", false
	}
	return slices.MaxFunc(defaults, func(a, b storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name, true
}

// whyNoStorage says why the pod's storage rules out the node: the node cannot mount an existing PVC, or cannot get a
// volume for a new PVC. Otherwise it returns "".
func whyNoStorage(objects inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	for _, name := range inventory.PVCNames(next.Pod) {
		if slices.ContainsFunc(next.NewPVCs, func(pvc *corev1.PersistentVolumeClaim) bool { return pvc.Name == name }) {
			continue
		}
		pvc := objects.PVC(next.Pod.Namespace, name)
		if pvc == nil {
			return fmt.Sprintf("the pod mounts PVC %s, which does not exist", name)
		}
		if volume := objects.VolumeOf(pvc); volume != nil && !canMount(node, volume) {
			return fmt.Sprintf("volume %s, which is bound to PVC %s, cannot be mounted there", volume.Name, name)
		}
	}
	node = cmp.Or(changes.SameStorageAs, node)
	toProvision, taken := map[string][]resource.Quantity{}, map[string]bool{}
	for _, pvc := range next.NewPVCs {
		class, _ := EffectiveClass(objects, pvc)
		if volume := freeVolumeFor(objects, pvc, class, node, changes.FreedVolumes, taken); volume != "" {
			taken[volume] = true
		} else {
			toProvision[class] = append(toProvision[class], *pvc.Spec.Resources.Requests.Storage())
		}
	}
	for _, class := range slices.Sorted(maps.Keys(toProvision)) {
		if why := whyNotProvisionable(objects, node, class, toProvision[class], changes.FreedVolumes); why != "" {
			return why
		}
	}
	return ""
}

func canMount(node *corev1.Node, volume *corev1.PersistentVolume) bool {
	return len(inventory.AffinityTerms(volume)) == 0 || inventory.IsTiedTo(volume, node)
}

// freeVolumeFor names an existing volume that the PVC could bind on the node, or returns "".
func freeVolumeFor(objects inventory.Objects, pvc *corev1.PersistentVolumeClaim, className string, node *corev1.Node,
	freed []*corev1.PersistentVolume, taken map[string]bool,
) string {
	class := objects.StorageClass(className)
	isStaticClass := class == nil || class.Provisioner == noProvisioner
	for i := range objects.Volumes {
		volume := &objects.Volumes[i]
		free := volume.Status.Phase == corev1.VolumeAvailable && volume.Spec.ClaimRef == nil || isStaticClass && slices.Contains(freed, volume)
		if !free || taken[volume.Name] || volume.Spec.StorageClassName != className || !canMount(node, volume) {
			continue
		}
		if volume.Spec.Capacity.Storage().Cmp(*pvc.Spec.Resources.Requests.Storage()) >= 0 &&
			(pvc.Spec.Selector == nil || inventory.LabelsMatch(pvc.Spec.Selector, volume)) && modesMatch(pvc, volume) {
			return volume.Name
		}
	}
	return ""
}

// whyNotProvisionable says why the class could not create volumes of the given sizes on the node, or returns "".
func whyNotProvisionable(objects inventory.Objects, node *corev1.Node, className string, sizes []resource.Quantity, freed []*corev1.PersistentVolume) string {
	switch class := objects.StorageClass(className); {
	case class == nil:
		return fmt.Sprintf("there is no StorageClass %q, and no free volume of that class", className)
	case class.Provisioner == noProvisioner:
		return fmt.Sprintf("StorageClass %s provisions nothing, and has no free volume of %s there", className, &sizes[0])
	case !inAllowedTopology(node, class):
		return "the node is outside the allowedTopologies of StorageClass " + className
	case !runsDriver(objects, node, class.Provisioner):
		return fmt.Sprintf("the CSI driver %s does not run there", class.Provisioner)
	case !hasCapacity(objects, node, class, sizes, freed):
		return fmt.Sprintf("StorageClass %s has too little capacity there for %s", className, &sizes[0])
	}
	return ""
}

// UnprovenProvisioner names the provisioner of a new PVC if there is no sign that the provisioner is running: it is not
// a registered CSI driver, and it has created no volume. Otherwise UnprovenProvisioner returns "".
func UnprovenProvisioner(objects inventory.Objects, pvc *corev1.PersistentVolumeClaim) string {
	name, _ := EffectiveClass(objects, pvc)
	class := objects.StorageClass(name)
	if class == nil || class.Provisioner == noProvisioner || slices.ContainsFunc(objects.CSINodes, hasDriver(class.Provisioner)) {
		return ""
	}
	for i := range objects.Volumes {
		volume := &objects.Volumes[i]
		if volume.Spec.StorageClassName == name || volume.Annotations[provisionedByAnnotation] == class.Provisioner ||
			volume.Spec.CSI != nil && volume.Spec.CSI.Driver == class.Provisioner {
			return ""
		}
	}
	return class.Provisioner
}

func hasDriver(driver string) func(storagev1.CSINode) bool {
	return func(node storagev1.CSINode) bool {
		return slices.ContainsFunc(node.Spec.Drivers, func(registered storagev1.CSINodeDriver) bool { return registered.Name == driver })
	}
}

func inAllowedTopology(node *corev1.Node, class *storagev1.StorageClass) bool {
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return lists.All(term.MatchLabelExpressions, func(label corev1.TopologySelectorLabelRequirement) bool {
			return slices.Contains(label.Values, node.Labels[label.Key])
		})
	})
}

// runsDriver reports whether the provisioner is registered on the node. It also reports true for a provisioner that is
// registered on no node, because such a provisioner is not a CSI driver.
func runsDriver(objects inventory.Objects, node *corev1.Node, provisioner string) bool {
	registered := hasDriver(provisioner)
	csiNode := inventory.Find(objects.CSINodes, "", node.Name)
	return csiNode != nil && registered(*csiNode) || !slices.ContainsFunc(objects.CSINodes, registered)
}

// hasCapacity reports whether the class has room on the node for volumes of the given sizes. It is also true if the
// class's driver publishes no CSIStorageCapacity.
func hasCapacity(objects inventory.Objects, node *corev1.Node, class *storagev1.StorageClass, sizes []resource.Quantity, freed []*corev1.PersistentVolume) bool {
	var total, freedSpace resource.Quantity
	for _, volume := range freed {
		if volume.Spec.StorageClassName == class.Name && inventory.IsTiedTo(volume, node) {
			freedSpace.Add(*volume.Spec.Capacity.Storage())
		}
	}
	for _, size := range sizes {
		total.Add(size)
	}
	largest, published := slices.MaxFunc(sizes, func(a, b resource.Quantity) int { return a.Cmp(b) }).DeepCopy(), false
	total.Sub(freedSpace)
	largest.Sub(freedSpace)
	for i := range objects.Capacities {
		capacity := &objects.Capacities[i]
		if capacity.StorageClassName != class.Name {
			continue
		}
		published = true
		free, maxSize := capacity.Capacity, capacity.MaximumVolumeSize
		fits := (free != nil || maxSize != nil) && (free == nil || free.Cmp(total) >= 0) && (maxSize == nil || maxSize.Cmp(largest) >= 0)
		if fits && inventory.LabelsMatch(capacity.NodeTopology, node) {
			return true
		}
	}
	return !published
}
