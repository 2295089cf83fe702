package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// UnmovableTopics lists, by cause, the topics that have a replica with nowhere to go.
type UnmovableTopics struct {
	TooFewBrokers, NoSuitableRack, NoFreeDisk []string
	// Cordoned lists the topics whose new assignment would include one of cordonedBrokers. Kafka 4.4 rejects such an
	// assignment, even if that broker already has the replica. HasObservers lists the topics with observer replicas.
	Cordoned, HasObservers []string
	cordonedBrokers        []observed.Broker
	// The remaining causes are the cluster's own limits. They apply only if the cluster chooses where replicas go, as
	// Redpanda does.
	OverDiskLimit, OverReplicaLimit, HasDisabledPartition []string
	limits                                                observed.LimitTexts
}

// Any reports whether some replica has nowhere to go.
func (u UnmovableTopics) Any() bool {
	return len(u.TooFewBrokers)+len(u.NoSuitableRack)+len(u.NoFreeDisk)+len(u.Cordoned)+len(u.HasObservers)+
		len(u.OverDiskLimit)+len(u.OverReplicaLimit)+len(u.HasDisabledPartition) > 0
}

// FromClusterLimits returns only the topics that cannot move because of the cluster's own limits.
func (u UnmovableTopics) FromClusterLimits() UnmovableTopics {
	u.TooFewBrokers, u.NoSuitableRack, u.NoFreeDisk, u.Cordoned, u.HasObservers = nil, nil, nil, nil, nil
	return u
}

// Blockers returns one blocker for each cause. subject names the broker that is to be emptied, and fix says how to make
// more room.
func (u UnmovableTopics) Blockers(subject, fix string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, topics []string, cause, fix string) {
		if len(topics) > 0 {
			message := fmt.Sprintf("replicas of %s have nowhere to go: %s", wording.Enumerate(topics), cause)
			blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: subject, Message: message, Fix: fix})
		}
	}
	add(upgrade.ReasonReplicationFactor, u.TooFewBrokers, "their replication factor exceeds the number of live brokers that would remain", fix)
	add(upgrade.ReasonRacks, u.NoSuitableRack, "any move would leave them in fewer racks, or put more of them in one rack", fix)
	add(upgrade.ReasonDiskSpace, u.NoFreeDisk, "no broker that could take them reports enough free disk", fix)
	ids := lists.Map(u.cordonedBrokers, func(b observed.Broker) string { return fmt.Sprint(b.ID) })
	commands := lists.Map(u.cordonedBrokers, func(b observed.Broker) string { return "`" + b.UncordonCommand + "`" })
	add(upgrade.ReasonCordoned, u.Cordoned, "any move would put or keep them on a broker whose log directories are cordoned: "+wording.Enumerate(ids),
		"Decant does not remove a cordon that somebody else set. If the cordon is no longer needed, run "+wording.Enumerate(commands)+".")
	add(upgrade.ReasonLayout, u.HasObservers, "they have observers, which Decant cannot reassign", "Use disk: keep or disk: rebuild.")
	add(upgrade.ReasonDiskSpace, u.OverDiskLimit, u.limits.Disk.Cause, strings.TrimSpace(u.limits.Disk.Fix+" "+fix))
	add(upgrade.ReasonReplicaLimit, u.OverReplicaLimit, u.limits.Replicas.Cause, strings.TrimSpace(u.limits.Replicas.Fix+" "+fix))
	add(upgrade.ReasonDisabledPartition, u.HasDisabledPartition, u.limits.Disabled.Cause, u.limits.Disabled.Fix)
	return blockers
}

// add lists a topic under a cause. If the cause is brokerCordoned, it also records the brokers as cordoned. If
// every broker that could take a replica already has one, there are too few brokers.
func (u *UnmovableTopics) add(cause unfitReason, topic string, brokers ...observed.Broker) {
	topics := map[unfitReason]*[]string{
		alreadyHasReplica: &u.TooFewBrokers, wrongRack: &u.NoSuitableRack, tooFull: &u.NoFreeDisk,
		overReplicaLimit: &u.OverReplicaLimit, overDiskLimit: &u.OverDiskLimit, brokerCordoned: &u.Cordoned,
	}[cause]
	*topics = append(*topics, topic)
	if cause == brokerCordoned {
		u.cordonedBrokers = lists.AppendNew(u.cordonedBrokers, brokers...)
	}
}

// RebuildBlockers returns blockers if the cluster's own limits would keep it from re-replicating all of a broker's data
// after that broker's disk is deleted. Only a cluster that chooses where replicas go has such limits. If the broker is
// down and reports no disk, its replacement is assumed to have a disk like another broker's.
func RebuildBlockers(cluster observed.Cluster, member model.Member) []upgrade.Blocker {
	if !cluster.Rules().PlacesReplicas() {
		return nil
	}
	expanded := cluster.WithEmptyBrokers(member.ID, 1)
	empty := &expanded.Brokers[len(expanded.Brokers)-1]
	if i := slices.IndexFunc(cluster.Brokers, func(b observed.Broker) bool { return b.Disk != nil }); empty.Disk == nil && i >= 0 {
		empty.Disk = cluster.Brokers[i].Disk.Emptied()
	}
	_, unmovable := PlanEvacuation(expanded, model.Evacuation{Leaving: []int32{member.ID}, Targets: map[int32]int32{member.ID: empty.ID}}, 0)
	return unmovable.FromClusterLimits().Blockers(member.String(), "")
}
