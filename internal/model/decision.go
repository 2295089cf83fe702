package model

import (
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/upgrade"
)

// Decision is the result of planning: the plan that people see, and what the workflows need to carry it out.
type Decision struct {
	Plan           upgrade.Plan   `json:"plan"`
	MaxUnavailable MaxUnavailable `json:"budget"`
	// WithoutBrokers are the nodes without members. They are upgraded first, so they never wait for a replica move, and
	// a broker that is later scheduled onto one of them does not have to move again.
	WithoutBrokers []PoolNode `json:"plain,omitempty"`
	Groups         []Group    `json:"groups,omitempty"`
	// Clusters are all the clusters to lock.
	Clusters []ClusterRef `json:"clusters,omitempty"`
	// Retiring names the StatefulSets that shrink as their nodes are upgraded, as namespace/name.
	Retiring []string `json:"retiring,omitempty"`
	// NodeLocalPods are the pods to keep running while their cordoned nodes wait for their turn.
	NodeLocalPods []NodeLocalPod `json:"anchors,omitempty"`
	// MoveEstimate is the part of the estimated time that is spent moving replicas off the nodes.
	MoveEstimate upgrade.Duration `json:"emptying,omitempty"`
	Conflicts    Conflicts        `json:"rivals,omitzero"`
	// Canary is set if the canary includes nodes with members. Those members serve their replicas before the approval.
	Canary *Canary `json:"canary,omitempty"`
	// PartSize is set if a group has more than this many nodes, and so is upgraded in several parts.
	PartSize int `json:"partSize,omitempty"`
	// Nodes and Surges are the forecast for each node and each surge. They are the input of the rehearsal and of the
	// permission check, and do not enter the history.
	Nodes  []NodeDecision `json:"-"`
	Surges []Surge        `json:"-"`
	// SuspendsAutoscaling is true if the provider has its own autoscaling, which must be suspended during the upgrade.
	SuspendsAutoscaling bool `json:"restrains,omitempty"`
}

// AddFindings adds blockers and notes to the plan, without duplicates.
func (d *Decision) AddFindings(blockers []upgrade.Blocker, notes []string) {
	d.Plan.Blockers, d.Plan.Notes = lists.AppendNew(d.Plan.Blockers, blockers...), lists.AppendNew(d.Plan.Notes, notes...)
}

// Canary says which nodes are upgraded before the approval: the first WithoutBrokers nodes without members, and then as
// many nodes from the groups as the request still asks for.
type Canary struct {
	WithoutBrokers int `json:"plain"`
}

// Group is the nodes of one broker cluster, or of several clusters that share nodes.
type Group struct {
	Clusters []ClusterRef `json:"clusters"`
	Nodes    []string     `json:"nodes"`
}
