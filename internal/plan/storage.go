package plan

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
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/decant/decant/upgrade"
)

// Where a pod's next volumes can be made, and what the storage would do behind Decant's back.

// checkVolumes blocks a member whose storage would lose its data at the eviction, or put its next volume on the wrong node.
func (o Objects) checkVolumes(member Member, pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pinned := range member.Claims {
		claim := o.Claim(pod.Namespace, pinned.Name)
		if mayRestartBlank(pod, o.volumeOf(claim)) {
			blockers = appendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonVolume, Subject: NameOf(pod),
				Message: "driver " + azureLocalDriver + " does not keep this pod on the node that has its disk, so after the cordon any restart would give it an empty one",
				Fix: "Move it to a volume that was made with the class parameter " + azureFailoverMode + ": durability, in a pod with no required node affinity of its own (a nodeSelector is fine); " +
					"or to one that was made with the driver's webhook.hyperconverged.enabled off. Neither setting changes a volume that exists.",
			})
		}
		if bearer := o.deletedOnEviction(pod, claim); bearer != "" {
			blockers = appendNew(blockers, upgrade.Blocker{
				Reason: upgrade.ReasonRival, Subject: bearer,
				Message: "its annotation " + lvmEviction + " has csi-driver-lvm delete a member's PVC at the eviction, before Decant has proven that the data can go",
				Fix:     "Remove the annotation, or set it to false, on the StatefulSet's pod template, its pods and their PVCs.",
			})
		}
	}
	if member.Fate != upgrade.FateKeep && member.Fate != upgrade.FateRetire {
		blockers = append(blockers, o.bindsEarly(pod)...)
	}
	return blockers
}

// bindsEarly blocks on the classes that would place the local volumes of a new pod like this one before the pod is scheduled.
func (o Objects) bindsEarly(pod *corev1.Pod) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, name := range ClaimNames(pod) {
		if o.KindOf(o.volumeBehind(pod, name)) != VolumeLocal {
			continue
		}
		className, known := o.classOf(cmp.Or(o.nextPVC(pod, name), o.Claim(pod.Namespace, name)))
		class := find(o.StorageClasses, "", className)
		if !known || class != nil && waitsForPod(class) {
			continue
		}
		blocker := upgrade.Blocker{
			Reason: upgrade.ReasonVolume, Subject: fmt.Sprintf("StorageClass %q", className),
			Message: "it binds a local volume before the pod is scheduled, so a new broker's disk could land on the node that is being emptied, or beside another broker's",
			Fix:     "Delete the class and create it again under the same name, with volumeBindingMode: WaitForFirstConsumer. Its volumes stay as they are.",
		}
		if class == nil {
			blocker.Message = "there is no such class, so " + blocker.Message
			blocker.Fix = "Create the class that the PVCs and the free volumes name, with volumeBindingMode: WaitForFirstConsumer."
		}
		if className == "" {
			blocker.Fix = "Create a class with volumeBindingMode: WaitForFirstConsumer, and name it in the free volumes and in the StatefulSet's volumeClaimTemplates. Or use disk: keep."
		}
		blockers = appendNew(blockers, blocker)
	}
	return blockers
}

