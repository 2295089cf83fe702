package brokers

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

func (c *KafkaCluster) write(by Actor, w Write, apply func()) {
	c.announce(by, w)
	apply()
	c.markChanged()
	c.publish()
}

// memberForWrite returns the member that a write refers to. It fails if the cluster has no controller.
func (c *KafkaCluster) memberForWrite(id int32) (*member, error) {
	if !c.HasMajority() {
		return nil, ErrNoController
	}
	if m := c.registeredMember(id); m != nil {
		return m, nil
	}
	return nil, ErrNotFound
}

func (c *KafkaCluster) partitionForWrite(id PartitionID) (*partition, error) {
	if !c.HasMajority() {
		return nil, ErrNoController
	}
	if i := slices.IndexFunc(c.partitions, func(p *partition) bool { return p.PartitionID == id }); i >= 0 {
		return c.partitions[i], nil
	}
	return nil, ErrNotFound
}

// Reassign implements System. If the partition is already moving, the replicas that the earlier move is adding or
// removing all count as current replicas.
func (c *KafkaCluster) Reassign(by Actor, id PartitionID, target []int32) error {
	p, err := c.partitionForWrite(id)
	if err != nil {
		return err
	}
	for i, broker := range target {
		if c.registeredMember(broker) == nil || slices.Contains(target[:i], broker) {
			return fmt.Errorf("%w: broker %d is no member, or is named twice", ErrRefused, broker)
		}
		if c.registeredMember(broker).cordoned { // even if the broker already has a replica of the partition
			return fmt.Errorf("%w: all log directories of broker %d are cordoned", ErrRefused, broker)
		}
	}
	if len(target) == 0 {
		return ErrRefused
	}
	if slices.Equal(target, p.Target()) {
		return nil
	}
	w := Write{Verb: Reassign, Broker: NoBroker, Partition: id, From: p.Replicas, To: target}
	if p.Moving() {
		w.Undoes = p.movedBy
	}
	c.write(by, w, func() { c.startMove(by, p, target) })
	return nil
}

// CancelMove cancels a move by dropping the replicas that the move is adding. It refuses if no other replica is in
// sync.
func (c *KafkaCluster) CancelMove(by Actor, id PartitionID) error {
	p, err := c.partitionForWrite(id)
	switch {
	case err != nil:
		return err
	case !p.Moving():
		return ErrNotFound
	case containsAll(p.Adding, p.InSync):
		return ErrRefused
	}
	w := Write{Verb: CancelMove, Broker: NoBroker, Partition: id, From: p.Replicas, To: without(p.Replicas, p.Adding...), Undoes: p.movedBy}
	c.write(by, w, func() { c.endMove(p, p.Adding) })
	return nil
}

// CreateTopic implements System.
func (c *KafkaCluster) CreateTopic(topic Topic) error {
	if !c.HasMajority() {
		return ErrNoController
	}
	eligible := c.uncordoned(slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.Removed }), topic)
	exists := slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Topic == topic.Name })
	if exists || topic.Replicas < 1 || topic.Replicas > len(eligible) || !slices.ContainsFunc(eligible, func(m *member) bool { return m.Alive }) {
		return ErrRefused
	}
	minimum := cmp.Or(topic.MinInSync, max(1, topic.Replicas-1))
	c.topicCount++
	for index := range int32(topic.Partitions) {
		p := &partition{
			Partition: Partition{PartitionID: PartitionID{topic.Name, index}, TopicID: c.topicCount, MinInSync: minimum},
			serial:    c.logCount, fullSize: cmp.Or(topic.Bytes, 1<<20),
		}
		c.addPartition(p, eligible, topic.Replicas)
	}
	c.markChanged()
	c.publish()
	return nil
}

// AddPartition adds a partition to a topic. Like Kafka, it takes the replica count from partition 0, which has both its
// old and its new replicas during a move.
func (c *KafkaCluster) AddPartition(topic string) (PartitionID, error) {
	first, err := c.partitionForWrite(PartitionID{Topic: topic})
	if err != nil {
		return PartitionID{}, err
	}
	eligible := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.Removed || m.cordoned })
	if len(first.Replicas) > len(eligible) || !slices.ContainsFunc(eligible, func(m *member) bool { return m.Alive }) {
		return PartitionID{}, ErrRefused
	}
	p := &partition{
		Partition: Partition{PartitionID: first.PartitionID, TopicID: first.TopicID, MinInSync: first.MinInSync}, serial: c.logCount, fullSize: first.fullSize,
	}
	for _, other := range c.partitions {
		if other.Topic == topic {
			p.Index++
		}
	}
	c.addPartition(p, eligible, len(first.Replicas))
	slices.SortStableFunc(c.partitions, func(a, b *partition) int { return cmp.Compare(a.TopicID, b.TopicID) })
	c.markChanged()
	c.publish()
	return p.PartitionID, nil
}

func (c *KafkaCluster) addPartition(p *partition, eligible []*member, replicas int) {
	c.logCount++
	c.placeReplicas(p, eligible, replicas)
	c.partitions = append(c.partitions, p)
	c.syncLogs(p)
	if c.acceptsWrites(p) {
		c.produce(p, p.fullSize)
	}
}

func (c *KafkaCluster) placeReplicas(p *partition, eligible []*member, replicas int) {
	penalty := func(m *member) int {
		if !m.Alive {
			return replicas + c.replicasInRack(p, m.Rack)
		}
		return c.replicasInRack(p, m.Rack)
	}
	for range replicas {
		var best *member
		for i := range eligible {
			if m := eligible[(p.serial+i)%len(eligible)]; !slices.Contains(p.Replicas, m.ID) && (best == nil || penalty(m) < penalty(best)) {
				best = m
			}
		}
		p.Replicas = append(p.Replicas, best.ID)
		if best.Alive {
			p.InSync = append(p.InSync, best.ID)
		}
	}
	p.Leader = c.firstInSync(p)
}

func (c *KafkaCluster) replicasInRack(p *partition, rack string) (replicas int) {
	for _, id := range p.Replicas {
		if c.member(id).Rack == rack {
			replicas++
		}
	}
	return replicas
}

// DeleteTopic deletes a topic. If the topic had lost data, Lost still reports that.
func (c *KafkaCluster) DeleteTopic(name string) error {
	if _, err := c.partitionForWrite(PartitionID{Topic: name}); err != nil {
		return err
	}
	c.lost, c.configs = c.Lost(), c.configs.with(topicResource(name), nil)
	c.partitions = slices.DeleteFunc(c.partitions, func(p *partition) bool { return p.Topic == name })
	c.markChanged()
	c.publish()
	return nil
}

// Unregister removes a broker's registration, even if the broker is running or still has replicas. It does not change
// any assignment.
func (c *KafkaCluster) Unregister(by Actor, id int32) error {
	m, err := c.memberForWrite(id)
	if err != nil {
		return err
	}
	c.write(by, Write{Verb: Unregister, Broker: id}, func() {
		c.fence(m)
		m.Removed = true
	})
	return nil
}

// electPreferred makes a partition's first replica its leader, if that replica is in sync.
func (c *KafkaCluster) electPreferred(id PartitionID) error {
	p, err := c.partitionForWrite(id)
	if err != nil {
		return err
	}
	if p.Leader == p.Replicas[0] {
		return kerr.ElectionNotNeeded
	}
	if c.firstInSync(p) != p.Replicas[0] {
		return ErrRefused
	}
	c.setLeader(p, p.Replicas[0])
	c.publish()
	return nil
}
