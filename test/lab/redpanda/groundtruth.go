package redpanda

import "github.com/decant/decant/test/lab/redpanda/model"

// The ground truth is the model's, and no interceptor can bend it.

// Member is a broker that the cluster has not removed.
type Member = model.Member

// ClusterUUIDs is [model.Model.Clusters].
func (s *Simulator) ClusterUUIDs() []string { return locked(s, s.model.ClusterUUIDs) }

// Members is [model.Model.Members].
func (s *Simulator) Members() []Member { return locked(s, s.model.Members) }

// Healthy is [model.Model.Healthy].
func (s *Simulator) Healthy() bool { return locked(s, s.model.Healthy) }

// ReplicasOn is [model.Model.ReplicasOn].
func (s *Simulator) ReplicasOn(id int) []string {
	return locked(s, func() []string { return s.model.ReplicasOn(id) })
}

// MovesInFlight is [model.Model.MovesInFlight].
func (s *Simulator) MovesInFlight() []string { return locked(s, s.model.MovesInFlight) }

// PartitionsWithoutMajority is [model.Model.PartitionsWithoutMajority].
func (s *Simulator) PartitionsWithoutMajority() []string {
	return locked(s, s.model.PartitionsWithoutMajority)
}

// RaftGroups is [model.Model.RaftGroups].
func (s *Simulator) RaftGroups() []model.RaftGroup { return locked(s, s.model.RaftGroups) }

// BytesStored is [model.Model.BytesStored].
func (s *Simulator) BytesStored() int64 { return locked(s, s.model.BytesStored) }

// BytesMoved is [model.Model.BytesMoved].
func (s *Simulator) BytesMoved() int64 { return locked(s, s.model.BytesMoved) }

// BrokerID is the id under which the broker in a pod runs. A broker that the cluster has removed still has it.
func (s *Simulator) BrokerID(pod string) (id int, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.brokers[pod]; b != nil && b.process.Disk().Identity != nil {
		return b.process.Disk().Identity.ID, true
	}
	return 0, false
}
