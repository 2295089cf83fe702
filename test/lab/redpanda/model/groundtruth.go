package model

import "slices"

// The ground truth has no lag and no cache. It describes the original cluster: the first that was founded.

// originalCluster returns an empty cluster until there is one.
func (m *Model) originalCluster() *cluster {
	if len(m.clusters) == 0 {
		return newCluster(m, "")
	}
	return m.clusters[0]
}

// ClusterUUIDs returns the UUID of every cluster ever founded, the original first.
// More than one means that a blank broker has started its own.
func (m *Model) ClusterUUIDs() []string {
	var uuids []string
	for _, c := range m.clusters {
		uuids = append(uuids, c.uuid)
	}
	return uuids
}

// HasController reports whether a majority of the members is online.
func (m *Model) HasController() bool { return m.originalCluster().controllerID() != noBroker }

// Member is a broker that the cluster has not removed.
type Member struct {
	ID          int
	UUID        string
	Pod         string // where it last ran
	Rack        string
	Alive       bool
	InSync      bool // alive, and caught up wherever it votes
	Draining    bool // being decommissioned
	Maintenance bool
}

// Members returns the current members by id, dead ones included.
func (m *Model) Members() []Member {
	c := m.originalCluster()
	var members []Member
	for _, m := range c.members {
		members = append(members, Member{
			ID: m.id, UUID: c.uuids[m.id], Pod: m.pod, Rack: m.rack,
			Alive: c.isOnline(m.id), InSync: c.isCaughtUp(m.id), Draining: m.draining, Maintenance: m.maintenance,
		})
	}
	return members
}

// Healthy reports whether the cluster has formed, every member is in sync, and
// every member's health report says the same and covers them all.
func (m *Model) Healthy() bool {
	c := m.originalCluster()
	return len(c.members) > 0 && !slices.ContainsFunc(c.members, func(m member) bool {
		b := c.onlineBroker(m.id)
		return !c.isCaughtUp(m.id) || len(b.unhealthyReasons()) > 0 || len(b.cachedHealth().nodes) != len(c.members)
	})
}

// RaftGroup is who holds a partition. Its slices must not be changed.
type RaftGroup struct {
	// Partition is its full name, such as "kafka/orders/3".
	Partition string
	Topic     *Topic
	Index     int
	// Voters leave out a replica that is being copied, and Target is the assignment once that move has ended.
	Voters, Target []int
	// InSync are the voters that run and have every acknowledged record.
	InSync []int
	// Complete are the voters and targets whose disks have every acknowledged record, whether or not they run.
	Complete []int
	Leader   int
	// Written is true once a record has been acknowledged, and Writable while one would be.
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
		*g = RaftGroup{Partition: p.name, Topic: p.topic, Index: p.index, Voters: p.voters, Target: p.replicas, Leader: c.leader(p), Written: c.groups[i].committed > 0}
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

// PartitionsWithoutMajority names the partitions of which at most half the voters are on live brokers.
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

// BytesMoved returns the bytes copied so far, by cancelled moves too.
func (m *Model) BytesMoved() int64 { return m.originalCluster().balancer.bytesMoved }

// PropertyOverride returns the value to which a cluster property has been set, or nil.
func (m *Model) PropertyOverride(name string) any { return m.originalCluster().config.overrides[name] }
