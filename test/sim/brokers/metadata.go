package brokers

import (
	"slices"
	"strconv"
	"time"
)

// Metadata is what the controller had recorded at one moment. It is shared, and must not be changed.
type Metadata struct {
	Version int
	Since   time.Time
	// Members are in order of id, and include those that Kafka has unregistered.
	Members    []Member
	Partitions []Partition
	// Throttles are the limits on copying that are set, by what they limit.
	Throttles map[string]string

	configs configs
}

// Member is a broker as the controller knows it.
type Member struct {
	ID        int32
	Pod, Rack string
	// Alive means unfenced on Kafka, which outlasts a crash by some seconds.
	Alive                            bool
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
	// TopicID tells a topic from an earlier one of the same name.
	TopicID int
	// Replicas are, during a move, the target followed by those that it is Removing.
	Replicas, Adding, Removing []int32
	InSync                     []int32
	Leader                     int32
	// MinInSync is how many replicas it needs to take writes.
	MinInSync int
}

// Moving reports whether a reassignment is under way.
func (p *Partition) Moving() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Target is the assignment once any move has ended.
func (p *Partition) Target() []int32 { return without(p.Replicas, p.Removing...) }

// laggingReplicas are the replicas that are out of sync, other than those that a move is adding.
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

// Alive reports whether a broker is a member that is believed to run.
func (m *Metadata) Alive(id int32) bool {
	member, _ := m.Member(id)
	return member.Alive
}

// without never changes ids, which published metadata may share.
func without(ids []int32, unwanted ...int32) []int32 {
	var kept []int32
	for _, id := range ids {
		if !slices.Contains(unwanted, id) {
			kept = append(kept, id)
		}
	}
	return kept
}
