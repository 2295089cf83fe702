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

func WaitsForFirstConsumer(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// EffectiveClass names the class that a new PVC would get. One that names none gets the default, and known is false if there is no default.
func EffectiveClass(o inventory.Objects, pvc *corev1.PersistentVolumeClaim) (name string, known bool) {
	if name, named := RequestedClass(pvc); named {
		return name, true
	}
	var newest *storagev1.StorageClass
	for i := range o.StorageClasses {
		class := &o.StorageClasses[i]
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" && (newest == nil || newest.CreationTimestamp.Before(&class.CreationTimestamp)) {
			newest = class
		}
	}
	if newest == nil {
		return "", false
	}
	return newest.Name, true
}

// whyNoStorage says why a node could not mount one of a pod's PVCs, or give a volume to a new one.
func whyNoStorage(o inventory.Objects, node *corev1.Node, next NextPod, changes Changes) string {
	for _, name := range inventory.PVCNames(next.Pod) {
		if slices.ContainsFunc(next.NewPVCs, func(pvc *corev1.PersistentVolumeClaim) bool { return pvc.Name == name }) {
			continue
		}
		pvc := o.PVC(next.Pod.Namespace, name)
		if pvc == nil {
			return fmt.Sprintf("the pod mounts PVC %s, which does not exist", name)
		}
		if volume := o.VolumeOf(pvc); volume != nil && len(inventory.AffinityTerms(volume)) > 0 && !inventory.IsTiedTo(volume, node) {
			return fmt.Sprintf("volume %s, which PVC %s keeps, cannot be mounted there", volume.Name, name)
		}
	}
	node = cmp.Or(changes.StorageLike, node)
	toProvision, taken := map[string][]resource.Quantity{}, map[string]bool{}
	for _, pvc := range next.NewPVCs {
		class, _ := EffectiveClass(o, pvc)
		if volume := freeVolumeFor(o, pvc, class, node, changes.FreedVolumes, taken); volume != "" {
			taken[volume] = true
		} else {
			toProvision[class] = append(toProvision[class], *pvc.Spec.Resources.Requests.Storage())
		}
	}
	for _, class := range slices.Sorted(maps.Keys(toProvision)) {
		if why := cannotProvision(o, node, class, toProvision[class], changes.FreedVolumes); why != "" {
			return why
		}
	}
	return ""
}

// freeVolumeFor names a ready-made volume on the node that a PVC could bind, or returns "".
func freeVolumeFor(o inventory.Objects, pvc *corev1.PersistentVolumeClaim, className string, node *corev1.Node, freed []*corev1.PersistentVolume, taken map[string]bool) string {
	class := inventory.Find(o.StorageClasses, "", className)
	static := class == nil || class.Provisioner == noProvisioner
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		free := volume.Status.Phase == corev1.VolumeAvailable && volume.Spec.ClaimRef == nil || static && slices.Contains(freed, volume)
		if !free || taken[volume.Name] || volume.Spec.StorageClassName != className || len(inventory.AffinityTerms(volume)) > 0 && !inventory.IsTiedTo(volume, node) {
			continue
		}
		if volume.Spec.Capacity.Storage().Cmp(*pvc.Spec.Resources.Requests.Storage()) >= 0 && (pvc.Spec.Selector == nil || inventory.LabelsMatch(pvc.Spec.Selector, volume)) &&
			modesMatch(pvc, volume) {
			return volume.Name
		}
	}
	return ""
}

func cannotProvision(o inventory.Objects, node *corev1.Node, className string, sizes []resource.Quantity, freed []*corev1.PersistentVolume) string {
	switch class := inventory.Find(o.StorageClasses, "", className); {
	case class == nil:
		return fmt.Sprintf("there is no StorageClass %q, and no free volume of that class", className)
	case class.Provisioner == noProvisioner:
		return fmt.Sprintf("StorageClass %s provisions nothing, and has no free volume of %s there", className, &sizes[0])
	case !inAllowedTopology(node, class):
		return "it is outside the allowedTopologies of StorageClass " + className
	case !runsDriver(o, node, class.Provisioner):
		return fmt.Sprintf("the CSI driver %s does not run there", class.Provisioner)
	case !hasCapacity(o, node, class, sizes, freed):
		return fmt.Sprintf("StorageClass %s has too little capacity there for %s", className, &sizes[0])
	}
	return ""
}

// UnprovenProvisioner names the provisioner of a new PVC if nothing shows that it runs: it is no registered CSI driver, and no volume is of its making.
func UnprovenProvisioner(o inventory.Objects, pvc *corev1.PersistentVolumeClaim) string {
	name, _ := EffectiveClass(o, pvc)
	class := inventory.Find(o.StorageClasses, "", name)
	if class == nil || class.Provisioner == noProvisioner || slices.ContainsFunc(o.CSINodes, registers(class.Provisioner)) {
		return ""
	}
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		if volume.Spec.StorageClassName == name || volume.Annotations[provisionedByAnnotation] == class.Provisioner ||
			volume.Spec.CSI != nil && volume.Spec.CSI.Driver == class.Provisioner {
			return ""
		}
	}
	return class.Provisioner
}

func registers(driver string) func(storagev1.CSINode) bool {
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

// runsDriver is also true of a provisioner that is registered on no node, and so is no CSI driver.
func runsDriver(o inventory.Objects, node *corev1.Node, provisioner string) bool {
	registered := registers(provisioner)
	own := inventory.Find(o.CSINodes, "", node.Name)
	return own != nil && registered(*own) || !slices.ContainsFunc(o.CSINodes, registered)
}

// hasCapacity is also true of a class whose driver publishes no capacity.
func hasCapacity(o inventory.Objects, node *corev1.Node, class *storagev1.StorageClass, sizes []resource.Quantity, freed []*corev1.PersistentVolume) bool {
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
	for i := range o.Capacities {
		offer := &o.Capacities[i]
		if offer.StorageClassName != class.Name {
			continue
		}
		published = true
		free, most := offer.Capacity, offer.MaximumVolumeSize
		fits := (free != nil || most != nil) && (free == nil || free.Cmp(total) >= 0) && (most == nil || most.Cmp(largest) >= 0)
		if topology, err := metav1.LabelSelectorAsSelector(offer.NodeTopology); fits && err == nil && topology.Matches(labels.Set(node.Labels)) {
			return true
		}
	}
	return !published
}
