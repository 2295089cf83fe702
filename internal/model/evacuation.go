package model

import "maps"

// Evacuation says which brokers are being emptied, and which brokers should take their replicas.
type Evacuation struct {
	// Leaving are the brokers that are emptied together. Knowing them all lets Decant reassign a partition only once,
	// even if several of them have a replica of it.
	Leaving []int32 `json:"leaving"`
	// Targets maps a leaving broker to the empty broker that takes all of its replicas.
	Targets map[int32]int32 `json:"heirs,omitempty"` // stored histories use this JSON name
	// NotYetUpgraded are the brokers that will be emptied later. A replica placed on such a broker would have to move
	// again.
	NotYetUpgraded []int32 `json:"pending,omitempty"`
	// KeepsRacks is true if a replica must wait for a broker in its own rack, instead of moving to another rack.
	KeepsRacks bool `json:"keepsRacks,omitempty"`
}

// WithSuccessors returns a copy of the evacuation in which the target of each leaving broker is that broker's
// successor.
func (e Evacuation) WithSuccessors(cluster ClusterRef, added []Successors) Evacuation {
	e.Targets = maps.Clone(e.Targets)
	for _, successors := range added {
		if successors.Cluster.Is(cluster) {
			maps.Copy(e.Targets, successors.NewIDs)
		}
	}
	return e
}

// Replacement records that a broker was emptied and its disk was deleted, so that the replica placement can be
// restored.
//
// Replicas that moved to an upgraded broker stay there, so most data is copied once. Only the replicas that went to a
// surge broker, or were spread over the cluster, move a second time. They go to the upgraded brokers that are still
// empty.
type Replacement struct {
	OldID int32  `json:"from"`
	Rack  string `json:"rack,omitempty"`
	// Target is the broker that took all the replicas, if a single broker did.
	Target *int32 `json:"heir,omitempty"` // stored histories use this JSON name
	// NewID is the id of the replacement broker, which may equal OldID. It is nil if the broker was scaled down, and so
	// has no replacement.
	NewID *int32 `json:"successor,omitempty"`
	// InChain is true if the broker was a link of a Chain, so that its id may now belong to a broker in another rack.
	InChain bool `json:"inChain,omitempty"`
}
