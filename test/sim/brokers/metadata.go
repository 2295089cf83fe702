package brokers

import (
	"slices"
	"strconv"
	"time"
)

// longestLag bounds how far back a broker's copy of the metadata can be.
const longestLag = 10 * time.Minute

// Metadata is what the controller had recorded at one moment. It is shared, and must not be changed.
type Metadata struct {
	Version int
	Since   time.Time
	// Members are in order of id, and include those that were removed or unregistered.
	Members    []Member
	Partitions []Partition
	// Rate is Redpanda's throttle, or zero.
	Rate int64
}

// Member is a broker as the controller knows it.
type Member struct {
	ID                int32
	Pod, Rack, DiskID string
	// Alive is the controller's belief, which outlasts a crash by some seconds. On Kafka it means unfenced.
	Alive                            bool
	Draining, Removed, InMaintenance bool
	// Rate is a Kafka broker's throttle, or zero.
	Rate int64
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

// Lagging are the replicas that are out of sync, other than those that a move is adding.
func (p *Partition) Lagging() []int32 {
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

// Metadata is the controller's own, which never lags.
func (c *Cluster) Metadata() *Metadata { return c.latest() }

func (c *Cluster) latest() *Metadata { return c.history[len(c.history)-1] }

func (c *Cluster) publish() {
	if !c.dirty {
		return
	}
	c.dirty = false
	next := &Metadata{Since: time.Now(), Members: make([]Member, len(c.members)), Partitions: make([]Partition, len(c.partitions)), Rate: c.limit.rate}
	if len(c.history) > 0 {
		next.Version = c.latest().Version + 1
	}
	for i, m := range c.members {
		next.Members[i] = m.Member
		next.Members[i].Rate = m.limit.rate
	}
	for i, p := range c.partitions {
		next.Partitions[i] = p.Partition
	}
	c.history = append(c.history, next)
	for len(c.history) > 1 && next.Since.Sub(c.history[1].Since) > longestLag {
		c.history = c.history[1:]
	}
}

// Metadata is the broker's own copy, as of lag ago. It never goes back on what the broker has shown before.
func (p *Process) Metadata(lag time.Duration) *Metadata {
	if p.lastWord != nil {
		return p.lastWord
	}
	history, then := p.cluster.history, time.Now().Add(-lag)
	i := len(history) - 1
	for i > 0 && history[i].Version > p.seen && history[i].Since.After(then) {
		i--
	}
	p.seen = history[i].Version
	return history[i]
}
