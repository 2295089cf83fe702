package scheduling

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/inventory"
)

// WaitsForFirstConsumer reports whether the class binds a volume only after its pod has been scheduled.
func WaitsForFirstConsumer(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// EffectiveClass returns the StorageClass that a new PVC would get: the class that it names, or else the newest default
// class. known is false if it names none and there is no default.
func EffectiveClass(objects inventory.Objects, pvc *corev1.PersistentVolumeClaim) (name string, known bool) {
	if name, named := RequestedClass(pvc); named {
		return name, true
	}
	var newest *storagev1.StorageClass
	for i := range objects.StorageClasses {
		class := &objects.StorageClasses[i]
		isDefault := class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true"
		if isDefault && (newest == nil || newest.CreationTimestamp.Before(&class.CreationTimestamp)) {
			newest = class
		}
	}
	if newest == nil {
		return "", false
	}
	return newest.Name, true
}

// whyNoStorage says why the node could not mount one of the pod's PVCs or bind a new PVC, or returns "".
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
	node = cmp.Or(changes.StorageLike, node)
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
	class := inventory.Find(objects.StorageClasses, "", className)
	static := class == nil || class.Provisioner == noProvisioner
	for i := range objects.Volumes {
		volume := &objects.Volumes[i]
		free := volume.Status.Phase == corev1.VolumeAvailable && volume.Spec.ClaimRef == nil || static && slices.Contains(freed, volume)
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

func whyNotProvisionable(objects inventory.Objects, node *corev1.Node, className string, sizes []resource.Quantity, freed []*corev1.PersistentVolume) string {
	switch class := inventory.Find(objects.StorageClasses, "", className); {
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

// UnprovenProvisioner names the provisioner of a new PVC if nothing shows that it runs: it is not a registered CSI
// driver, and it has created no volume. Otherwise it returns "".
func UnprovenProvisioner(objects inventory.Objects, pvc *corev1.PersistentVolumeClaim) string {
	name, _ := EffectiveClass(objects, pvc)
	class := inventory.Find(objects.StorageClasses, "", name)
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
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(label corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(label.Values, node.Labels[label.Key])
		})
	})
}

// runsDriver reports whether the provisioner is registered on the node. It is also true of a provisioner that is
// registered on no node, because that is not a CSI driver.
func runsDriver(objects inventory.Objects, node *corev1.Node, provisioner string) bool {
	registered := hasDriver(provisioner)
	own := inventory.Find(objects.CSINodes, "", node.Name)
	return own != nil && registered(*own) || !slices.ContainsFunc(objects.CSINodes, registered)
}

// hasCapacity reports whether the class has room on the node for volumes of the given sizes. It is also true if the
// class's driver publishes no CSIStorageCapacity.
func hasCapacity(objects inventory.Objects, node *corev1.Node, class *storagev1.StorageClass, sizes []resource.Quantity, freed []*corev1.PersistentVolume) bool {
	var total, regained resource.Quantity
	for _, volume := range freed {
		if volume.Spec.StorageClassName == class.Name && inventory.IsTiedTo(volume, node) {
			regained.Add(*volume.Spec.Capacity.Storage())
		}
	}
	for _, size := range sizes {
		total.Add(size)
	}
	largest, published := slices.MaxFunc(sizes, func(a, b resource.Quantity) int { return a.Cmp(b) }).DeepCopy(), false
	total.Sub(regained)
	largest.Sub(regained)
	for i := range objects.Capacities {
		capacity := &objects.Capacities[i]
		if capacity.StorageClassName != class.Name {
			continue
		}
		published = true
		free, maxSize := capacity.Capacity, capacity.MaximumVolumeSize
		fits := (free != nil || maxSize != nil) && (free == nil || free.Cmp(total) >= 0) && (maxSize == nil || maxSize.Cmp(largest) >= 0)
		if topology, err := metav1.LabelSelectorAsSelector(capacity.NodeTopology); fits && err == nil && topology.Matches(labels.Set(node.Labels)) {
			return true
		}
	}
	return !published
}