func waitsForPod(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// classOf names the class that a new PVC would get. One that names none gets the default, and known is false if there is no default.
func (o Objects) classOf(pvc *corev1.PersistentVolumeClaim) (name string, known bool) {
	if storagehelpers.PersistentVolumeClaimHasClass(pvc) {
		return storagehelpers.GetPersistentVolumeClaimClass(pvc), true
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

// lacksStorage says why a node could not mount one of a pod's PVCs, or give a volume to a new one.
func (o Objects) lacksStorage(node *corev1.Node, next NextPod, changes Changes) string {
	for _, name := range ClaimNames(next.Pod) {
		if slices.ContainsFunc(next.NewPVCs, func(pvc *corev1.PersistentVolumeClaim) bool { return pvc.Name == name }) {
			continue
		}
		claim := o.Claim(next.Pod.Namespace, name)
		if claim == nil {
			return fmt.Sprintf("the pod mounts PVC %s, which does not exist", name)
		}
		if volume := o.volumeOf(claim); volume != nil && len(affinityTerms(volume)) > 0 && !tiedTo(volume, node) {
			return fmt.Sprintf("volume %s, which PVC %s keeps, cannot be mounted there", volume.Name, name)
		}
	}
	node = cmp.Or(changes.StorageLike, node)
	toProvision, taken := map[string][]resource.Quantity{}, map[string]bool{}
	for _, pvc := range next.NewPVCs {
		class, _ := o.classOf(pvc)
		if volume := o.freeVolumeFor(pvc, class, node, changes.Freed, taken); volume != "" {
			taken[volume] = true
		} else {
			toProvision[class] = append(toProvision[class], *pvc.Spec.Resources.Requests.Storage())
		}
	}
	for _, class := range slices.Sorted(maps.Keys(toProvision)) {
		if why := o.cannotProvision(node, class, toProvision[class], changes.Freed); why != "" {
			return why
		}
	}
	return ""
}

// freeVolumeFor names a ready-made volume on the node that a PVC could bind, or returns "".
func (o Objects) freeVolumeFor(pvc *corev1.PersistentVolumeClaim, className string, node *corev1.Node, freed []*corev1.PersistentVolume, taken map[string]bool) string {
	class := find(o.StorageClasses, "", className)
	static := class == nil || class.Provisioner == storagehelpers.NotSupportedProvisioner
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		free := volume.Status.Phase == corev1.VolumeAvailable && volume.Spec.ClaimRef == nil || static && slices.Contains(freed, volume)
		if !free || taken[volume.Name] || volume.Spec.StorageClassName != className || len(affinityTerms(volume)) > 0 && !tiedTo(volume, node) {
			continue
		}
		if volume.Spec.Capacity.Storage().Cmp(*pvc.Spec.Resources.Requests.Storage()) >= 0 && (pvc.Spec.Selector == nil || labelsMatch(pvc.Spec.Selector, volume)) &&
			storagehelpers.CheckAccessModes(pvc, volume) && !storagehelpers.CheckVolumeModeMismatches(&pvc.Spec, &volume.Spec) {
			return volume.Name
		}
	}
	return ""
}

func (o Objects) cannotProvision(node *corev1.Node, className string, sizes []resource.Quantity, freed []*corev1.PersistentVolume) string {
	switch class := find(o.StorageClasses, "", className); {
	case class == nil:
		return fmt.Sprintf("there is no StorageClass %q, and no free volume of that class", className)
	case class.Provisioner == storagehelpers.NotSupportedProvisioner:
		return fmt.Sprintf("StorageClass %s provisions nothing, and has no free volume of %s there", className, &sizes[0])
	case !inAllowedTopology(node, class):
		return "it is outside the allowedTopologies of StorageClass " + className
	case !o.runsDriver(node, class.Provisioner):
		return fmt.Sprintf("the CSI driver %s does not run there", class.Provisioner)
	case !o.hasCapacity(node, class, sizes, freed):
		return fmt.Sprintf("StorageClass %s has too little capacity there for %s", className, &sizes[0])
	}
	return ""
}

// UnprovenProvisioner names the provisioner of a new PVC if nothing shows that it runs: it is no registered CSI driver, and no volume is of its making.
func (o Objects) UnprovenProvisioner(pvc *corev1.PersistentVolumeClaim) string {
	name, _ := o.classOf(pvc)
	class := find(o.StorageClasses, "", name)
	if class == nil || class.Provisioner == storagehelpers.NotSupportedProvisioner || slices.ContainsFunc(o.CSINodes, registers(class.Provisioner)) {
		return ""
	}
	for i := range o.Volumes {
		volume := &o.Volumes[i]
		if volume.Spec.StorageClassName == name || volume.Annotations[storagehelpers.AnnDynamicallyProvisioned] == class.Provisioner ||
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
func (o Objects) runsDriver(node *corev1.Node, provisioner string) bool {
	registered := registers(provisioner)
	own := find(o.CSINodes, "", node.Name)
	return own != nil && registered(*own) || !slices.ContainsFunc(o.CSINodes, registered)
}

// hasCapacity is also true of a class whose driver publishes no capacity.
func (o Objects) hasCapacity(node *corev1.Node, class *storagev1.StorageClass, sizes []resource.Quantity, freed []*corev1.PersistentVolume) bool {
	var total, regained resource.Quantity
	for _, volume := range freed {
		if volume.Spec.StorageClassName == class.Name && tiedTo(volume, node) {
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

// HasLocalCSIVolumes reports whether a CSI driver keeps volumes on the nodes, so that it matters where it runs and has room.
func (o Objects) HasLocalCSIVolumes() bool {
	return slices.ContainsFunc(o.Volumes, func(volume corev1.PersistentVolume) bool {
		return volume.Spec.CSI != nil && pinsOneNode(affinityTerms(&volume))
	})
}
