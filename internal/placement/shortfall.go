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

// FromClusterLimits is the part of a shortfall that the cluster's own limits cause.
func (s Shortfall) FromClusterLimits() Shortfall {
	s.ReplicationFactor, s.Racks, s.DiskSpace, s.Cordoned, s.HasObservers = nil, nil, nil, nil, nil
	return s
}

// Shortfall lists, by cause, the topics that have a replica with nowhere to go.
type Shortfall struct {
	ReplicationFactor, Racks, DiskSpace []string
	// Cordoned need the brokers in cordons, and Observed have observers.
	Cordoned, HasObservers []string
	cordons                []observed.Broker
	// The rest are held back by the limits of a cluster that places replicas itself.
	DiskLimit, ReplicaLimit, Disabled []string
	limits                            observed.Limits
}

// Any reports whether some replica has nowhere to go.
func (s Shortfall) Any() bool {
	return len(s.ReplicationFactor)+len(s.Racks)+len(s.DiskSpace)+len(s.Cordoned)+len(s.HasObservers)+len(s.DiskLimit)+len(s.ReplicaLimit)+len(s.Disabled) > 0
}

// Blockers words the shortfall of the broker in the given pod.
func (s Shortfall) Blockers(pod, fix string) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	add := func(reason upgrade.Reason, topics []string, cause, fix string) {
		if len(topics) > 0 {
			message := fmt.Sprintf("replicas of %s have nowhere to go: %s", wording.Enumerate(topics), cause)
			blockers = append(blockers, upgrade.Blocker{Reason: reason, Subject: pod, Message: message, Fix: fix})
		}
	}
	add(upgrade.ReasonReplicationFactor, s.ReplicationFactor, "their replication factor is more than the live brokers that would remain", fix)
	add(upgrade.ReasonRacks, s.Racks, "any move would leave them in fewer racks, or crowd them into one", fix)
	add(upgrade.ReasonDiskSpace, s.DiskSpace, "no broker that could take them reports enough free disk", fix)
	var ids, commands []string
	for _, broker := range s.cordons {
		ids, commands = append(ids, fmt.Sprint(broker.ID)), append(commands, "`"+broker.UncordonCommand+"`")
	}
	add(upgrade.ReasonCordoned, s.Cordoned, "any move would put or keep them on a broker whose log directories are cordoned: "+wording.Enumerate(ids),
		"Decant lifts no cordon but its own. If it may go, run "+wording.Enumerate(commands)+".")
	add(upgrade.ReasonLayout, s.HasObservers, "they have observers, which a reassignment of Decant's cannot name", "Use disk: keep or disk: rebuild.")
	add(upgrade.ReasonDiskSpace, s.DiskLimit, s.limits.Disk.Cause, strings.TrimSpace(s.limits.Disk.Fix+" "+fix))
	add(upgrade.ReasonReplicaLimit, s.ReplicaLimit, s.limits.Replicas.Cause, strings.TrimSpace(s.limits.Replicas.Fix+" "+fix))
	add(upgrade.ReasonDisabledPartition, s.Disabled, s.limits.Disabled.Cause, s.limits.Disabled.Fix)
	return blockers
}

func (s *Shortfall) add(cause refusal, topic string) {
	topics := map[refusal]*[]string{
		holdsOne: &s.ReplicationFactor, wrongRack: &s.Racks, tooFull: &s.DiskSpace, overReplicaLimit: &s.ReplicaLimit, overDiskLimit: &s.DiskLimit,
	}[cause]
	*topics = append(*topics, topic)
}

func (s *Shortfall) addCordoned(topic string, brokers ...observed.Broker) {
	s.Cordoned, s.cordons = append(s.Cordoned, topic), lists.AppendNew(s.cordons, brokers...)
}

// RebuildBlockers stop the loss of a broker's disk if its cluster, which places replicas itself, would not make them all anew.
// The broker may be down, so its replacement is taken to have a disk like another's if it reports none.
func RebuildBlockers(c observed.Cluster, member model.Member) []upgrade.Blocker {
	if !c.Rules().PlacesReplicas() {
		return nil
	}
	roomy := c.WithEmptyBrokers(member.ID, 1)
	blank := &roomy.Brokers[len(roomy.Brokers)-1]
	if i := slices.IndexFunc(c.Brokers, func(b observed.Broker) bool { return b.Disk != nil }); blank.Disk == nil && i >= 0 {
		blank.Disk = c.Brokers[i].Disk.Emptied()
	}
	_, shortfall := Evacuate(roomy, model.Route{Leaving: []int32{member.ID}, Targets: map[int32]int32{member.ID: blank.ID}}, 0)
	return shortfall.FromClusterLimits().Blockers(member.String(), "")
}
