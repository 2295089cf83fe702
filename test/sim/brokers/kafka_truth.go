package brokers

import (
	"fmt"
	"slices"

	"github.com/decant/decant/test/sim/wire"
)

// DiskContents describes what a Kafka cluster has on one disk.
type DiskContents struct {
	// Broker is the broker that last registered with this disk. It is NoBroker if there is none, or if that broker has
	// since registered with another disk.
	Broker int32
	// Registered is true until Broker is unregistered. Alive is true while the controller believes that Broker is
	// running.
	Registered, Alive bool
	Voter             bool
	// Assigned are the broker's partitions, including those that a move is adding or removing.
	Assigned []PartitionID
	// Complete and Partial are the partitions that have a log on the disk, whether or not they are still assigned to
	// the broker. A partial log lacks acknowledged data.
	Complete, Partial []PartitionID
}

// Owner implements GroundTruth.
func (c *KafkaCluster) Owner(disk *wire.Disk) (broker int32, isVoter bool) {
	s := c.storeOn(disk)
	broker = NoBroker
	if s != nil && s.member != nil && s.member.store == s {
		broker = s.member.ID
	}
	return broker, s != nil && slices.ContainsFunc(c.voters, func(v *voter) bool { return v.process != nil && v.process.store == s })
}

// ContentsOf describes what the cluster has on a disk.
func (c *KafkaCluster) ContentsOf(disk *wire.Disk) DiskContents {
	contents, s := DiskContents{Broker: NoBroker}, c.storeOn(disk)
	if s == nil {
		return contents
	}
	contents.Broker, contents.Voter = c.Owner(disk)
	if contents.Broker != NoBroker {
		contents.Registered, contents.Alive = !s.member.Removed, s.member.Alive
	}
	for _, p := range c.partitions {
		if slices.Contains(p.Replicas, contents.Broker) {
			contents.Assigned = append(contents.Assigned, p.PartitionID)
		}
		if s.complete(p) {
			contents.Complete = append(contents.Complete, p.PartitionID)
		} else if s.log(p).exists {
			contents.Partial = append(contents.Partial, p.PartitionID)
		}
	}
	return contents
}

// IfLost implements GroundTruth.
func (c *KafkaCluster) IfLost(disks ...*wire.Disk) Loss {
	var loss Loss
	isLost := func(s *store) bool { return s.intact() && slices.Contains(disks, s.disk) }
	for _, p := range c.partitions {
		if p.size > 0 && slices.ContainsFunc(p.Replicas, func(id int32) bool { return isLost(c.member(id).store) }) {
			loss.add(p.PartitionID, c.completeCopies(p, nil) > 0, c.completeCopies(p, disks), p.MinInSync)
		}
	}
	if slices.ContainsFunc(c.voters, func(v *voter) bool { return v.process != nil && isLost(v.process.store) }) {
		loss.add(MetadataLog, c.metadataCopies(nil) > 0, c.metadataCopies(disks), voterCount/2+1)
	}
	return loss
}

func (c *KafkaCluster) completeCopies(p *partition, except []*wire.Disk) (copies int) {
	for _, id := range p.Replicas {
		if s := c.member(id).store; s.complete(p) && !slices.Contains(except, s.disk) {
			copies++
		}
	}
	return copies
}

func (c *KafkaCluster) metadataCopies(except []*wire.Disk) (copies int) {
	for _, v := range c.voters {
		if p := v.process; p != nil && p.store.intact() && p.store.hasMetadata && !slices.Contains(except, p.store.disk) {
			copies++
		}
	}
	return copies
}

