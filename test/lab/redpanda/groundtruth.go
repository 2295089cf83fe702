package redpanda

import "github.com/decant/decant/test/lab/redpanda/model"

// This file exposes the ground truth, which is the model's actual state. Faults that tests inject into the Admin API
// with Simulator.Intercept do not affect it.

// Member is a broker that the cluster has not removed.
type Member = model.Member

// ClusterUUIDs returns the UUID of every cluster that the brokers have formed, oldest first.
func (s *Simulator) ClusterUUIDs() []string { return locked(s, s.model.ClusterUUIDs) }

// Members returns the current members in order of id, including dead ones.
func (s *Simulator) Members() []Member { return locked(s, s.model.Members) }

// Healthy reports whether the cluster has formed, every member is in sync, and no member's cached health report shows a
// problem.
func (s *Simulator) Healthy() bool { return locked(s, s.model.Healthy) }

// ReplicasOn names the partitions that are assigned to a broker or moving off it.
func (s *Simulator) ReplicasOn(id int) []string {
	return locked(s, func() []string { return s.model.ReplicasOn(id) })
}

// MovesInFlight names the partitions that are being moved.
func (s *Simulator) MovesInFlight() []string { return locked(s, s.model.MovesInFlight) }

// PartitionsWithoutMajority names each partition that does not have a majority of its voting replicas online.
func (s *Simulator) PartitionsWithoutMajority() []string {
	return locked(s, s.model.PartitionsWithoutMajority)
}

// RaftGroups describes the replicas of every partition.
func (s *Simulator) RaftGroups() []model.RaftGroup { return locked(s, s.model.RaftGroups) }

// BytesStored returns the size of all partitions, counting every replica.
func (s *Simulator) BytesStored() int64 { return locked(s, s.model.BytesStored) }

// BytesMoved returns the bytes copied so far, including by moves that were cancelled.
func (s *Simulator) BytesMoved() int64 { return locked(s, s.model.BytesMoved) }

// BrokerID returns the id of the broker that is running in a pod, even if the cluster has removed that broker.
func (s *Simulator) BrokerID(pod string) (id int, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.brokers[pod]; b != nil && b.process.Disk().Identity != nil {
		return b.process.Disk().Identity.ID, true
	}
	return 0, false
}
