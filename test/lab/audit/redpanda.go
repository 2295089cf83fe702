package audit

import (
	"context"

	"github.com/decant/decant/test/lab/redpanda"
)

// Redpanda is the Observer of a simulated Redpanda cluster. It reads the simulator's internal state directly, so faults
// that are injected into the Admin API do not affect what it sees.
type Redpanda struct{ Simulator *redpanda.Simulator }

// Observe implements Observer.
func (r Redpanda) Observe(context.Context) (Snapshot, error) {
	snapshot := Snapshot{
		ClusterIDs:  r.Simulator.ClusterUUIDs(),
		Replicas:    map[int][]string{},
		Degraded:    map[string]string{},
		Partitions:  map[string]ReplicaState{},
		BytesStored: r.Simulator.BytesStored(),
		BytesMoved:  r.Simulator.BytesMoved(),
	}
	for _, member := range r.Simulator.Members() {
		snapshot.Brokers = append(snapshot.Brokers, member.ID)
		snapshot.Replicas[member.ID] = r.Simulator.ReplicasOn(member.ID)
	}
	for _, partition := range r.Simulator.PartitionsWithoutMajority() {
		snapshot.Degraded[partition] = "no majority of live replicas"
	}
	for _, group := range r.Simulator.RaftGroups() {
		snapshot.Partitions[group.Partition] = ReplicaState{InSync: group.InSync, MinInSync: len(group.Voters)/2 + 1, Assigned: len(group.Voters)}
	}
	return snapshot, nil
}

// Owner implements Observer. It recognizes only the disks of the first cluster that the brokers formed.
func (r Redpanda) Owner(folder string) (int, bool) {
	identity, err := redpanda.ReadIdentity(folder)
	if err != nil || identity == nil || identity.ClusterUUID != r.Simulator.ClusterUUIDs()[0] {
		return 0, false
	}
	return identity.ID, true
}
