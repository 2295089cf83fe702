// Package membership establishes which broker or voter runs in which pod, and on which disks. It records a member
// before the member is changed, checks that the right member comes back, and blocks if a cluster's members do not match
// the discovered pods. Its functions read an observed.Snapshot and make no request.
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

// Record records the identity, the workload and the storage of the member in a pod. The member is valid only if there
// are no blockers.
func Record(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod) (model.Member, []upgrade.Blocker) {
	member := model.Member{Cluster: cluster.Ref, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName, Voter: cluster.State.VoterIn(pod.Name)}
	member.VoterOnly = !cluster.IsBroker(pod.Name)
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

// recordWorkloadAndStorage adds the node, the workload and the disks to a member. dataDirs is nil if the member has not
// reported where its data is.
func recordWorkloadAndStorage(snapshot observed.Snapshot, member model.Member, cluster *observed.DiscoveredCluster, pod *corev1.Pod,
	dataDirs []string,
) (model.Member, []upgrade.Blocker) {
	node, workload := snapshot.Node(member.Node), snapshot.WorkloadOf(pod)
	if node == nil || workload == nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonLayout, Subject: inventory.NameOf(pod),
			Message: "this member's pod has no node, or no controller that would create it again",
			Fix:     "Get the pod scheduled. If it has no controller, run it in a StatefulSet first.",
		}}
	}
	if labels := snapshot.Kinds.LabelsOf(pod); labels.IsVoter && member.Voter == nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonVoter, Subject: inventory.NameOf(pod),
			Message: labels.Operator + " labels this pod as a controller, and the quorum has no voter at its address",
			Fix:     "Check the pod's pool against controller.quorum.voters. " + labels.Operator + " cannot add a controller to a running cluster.",
		}}
	}
	member.NodeUID = node.UID
	workload.Place(&member, pod)
	antiaffinity.RecordConstraints(snapshot, &member, cluster, pod)
	staysMember := !member.VoterOnly && !cluster.State.Rules().DecommissionRemovesBroker()
	if err := recordStorage(snapshot, &member, pod, dataDirs, staysMember); err != nil {
		return member, []upgrade.Blocker{{
			Reason: upgrade.ReasonVolume, Subject: inventory.NameOf(pod), Message: err.Error(),
			Fix: volumeFix(err),
		}}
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

// PeersOf records the pod, the id and the volumes of each of a cluster's brokers that has a pod.
func PeersOf(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster) []model.Peer {
	var peers []model.Peer
	for _, broker := range cluster.State.Brokers {
		if other := snapshot.Pod(cluster.Ref.Namespace, broker.Pod); other != nil {
			peers = append(peers, model.Peer{Pod: broker.Pod, ID: broker.ID, Volumes: snapshot.VolumeUIDs(other)})
		}
	}
	return peers
}

// RecordForRebuild is like Record, but for a member that may be down, and so unable to report its identity. A member
// that was recorded earlier and still has its recorded disk is reused. On a node that is down, the broker is the one
// registered at the pod's address or, failing that, the only broker that is missing from the cluster. That is safe
// because nothing is rebuilt while any other broker is down.
func RecordForRebuild(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod,
	node *corev1.Node,
) (model.Member, []upgrade.Blocker) {
	if snapshot.Rebuilding != nil && snapshot.WorkloadOf(pod) != nil {
		for _, member := range snapshot.Rebuilding.Members {
			if member.String() == inventory.NameOf(pod) && !member.IDUnknown && snapshot.IsOnRecordedDisk(member, pod) {
				member.BypassesPDB = false
				return member, nil
			}
		}
	}
	if inventory.NodeReady(node) {
		return Record(snapshot, cluster, pod)
	}
	member := model.Member{Cluster: cluster.Ref, Pod: pod.Name, PodUID: pod.UID, Node: node.Name, Voter: cluster.State.VoterIn(pod.Name)}
	member.VoterOnly = !cluster.IsBroker(pod.Name)
	if !member.VoterOnly {
		switch ids, candidates := brokersMissingAt(snapshot, cluster, pod); {
		case len(ids) == 0:
			member.IDUnknown = true
		case len(ids) > 1:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(cluster.Ref, []string{fmt.Sprintf("the brokers %v", ids)})}
		case len(candidates) > 0:
			return member, []upgrade.Blocker{health.SeveralDownBlocker(cluster.Ref, append(candidates, pod.Name))}
		default:
			member.ID = ids[0]
		}
	}
	return recordWorkloadAndStorage(snapshot, member, cluster, pod, nil)
}

// brokersMissingAt returns the ids of the brokers that are registered at a pod's address. If there are none, it returns
// the ids of the brokers that are down and have no known pod. It then also returns the other pods that might be one of
// those brokers, because they have a disk and no live broker.
func brokersMissingAt(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, pod *corev1.Pod) (ids []int32, candidates []string) {
	var withoutPod []int32
	for _, broker := range slices.Concat(cluster.State.Brokers, cluster.State.Fenced) {
		if broker.Pod == pod.Name || inventory.HasAddress(pod, broker.Host) {
			ids = lists.AppendNew(ids, broker.ID)
		}
	}
	for _, broker := range cluster.State.Brokers {
		if broker.Pod == "" && !broker.Alive && !cluster.ExpectsBrokerDown(broker.ID) {
			withoutPod = append(withoutPod, broker.ID)
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	for _, name := range cluster.Pods {
		if len(snapshot.VolumeUIDs(snapshot.Pod(pod.Namespace, name))) > 0 {
			candidates = append(candidates, name)
		}
	}
	candidates = append(candidates, observed.AbsentBrokers(snapshot.Objects, cluster)...)
	return withoutPod, slices.DeleteFunc(candidates, func(name string) bool {
		return name == pod.Name || cluster.State.IsLiveIn(name) || cluster.ExpectsPodDown(name)
	})
}

// CheckIdentity blocks unless the member's pod reports the recorded broker id and is on the recorded disk.
func CheckIdentity(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, member model.Member) []upgrade.Blocker {
	identity, err := cluster.Identify(member.Pod)
	if err == nil && (identity.BrokerID != member.ID || !snapshot.IsOnRecordedDisk(member, snapshot.Pod(member.Cluster.Namespace, member.Pod))) {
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

// RecordUnplanned records a broker that no plan lists, with every PVC that its workload created for it. The member is
// returned with IDUnknown set, unless the pod and the cluster agree on its id.
func RecordUnplanned(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, workload inventory.Workload, pod *corev1.Pod) model.Member {
	identity, err := cluster.Identify(pod.Name)
	member := model.Member{
		Cluster: cluster.Ref, Pod: pod.Name, PodUID: pod.UID, Node: pod.Spec.NodeName,
		ID: identity.BrokerID, IDUnknown: err != nil, Storage: model.StorageEmptyDir, PVCs: snapshot.PVCsCreatedFor(workload, pod.Name),
	}
	workload.Place(&member, pod)
	if len(member.PVCs) > 0 {
		member.Storage = model.StorageLocalPVC
	}
	return member
}

// RecordOnNodes records a cluster's members that have their disks on the given nodes, for a cleanup that has no record
// of them. Their pods may be down, so each broker is identified by its address. A member has IDUnknown set if the cluster
// lists no broker at its address.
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
			if i := slices.IndexFunc(cluster.State.Brokers, func(b observed.Broker) bool { return b.Pod == member.Pod }); i >= 0 {
				member.ID, member.IDUnknown = cluster.State.Brokers[i].ID, false
			}
			antiaffinity.RecordConstraints(snapshot, &member, cluster, local.Pod)
			members = append(members, member)
		}
	}
	return members
}
