package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/upgrade"
)

// Arrival is the verdict on a broker pod that is expected to join its cluster.
type Arrival struct {
	// ID is valid if nothing is Pending or Wrong.
	ID int32
	// Pending says what has yet to happen in the ordinary course of things.
	Pending string
	// Wrong is what waiting will not mend.
	Wrong []upgrade.Blocker
}

// ArrivalOf checks who runs in a pod: a live member of the pinned cluster that has
// taken neither the disk nor the id of one of its peers.
func (s Snapshot) ArrivalOf(found *Found, name string, peers []Peer) Arrival {
	pod := s.Pod(found.Ref.Namespace, name)
	if pod == nil || pod.DeletionTimestamp != nil {
		return Arrival{Pending: fmt.Sprintf("pod %s to be created", name)}
	}
	wrong := func(format string, args ...any) Arrival {
		return Arrival{Wrong: []upgrade.Blocker{{
			Reason: upgrade.ReasonIdentity, Subject: NameOf(pod), Message: fmt.Sprintf(format, args...),
			Fix: "Find out whose data is on this pod's volume. Once it is safe to, give the pod a blank volume and the cluster's seed servers; Decant deletes nothing here.",
		}}}
	}
	volumes := s.volumeUIDs(pod)
	for _, peer := range peers {
		if slices.ContainsFunc(peer.Volumes, func(uid types.UID) bool { return slices.Contains(volumes, uid) }) {
			return wrong("it is bound to the volume that belonged to %s", peer.Pod)
		}
	}
	answer, asked := found.Answers[name]
	switch {
	case !asked:
		return Arrival{Pending: fmt.Sprintf("pod %s to start%s", name, whyNotRunning(pod))}
	case answer.Err != nil:
		return Arrival{Pending: fmt.Sprintf("pod %s to say which broker it is (%v)", name, answer.Err)}
	case answer.Identity.ClusterID != found.Ref.ID:
		return wrong("it belongs to cluster %s, not to %s", answer.Identity.ClusterID, found.Ref.ID)
	}
	id := answer.Identity.BrokerID
	if i := slices.IndexFunc(peers, func(peer Peer) bool { return peer.ID == id }); i >= 0 {
		return wrong("it came up as broker %d, which was %s: it has that broker's disk", id, peers[i].Pod)
	}
	if found.Err != nil {
		return Arrival{Pending: Unreachable(found.Ref, found.Err).Message}
	}
	if err := found.State.Confirm(name, answer.Identity); err != nil {
		return Arrival{Pending: fmt.Sprintf("pod %s to join the cluster (%v)", name, err)}
	}
	if broker, _ := found.State.Broker(id); !broker.Alive {
		return Arrival{Pending: fmt.Sprintf("pod %s to join the cluster (broker %d is listed as down)", name, id)}
	}
	return Arrival{ID: id}
}

// ReturnOf is ArrivalOf for a broker that was replaced or restarted. A replacement must
// not be the removed member, and a broker that kept its disk must keep its id.
func (s Snapshot) ReturnOf(found *Found, was Member, replaced bool, peers []Peer) Arrival {
	if replaced && s.podOnDeletedDisk(was) != nil {
		return Arrival{Wrong: s.BackOnDeletedDisk(was), Pending: fmt.Sprintf("pod %s to leave its deleted claim", was.Pod)}
	}
	if was.NoBroker {
		return s.voterReturn(was)
	}
	if replaced && !found.State.KeepsEmptyMembers && found.Err == nil && !was.Unjoined {
		// A removed member is refused for ever, where a Kafka broker's emptied disk does no harm.
		// The id tells, and not the volume, which may have been wiped since.
		peers = append(slices.Clone(peers), Peer{Pod: was.Pod + " before it was decommissioned", ID: was.ID})
	}
	if replaced && was.Refills() {
		// Its old id is a ghost at the same address, until that is decommissioned.
		seen := *found
		seen.State.Brokers = slices.DeleteFunc(slices.Clone(found.State.Brokers), func(b Broker) bool { return b.ID == was.ID && !b.Alive })
		found = &seen
	}
	arrival := s.ArrivalOf(found, was.Pod, peers)
	if replaced || arrival.Wrong != nil {
		return arrival
	}
	// A blank disk shows in the pod's own answer, even while its ghost keeps the cluster from confirming it.
	if answer, asked := found.Answers[was.Pod]; asked && answer.Err == nil {
		switch now := answer.Identity; {
		case now.BrokerID != was.ID:
			return diskLost(was, fmt.Sprintf("it came back as broker %d, not %d", now.BrokerID, was.ID))
		case was.DiskID != "" && now.DiskID != "" && now.DiskID != was.DiskID:
			return diskLost(was, fmt.Sprintf("its data directory is now %s, not %s", now.DiskID, was.DiskID))
		case was.DiskID != "" && now.DiskID == "":
			return Arrival{Pending: fmt.Sprintf("pod %s to say which disk it has", was.Pod)}
		}
	}
	return arrival
}

func diskLost(was Member, evidence string) Arrival {
	return Arrival{Wrong: []upgrade.Blocker{{
		Reason: upgrade.ReasonDiskLost, Subject: was.String(),
		Message: "it should have kept its disk, and has a blank or another one: " + evidence,
		Fix:     "Upgrading this machine did not leave its disk intact, so no other node is touched. Let the cluster recover, abort, and upgrade the rest with disk: move.",
	}}}
}

// voterReturn waits only for the pod. Whether it has caught up is part of the cluster's health.
func (s Snapshot) voterReturn(was Member) Arrival {
	pod := s.Pod(was.Cluster.Namespace, was.Pod)
	switch {
	case pod == nil:
		return Arrival{Pending: fmt.Sprintf("pod %s to be created", was.Pod)}
	case pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil:
		return Arrival{Pending: fmt.Sprintf("pod %s to start%s", was.Pod, whyNotRunning(pod))}
	}
	return Arrival{}
}

func whyNotRunning(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Message != "" {
			return " (" + condition.Message + ")"
		}
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return fmt.Sprintf(" (%s: %s)", container.Name, waiting.Reason)
		}
	}
	return ""
}
