package redpanda

import "slices"

// The ground truth has no lag and no cache, and no interceptor can bend it.
// It describes the original cluster: the first that was founded.

// original returns an empty cluster until there is one.
func (s *Simulator) original() *cluster {
	if len(s.clusters) == 0 {
		return newCluster(s)
	}
	return s.clusters[0]
}

// Clusters returns the UUID of every cluster ever founded, the original first.
// More than one means that a blank broker has started its own.
func (s *Simulator) Clusters() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var uuids []string
	for _, c := range s.clusters {
		uuids = append(uuids, c.uuid)
	}
	return uuids
}

// Member is a broker that the cluster has not removed.
type Member struct {
	ID          int
	UUID        string
	Pod         string // where it last ran
	Rack        string
	Alive       bool
	InSync      bool // alive, and caught up since its last start
	Draining    bool // being decommissioned
	Maintenance bool
}

// Members returns the current members by id, dead ones included.
func (s *Simulator) Members() []Member {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.original()
	var members []Member
	for _, id := range c.memberIDs() {
		m := c.members[id]
		members = append(members, Member{
			ID: id, UUID: c.uuids[id], Pod: m.pod, Rack: m.rack,
			Alive: c.isOnline(id), InSync: c.inSync(id), Draining: m.draining, Maintenance: m.maintenance,
		})
	}
	return members
}

// Healthy reports whether the cluster has formed, every member is in sync, and
// every member's health report says the same and covers them all.
func (s *Simulator) Healthy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.original()
	return len(c.members) > 0 && !slices.ContainsFunc(c.memberIDs(), func(id int) bool {
		b := c.online[id]
		return !c.inSync(id) || len(b.unhealthyReasons()) > 0 || len(b.healthView().nodes) != len(c.members)
	})
}

// ReplicasOn names the partitions that are assigned to a broker or moving off
// it, such as "kafka/orders/3".
func (s *Simulator) ReplicasOn(id int) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return names(s.original().partitionsOn(id))
}

// MovesInFlight names the partitions that are being moved.
func (s *Simulator) MovesInFlight() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return names(s.original().moving())
}

// PartitionsWithoutMajority names the partitions of which at most half the
// full copies are on live brokers.
func (s *Simulator) PartitionsWithoutMajority() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.original()
	return names(c.partitionsWhere(func(p partition) bool { return !majority(p.voters(), c.isOnline) }))
}

// RaftGroup is who votes on a partition. A replica that is being copied does not.
type RaftGroup struct {
	Partition string
	Voters    []int
	InSync    []int // the voters that are alive and caught up
}

// RaftGroups returns the group of every partition.
func (s *Simulator) RaftGroups() []RaftGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.original()
	var groups []RaftGroup
	for _, p := range c.partitions {
		inSync := slices.DeleteFunc(slices.Clone(p.voters()), func(id int) bool { return !c.inSync(id) })
		groups = append(groups, RaftGroup{Partition: p.String(), Voters: slices.Clone(p.voters()), InSync: inSync})
	}
	return groups
}

// BytesStored returns the size of all partitions, counting every replica.
func (s *Simulator) BytesStored() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.original().bytesStored()
}

// BytesMoved returns the bytes copied so far, by cancelled moves too.
func (s *Simulator) BytesMoved() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.original().balancer.bytesMoved
}
