// Package membership establishes which broker or voter runs in which pod, and on which disks. It records a member's
// identity before the member is changed, checks that the right member comes back, and returns blockers if a cluster's
// members do not match the discovered pods. Its functions read an observed.Snapshot and call no API.
package membership

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Record returns the member that runs in a pod, with its identity, its workload and its storage. The member is valid
// only if there are no blockers.
func Record(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod) (model.Member, []upgrade.Blocker) {
	member := newMember(cluster, pod, pod.Spec.NodeName)
	var dataDirs []string
	if !member.VoterOnly {
		identity, err := cluster.Identify(pod.Name)
		if err != nil {
			return member, []upgrade.Blocker{IdentityBlocker(inventory.NameOf(pod), err)}
		}
		member.ID, member.DiskID, dataDirs = identity.BrokerID, identity.DiskID, identity.DataDirs
	}
	return recordWorkloadAndStorage(snapshot, member, cluster, pod, dataDirs)
}

func newMember(cluster *observed.DiscoveredCluster, pod *corev1.Pod, node string) model.Member {
	voter, voterOnly := cluster.State.VoterIn(pod.Name), !cluster.IsBroker(pod.Name)
	return model.Member{Cluster: cluster.Ref, Pod: pod.Name, PodUID: pod.UID, Node: node, Voter: voter, VoterOnly: voterOnly}
}

// recordWorkloadAndStorage adds the node, the workload and the disks to a member. dataDirs is nil if the member has not
// reported where its data is.
func recordWorkloadAndStorage(snapshot observed.Snapshot, member model.Member, cluster *observed.DiscoveredCluster, pod *corev1.Pod,
	dataDirs []string,
) (model.Member, []upgrade.Blocker) {
	blocked := func(reason upgrade.Reason, message, fix string) []upgrade.Blocker {
		return []upgrade.Blocker{{Reason: reason, Subject: inventory.NameOf(pod), Message: message, Fix: fix}}
	}
	node, workload := snapshot.Node(member.Node), snapshot.WorkloadOf(pod)
	if node == nil || workload == nil {
		return member, blocked(upgrade.ReasonLayout, "this member's pod has no node, or no controller that would create it again",
			"Get the pod scheduled. If it has no controller, run it in a StatefulSet first.")
	}
	if labels := snapshot.Kinds.LabelsOf(pod); labels.IsVoter && member.Voter == nil {
		return member, blocked(upgrade.ReasonVoter, labels.Operator+" labels this pod as a controller, and the quorum has no voter at its address",
			"Check the pod's pool against controller.quorum.voters. "+labels.Operator+" cannot add a controller to a running cluster.")
	}
	member.NodeUID = node.UID
	workload.FillInMember(&member, pod)
	antiaffinity.RecordConstraints(snapshot, &member, cluster, pod)
	staysInCluster := !member.VoterOnly && !cluster.State.Rules().DecommissionRemovesBroker()
	if err := recordStorage(snapshot, &member, pod, dataDirs, staysInCluster); err != nil {
		return member, blocked(upgrade.ReasonVolume, err.Error(), volumeFix(err))
	}
	return member, nil
}

// IdentityBlocker is the blocker for a pod, given as namespace/name, whose broker id could not be confirmed.
func IdentityBlocker(pod string, err error) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonIdentity, Subject: pod,
		Message: "cannot confirm which broker runs in this pod: " + err.Error(),
		Fix:     "Check the pod and its log. Decant never derives a broker's id from the pod's name or annotations.",
	}
}