// IfStopped implements GroundTruth.
func (c *KafkaCluster) IfStopped(pods ...string) Outage {
	stops := func(p *Process) bool { return p.up() && slices.Contains(pods, p.pod) }
	outage := Outage{LosesMajority: c.HasMajority() && !c.hasMajorityWithout(stops)}
	for _, p := range c.partitions {
		losesReplica, running, remainingInISR := false, 0, 0
		for _, id := range p.InSync {
			switch m := c.member(id); {
			case stops(m.process):
				losesReplica = true
			case m.up():
				running, remainingInISR = running+1, remainingInISR+1
			default:
				remainingInISR++
			}
		}
		if losesReplica && running < p.MinInSync {
			outage.BelowMinimum = append(outage.BelowMinimum, p.PartitionID)
		}
		if losesReplica && remainingInISR < p.MinInSync {
			outage.KnownToController = append(outage.KnownToController, p.PartitionID)
		}
	}
	return outage
}

// Unavailable lists the partitions that accept no writes now.
func (c *KafkaCluster) Unavailable() []PartitionID {
	var ids []PartitionID
	for _, p := range c.partitions {
		if !c.acceptsWrites(p) {
			ids = append(ids, p.PartitionID)
		}
	}
	return ids
}

func (c *KafkaCluster) recordLoss(id PartitionID) {
	if !slices.Contains(c.lost, id) {
		c.lost = append(c.lost, id)
	}
}

// Lost implements GroundTruth.
func (c *KafkaCluster) Lost() []PartitionID {
	lost := slices.Clone(c.lost)
	for _, p := range c.partitions {
		if p.size > 0 && c.completeCopies(p, nil) == 0 && !slices.Contains(lost, p.PartitionID) {
			lost = append(lost, p.PartitionID)
		}
	}
	if c.metadataEverStored && c.metadataCopies(nil) == 0 && !slices.Contains(lost, MetadataLog) {
		lost = append(lost, MetadataLog)
	}
	return lost
}

// Down implements GroundTruth.
func (c *KafkaCluster) Down() []int32 {
	var ids []int32
	for _, m := range c.members {
		if !m.Removed && !m.up() {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Healthy implements GroundTruth.
func (c *KafkaCluster) Healthy() bool {
	return len(c.members) > 0 &&
		!slices.ContainsFunc(c.members, func(m *member) bool { return !m.Removed && (!m.Alive || !m.up()) }) &&
		!slices.ContainsFunc(c.voters, func(v *voter) bool { return !v.caughtUp() }) &&
		!slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Leader == NoBroker || len(p.laggingReplicas()) > 0 })
}

// ActiveChanges implements GroundTruth.
func (c *KafkaCluster) ActiveChanges() []ActiveChange {
	changes := c.cordonChanges()
	for _, m := range c.members {
		subject := fmt.Sprint("broker ", m.ID)
		if m.sending.rate != m.personRate || m.receiving.rate != m.personRate {
			changes = append(changes, ActiveChange{Throttle, subject, Decant})
		} else if m.personRate > 0 {
			changes = append(changes, ActiveChange{Throttle, subject, Person})
		}
	}
	for _, p := range c.partitions {
		if p.Index == 0 && len(c.configs[topicResource(p.Topic)]) > 0 {
			changes = append(changes, ActiveChange{SetThrottledReplicas, p.Topic, Decant})
		}
		if p.Moving() {
			changes = append(changes, ActiveChange{Reassign, p.String(), p.movedBy})
		}
		if p.ownersOrder != nil && !slices.Equal(p.ownersOrder, p.Replicas) {
			changes = append(changes, ActiveChange{Reassign, "the order of " + p.String(), Decant})
		}
	}
	return changes
}

// BytesCopied returns the number of bytes that brokers have copied from one another, for any reason.
func (c *KafkaCluster) BytesCopied() int64 { return c.bytesCopied }

// BytesMoved implements GroundTruth.
func (c *KafkaCluster) BytesMoved() int64 { return c.bytesMoved }

// BytesStored implements GroundTruth.
func (c *KafkaCluster) BytesStored() (bytes int64) {
	for _, p := range c.partitions {
		bytes += p.size * int64(len(p.Replicas)-len(p.Removing))
	}
	return bytes
}
