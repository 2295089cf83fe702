package model

import "slices"

// Chain records how one surge broker serves several racks. The replacement of a rack's last broker starts in the next
// rack, where it is the target for that rack's first broker. The last replacement of all starts in the surge broker's
// rack, and takes over the surge broker's replicas.
//
// Until then, the surge broker's rack is one permanent broker short, and another rack has one too many. The chain is
// therefore also stored in the cluster's lock, so that a cleanup can even that out.
type Chain struct {
	Cluster ClusterRef `json:"cluster"`
	// RackKey is the key of the node label whose value is the rack of a broker on that node.
	RackKey string `json:"rackKey"`
	// Links starts with the first broker whose replacement goes to another rack. It then has every broker that is
	// emptied until the chain ends.
	Links []Link `json:"links,omitempty"`
}

// Link is one broker of a chain. It is recorded before the broker is emptied.
type Link struct {
	Pod string `json:"pod"`
	ID  int32  `json:"id"`
	// PVCs are the broker's old PVCs. Once they are gone, the pod runs the replacement.
	PVCs []PVC `json:"pvcs"`
	// Target is the broker that takes the replicas, if Decant chose one.
	Target *int32 `json:"target,omitempty"`
	// From is the broker's rack, and To is the rack that is planned for its replacement.
	From string `json:"from"`
	To   string `json:"to"`
}

// HasBegun reports whether the chain has a link. The methods below may be called only if it has.
func (c Chain) HasBegun() bool { return len(c.Links) > 0 }

// FirstRack returns the rack in which the chain began, which is the surge broker's rack.
func (c Chain) FirstRack() string { return c.Links[0].From }

// LastLink returns the newest link. Its replacement is the empty broker that the next wave fills.
func (c Chain) LastLink() Link { return c.Links[len(c.Links)-1] }

// IsOpen reports whether the chain has begun, and has yet to return to its first rack.
func (c Chain) IsOpen() bool { return c.HasBegun() && c.LastLink().To != c.FirstRack() }

// CrossesRacks reports whether any replacement is meant to start in another rack. It is false for a chain that records
// only replacements which have missed their own rack.
func (c Chain) CrossesRacks() bool {
	return slices.ContainsFunc(c.Links, func(link Link) bool { return link.From != link.To })
}

// With returns the chain with a link for each broker that the nodes empty. It adds nothing before the first node that
// has a RackChange. targets maps those brokers to their target brokers.
func (c Chain) With(nodes []NodeDecision, targets map[int32]int32) Chain {
	for _, node := range nodes {
		for _, member := range node.MovingBrokers() {
			link := Link{Pod: member.Pod, ID: member.ID, PVCs: member.PVCs, From: node.Rack, To: node.Rack}
			if target, hasTarget := targets[member.ID]; hasTarget {
				link.Target = &target
			}
			if change := node.RackChange; change != nil {
				c.Cluster, c.RackKey, link.To = member.Cluster, change.RackKey, change.To
			}
			if member.Cluster.Is(c.Cluster) {
				c.Links = append(slices.Clip(c.Links), link)
			}
		}
	}
	return c
}

// RackChange says that the replacement of a node's broker starts in another rack. The broker is the node's only member
// that loses its disk.
type RackChange struct {
	// RackKey is the key of the node label that has the value To in the other rack.
	RackKey string `json:"rackKey"`
	To      string `json:"to"`
	// Like is an old machine in the other rack. The replacement's machine resembles it.
	Like Machine `json:"like,omitzero"`
	// EndsChain is true if To is the chain's first rack. The machine for the replacement then exists already: it was
	// added for the first node whose broker left that rack.
	EndsChain bool `json:"endsChain,omitempty"`
	// TakesOver names the machine that the chain added in the node's own rack, for the replacement that came from the
	// previous rack. That machine takes the node's place, so no other is added.
	TakesOver string `json:"takesOver,omitempty"`
	// KeepsNode is true if only the broker leaves, and the node is neither drained nor upgraded. That is how an empty
	// broker returns to the first rack of a chain that has ended early.
	KeepsNode bool `json:"keepsNode,omitempty"`
}

// ForNextPod returns one of the node's members with the rack in which that member's next pod must run.
func (d NodeDecision) ForNextPod(member Member) Member {
	if change := d.RackChange; change != nil {
		member.RackLabel, member.ChangesRack = map[string]string{change.RackKey: change.To}, true
	}
	return member
}

// EntersNextRack reports whether the wave begins a chain, or takes it into one more rack.
func (w Wave) EntersNextRack() bool {
	return len(w.Nodes) > 0 && w.Nodes[0].RackChange != nil && !w.Nodes[0].RackChange.EndsChain
}

// ChainEnd is what is left to do when a chain has ended.
type ChainEnd struct {
	// Return is set if the chain's first rack is still a broker short.
	Return *BrokerReturn `json:"return,omitempty"`
	// ShortRack names the first rack instead, if that rack stays a broker short.
	ShortRack string `json:"shortRack,omitempty"`
	// Replacements is set if neither of those is. It has an entry for each link whose disk was deleted.
	Replacements []Replacement `json:"replacements,omitempty"`
}

// BrokerReturn is a replacement broker that must be emptied, and restart on a new disk in its chain's first rack.
type BrokerReturn struct {
	// Node is the broker's present node, with the broker as its only member.
	Node NodeDecision `json:"node"`
	// AwaitsUpgrade is true if that node is itself one of the nodes that are still to be upgraded.
	AwaitsUpgrade bool       `json:"awaitsUpgrade,omitempty"`
	Evacuation    Evacuation `json:"evacuation"`
	Peers         []Peer     `json:"peers,omitempty"`
}