// PeersOf returns the pod, the id and the volumes of each of a cluster's brokers. It skips a broker that has no pod.
func PeersOf(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []model.Peer {
	var peers []model.Peer
	for _, broker := range cluster.State.Brokers {
		if other := snapshot.Pod(cluster.Ref.Namespace, broker.Pod); other != nil {
			peers = append(peers, model.Peer{Pod: broker.Pod, ID: broker.ID, Volumes: snapshot.VolumeUIDs(other)})
		}
	}
	return peers
}

// RecordForRebuild is like Record, but for a member that may be down, and so unable to report its identity. It reuses
// an earlier record if the member still has the recorded disk.
//
// On a node that is down, the member gets the id of the broker that is registered at the pod's address. If there is no
// such broker, the member gets the id of the only broker that is down and has no known pod. That guess is safe, because
// nothing is rebuilt while any other broker is down.
func RecordForRebuild(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod,
	node *corev1.Node,
) (model.Member, []upgrade.Blocker) {
	if snapshot.RequestedRebuild != nil && snapshot.WorkloadOf(pod) != nil {
		for _, member := range snapshot.RequestedRebuild.Members {
			if member.String() == inventory.NameOf(pod) && !member.IDUnknown && snapshot.IsOnRecordedDisk(member, pod) {
				member.BypassesPDB = false
				return member, nil
			}
		}
	}
	if inventory.NodeReady(node) {
		return Record(snapshot, cluster, pod)
	}
	member := newMember(cluster, pod, node.Name)
	if !member.VoterOnly {
		switch ids, otherPods := possibleBrokerIDs(snapshot, cluster, pod); {
		case len(ids) == 0:
			member.IDUnknown = true
		case len(ids) > 1:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(cluster.Ref, []string{fmt.Sprintf("the brokers %v", ids)})}
		case len(otherPods) > 0:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(cluster.Ref, append(otherPods, pod.Name))}
		default:
			member.ID = ids[0]
		}
	}
	return recordWorkloadAndStorage(snapshot, member, cluster, pod, nil)
}

