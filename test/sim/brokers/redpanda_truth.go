package brokers

import (
	"fmt"
	"slices"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/sim/wire"
)

// ID implements GroundTruth. It is empty until the brokers have formed a cluster.
func (c *RedpandaCluster) ID() string {
	if clusters := c.model.ClusterUUIDs(); len(clusters) > 0 {
		return clusters[0]
	}
	return ""
}

func ids(brokers []int) []int32 {
	converted := make([]int32, len(brokers))
	for i, id := range brokers {
		converted[i] = int32(id)
	}
	return converted
}

func idOf(g model.RaftGroup) PartitionID { return PartitionID{g.Topic.Name, int32(g.Index)} }

func majorityOf(g model.RaftGroup) int { return len(g.Voters)/2 + 1 }

// BalancerMode is the key of Metadata.Throttles that has the mode of Redpanda's balancer, unless that is the default.
const BalancerMode = "the balancer's mode"

// IsBalancerHeldOff reports whether the balancer's mode is "off" although no person has set that.
func (c *RedpandaCluster) IsBalancerHeldOff() bool {
	return c.model.PropertyOverride(model.BalancingMode) == "off" && c.personMode != "off"
}

// IsRelievingDisk reports whether continuous balancing is moving a replica off a disk that is too full.
func (c *RedpandaCluster) IsRelievingDisk() bool { return c.model.IsRelievingDisk() }

// Load returns how many replicas a broker has, and whether its disk has room for a rebalance to add any partition.
func (c *RedpandaCluster) Load(id int32) (replicas int, hasRoom bool) {
	return len(c.model.ReplicasOn(int(id))), c.model.HasRoomToRebalance(int(id))
}

// Metadata implements GroundTruth. A replica that is being added has no vote, and is not listed as in sync.
func (c *RedpandaCluster) Metadata() *Metadata {
	metadata := &Metadata{Throttles: map[string]string{}}
	if rate := c.model.PropertyOverride(model.RecoveryRate); rate != nil {
		metadata.Throttles["the cluster"] = fmt.Sprint(rate)
	}
	if timeout := c.model.PropertyOverride(model.AvailabilityTimeout); timeout != nil {
		metadata.Throttles["recovery from a broker's absence"] = fmt.Sprint(timeout)
	}
	// The Admin API does not show that a person has set a property to its default, so Decant cannot restore that.
	if mode := c.model.PropertyOverride(model.BalancingMode); mode != nil && (mode != c.personMode || mode != c.model.PropertyDefault(model.BalancingMode)) {
		metadata.Throttles[BalancerMode] = fmt.Sprint(mode)
	}
	for _, m := range c.model.Members() {
		metadata.Members = append(metadata.Members, Member{
			ID: int32(m.ID), Pod: m.Pod, Rack: m.Rack, Alive: m.Alive, Draining: m.Draining, InMaintenance: m.Maintenance,
		})
	}
	for _, g := range c.model.RaftGroups() {
		p := Partition{PartitionID: idOf(g), Replicas: ids(g.Target), InSync: ids(g.InSync), Leader: int32(g.Leader), MinInSync: majorityOf(g)}
		if voters := ids(g.Voters); g.Moving() {
			p.Adding, p.Removing = without(p.Replicas, voters...), without(voters, p.Replicas...)
			p.Replicas = append(p.Replicas, p.Removing...)
		}
		metadata.Partitions = append(metadata.Partitions, p)
	}
	return metadata
}

// Voters implements GroundTruth.
func (c *RedpandaCluster) Voters() []Voter { return nil }

// HasMajority implements GroundTruth.
func (c *RedpandaCluster) HasMajority() bool { return c.model.HasController() }

// Healthy implements GroundTruth. The brokers' cached health reports must also show a healthy cluster.
func (c *RedpandaCluster) Healthy() bool { return c.model.Healthy() }

// BytesMoved implements GroundTruth.
func (c *RedpandaCluster) BytesMoved() int64 { return c.model.BytesMoved() }

// BytesStored implements GroundTruth.
func (c *RedpandaCluster) BytesStored() int64 { return c.model.BytesStored() }

// Down implements GroundTruth.
func (c *RedpandaCluster) Down() (down []int32) {
	for _, m := range c.model.Members() {
		if !m.Alive {
			down = append(down, int32(m.ID))
		}
	}
	return down
}

// Owner implements GroundTruth.
func (c *RedpandaCluster) Owner(disk *wire.Disk) (broker int32, voter bool) {
	if v, _ := disk.Data.(*volume); v != nil && v.disk.Identity != nil && v.disk.Identity.ClusterUUID == c.ID() {
		return int32(v.disk.Identity.ID), false
	}
	return NoBroker, false
}

// IfLost implements GroundTruth.
func (c *RedpandaCluster) IfLost(disks ...*wire.Disk) (loss Loss) {
	var lostBrokers []int32
	for _, disk := range disks {
		owner, _ := c.Owner(disk)
		lostBrokers = append(lostBrokers, owner)
	}
	for _, g := range c.model.RaftGroups() {
		if replicas := ids(slices.Concat(g.Voters, g.Target)); g.Written && len(without(replicas, lostBrokers...)) < len(replicas) {
			loss.add(idOf(g), len(g.Complete) > 0, len(without(ids(g.Complete), lostBrokers...)), majorityOf(g))
		}
	}
	return loss
}

// IfStopped implements GroundTruth.
func (c *RedpandaCluster) IfStopped(pods ...string) (outage Outage) {
	members := c.model.Members()
	var stopped []int32
	stillAlive := 0
	for _, m := range members {
		if m.Alive && slices.Contains(pods, m.Pod) {
			stopped = append(stopped, int32(m.ID))
		} else if m.Alive {
			stillAlive++
		}
	}
	outage.LosesMajority = c.HasMajority() && stillAlive <= len(members)/2
	for _, g := range c.model.RaftGroups() {
		if running := len(without(ids(g.InSync), stopped...)); running < len(g.InSync) && running < majorityOf(g) {
			outage.BelowMinimum = append(outage.BelowMinimum, idOf(g))
		}
	}
	outage.KnownToController = outage.BelowMinimum
	return outage
}

// Lost implements GroundTruth.
func (c *RedpandaCluster) Lost() (lost []PartitionID) {
	for _, g := range c.model.RaftGroups() {
		if g.Written && len(g.Complete) == 0 {
			lost = append(lost, idOf(g))
		}
	}
	return lost
}

// ActiveChanges implements GroundTruth. Decant never reassigns replicas on Redpanda, so every move is attributed to the
// balancer.
func (c *RedpandaCluster) ActiveChanges() (changes []ActiveChange) {
	if rate := c.model.PropertyOverride(model.RecoveryRate); rate != c.personRate {
		changes = append(changes, ActiveChange{Throttle, "cluster", Decant})
	} else if rate != nil {
		changes = append(changes, ActiveChange{Throttle, "cluster", Person})
	}
	for _, m := range c.model.Members() {
		subject := fmt.Sprint("broker ", m.ID)
		if m.Maintenance {
			changes = append(changes, ActiveChange{EnterMaintenance, subject, c.actorOf[model.Command{Verb: model.EnterMaintenance, Broker: m.ID}]})
		}
		if m.Draining {
			changes = append(changes, ActiveChange{Decommission, subject, c.actorOf[model.Command{Verb: model.Decommission, Broker: m.ID}]})
		}
	}
	for _, g := range c.model.RaftGroups() {
		if g.Moving() {
			changes = append(changes, ActiveChange{Reassign, idOf(g).String(), Balancer})
		}
	}
	return changes
}
