package model

import "slices"

// This file exposes the ground truth, which is the model's actual state. Tests and auditors read it without the Admin
// API's lag and caches. If the brokers have formed several clusters, these methods describe the first.

// originalCluster returns the first cluster that was formed, or an empty cluster if there is none yet.
func (m *Model) originalCluster() *cluster {
	if len(m.clusters) == 0 {
		return newCluster(m, "")
	}
	return m.clusters[0]
}

// ClusterUUIDs returns the UUID of every cluster that has been formed, starting with the original. More than one means
// that a broker on an empty disk has formed a cluster of its own.
func (m *Model) ClusterUUIDs() []string {
	var uuids []string
	for _, c := range m.clusters {
		uuids = append(uuids, c.uuid)
	}
	return uuids
}

// HasController reports whether the cluster has a controller, which it does while a majority of its members is online.
func (m *Model) HasController() bool { return m.originalCluster().controllerID() != noBroker }

// Member is a broker that the cluster has not removed.
type Member struct {
	ID          int
	UUID        string
	Pod         string // where it last ran
	Rack        string
	Alive       bool
	InSync      bool // alive, and all of its voting replicas are in sync
	Draining    bool // being decommissioned
	Maintenance bool
}

// Members returns the current members in order of id, including dead ones.
func (m *Model) Members() []Member {
	c := m.originalCluster()
	var members []Member
	for _, m := range c.members {
		members = append(members, Member{
			ID: m.id, UUID: c.uuids[m.id], Pod: m.pod, Rack: m.rack,
			Alive: c.isOnline(m.id), InSync: c.isCaughtUp(m.id), Draining: m.decommissioning, Maintenance: m.maintenance,
		})
	}
	return members
}

// Healthy reports whether the cluster has formed and every member is in sync. Each member's cached health report must
// also list all the members, and show no problem.
func (m *Model) Healthy() bool {
	c := m.originalCluster()
	return len(c.members) > 0 && !slices.ContainsFunc(c.members, func(m member) bool {
		b := c.onlineBroker(m.id)
		return !c.isCaughtUp(m.id) || len(b.unhealthyReasons()) > 0 || len(b.cachedHealth().nodes) != len(c.members)
	})
}

// RaftGroup describes the replicas of one partition. Callers must not modify its slices.
type RaftGroup struct {
	// Partition is the full name, such as "kafka/orders/3".
	Partition string
	Topic     *Topic
	Index     int
	// Voters lists the brokers whose replicas vote in the partition's Raft group, which excludes a replica that is
	// still being copied. Target lists the brokers that will have the replicas once the move in flight has finished.
	Voters, Target []int
	// InSync lists the voters that are online and have every acknowledged record.
	InSync []int
	// Complete lists the voters and move targets whose disks have every acknowledged record, whether or not they are
	// online.
	Complete []int
	Leader   int
	// Written is true once a record has been acknowledged. Writable is true while the partition accepts writes.
	Written, Writable bool
}

// Moving reports whether a replica is being replaced.
func (g RaftGroup) Moving() bool { return !slices.Equal(g.Voters, g.Target) }

// RaftGroups returns the group of every partition.
func (m *Model) RaftGroups() []RaftGroup {
	c := m.originalCluster()
	groups := make([]RaftGroup, len(c.partitions))
	for i := range c.partitions {
		p, g := &c.partitions[i], &groups[i]
		*g = RaftGroup{
			Partition: p.name,
			Topic:     p.topic,
			Index:     p.index,
			Voters:    p.voters,
			Target:    p.replicas,
			Leader:    c.leader(p),
			Written:   c.groups[i].committed > 0,
		}
		g.Writable = c.groups[i].writable && g.Leader != noBroker
		g.InSync = c.reportGroup(p).inSync
		g.Complete = filter(p.voters, func(id int) bool { return c.disk(id).hasAllRecords(i) })
		if p.move != nil && c.disk(p.move.to).hasAllRecords(i) {
			g.Complete = append(slices.Clip(g.Complete), p.move.to)
		}
	}
	return groups
}

// ReplicasOn names the partitions that are assigned to a broker or moving off it.
func (m *Model) ReplicasOn(id int) []string {
	return partitionNames(m.originalCluster().partitionsOn(id))
}

// MovesInFlight names the partitions that are being moved.
func (m *Model) MovesInFlight() []string {
	return partitionNames(m.originalCluster().movingPartitions())
}

// PartitionsWithoutMajority names each partition that does not have a majority of its voting replicas online.
func (m *Model) PartitionsWithoutMajority() []string {
	c := m.originalCluster()
	return partitionNames(c.partitionsWhere(func(p *partition) bool { return !isMajority(p.voters, c.isOnline) }))
}

// BytesStored returns the size of all partitions, counting every replica.
func (m *Model) BytesStored() (bytes int64) {
	for _, p := range m.originalCluster().partitions {
		bytes += p.size() * int64(len(p.replicas))
	}
	return bytes
}

// BytesMoved returns the bytes copied so far, including by moves that were cancelled.
func (m *Model) BytesMoved() int64 { return m.originalCluster().balancer.bytesMoved }

// HasRoomToRebalance reports whether a broker would stay under the disk limit of a rebalance with any one more
// partition.
func (m *Model) HasRoomToRebalance(id int) bool {
	c := m.originalCluster()
	capacity, used := c.diskUsage(id)
	limit := capacity * c.config.number(maxDiskUsagePercent) / 100
	return !slices.ContainsFunc(c.partitions, func(p partition) bool { return used+p.localOnlyBytes() >= limit })
}

// IsRelievingDisk reports whether continuous balancing is moving a replica off a disk that is too full.
func (m *Model) IsRelievingDisk() bool {
	return slices.ContainsFunc(m.originalCluster().partitions, func(p partition) bool { return p.move != nil && p.move.relievesDisk })
}

// PropertyDefault returns the value that a cluster property has while it is not set.
func (m *Model) PropertyDefault(name string) any { return m.originalCluster().config.defaults[name] }

// PropertyOverride returns the value to which a cluster property has been set, or nil if the property has not been set.
func (m *Model) PropertyOverride(name string) any { return m.originalCluster().config.overrides[name] }
