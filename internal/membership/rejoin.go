package membership

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// JoinStatus is the verdict on a broker pod that is expected to join its cluster.
type JoinStatus struct {
	// ID is valid if nothing is Pending or Wrong.
	ID int32
	// Pending says what has yet to happen in the ordinary course of things.
	Pending string
	// Blockers is what waiting will not mend.
	Blockers []upgrade.Blocker
}

// JoinStatusOf checks who runs in a pod: a live member of the pinned cluster that has
// taken neither the disk nor the id of one of its peers.
func JoinStatusOf(s observed.Snapshot, found *observed.DiscoveredCluster, name string, peers []model.Peer) JoinStatus {
	pod := s.Pod(found.Ref.Namespace, name)
	if pod == nil || pod.DeletionTimestamp != nil {
		return JoinStatus{Pending: fmt.Sprintf("pod %s to be created", name)}
	}
	wrong := func(format string, args ...any) JoinStatus {
		return JoinStatus{Blockers: []upgrade.Blocker{{
			Reason: upgrade.ReasonIdentity, Subject: inventory.NameOf(pod), Message: fmt.Sprintf(format, args...),
			Fix: "Find out whose data is on this pod's volume. Once it is safe to, give the pod a blank volume and the cluster's seed servers; Decant deletes nothing here.",
		}}}
	}
	volumes := s.VolumeUIDs(pod)
	for _, peer := range peers {
		if slices.ContainsFunc(peer.Volumes, func(uid types.UID) bool { return slices.Contains(volumes, uid) }) {
			return wrong("it is bound to the volume that belonged to %s", peer.Pod)
		}
	}
	answer, asked := found.Identities[name]
	switch {
	case !asked:
		return JoinStatus{Pending: fmt.Sprintf("pod %s to start%s", name, inventory.WhyNotRunning(pod))}
	case answer.Err != nil:
		return JoinStatus{Pending: fmt.Sprintf("pod %s to say which broker it is (%v)", name, answer.Err)}
	case answer.Identity.ClusterID != found.Ref.ID:
		return wrong("it belongs to cluster %s, not to %s", answer.Identity.ClusterID, found.Ref.ID)
	}
	id := answer.Identity.BrokerID
	if i := slices.IndexFunc(peers, func(peer model.Peer) bool { return peer.ID == id }); i >= 0 {
		return wrong("it came up as broker %d, which was %s: it has that broker's disk", id, peers[i].Pod)
	}
	if found.Err != nil {
		return JoinStatus{Pending: observed.UnreachableBlocker(found.Ref, found.Err).Message}
	}
	if err := found.State.ConfirmIdentity(name, answer.Identity); err != nil {
		return JoinStatus{Pending: fmt.Sprintf("pod %s to join the cluster (%v)", name, err)}
	}
	if broker, _ := found.State.Broker(id); !broker.Alive {
		return JoinStatus{Pending: fmt.Sprintf("pod %s to join the cluster (broker %d is listed as down)", name, id)}
	}
	return JoinStatus{ID: id}
}

// RejoinStatusOf is JoinStatusOf for a broker that was replaced or restarted. A replacement must
// not be the removed member, and a broker that kept its disk must keep its id.
func RejoinStatusOf(s observed.Snapshot, found *observed.DiscoveredCluster, was model.Member, replaced bool, peers []model.Peer) JoinStatus {
	if replaced && s.PodOnDeletedDisk(was) != nil {
		return JoinStatus{Blockers: DeletedDiskBlockers(s.Objects, was), Pending: fmt.Sprintf("pod %s to leave its deleted claim", was.Pod)}
	}
	if was.VoterOnly {
		return voterRejoinStatus(s, was)
	}
	if replaced && found.State.Rules().DecommissionRemovesBroker() && found.Err == nil && !was.Unregistered {
		// The cluster refuses a removed broker permanently.
		// The id tells, and not the volume, which may have been wiped since.
		peers = append(slices.Clone(peers), model.Peer{Pod: was.Pod + " before it was decommissioned", ID: was.ID})
	}
	if replaced && was.RebuildsBroker() {
		// Its old id is a ghost at the same address, until that is decommissioned.
		seen := *found
		seen.State.Brokers = slices.DeleteFunc(slices.Clone(found.State.Brokers), func(b observed.Broker) bool { return b.ID == was.ID && !b.Alive })
		found = &seen
	}
	arrival := JoinStatusOf(s, found, was.Pod, peers)
	if replaced || arrival.Blockers != nil {
		return arrival
	}
	// A blank disk shows in the pod's own answer, even while its ghost keeps the cluster from confirming it.
	if answer, asked := found.Identities[was.Pod]; asked && answer.Err == nil {
		switch now := answer.Identity; {
		case now.BrokerID != was.ID:
			return diskLost(was, fmt.Sprintf("it came back as broker %d, not %d", now.BrokerID, was.ID))
		case was.DiskID != "" && now.DiskID != "" && now.DiskID != was.DiskID:
			return diskLost(was, fmt.Sprintf("its data directory is now %s, not %s", now.DiskID, was.DiskID))
		case was.DiskID != "" && now.DiskID == "":
			return JoinStatus{Pending: fmt.Sprintf("pod %s to say which disk it has", was.Pod)}
		}
	}
	return arrival
}

func diskLost(was model.Member, evidence string) JoinStatus {
	return JoinStatus{Blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonDiskLost, Subject: was.String(),
		Message: "it should have kept its disk, and has a blank or another one: " + evidence,
		Fix:     "Upgrading this machine did not leave its disk intact, so no other node is touched. Let the cluster recover, abort, and upgrade the rest with disk: move.",
	}}}
}

// voterRejoinStatus waits only for the pod. Whether it has caught up is part of the cluster's health.
func voterRejoinStatus(s observed.Snapshot, was model.Member) JoinStatus {
	pod := s.Pod(was.Cluster.Namespace, was.Pod)
	switch {
	case pod == nil:
		return JoinStatus{Pending: fmt.Sprintf("pod %s to be created", was.Pod)}
	case pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil:
		return JoinStatus{Pending: fmt.Sprintf("pod %s to start%s", was.Pod, inventory.WhyNotRunning(pod))}
	}
	return JoinStatus{}
}

// DeletedDiskBlockers blocks on a pod that was scheduled just as its claims were deleted. They cannot go while it runs.
func DeletedDiskBlockers(o inventory.Objects, member model.Member) []upgrade.Blocker {
	if pod := o.PodOnDeletedDisk(member); pod == nil || pod.DeletionTimestamp != nil {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonInterference, Subject: member.String(),
		Message: "this pod got back onto its claim just as that was deleted, and the disk goes as soon as the pod does",
		Fix:     health.MoveReplicasFirstAdvice + " Then delete the pod.",
	}}
}
