// Package model has the shared types that enter a workflow history: decisions, waves, and the recorded identities of
// clusters, members, machines and PVCs. An identity is read once from the live system, and every later step acts on
// that record, never on a name alone.
//
// The JSON tags never change, because a new release must decode the histories of running upgrades. That is why some
// tags differ from their field names. The golden files in test/payloads check this.
//
// A type that is only one activity's input or result does not belong here. It stays beside that activity.
package model

import (
	"cmp"
	"slices"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Decision is the result of planning: the plan that people see, and what the workflows need to carry it out.
type Decision struct {
	Plan           upgrade.Plan   `json:"plan"`
	MaxUnavailable MaxUnavailable `json:"budget"` // stored histories use this JSON name
	// WithoutBrokers are the nodes that host no member. They are upgraded first, so that they never wait for a replica
	// move, and so that a broker which is later scheduled onto such a node does not have to move again.
	WithoutBrokers []PoolNode `json:"plain,omitempty"` // stored histories use this JSON name
	Groups         []Group    `json:"groups,omitempty"`
	// Clusters are all the clusters to lock.
	Clusters []ClusterRef `json:"clusters,omitempty"`
	// Retiring names, as namespace/name, the StatefulSets that shrink as their nodes are upgraded.
	Retiring []string `json:"retiring,omitempty"`
	// NodeLocalPods are the pods that Decant keeps running on the nodes that are cordoned but have not begun their
	// upgrade.
	NodeLocalPods []NodeLocalPod `json:"anchors,omitempty"` // stored histories use this JSON name
	// MoveEstimate is the part of the estimated time that is spent moving replicas off the nodes.
	MoveEstimate upgrade.Duration `json:"emptying,omitempty"` // stored histories use this JSON name
	Conflicts    Conflicts        `json:"rivals,omitzero"`    // stored histories use this JSON name
	// Canary is set if the canary includes nodes with members. The replica placement of those members is restored
	// before Decant asks for approval.
	Canary *Canary `json:"canary,omitempty"`
	// PartSize is the most nodes of one group that a single child workflow upgrades. It is zero if no group is large
	// enough to be split into such parts.
	PartSize int `json:"partSize,omitempty"`
	// HasChain is true if the plan has a Chain. Only then may the run use one.
	HasChain bool `json:"hasChain,omitempty"`
	// Nodes and Surges predict what will happen to each node, and which surges will be needed. The rehearsal and the
	// permission check read them, and they do not enter the history.
	Nodes  []NodeDecision `json:"-"`
	Surges []Surge        `json:"-"`
	// SuspendsAutoscaling is true if the provider has its own autoscaling, which must be suspended during the upgrade.
	SuspendsAutoscaling bool `json:"restrains,omitempty"` // stored histories use this JSON name
}

// AddFindings adds blockers and notes to the plan, without duplicates.
func (d *Decision) AddFindings(blockers []upgrade.Blocker, notes []string) {
	d.Plan.Blockers, d.Plan.Notes = lists.AppendNew(d.Plan.Blockers, blockers...), lists.AppendNew(d.Plan.Notes, notes...)
}

// Canary says which nodes are upgraded before the approval. The canary has WithoutBrokers nodes that host no member,
// and takes the rest of the requested number from the groups.
type Canary struct {
	WithoutBrokers int `json:"plain"` // stored histories use this JSON name
}

// Group is the nodes of one broker cluster, or of several clusters that share nodes.
type Group struct {
	Clusters []ClusterRef `json:"clusters"`
	Nodes    []string     `json:"nodes"`
}

// Conflicts says how an upgrade keeps autoscalers and operators from acting on its nodes and brokers.
type Conflicts struct {
	// ProtectedNodes are the nodes outside the pool that must also be protected from scale-down.
	ProtectedNodes []string        `json:"shield,omitempty"` // stored histories use this JSON name
	Pauses         []OperatorPause `json:"pauses,omitempty"`
}

// OperatorPause is a resource whose operator is paused while its cluster is locked.
type OperatorPause struct {
	Cluster    ClusterRef `json:"cluster"`
	APIVersion string     `json:"apiVersion"`
	// Kind is empty if it is DefaultPauseKind.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name"`
	// Replicas maps each of the resource's StatefulSets to its number of replicas before the upgrade.
	Replicas map[string]int32 `json:"replicas"`
}

func (p OperatorPause) String() string {
	return cmp.Or(p.Kind, DefaultPauseKind) + " " + p.Cluster.Namespace + "/" + p.Name
}

// DefaultPauseKind is the kind of resource that an OperatorPause without a Kind refers to.
const DefaultPauseKind = "Redpanda"

// NodeDecision says what happens to one node, and records the identities of its machine and its members.
type NodeDecision struct {
	Plan    upgrade.NodePlan `json:"plan"`
	Machine Machine          `json:"machine"`
	Rack    string           `json:"rack,omitempty"`
	// Members are the node's brokers, followed by its voters.
	Members []Member      `json:"members,omitempty"`
	Action  MachineAction `json:"action"`
	// GetsNewMachine is true if the provider adds a machine to replace the node.
	GetsNewMachine bool `json:"replaced,omitempty"` // stored histories use this JSON name
	// RebuiltWhileDown is true if the node is not Ready and is to be rebuilt. NodeDeleted is true if its Node object
	// has been deleted too.
	RebuiltWhileDown bool `json:"down,omitempty"`
	NodeDeleted      bool `json:"lost,omitempty"` // stored histories use this JSON name
	// DrainsFirst is true if other workloads' pods are evicted before the members lose their disks, instead of
	// afterwards.
	DrainsFirst bool `json:"drainsFirst,omitempty"`
	// WithoutPDB are the stateful workloads on the node that have no PodDisruptionBudget: see PoolNode.
	WithoutPDB []string `json:"unguarded,omitempty"` // stored histories use this JSON name
	// RackChange is set if the replacement of the node's broker starts in another rack.
	RackChange *RackChange `json:"rackChange,omitempty"`
	// Skip, if set, says why the node needs no work.
	Skip     string            `json:"skip,omitempty"`
	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`

	// Clusters are the clusters with a member on the node, even if that member's identity could not be recorded.
	Clusters []ClusterRef `json:"-"`
	// ReplicasBeforeRetiring is the StatefulSet's spec.replicas just before this node's retiring broker is scaled down.
	// If the node has several, the broker with the highest ordinal counts. It is zero if no broker retires.
	ReplicasBeforeRetiring int32 `json:"-"`
	// Losses are the volumes that other workloads lose with the node.
	Losses []Loss `json:"-"`
}

// The values of NodeDecision.Skip. Histories record them and workflows compare them, so their text must not change.
const (
	SkipNodeGone = "it left the pool"
	SkipUpgraded = "it matches expect already"
)

// PoolNode returns what the maxUnavailable check needs to know about the node.
func (d NodeDecision) PoolNode() PoolNode {
	return PoolNode{Name: d.Plan.Name, Rack: d.Rack, WithoutPDB: d.WithoutPDB}
}

// MembersWith lists the members that have one of the given disk actions.
func (d NodeDecision) MembersWith(actions ...upgrade.Fate) []Member {
	return slices.DeleteFunc(slices.Clone(d.Members), func(m Member) bool { return !slices.Contains(actions, m.DiskAction) })
}

// MovingBrokers lists the node's brokers that are to be emptied.
func (d NodeDecision) MovingBrokers() []Member {
	return d.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace)
}

// WaveMembers returns what the other nodes of the wave need to know about this node's members.
func (d NodeDecision) WaveMembers() []WaveMember { return lists.Map(d.Members, Member.AsWaveMember) }

// RemainingNodes lists the nodes of a group whose upgrade has not begun, and the limits on the group's next wave.
type RemainingNodes struct {
	Nodes []string `json:"nodes"`
	// Rack is the rack in progress, or nil. One rack is finished before the next begins, because a surge broker can
	// take replicas only from brokers in its own rack.
	Rack           *string        `json:"rack,omitempty"`
	MaxUnavailable MaxUnavailable `json:"budget"` // stored histories use this JSON name
	// MaxNodes, unless zero, limits the size of the wave.
	MaxNodes int `json:"most,omitempty"` // stored histories use this JSON name
	// Canary is true if the wave belongs to the canary. The nodes that host brokers are then chosen first.
	Canary bool `json:"canary,omitempty"`
	// Chain is the chain in progress, if any. MayChain is true if the wave may begin a chain, or take it into another
	// rack.
	Chain    Chain `json:"chain,omitzero"`
	MayChain bool  `json:"mayChain,omitempty"`
}

// Wave is a set of nodes whose brokers are emptied, or stopped, together.
type Wave struct {
	Rack  string         `json:"rack,omitempty"`
	Nodes []NodeDecision `json:"nodes,omitempty"`
	// EndsRack is true if no node of the rack is left to upgrade after this wave.
	EndsRack bool `json:"endsRack,omitempty"`
	// KeepsRacks is true if the wave's evacuations must have KeepsRacks set. That is so in an upgrade with a chain,
	// unless the replicas do not fit in their rack.
	KeepsRacks bool `json:"keepsRacks,omitempty"`
	// BreaksChain, if set, says why the chain in progress must end before any other broker is emptied. The wave then has
	// no nodes.
	BreaksChain string `json:"breaksChain,omitempty"`
	// Skipped are the nodes that turned out to need no upgrade.
	Skipped []NodeDecision `json:"skipped,omitempty"`

	// Surges are the temporary brokers to add before the wave. The provider must add MachinesToAdd machines for them.
	Surges        []Surge `json:"surges,omitempty"`
	MachinesToAdd int     `json:"machines,omitempty"`
	// Successors are the permanent brokers to add before the wave.
	Successors []Successors `json:"successions,omitempty"` // stored histories use this JSON name
	// Avoid are the free nodes of other racks. Decant taints them, so that new pods are scheduled elsewhere.
	Avoid []string `json:"avoid,omitempty"`
	// RackLabel is the label that the rack's nodes have. Decant uses it to tell whether a node that joins later is in
	// the rack.
	RackLabel map[string]string `json:"within,omitempty"` // stored histories use this JSON name
	// Peers maps each cluster's namespace/name to its brokers.
	Peers map[string][]Peer `json:"peers,omitempty"`
	// Balancers are the clusters whose own balancers Decant holds off before the wave.
	Balancers []ClusterRef `json:"balancers,omitempty"`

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

// PoolNode is what the maxUnavailable check needs to know about a node. Rack is the rack of the node's broker, or the
// node's zone if it has no broker.
type PoolNode struct {
	Name string `json:"name"`
	Rack string `json:"rack,omitempty"`
	// WithoutPDB are the stateful workloads on the node that have no PodDisruptionBudget. Two nodes that share such a
	// workload are never out of service together.
	WithoutPDB []string `json:"unguarded,omitempty"` // stored histories use this JSON name
}

// SameNodes reports whether two lists have the same names and racks, in the same order.
func SameNodes(a, b []PoolNode) bool {
	return slices.EqualFunc(a, b, func(x, y PoolNode) bool { return x.Name == y.Name && x.Rack == y.Rack })
}

// MaxUnavailable is how many nodes may be out of service at a time. It is fixed when the upgrade starts.
type MaxUnavailable struct {
	Nodes int `json:"nodes"`
	// OneRack is true if those nodes must all be in the same rack.
	OneRack bool `json:"oneRack,omitempty"`
}

// Allows reports whether next may go out of service in addition to the nodes that are in progress or down.
func (m MaxUnavailable) Allows(next PoolNode, unavailable []PoolNode) bool {
	others := map[string]bool{}
	for _, node := range unavailable {
		if node.Name == next.Name {
			continue
		}
		others[node.Name] = true
		sharesWorkload := slices.ContainsFunc(node.WithoutPDB, func(workload string) bool { return slices.Contains(next.WithoutPDB, workload) })
		if sharesWorkload || m.OneRack && node.Rack != next.Rack {
			return false
		}
	}
	return len(others) < m.Nodes
}

// NamesOf returns the names of the nodes.
func NamesOf(nodes []PoolNode) []string {
	return lists.Map(nodes, func(node PoolNode) string { return node.Name })
}

// WithoutNode returns a copy of the list without the named node.
func WithoutNode(nodes []PoolNode, name string) []PoolNode {
	return slices.DeleteFunc(slices.Clone(nodes), func(node PoolNode) bool { return node.Name == name })
}
