package model

import "github.com/decant/decant/upgrade"

// RemainingNodes is what is left of the nodes that share some broker clusters.
type RemainingNodes struct {
	Nodes []string `json:"nodes"`
	// Rack is the one in work, or nil. It is finished before another is begun, because
	// a surge broker can stand in only for the brokers of its own rack.
	Rack           *string        `json:"rack,omitempty"`
	MaxUnavailable MaxUnavailable `json:"budget"`
	// MaxNodes bounds the wave, as a canary does. Zero does not.
	MaxNodes int `json:"most,omitempty"`
	// Canary puts the nodes with brokers first.
	Canary bool `json:"canary,omitempty"`
}

// Wave is nodes whose brokers are emptied, or stopped, together.
type Wave struct {
	Rack  string         `json:"rack,omitempty"`
	Nodes []NodeDecision `json:"nodes,omitempty"`
	// EndsRack is true if no other node of the rack is left.
	EndsRack bool `json:"endsRack,omitempty"`
	// Skipped are nodes that turn out to need nothing.
	Skipped []NodeDecision `json:"skipped,omitempty"`

	// Surges are the brokers to add first, and Machines counts those that the provider must add for them.
	Surges   []Surge `json:"surges,omitempty"`
	Machines int     `json:"machines,omitempty"`
	// Successors are the brokers to add first that stay.
	Successors []Successors `json:"successions,omitempty"`
	// Avoid are the nodes from which new pods are steered away: free ones of other racks.
	Avoid []string `json:"avoid,omitempty"`
	// RackLabel is the label of the rack's nodes, by which those that join later are told.
	RackLabel map[string]string `json:"within,omitempty"`
	// Peers are each cluster's brokers, by its namespace/name.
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
