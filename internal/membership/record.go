package membership

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/antiaffinity"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// Record records who the member in a pod is and what it stores its data on.
// The member is of use only if there are no blockers.
func Record(s observed.Snapshot, found *observed.DiscoveredCluster, pod *corev1.Pod) (model.Member, []upgrade.Blocker) {
	member := model.Member{Cluster: found.Ref, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName, Voter: found.State.VoterIn(pod.Name)}
	member.VoterOnly = !found.IsBroker(pod.Name)
	var dataDirs []string
	if !member.VoterOnly {
		identity, err := found.Identify(pod.Name)
		if err != nil {
			return member, []upgrade.Blocker{IdentityBlocker(inventory.NameOf(pod), err)}
		}
		member.ID, member.DiskID, dataDirs = identity.BrokerID, identity.DiskID, identity.DataDirs
	}
	return recordPlacement(s, member, found, pod, dataDirs)
}

// recordPlacement records what makes a member's pod, and its disks. With no dataDirs the member has not said where its data is.
func recordPlacement(s observed.Snapshot, member model.Member, found *observed.DiscoveredCluster, pod *corev1.Pod, dataDirs []string) (model.Member, []upgrade.Blocker) {
	node, set := s.Node(member.Node), s.WorkloadOf(pod)
	if node == nil || set == nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
			Message: "this member's pod has no node, or no controller that would create it again",
			Fix:     "Get the pod scheduled. If it has no controller, run it in a StatefulSet first.",
		}}
	}
	if labels := s.Kinds.LabelsOf(pod); labels.IsVoter && member.Voter == nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(pod), Message: labels.Operator + " labels this pod a controller, and the quorum has no voter at its address",
			Fix: "Check the pod's pool against controller.quorum.voters. " + labels.Operator + " cannot add a controller to a running cluster.",
		}}
	}
	member.NodeUID = node.UID
	set.Place(&member, pod)
	antiaffinity.RecordConstraints(s, &member, found, pod)
	staysMember := !member.VoterOnly && !found.State.Rules().DecommissionRemovesBroker()
	if err := recordStorage(s, &member, pod, dataDirs, staysMember); err != nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonVolume, Subject: inventory.NameOf(pod), Message: err.Error(),
			Fix: volumeFix(err),
		}}
	}
	return member, nil
}

func IdentityBlocker(pod string, err error) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonIdentity, Subject: pod,
		Message: "cannot establish which broker this is: " + err.Error(),
		Fix:     "Check the pod and its log. Decant never derives a broker's id from the pod's name or annotations.",
	}
}

// PeersOf records the brokers of a cluster.
func PeersOf(s observed.Snapshot, found *observed.DiscoveredCluster) []model.Peer {
	var peers []model.Peer
	for _, broker := range found.State.Brokers {
		if other := s.Pod(found.Ref.Namespace, broker.Pod); other != nil {
			peers = append(peers, model.Peer{Pod: broker.Pod, ID: broker.ID, Volumes: s.VolumeUIDs(other)})
		}
	}
	return peers
}

// RecordForRebuild records a member that may be unable to say who it is. A broker that is down is the one at its
// address, or the only one that its cluster misses, since nothing is rebuilt while any other is down.
func RecordForRebuild(s observed.Snapshot, found *observed.DiscoveredCluster, pod *corev1.Pod, node *corev1.Node) (model.Member, []upgrade.Blocker) {
	if s.Rebuilding != nil && s.WorkloadOf(pod) != nil {
		for _, member := range s.Rebuilding.Members {
			if member.String() == inventory.NameOf(pod) && !member.Unregistered && s.IsOnRecordedDisk(member, pod) {
				member.BypassesPDB = false
				return member, nil
			}
		}
	}
	if inventory.NodeReady(node) {
		return Record(s, found, pod)
	}
	member := model.Member{Cluster: found.Ref, Pod: pod.Name, PodUID: pod.UID, Node: node.Name, Voter: found.State.VoterIn(pod.Name), VoterOnly: !found.IsBroker(pod.Name)}
	if !member.VoterOnly {
		switch ids, candidates := brokersMissingAt(s, found, pod); {
		case len(ids) == 0:
			member.Unregistered = true
		case len(ids) > 1:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(found.Ref, []string{fmt.Sprintf("the brokers %v", ids)})}
		case len(candidates) > 0:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(found.Ref, append(candidates, pod.Name))}
		default:
			member.ID = ids[0]
		}
	}
	return recordPlacement(s, member, found, pod, nil)
}