// possibleBrokerIDs returns the ids of the brokers that are registered at a pod's address. If there are none, it
// returns the ids of the brokers that are down and have no known pod. In that second case, otherPods names the other
// pods that have a disk and no live broker, because those ids could equally be theirs.
func possibleBrokerIDs(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod) (ids []int32, otherPods []string) {
	for _, broker := range slices.Concat(cluster.State.Brokers, cluster.State.Fenced) {
		if broker.Pod == pod.Name || inventory.HasAddress(pod, broker.Host) {
			ids = lists.AppendNew(ids, broker.ID)
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	for _, broker := range cluster.State.Brokers {
		if broker.Pod == "" && !broker.Alive && !cluster.ExpectsBrokerDown(broker.ID) {
			ids = append(ids, broker.ID)
		}
	}
	withDisk := lists.Filter(cluster.Pods, func(name string) bool { return len(snapshot.VolumeUIDs(snapshot.Pod(pod.Namespace, name))) > 0 })
	return ids, slices.DeleteFunc(append(withDisk, observed.AbsentBrokers(snapshot.Objects, cluster)...), func(name string) bool {
		return name == pod.Name || cluster.State.HasLiveBrokerIn(name) || cluster.ExpectsPodDown(name)
	})
}

// CheckIdentity returns a blocker unless the member's pod reports the recorded broker id and is on the recorded disk.
func CheckIdentity(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, member model.Member) []upgrade.Blocker {
	identity, err := cluster.Identify(member.Pod)
	if err == nil && (identity.BrokerID != member.ID || !snapshot.IsOnRecordedDisk(member, snapshot.PodOf(member))) {
		err = fmt.Errorf("the pod is no longer broker %d on the disk that was inspected; abort and start again", member.ID)
	}
	if err != nil {
		return []upgrade.Blocker{IdentityBlocker(member.String(), err)}
	}
	return nil
}

// UnidentifiedPodBlockers returns a blocker for each running pod that failed to report its identity.
func UnidentifiedPodBlockers(cluster *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pod := range cluster.Pods {
		if err := cluster.Identities[pod].Err; err != nil {
			blockers = append(blockers, IdentityBlocker(cluster.Ref.Namespace+"/"+pod, err))
		}
	}
	return blockers
}

// RecordUnplanned is like Record, but for a broker that the plan does not list, such as a surge broker. The member has
// every PVC that the workload created for the pod. It has IDUnknown set unless the pod and the cluster agree on its id.
func RecordUnplanned(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, workload inventory.Workload, pod *corev1.Pod) model.Member {
	identity, err := cluster.Identify(pod.Name)
	member := model.Member{
		Cluster: cluster.Ref, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName,
		ID: identity.BrokerID, IDUnknown: err != nil, Storage: model.StorageEmptyDir, PVCs: snapshot.PVCsCreatedFor(workload, pod.Name),
	}
	workload.FillInMember(&member, pod)
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	return member
}

// RecordOnNodes returns a cluster's members that have their disks on the given nodes. A cleanup needs this, because it
// has no earlier record of the members. Their pods may be down, so each broker is identified by its address. A member
// has IDUnknown set if the cluster lists no broker at its address.
func RecordOnNodes(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, nodes []string) []model.Member {
	var members []model.Member
	for _, name := range nodes {
		node := snapshot.Node(name)
		if node == nil {
			continue
		}
		for _, local := range snapshot.LocalMembersOn(node) {
			workload := snapshot.WorkloadOf(local.Pod)
			if local.Cluster != cluster || workload == nil {
				continue
			}
			member := RecordUnplanned(snapshot, cluster, workload, local.Pod)
			member.DiskAction, member.Node, member.NodeUID, member.VoterOnly = upgrade.FateMove, name, node.UID, !cluster.IsBroker(member.Pod)
			member.PVCs = slices.DeleteFunc(member.PVCs, func(pvc model.PVC) bool {
				return !slices.Contains(snapshot.PVCsOn(node), snapshot.PVC(workload.Namespace(), pvc.Name))
			})
			if broker, listed := lists.Find(cluster.State.Brokers, func(b observed.Broker) bool { return b.Pod == member.Pod }); listed {
				member.ID, member.IDUnknown = broker.ID, false
			}
			antiaffinity.RecordConstraints(snapshot, &member, cluster, local.Pod)
			members = append(members, member)
		}
	}
	return members
}

var errUnknownVolume = errors.New("cannot tell whether a volume is on the node or on the network")

// volumeFix returns the blocker's fix for an error of recordStorage. It suggests the storageClasses setting only if the
// kind of volume is unknown. That setting is dangerous: if a person declared a local class to be a network class, a
// broker would restart on an empty disk.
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
// storage. staysInCluster is true of a broker that stays in its cluster after it has been emptied.
func recordStorage(snapshot observed.Snapshot, member *model.Member, pod *corev1.Pod, dataDirs []string, staysInCluster bool) error {
	kinds, err := recordPVCs(snapshot, member, pod)
	if err != nil {
		return err
	}
	member.Storage = model.StorageNetwork
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	// Neither a voter nor a dead broker reports its data directories. If such a member has PVCs, and they all outlive
	// the pod, assume that the data is on those PVCs.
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
		case staysInCluster:
			return fmt.Errorf("the pod's data is in volume %s, which an eviction erases. "+
				"This broker can receive a new topic until it stops, so it cannot be proven empty before the eviction", volume.Name)
		default:
			member.Storage = model.StorageEmptyDir
		}
	}
	onNetwork := slices.IndexFunc(volumes, func(volume corev1.Volume) bool { return kinds[volume.Name] == model.StorageNetwork })
	if onNetwork >= 0 && member.Storage != model.StorageNetwork && !staysInCluster {
		return fmt.Errorf("this broker has storage on the node, and also data in network volume %s. "+
			"That volume is kept, so the replacement would start with the id of the removed broker", volumes[onNetwork].Name)
	}
	return nil
}

// dataVolumes finds the volumes that contain the data directories. If a directory is not under any of the pod's mounts,
// as happens with a symbolic link, dataVolumes returns every volume that could contain data.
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
	allDirsAreMounted := len(names) > 0 && !slices.Contains(names, "")
	return slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(volume corev1.Volume) bool {
		if allDirsAreMounted {
			return !slices.Contains(names, volume.Name)
		}
		return inventory.PVCName(pod, volume) == "" && !inventory.KeepsDataOnNode(pod, volume)
	})
}
