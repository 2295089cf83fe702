package brokers

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Actor is who makes a change.
type Actor string

// The actors. Hook is a hook of Redpanda's chart, and Balancer is Redpanda itself.
const (
	Decant   Actor = "decant"
	Person   Actor = "person"
	Hook     Actor = "hook"
	Balancer Actor = "balancer"
)

// Verb is a kind of write.
type Verb string

// The verbs.
const (
	Decommission     Verb = "decommission"
	Recommission     Verb = "recommission"
	Reassign         Verb = "reassign"
	CancelMove       Verb = "cancel the move of"
	Unregister       Verb = "unregister"
	EnterMaintenance Verb = "enter maintenance"
	LeaveMaintenance Verb = "leave maintenance"
	Throttle         Verb = "throttle"
	ListThrottled    Verb = "list as throttled"
)

// Write is a change that the cluster has accepted, and is about to make.
type Write struct {
	Verb Verb
	// Broker is Nobody for a write to a partition, or to the whole cluster.
	Broker    int32
	Partition PartitionID
	From, To  []int32
	Rate      int64
	// Undoes is whose move, flag or decommission it ends, if anybody's.
	Undoes Actor
}

// Why a write fails.
var (
	ErrNoController = errors.New("the cluster has no controller")
	ErrNotFound     = errors.New("no such broker, topic or move")
	ErrRefused      = errors.New("the cluster refuses the change")
)

func (c *Cluster) write(by Actor, w Write, apply func()) {
	if by == Decant && c.BeforeWrite != nil {
		c.BeforeWrite(w)
	}
	apply()
	c.change()
	c.publish()
}

// subject finds the member that a write is about.
func (c *Cluster) subject(id int32) (*member, error) {
	if !c.HasMajority() {
		return nil, ErrNoController
	}
	if m := c.current(id); m != nil {
		return m, nil
	}
	return nil, ErrNotFound
}

func (c *Cluster) subjectPartition(id PartitionID) (*partition, error) {
	if !c.HasMajority() {
		return nil, ErrNoController
	}
	if i := slices.IndexFunc(c.partitions, func(p *partition) bool { return p.PartitionID == id }); i >= 0 {
		return c.partitions[i], nil
	}
	return nil, ErrNotFound
}

// Reassign moves a partition. It checks neither racks, room nor liveness. Kafka bases a move on one that is under way, and Redpanda refuses to.
func (c *Cluster) Reassign(by Actor, id PartitionID, target []int32) error {
	p, err := c.subjectPartition(id)
	if err != nil {
		return err
	}
	for i, broker := range target {
		if c.current(broker) == nil || slices.Contains(target[:i], broker) {
			return fmt.Errorf("%w: broker %d is no member, or is named twice", ErrRefused, broker)
		}
	}
	if len(target) == 0 || c.Kind == Redpanda && p.Moving() {
		return ErrRefused
	}
	if slices.Equal(target, p.Target()) {
		return nil
	}
	w := Write{Verb: Reassign, Broker: Nobody, Partition: id, From: p.Replicas, To: target}
	if p.Moving() {
		w.Undoes = p.movedBy
	}
	c.write(by, w, func() { c.retarget(by, p, target) })
	return nil
}

// CancelMove drops the replicas that a move is adding, unless they are the only ones in sync.
func (c *Cluster) CancelMove(by Actor, id PartitionID) error {
	p, err := c.subjectPartition(id)
	switch {
	case err != nil:
		return err
	case !p.Moving():
		return ErrNotFound
	case containsAll(p.Adding, p.InSync):
		return ErrRefused
	}
	w := Write{Verb: CancelMove, Broker: Nobody, Partition: id, From: p.Replicas, To: without(p.Replicas, p.Adding...), Undoes: p.movedBy}
	c.write(by, w, func() { c.endMove(p, p.Adding) })
	return nil
}

// limit is a throttle, and the one that a person last set in its place.
type limit struct{ rate, theirs int64 }

// Throttle limits what a Kafka broker copies, or what any Redpanda broker does whatever the id. Zero lifts the limit.
func (c *Cluster) Throttle(by Actor, id int32, rate int64) error {
	if !c.HasMajority() {
		return ErrNoController
	}
	l := &c.limit
	if c.Kind == Redpanda {
		id = Nobody
	} else if m := c.member(id); m != nil {
		l = &m.limit
	} else {
		return ErrNotFound
	}
	c.write(by, Write{Verb: Throttle, Broker: id, Rate: rate}, func() {
		if l.rate = rate; by == Person {
			l.theirs = rate
		}
	})
	return nil
}

// Topic describes a topic to create.
type Topic struct {
	Name                 string
	Partitions, Replicas int
	// MinInSync counts only on Kafka. The default is one less than Replicas, and at least 1.
	MinInSync int
	// Bytes is the size of each partition, which it has from its first write on. The default is 1 MiB.
	Bytes int64
}

// CreateTopic spreads a topic over the racks, on any member that is not draining: live ones first, and then the others.
func (c *Cluster) CreateTopic(topic Topic) error {
	if !c.HasMajority() {
		return ErrNoController
	}
	open := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.Removed || m.Draining })
	exists := slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Topic == topic.Name })
	if exists || topic.Replicas < 1 || topic.Replicas > len(open) || !slices.ContainsFunc(open, func(m *member) bool { return m.Alive }) {
		return ErrRefused
	}
	minimum := cmp.Or(topic.MinInSync, max(1, topic.Replicas-1))
	if c.Kind == Redpanda {
		minimum = topic.Replicas/2 + 1
	}
	c.topics++
	for index := range int32(topic.Partitions) {
		p := &partition{
			Partition: Partition{PartitionID: PartitionID{topic.Name, index}, TopicID: c.topics, MinInSync: minimum},
			serial:    c.logs, full: cmp.Or(topic.Bytes, 1<<20),
		}
		c.logs++
		c.place(p, open, topic.Replicas)
		c.partitions = append(c.partitions, p)
		if c.keepLogs(p); c.takesWrites(p) {
			c.produce(p, p.full)
		}
	}
	c.change()
	c.publish()
	return nil
}

func (c *Cluster) place(p *partition, open []*member, replicas int) {
	unfitness := func(m *member) int {
		if !m.Alive {
			return replicas + c.inRack(p, m.Rack, nil)
		}
		return c.inRack(p, m.Rack, nil)
	}
	for range replicas {
		var best *member
		for i := range open {
			if m := open[(p.serial+i)%len(open)]; !slices.Contains(p.Replicas, m.ID) && (best == nil || unfitness(m) < unfitness(best)) {
				best = m
			}
		}
		if p.Replicas = append(p.Replicas, best.ID); best.Alive {
			p.InSync = append(p.InSync, best.ID)
		}
	}
	p.Leader = c.firstInSync(p)
}

// DeleteTopic deletes a topic. If its data was lost before, that stays on record.
func (c *Cluster) DeleteTopic(name string) error {
	if _, err := c.subjectPartition(PartitionID{Topic: name}); err != nil {
		return err
	}
	c.lost = c.Lost()
	c.partitions = slices.DeleteFunc(c.partitions, func(p *partition) bool { return p.Topic == name })
	c.change()
	c.publish()
	return nil
}
