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
	if replaced && !found.State.KeepsEmptyMembers && found.Err == nil {
		// A removed member is refused for ever, where a Kafka broker's emptied disk does no harm.
		// The id tells, and not the volume, which may have been wiped since.
		peers = append(slices.Clone(peers), Peer{Pod: was.Pod + " before it was decommissioned", ID: was.ID})
	}
	arrival := s.ArrivalOf(found, was.Pod, peers)
	if arrival.Pending == "" && arrival.Wrong == nil && !replaced && arrival.ID != was.ID {
		arrival.Wrong = []upgrade.Blocker{{
			Reason: upgrade.ReasonIdentity, Subject: was.String(),
			Message: fmt.Sprintf("it should have kept its disk and come back as broker %d, but it is broker %d", was.ID, arrival.ID),
			Fix:     "Find out what happened to its volume before any other broker is touched.",
		}}
	}
	return arrival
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
