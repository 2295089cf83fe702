package membership

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// JoinStatus says whether the broker in a pod has joined its cluster.
type JoinStatus struct {
	// ID is the broker's id. It is valid only if Pending and Blockers are empty.
	ID int32
	// Pending says what is still to happen, such as "pod kafka-0 to start". Messages put it after "waiting for".
	Pending string
	// Blockers are the problems that waiting will not fix.
	Blockers []upgrade.Blocker
}

func waitingFor(format string, args ...any) JoinStatus {
	return JoinStatus{Pending: fmt.Sprintf(format, args...)}
}

// JoinStatusOf checks that the named pod runs a live broker of the cluster with the id cluster.Ref.ID. It also checks
// that this broker has taken neither the disk nor the id of any of the peers, which are the cluster's other brokers.
func JoinStatusOf(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, name string, peers []model.Peer) JoinStatus {
	pod := snapshot.Pod(cluster.Ref.Namespace, name)
	if pod == nil || pod.DeletionTimestamp != nil {
		return waitingFor("pod %s to be created", name)
	}
	blocked := func(format string, args ...any) JoinStatus {
		return JoinStatus{Blockers: []upgrade.Blocker{{
			Reason: upgrade.ReasonIdentity, Subject: inventory.NameOf(pod), Message: fmt.Sprintf(format, args...),
			Fix: "Find out whose data is on this pod's volume. Decant does not delete it. " +
				"Once that data is safe, give the pod an empty volume and the cluster's seed servers.",
		}}}
	}
	volumes := snapshot.VolumeUIDs(pod)
	for _, peer := range peers {
		if slices.ContainsFunc(peer.Volumes, func(uid types.UID) bool { return slices.Contains(volumes, uid) }) {
			return blocked("this pod's PVC is bound to the volume that belonged to %s", peer.Pod)
		}
	}
	answer, asked := cluster.Identities[name]
	switch {
	case !asked:
		return waitingFor("pod %s to start%s", name, inventory.WhyNotRunning(pod))
	case answer.Err != nil:
		return waitingFor("pod %s to say which broker it is (%v)", name, answer.Err)
	case answer.Identity.ClusterID != cluster.Ref.ID:
		return blocked("the broker in this pod belongs to cluster %s, not to %s", answer.Identity.ClusterID, cluster.Ref.ID)
	}
	id := answer.Identity.BrokerID
	if peer, taken := lists.Find(peers, func(peer model.Peer) bool { return peer.ID == id }); taken {
		return blocked("this pod started as broker %d, which was %s, so it has that broker's disk", id, peer.Pod)
	}
	if cluster.Err != nil {
		return JoinStatus{Pending: observed.UnreachableBlocker(cluster.Ref, cluster.Err).Message}
	}
	if err := cluster.State.ConfirmIdentity(name, answer.Identity); err != nil {
		return waitingFor("pod %s to join the cluster (%v)", name, err)
	}
	if broker, _ := cluster.State.Broker(id); !broker.Alive {
		return waitingFor("pod %s to join the cluster (broker %d is listed as down)", name, id)
	}
	return JoinStatus{ID: id}
}

// RejoinStatusOf is like JoinStatusOf, but for a member that was stopped and is coming back. previous is the member as
// it was recorded before it stopped, and replaced is true if its disk was deleted. If the cluster has removed the old
// broker, the replacement must have a new id. A broker that kept its disk must keep its id.
func RejoinStatusOf(snapshot observed.Snapshot, cluster *observed.DiscoveredCluster, previous model.Member,
	replaced bool, peers []model.Peer,
) JoinStatus {
	if replaced && snapshot.PodOnDeletedDisk(previous) != nil {
		status := waitingFor("pod %s to release its deleted PVC", previous.Pod)
		status.Blockers = DeletedDiskBlockers(snapshot.Objects, previous)
		return status
	}
	if previous.VoterOnly {
		return voterRejoinStatus(snapshot, previous)
	}
	if replaced && cluster.State.Rules().DecommissionRemovesBroker() && cluster.Err == nil && !previous.IDUnknown {
		// The cluster permanently refuses a removed broker's id, so list that id as a peer's. The old volume is not
		// listed, because it may have been wiped and reused.
		peers = append(slices.Clone(peers), model.Peer{Pod: previous.Pod + " before it was decommissioned", ID: previous.ID})
	}
	if replaced && previous.RebuildsBroker() {
		// Ignore the old id, which stays registered at the pod's address as a ghost broker until it is decommissioned.
		isGhost := func(b observed.Broker) bool { return b.ID == previous.ID && !b.Alive }
		withoutGhost := *cluster
		withoutGhost.State.Brokers = slices.DeleteFunc(slices.Clone(cluster.State.Brokers), isGhost)
		cluster = &withoutGhost
	}
	status := JoinStatusOf(snapshot, cluster, previous.Pod, peers)
	if replaced || status.Blockers != nil {
		return status
	}
	// Check the identity that the pod itself reports, even if the join is still pending. If the pod lost its disk, its
	// old id is now a ghost broker at the same address. The join then stays pending, and only the pod's answer reveals
	// the loss.
	if answer, asked := cluster.Identities[previous.Pod]; asked && answer.Err == nil {
		switch identity := answer.Identity; {
		case identity.BrokerID != previous.ID:
			return diskLostStatus(previous, fmt.Sprintf("it came back as broker %d, not %d", identity.BrokerID, previous.ID))
		case previous.DiskID != "" && identity.DiskID != "" && identity.DiskID != previous.DiskID:
			return diskLostStatus(previous, fmt.Sprintf("its data directory is now %s, not %s", identity.DiskID, previous.DiskID))
		case previous.DiskID != "" && identity.DiskID == "":
			return waitingFor("pod %s to say which disk it has", previous.Pod)
		}
	}
	return status
}

func diskLostStatus(previous model.Member, evidence string) JoinStatus {
	return JoinStatus{Blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonDiskLost, Subject: previous.String(),
		Message: "this broker should have kept its disk, but has an empty or different disk: " + evidence,
		Fix: "Upgrading this machine did not leave its disk intact, so no other node is touched. " +
			"Let the cluster recover, abort, and upgrade the remaining nodes with disk: move.",
	}}}
}

// voterRejoinStatus checks only that the voter's pod runs. The cluster's health check covers whether the voter has
// caught up.
func voterRejoinStatus(snapshot observed.Snapshot, previous model.Member) JoinStatus {
	switch pod := snapshot.PodOf(previous); {
	case pod == nil:
		return waitingFor("pod %s to be created", previous.Pod)
	case pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil:
		return waitingFor("pod %s to start%s", previous.Pod, inventory.WhyNotRunning(pod))
	}
	return JoinStatus{}
}

// DeletedDiskBlockers returns a blocker if a member's pod was scheduled just as its PVCs were deleted. Kubernetes keeps
// the PVCs for as long as that pod exists, so the member runs on a disk that will be lost with the pod.
func DeletedDiskBlockers(objects inventory.Objects, member model.Member) []upgrade.Blocker {
	if pod := objects.PodOnDeletedDisk(member); pod == nil || pod.DeletionTimestamp != nil {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonInterference, Subject: member.String(),
		Message: "this pod started on its old PVC just as the PVC was deleted, so its disk will be lost as soon as the pod is deleted",
		Fix:     health.MoveReplicasFirstAdvice + " Then delete the pod.",
	}}
}
