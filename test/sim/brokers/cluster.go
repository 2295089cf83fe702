// Package brokers is the truth about simulated Kafka and Redpanda clusters: who is a member,
// what each disk holds, and what a client would be told. It shares no code with the product.
//
// A Cluster is plain data, as package wire demands. Producers are taken to write to every
// partition all the time, so a copy that misses a moment is no longer complete.
package brokers

import (
	"cmp"
	"slices"
	"time"
)

// Kind is the system that a cluster behaves like.
type Kind string

// The kinds, by the names that Decant knows them by.
const (
	Kafka    Kind = "kafka"
	Redpanda Kind = "redpanda"
)

// The labels by which a pod is known as a cluster's. ControllerLabel marks a pod that is a voter and no broker.
const (
	KindLabel       = "sim.test/kind"
	ClusterLabel    = "sim.test/cluster"
	ControllerLabel = "sim.test/controller"
)

// DataDir is where a pod must mount its disk.
const DataDir = "/var/lib/data"

// Voting says where the three voters of a Kafka cluster run.
type Voting int

const (
	// Outside is a quorum beyond Kubernetes, which never fails.
	Outside Voting = iota
	// Separate voters are the pods with ControllerLabels and the ordinals 0 to 2.
	Separate
	// Combined voters are the brokers with the ordinals 0 to 2.
	Combined
)

// Options describe a cluster. Only the first three are required.
type Options struct {
	Kind            Kind
	Namespace, Name string
	// Racks makes each broker's zone its rack.
	Racks bool
	// CopyRate is the bytes per second that a broker can take in. The default is 100 MiB.
	CopyRate int64
	// FirstID is the id of the Kafka broker with ordinal 0, or of the first to join Redpanda.
	FirstID int32
	Voting  Voting
	// OldChart gives Redpanda the hooks that leave a ghost in maintenance, and that wait in vain on a removed broker.
	OldChart bool
}

// Nobody is the id of no broker.
const Nobody int32 = -1

// writeRate is the bytes per second by which an absent copy falls behind.
const writeRate = 64 << 10

// Cluster is one broker cluster.
type Cluster struct {
	Options
	// BeforeWrite, if set, is called just before a write of Decant's takes effect. It may ask, but not change, anything.
	BeforeWrite func(Write)

	// members are in order of id, and stay when they are removed.
	members    []*member
	partitions []*partition
	processes  []*Process
	voters     []*voter
	ailments   map[string]*ailment
	// limit is Redpanda's one throttle.
	limit limit

	// history is the metadata as it has been, oldest first. It lacks the latest change while dirty.
	history []*Metadata
	dirty   bool
	// calm is true while time alone changes nothing.
	calm               bool
	stepped, balanced  time.Time
	topics, logs       int
	disks, turn        int
	copied, moved      int64
	lost               []PartitionID
	leadingVoter       *voter
	metadataEverStored bool
}

type member struct {
	Member
	// process and store are those with which it last joined.
	process *Process
	store   *store
	limit   limit
	// flaggedBy and drainedBy say who put it in maintenance, and who decommissioned it.
	flaggedBy, drainedBy Actor
	// newcomer is true until Redpanda has rebalanced onto it.
	newcomer bool
	// budget is what it may still copy in this step, and throttledBudget how much of that for throttled replicas.
	budget, throttledBudget int64
}

func (m *member) up() bool { return !m.Removed && m.process.up() }

// New returns a cluster that has no member until its pods start.
func New(options Options) *Cluster {
	options.CopyRate = cmp.Or(options.CopyRate, 100<<20)
	c := &Cluster{Options: options, ailments: map[string]*ailment{}, stepped: time.Now(), balanced: time.Now(), dirty: true}
	c.seatVoters()
	c.publish()
	return c
}

// ID is the cluster's own id.
func (c *Cluster) ID() string { return string(c.Kind) + "-" + c.Namespace + "-" + c.Name }

// Labels are those that its broker pods must have.
func (c *Cluster) Labels() map[string]string {
	return map[string]string{KindLabel: string(c.Kind), ClusterLabel: c.Name}
}

// ControllerLabels are those that the pods of Separate voters must have.
func (c *Cluster) ControllerLabels() map[string]string {
	return map[string]string{ControllerLabel: c.Name}
}

// Step lets the time pass that has passed since the last one. A chain of events takes a step for each link.
func (c *Cluster) Step() {
	now := time.Now()
	elapsed := now.Sub(c.stepped)
	c.stepped = now
	for i := len(c.processes) - 1; i >= 0; i-- {
		if p := c.processes[i]; !p.store.intact() {
			p.Kill()
		}
	}
	if c.calm {
		return
	}
	c.stepVoters(now)
	if c.Kind == Kafka {
		c.stepKafkaMembers(now)
	} else {
		c.stepRedpandaMembers(now)
	}
	c.replicate(elapsed)
	if c.Kind == Kafka {
		c.stepKafkaPartitions(now)
	} else {
		c.stepRedpandaPartitions(now)
	}
	c.calm = !c.dirty && c.atRest()
	c.publish()
}

func (c *Cluster) atRest() bool {
	return c.Healthy() &&
		!slices.ContainsFunc(c.processes, func(p *Process) bool { return !p.up() || !p.started || p.hooking || p.lags || p.stopping() }) &&
		!slices.ContainsFunc(c.members, func(m *member) bool { return !m.Removed && (m.Draining || m.InMaintenance || m.newcomer) }) &&
		!slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Moving() || p.Leader != p.Replicas[0] || p.size == 0 })
}

// change notes that the metadata is no longer as published.
func (c *Cluster) change() { c.dirty, c.calm = true, false }

// member returns nil for an id that never joined.
func (c *Cluster) member(id int32) *member {
	for _, m := range c.members {
		if m.ID == id {
			return m
		}
	}
	return nil
}

// current returns nil for an id that is no member now.
func (c *Cluster) current(id int32) *member {
	if m := c.member(id); m != nil && !m.Removed {
		return m
	}
	return nil
}

// admit makes a process the one that speaks for an id.
func (c *Cluster) admit(p *Process, id int32) *member {
	m := c.member(id)
	if m == nil {
		m = &member{Member: Member{ID: id}}
		c.members = append(c.members, m)
		slices.SortFunc(c.members, func(a, b *member) int { return cmp.Compare(a.ID, b.ID) })
	}
	m.Pod, m.Rack, m.DiskID, m.Alive, m.Removed = p.pod, p.rack, p.store.id, true, false
	m.process, m.store = p, p.store
	p.member, p.store.member, p.started = m, m, true
	c.change()
	p.seen = c.latest().Version + 1
	return m
}

// HasMajority reports whether the metadata quorum can commit a change.
func (c *Cluster) HasMajority() bool { return c.majorityWithout(func(*Process) bool { return false }) }

func (c *Cluster) majorityWithout(stopped func(*Process) bool) bool {
	seats, present := len(c.voters), 0
	for _, v := range c.voters {
		if v.caughtUp() && !stopped(v.process) {
			present++
		}
	}
	for _, m := range c.members {
		if c.Kind == Redpanda && !m.Removed {
			seats++
			if m.up() && !stopped(m.process) {
				present++
			}
		}
	}
	return seats == 0 || present > seats/2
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
