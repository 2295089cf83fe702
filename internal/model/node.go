package model

import (
	"slices"

	"github.com/decant/decant/upgrade"
)

// NodeDecision says what happens to one node, and records the identities of its machine and its members.
type NodeDecision struct {
	Plan    upgrade.NodePlan `json:"plan"`
	Machine Machine          `json:"machine"`
	Rack    string           `json:"rack,omitempty"`
	// Members are the node's brokers, followed by its voters.
	Members []Member      `json:"members,omitempty"`
	Action  MachineAction `json:"action"`
	// GetsNewMachine is true if the provider adds a machine to replace the node.
	GetsNewMachine bool `json:"replaced,omitempty"`
	// Down is true of a node that is rebuilt although it is not Ready. NodeDeleted is true if its Node object is gone too.
	Down        bool `json:"down,omitempty"`
	NodeDeleted bool `json:"lost,omitempty"`
	// DrainsFirst is true if the other pods are evicted before the members lose their disks.
	DrainsFirst bool `json:"drainsFirst,omitempty"`
	// WithoutPDB is as in PoolNode.
	WithoutPDB []string `json:"unguarded,omitempty"`
	// Skip, if set, says why the node needs no work.
	Skip     string            `json:"skip,omitempty"`
	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`

	// Clusters are the clusters with a member on the node, even if that member's identity could not be recorded.
	Clusters []ClusterRef `json:"-"`
	// RetiresAt is the number of replicas that the StatefulSet has just before the node's highest retiring broker is
	// scaled down. It is zero if no broker retires.
	RetiresAt int32 `json:"-"`
	// Losses are other workloads' volumes on the node.
	Losses []Loss `json:"-"`
}

// The values of NodeDecision.Skip. Histories record them and workflows compare them, so their text must not change.
const (
	SkipNodeGone = "it left the pool"
	SkipUpgraded = "it matches expect already"
)

// PoolNode returns the node as maxUnavailable counts it.
func (d NodeDecision) PoolNode() PoolNode {
	return PoolNode{Name: d.Plan.Name, Rack: d.Rack, WithoutPDB: d.WithoutPDB}
}

// MembersWith lists the members that have one of the given disk actions.
func (d NodeDecision) MembersWith(actions ...upgrade.Fate) []Member {
	return slices.DeleteFunc(slices.Clone(d.Members), func(m Member) bool { return !slices.Contains(actions, m.DiskAction) })
}

// MovingBrokers lists the brokers that are emptied.
func (d NodeDecision) MovingBrokers() []Member {
	return d.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace)
}

// WaveMembers returns the node's members as wave members.
func (d NodeDecision) WaveMembers() []WaveMember {
	members := make([]WaveMember, len(d.Members))
	for i, member := range d.Members {
		members[i] = member.AsWaveMember()
	}
	return members
}
