package model

import (
	"slices"

	"github.com/decant/decant/upgrade"
)

// NodeDecision is what happens to one node, with every identity pinned.
type NodeDecision struct {
	Plan    upgrade.NodePlan `json:"plan"`
	Machine Machine          `json:"machine"`
	Rack    string           `json:"rack,omitempty"`
	// Members are its brokers, then its voters. A plain node has none.
	Members []Member      `json:"members,omitempty"`
	Action  MachineAction `json:"action"`
	// GetsNewMachine is true if the provider adds a machine in its place.
	GetsNewMachine bool `json:"replaced,omitempty"`
	// Down is true of a node that is rebuilt although it is not Ready, and Lost if its Node is gone as well.
	Down        bool `json:"down,omitempty"`
	NodeDeleted bool `json:"lost,omitempty"`
	// DrainsFirst is true if the other pods are evicted before the members lose their disks.
	DrainsFirst bool `json:"drainsFirst,omitempty"`
	// WithoutPDB is as in Target.
	WithoutPDB []string `json:"unguarded,omitempty"`
	// Skip says why nothing is to be done to it.
	Skip     string            `json:"skip,omitempty"`
	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`

	// Clusters are those with a member on the node, whether or not its identity could be recorded.
	Clusters []ClusterRef `json:"-"`
	// RetiresAt is its StatefulSet's replicas when its last retiring broker goes, pinned or not. It is zero if none retires.
	RetiresAt int32 `json:"-"`
	// Losses are other workloads' volumes on the node.
	Losses []Loss `json:"-"`
}

// Why a node is skipped.
const (
	SkipNodeGone = "it left the pool"
	SkipUpgraded = "it matches expect already"
)

// PoolNode is the node as the budget counts it.
func (d NodeDecision) PoolNode() PoolNode {
	return PoolNode{Name: d.Plan.Name, Rack: d.Rack, WithoutPDB: d.WithoutPDB}
}

// MembersWith lists the members with one of the given fates.
func (d NodeDecision) MembersWith(fates ...upgrade.Fate) []Member {
	return slices.DeleteFunc(slices.Clone(d.Members), func(m Member) bool { return !slices.Contains(fates, m.DiskAction) })
}

// MovingBrokers lists the brokers whose replicas are moved off.
func (d NodeDecision) MovingBrokers() []Member {
	return d.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace)
}

// WaveMembers lists the members as the others of the wave know them.
func (d NodeDecision) WaveMembers() []WaveMember {
	members := make([]WaveMember, len(d.Members))
	for i, member := range d.Members {
		members[i] = member.AsWaveMember()
	}
	return members
}
