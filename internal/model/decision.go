package model

import (
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Decision is a plan together with the order of work that carries it out.
type Decision struct {
	Plan           upgrade.Plan   `json:"plan"`
	MaxUnavailable MaxUnavailable `json:"budget"`
	// WithoutBrokers nodes go first: they never queue behind a move, and a broker that lands on one is not moved again.
	WithoutBrokers []PoolNode `json:"plain,omitempty"`
	Groups         []Group    `json:"groups,omitempty"`
	// Clusters are all those to lock.
	Clusters []ClusterRef `json:"clusters,omitempty"`
	Retiring []string     `json:"retiring,omitempty"`
	// NodeLocalPods are the pods to keep running while their nodes wait, cordoned.
	NodeLocalPods []NodeLocalPod `json:"anchors,omitempty"`
	// MoveEstimate is the part of the estimate in which replicas leave the nodes.
	MoveEstimate upgrade.Duration `json:"emptying,omitempty"`
	Conflicts    Conflicts        `json:"rivals,omitzero"`
	// Canary is set if a canary has nodes with members, which then serve their share of the replicas before the approval.
	Canary *Canary `json:"canary,omitempty"`
	// PartSize is set if a group has more nodes than that, and so is upgraded in several parts.
	PartSize int `json:"partSize,omitempty"`
	// Nodes are the decisions on those to upgrade, and Surges are those of the forecast. The rehearsal and the plan's permissions follow from them.
	Nodes  []NodeDecision `json:"-"`
	Surges []Surge        `json:"-"`
	// SuspendsAutoscaling is true if the provider has something of its own to be kept from doing meanwhile.
	SuspendsAutoscaling bool `json:"restrains,omitempty"`
}

// AddFindings adds to the plan the blockers and the notes that it lacks.
func (d *Decision) AddFindings(blockers []upgrade.Blocker, notes []string) {
	d.Plan.Blockers, d.Plan.Notes = lists.AppendNew(d.Plan.Blockers, blockers...), lists.AppendNew(d.Plan.Notes, notes...)
}

// Canary is the nodes that go before the approval: the first so many plain ones, and the rest from the groups.
type Canary struct {
	WithoutBrokers int `json:"plain"`
}

// Group is the nodes of broker clusters that share some.
type Group struct {
	Clusters []ClusterRef `json:"clusters"`
	Nodes    []string     `json:"nodes"`
}
