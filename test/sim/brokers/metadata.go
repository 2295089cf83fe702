package brokers

import (
	"slices"
	"strconv"
	"time"
)

// Metadata is what the controller had recorded at one moment. It is shared, and must not be changed.
type Metadata struct {
	Version int
	// Since is when this version took effect.
	Since time.Time
	// Members is sorted by id, and includes the brokers that Kafka has unregistered.
	Members    []Member
	Partitions []Partition
	// Throttles maps each throttled broker or cluster to its replication limit. It also has Redpanda's node
	// availability timeout, if that is overridden.
	Throttles map[string]string

	configs configs
}

// Member is a broker as the controller knows it.
type Member struct {
	ID        int32
	Pod, Rack string
	// Alive is true while the controller believes that the broker is running. On Kafka that means unfenced, and a
	// broker stays unfenced for a few seconds after a crash.
	Alive bool
	// Draining is true while Redpanda is decommissioning the broker. Removed is true once Kafka has unregistered it.
	Draining, Removed, InMaintenance bool
}

// PartitionID names a partition.
type PartitionID struct {
	Topic string
	Index int32
}

func (id PartitionID) String() string { return id.Topic + "/" + strconv.Itoa(int(id.Index)) }

// Partition is a replicated log as the controller knows it.
type Partition struct {
	PartitionID
	// TopicID distinguishes a topic from an earlier one with the same name.
	TopicID int
	// During a move, Replicas has the target replicas followed by those in Removing.
	Replicas, Adding, Removing []int32
	InSync                     []int32
	Leader                     int32
	// MinInSync is the number of in-sync replicas that the partition needs to accept writes.
	MinInSync int
}

// Moving reports whether a reassignment is under way.
func (p *Partition) Moving() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Target returns the assignment that the partition will have after any move.
func (p *Partition) Target() []int32 { return without(p.Replicas, p.Removing...) }

// laggingReplicas returns the replicas that are out of sync, other than those that a move is adding.
func (p *Partition) laggingReplicas() []int32 {
	var ids []int32
	for _, id := range p.Replicas {
		if !slices.Contains(p.InSync, id) && !slices.Contains(p.Adding, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Member finds a broker that is or was a member.
func (m *Metadata) Member(id int32) (Member, bool) {
	for _, member := range m.Members {
		if member.ID == id {
			return member, true
		}
	}
	return Member{}, false
}

// Alive reports whether the controller believes that a broker is running.
func (m *Metadata) Alive(id int32) bool {
	member, _ := m.Member(id)
	return member.Alive
}

// without returns ids without the unwanted ones. It makes a new slice, because earlier versions of the metadata may
// share the old slice.
func without(ids []int32, unwanted ...int32) []int32 {
	var kept []int32
	for _, id := range ids {
		if !slices.Contains(unwanted, id) {
			kept = append(kept, id)
		}
	}
	return kept
}