// brokersMissingAt lists the brokers at a pod's address. Failing that it lists those that are down and at no
// known one, and also the other pods that have a disk and no live broker, and so might be one of them.
func brokersMissingAt(s observed.Snapshot, found *observed.DiscoveredCluster, pod *corev1.Pod) (ids []int32, candidates []string) {
	var unplaced []int32
	for _, broker := range slices.Concat(found.State.Brokers, found.State.Fenced) {
		if broker.Pod == pod.Name || inventory.HasAddress(pod, broker.Host) {
			ids = lists.AppendNew(ids, broker.ID)
		}
	}
	for _, broker := range found.State.Brokers {
		if broker.Pod == "" && !broker.Alive && !found.ExpectsBrokerDown(broker.ID) {
			unplaced = append(unplaced, broker.ID)
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	for _, name := range found.Pods {
		if len(s.VolumeUIDs(s.Pod(pod.Namespace, name))) > 0 {
			candidates = append(candidates, name)
		}
	}
	candidates = append(candidates, observed.AbsentBrokers(s.Objects, found)...)
	return unplaced, slices.DeleteFunc(candidates, func(name string) bool {
		return name == pod.Name || found.State.IsLiveIn(name) || found.ExpectsPodDown(name)
	})
}

// CheckIdentity blocks unless the pinned broker answers from its pinned disk.
func CheckIdentity(s observed.Snapshot, found *observed.DiscoveredCluster, member model.Member) []upgrade.Blocker {
	identity, err := found.Identify(member.Pod)
	if err == nil && (identity.BrokerID != member.ID || !s.IsOnRecordedDisk(member, s.Pod(member.Cluster.Namespace, member.Pod))) {
		err = fmt.Errorf("it is no longer broker %d on the disk that was inspected; abort and start again", member.ID)
	}
	if err != nil {
		return []upgrade.Blocker{IdentityBlocker(member.String(), err)}
	}
	return nil
}

// UnidentifiedPodBlockers blocks on the running pods that failed to say who they are.
func UnidentifiedPodBlockers(f *observed.DiscoveredCluster) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, pod := range f.Pods {
		if err := f.Identities[pod].Err; err != nil {
			blockers = append(blockers, IdentityBlocker(f.Ref.Namespace+"/"+pod, err))
		}
	}
	return blockers
}

// RecordUnplanned pins a broker that no plan lists, with every claim that its set made for it.
// It is Unjoined unless the pod and the cluster agree on who it is.
func RecordUnplanned(s observed.Snapshot, found *observed.DiscoveredCluster, set inventory.Workload, pod *corev1.Pod) model.Member {
	identity, err := found.Identify(pod.Name)
	member := model.Member{
		Cluster: found.Ref, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName,
		ID: identity.BrokerID, Unregistered: err != nil, Storage: model.StorageEmptyDir, PVCs: s.PVCsCreatedFor(set, pod.Name),
	}
	set.Place(&member, pod)
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	return member
}

// RecordOnNodes pins a cluster's members that have their disks on some nodes, for a cleanup that has no pins of its own.
// Their pods may be down, so a broker is known by its address. It is Unjoined if the cluster lists none there.
func RecordOnNodes(s observed.Snapshot, found *observed.DiscoveredCluster, nodes []string) []model.Member {
	var members []model.Member
	for _, name := range nodes {
		node := s.Node(name)
		if node == nil {
			continue
		}
		for _, local := range s.LocalMembersOn(node) {
			set := s.WorkloadOf(local.Pod)
			if local.Cluster != found || set == nil {
				continue
			}
			member := RecordUnplanned(s, found, set, local.Pod)
			member.DiskAction, member.Node, member.NodeUID, member.VoterOnly = upgrade.FateMove, name, node.UID, !found.IsBroker(member.Pod)
			member.PVCs = slices.DeleteFunc(member.PVCs, func(pvc model.PVC) bool {
				return !slices.Contains(s.PVCsOn(node), s.PVC(set.Namespace(), pvc.Name))
			})
			if i := slices.IndexFunc(found.State.Brokers, func(b observed.Broker) bool { return b.Pod == member.Pod }); i >= 0 {
				member.ID, member.Unregistered = found.State.Brokers[i].ID, false
			}
			antiaffinity.RecordConstraints(s, &member, found, local.Pod)
			members = append(members, member)
		}
	}
	return members
}
