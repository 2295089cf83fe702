package model

import "maps"

// Route says which brokers are being emptied, and where their replicas should go.
type Route struct {
	// Leaving are emptied together, so that a partition that several hold changes only once.
	Leaving []int32 `json:"leaving"`
	// Targets maps a leaving broker to the empty one that takes all of its replicas.
	Targets map[int32]int32 `json:"heirs,omitempty"`
	// Pending are still to be upgraded, so that a replica placed on one would have to move again.
	Pending []int32 `json:"pending,omitempty"`
}

// WithSuccessors is the route with each broker's successor for its heir.
func (r Route) WithSuccessors(cluster ClusterRef, successions []Successors) Route {
	r.Targets = maps.Clone(r.Targets)
	for _, succession := range successions {
		if succession.Cluster.Is(cluster) {
			maps.Copy(r.Targets, succession.NewIDs)
		}
	}
	return r
}

// A broker's share is the replicas that it held before Decant moved any. Each byte moves once
// because a share stays with the replacement that inherited it: only the shares that went to
// a surge broker, or were spread, move again, to the replacements that are still empty.

// Replacement records that a broker was emptied and its disk deleted.
type Replacement struct {
	From int32  `json:"from"`
	Rack string `json:"rack,omitempty"`
	// Target is the broker that took its share, if one did.
	Target *int32 `json:"heir,omitempty"`
	// Successor is its replacement's id, which may be the same. A retired broker has none.
	Successor *int32 `json:"successor,omitempty"`
}
