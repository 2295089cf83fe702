package model

import "cmp"

// Conflicts says how an upgrade keeps other controllers, such as autoscalers and operators, from acting on its nodes and brokers.
type Conflicts struct {
	// ProtectedNodes are the nodes outside the pool that must also be protected from scale-down.
	ProtectedNodes []string        `json:"shield,omitempty"`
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
