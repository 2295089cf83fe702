package model

import "github.com/decant/decant/upgrade"

// RemainingNodes are the nodes of a group that have not begun, and the limits on their next wave.
type RemainingNodes struct {
	Nodes []string `json:"nodes"`
	// Rack is the rack in progress, or nil. One rack is finished before the next begins, because a surge broker can
	// take the replicas only of brokers in its own rack.
	Rack           *string        `json:"rack,omitempty"`
	MaxUnavailable MaxUnavailable `json:"budget"`
	// MaxNodes, unless zero, limits the size of the wave.
	MaxNodes int `json:"most,omitempty"`
	// Canary puts the nodes with brokers first.
	Canary bool `json:"canary,omitempty"`
}

// Wave is a set of nodes whose brokers are emptied, or stopped, together.
type Wave struct {
	Rack  string         `json:"rack,omitempty"`
	Nodes []NodeDecision `json:"nodes,omitempty"`
	// EndsRack is true if no other node of the rack is left.
	EndsRack bool `json:"endsRack,omitempty"`
	// Skipped are nodes that turn out to need nothing.
	Skipped []NodeDecision `json:"skipped,omitempty"`

	// Surges are the temporary brokers to add first, and Machines is how many machines the provider must add for them.
	Surges   []Surge `json:"surges,omitempty"`
	Machines int     `json:"machines,omitempty"`
	// Successors are the permanent brokers to add first.
	Successors []Successors `json:"successions,omitempty"`
	// Avoid are the free nodes of other racks, from which new pods are steered away.
	Avoid []string `json:"avoid,omitempty"`
	// RackLabel is the label of the rack's nodes. It shows whether a node that joins later is in the rack.
	RackLabel map[string]string `json:"within,omitempty"`
	// Peers maps each cluster's namespace/name to its brokers.
	Peers map[string][]Peer `json:"peers,omitempty"`

	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`
}

// Members lists the members on all the wave's nodes.
func (w Wave) Members() []WaveMember {
	var members []WaveMember
	for _, node := range w.Nodes {
		members = append(members, node.WaveMembers()...)
	}
	return members
}

// Leaving lists the wave's brokers of one cluster that are to be emptied.
func (w Wave) Leaving(cluster ClusterRef) []int32 { return LeavingBrokers(w.Nodes, cluster) }

// LeavingBrokers lists the ids of one cluster's brokers that are emptied on the given nodes.
func LeavingBrokers(nodes []NodeDecision, cluster ClusterRef) []int32 {
	var ids []int32
	for _, node := range nodes {
		for _, member := range node.MovingBrokers() {
			if member.Cluster.Is(cluster) {
				ids = append(ids, member.ID)
			}
		}
	}
	return ids
}
