package model

import "maps"

// Evacuation says which brokers are being emptied, and which brokers should take their replicas.
type Evacuation struct {
	// Leaving are the brokers that are emptied together, so that a partition on several of them is reassigned only once.
	Leaving []int32 `json:"leaving"`
	// Targets maps a leaving broker to the empty broker that takes all of its replicas.
	Targets map[int32]int32 `json:"heirs,omitempty"` // stored histories use this JSON name
	// NotYetUpgraded are the brokers that are still to be upgraded. A replica placed on such a broker would move again.
	NotYetUpgraded []int32 `json:"pending,omitempty"`
}

// WithSuccessors returns the evacuation with each leaving broker's successor as its target.
func (e Evacuation) WithSuccessors(cluster ClusterRef, added []Successors) Evacuation {
	e.Targets = maps.Clone(e.Targets)
	for _, successors := range added {
		if successors.Cluster.Is(cluster) {
			maps.Copy(e.Targets, successors.NewIDs)
		}
	}
	return e
}

// Replacement records that a broker was emptied and its disk was deleted, so that the placement can be restored.
//
// Replicas that moved to an upgraded broker stay there, so most data is copied once. Only the replicas that went to a
// surge broker, or were spread over the cluster, move again, to the upgraded brokers that are still empty.
type Replacement struct {
	OldID int32  `json:"from"`
	Rack  string `json:"rack,omitempty"`
	// Target is the broker that took all the replicas, if a single broker did.
	Target *int32 `json:"heir,omitempty"` // stored histories use this JSON name
	// NewID is the id of the replacement broker, which may equal From. It is nil if the broker was retired.
	NewID *int32 `json:"successor,omitempty"`
}
