package membership

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

var errUnknownVolume = errors.New("cannot tell whether a volume is on the node or on the network")

// volumeFix offers the setting storageClasses only where the kind is in doubt. Declaring a local class network would restart a broker on a blank disk.
func volumeFix(err error) string {
	if errors.Is(err, errUnknownVolume) {
		return "Say whether its class is local or network under storageClasses in the worker's configuration. Say network only if the pod finds the same data on any other node, once this one is gone."
	}
	return "Keep its data on a PersistentVolumeClaim whose volume is on the network, or has an affinity to its node."
}

// recordPVCs records the pod's local claims, and returns the kind of each volume that has a claim, by its name.
func recordPVCs(s observed.Snapshot, member *model.Member, pod *corev1.Pod) (map[string]model.Storage, error) {
	kinds := map[string]model.Storage{}
	for _, volume := range pod.Spec.Volumes {
		name := inventory.PVCName(pod, volume)
		if name == "" {
			continue
		}
		pvc := s.PVC(pod.Namespace, name)
		bound := s.VolumeOf(pvc)
		switch kind := s.KindOf(bound); {
		case kind == inventory.VolumeUnknown:
			return nil, fmt.Errorf("%w: that of PVC %s", errUnknownVolume, name)
		case volume.Ephemeral != nil:
			kinds[volume.Name] = model.StorageEmptyDir // it goes with the pod, wherever the disk is
		case kind == inventory.VolumeNetwork:
			kinds[volume.Name] = model.StorageNetwork
		case len(inventory.AffinityTerms(bound)) == 0:
			return nil, fmt.Errorf("the volume of claim %s is local but has no node affinity, so an evicted broker could start elsewhere without its data", name)
		default:
			kinds[volume.Name] = model.StorageLocalPVC
			member.PVCs = append(member.PVCs, inventory.RecordPVC(pvc, bound))
		}
	}
	return kinds, nil
}

// recordStorage records where a member keeps its data, or says why Decant could not upgrade it safely there.
// staysMember is true of a broker that its cluster does not remove once it is empty.
func recordStorage(s observed.Snapshot, member *model.Member, pod *corev1.Pod, dataDirs []string, staysMember bool) error {
	kinds, err := recordPVCs(s, member, pod)
	if err != nil {
		return err
	}
	member.Storage = model.StorageNetwork
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	// Neither a voter nor a dead broker says where its data is. One whose claims all outlive its pod is taken to use them.
	silent := member.VoterOnly || !inventory.NodeReady(s.Node(member.Node)) && dataDirs == nil
	if silent && len(kinds) > 0 && !slices.Contains(slices.Collect(maps.Values(kinds)), model.StorageEmptyDir) {
		return nil
	}
	volumes := dataVolumes(pod, dataDirs)
	if len(volumes) == 0 {
		return fmt.Errorf("none of the pod's volumes holds its data directory %s", strings.Join(dataDirs, ", "))
	}
	for _, volume := range volumes {
		switch {
		case volume.HostPath != nil:
			return fmt.Errorf("its data is in hostPath volume %s, which Decant can neither erase nor keep the broker tied to", volume.Name)
		case volume.EmptyDir == nil && kinds[volume.Name] == "":
			return fmt.Errorf("its data is in volume %s, which is not a claim, and Decant cannot tell whether it outlives the pod", volume.Name)
		case volume.EmptyDir == nil && kinds[volume.Name] != model.StorageEmptyDir: // a claim that outlives the pod
		case staysMember:
			return fmt.Errorf("its data is in volume %s, which an eviction erases; this broker can receive a new topic until it stops, so it could not be proven empty first", volume.Name)
		default:
			member.Storage = model.StorageEmptyDir
		}
	}
	kept := slices.IndexFunc(volumes, func(volume corev1.Volume) bool { return kinds[volume.Name] == model.StorageNetwork })
	if kept >= 0 && member.Storage != model.StorageNetwork && !staysMember {
		return fmt.Errorf("it has storage on the node as well as data in network volume %s, which is kept, so its replacement would start as a removed member", volumes[kept].Name)
	}
	return nil
}

// dataVolumes finds the volumes that hold the data directories. Where one of them is
// under no mount, as through a symbolic link, any volume that can hold data might.
func dataVolumes(pod *corev1.Pod, dataDirs []string) []corev1.Volume {
	var names []string
	for _, dir := range dataDirs {
		var deepest corev1.VolumeMount
		for _, mount := range inventory.MountsOf(pod) {
			if strings.HasPrefix(dir+"/", strings.TrimSuffix(mount.MountPath, "/")+"/") && len(mount.MountPath) > len(deepest.MountPath) {
				deepest = mount
			}
		}
		names = append(names, deepest.Name)
	}
	located := len(names) > 0 && !slices.Contains(names, "")
	return slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(volume corev1.Volume) bool {
		if located {
			return !slices.Contains(names, volume.Name)
		}
		return inventory.PVCName(pod, volume) == "" && !inventory.KeepsDataOnNode(pod, volume)
	})
}
