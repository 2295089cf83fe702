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

// volumeFix returns the fix for an error of recordStorage. It suggests the storageClasses setting only if the kind of
// volume is unknown, because declaring a local class as network would restart a broker on an empty disk.
func volumeFix(err error) string {
	if errors.Is(err, errUnknownVolume) {
		return "Declare the PVC's StorageClass as local or network under storageClasses in the worker's configuration. " +
			"Say network only if the pod would find the same data on any other node after this node is gone."
	}
	return "Keep the member's data on a PVC whose volume is on the network, or has a node affinity."
}

// recordPVCs records the pod's local PVCs in the member. It returns the kind of storage of each pod volume that has a
// PVC, by the volume's name.
func recordPVCs(snapshot observed.Snapshot, member *model.Member, pod *corev1.Pod) (map[string]model.Storage, error) {
	kinds := map[string]model.Storage{}
	for _, volume := range pod.Spec.Volumes {
		name := inventory.PVCName(pod, volume)
		if name == "" {
			continue
		}
		pvc := snapshot.PVC(pod.Namespace, name)
		bound := snapshot.VolumeOf(pvc)
		switch kind := snapshot.KindOf(bound); {
		case kind == inventory.VolumeUnknown:
			return nil, fmt.Errorf("%w: the volume of PVC %s", errUnknownVolume, name)
		case volume.Ephemeral != nil:
			kinds[volume.Name] = model.StorageEmptyDir // it is deleted with the pod, wherever the disk is
		case kind == inventory.VolumeNetwork:
			kinds[volume.Name] = model.StorageNetwork
		case len(inventory.AffinityTerms(bound)) == 0:
			return nil, fmt.Errorf("the volume of PVC %s is local but has no node affinity, "+
				"so an evicted broker could start elsewhere without its data", name)
		default:
			kinds[volume.Name] = model.StorageLocalPVC
			member.PVCs = append(member.PVCs, inventory.RecordPVC(pvc, bound))
		}
	}
	return kinds, nil
}

// recordStorage records where a member keeps its data, or returns why Decant cannot safely upgrade a member with that
// storage. staysMember is true of a broker that stays in its cluster after it has been emptied.
func recordStorage(snapshot observed.Snapshot, member *model.Member, pod *corev1.Pod, dataDirs []string, staysMember bool) error {
	kinds, err := recordPVCs(snapshot, member, pod)
	if err != nil {
		return err
	}
	member.Storage = model.StorageNetwork
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	// Neither a voter nor a dead broker reports its data directories. If all its PVCs outlive the pod, assume that the
	// data is on them.
	dataDirsUnknown := member.VoterOnly || !inventory.NodeReady(snapshot.Node(member.Node)) && dataDirs == nil
	if dataDirsUnknown && len(kinds) > 0 && !slices.Contains(slices.Collect(maps.Values(kinds)), model.StorageEmptyDir) {
		return nil
	}
	volumes := dataVolumes(pod, dataDirs)
	if len(volumes) == 0 {
		return fmt.Errorf("none of the pod's volumes contains its data directory %s", strings.Join(dataDirs, ", "))
	}
	for _, volume := range volumes {
		switch {
		case volume.HostPath != nil:
			return fmt.Errorf("the pod's data is in hostPath volume %s, which Decant cannot erase, and which does not tie the pod to its node", volume.Name)
		case volume.EmptyDir == nil && kinds[volume.Name] == "":
			return fmt.Errorf("the pod's data is in volume %s, which is not a PVC, and Decant cannot tell whether that volume outlives the pod", volume.Name)
		case volume.EmptyDir == nil && kinds[volume.Name] != model.StorageEmptyDir: // a PVC that outlives the pod
		case staysMember:
			return fmt.Errorf("the pod's data is in volume %s, which an eviction erases. "+
				"This broker can receive a new topic until it stops, so it cannot be proven empty before the eviction", volume.Name)
		default:
			member.Storage = model.StorageEmptyDir
		}
	}
	kept := slices.IndexFunc(volumes, func(volume corev1.Volume) bool { return kinds[volume.Name] == model.StorageNetwork })
	if kept >= 0 && member.Storage != model.StorageNetwork && !staysMember {
		return fmt.Errorf("this broker has storage on the node, and also data in network volume %s. "+
			"That volume is kept, so the replacement would start with the id of the removed broker", volumes[kept].Name)
	}
	return nil
}

// dataVolumes finds the volumes that contain the data directories. If a directory is under no mount, as happens with a
// symbolic link, it returns every volume that could contain data.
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
