package model

import "cmp"

// Conflicts are the controllers that act on the same nodes and brokers as an upgrade.
// A snapshot has what was read of them, and a decision how they are held off.
type Conflicts struct {
	// ProtectedNodes are the nodes outside the pool that autoscalers must leave alone too.
	ProtectedNodes []string        `json:"shield,omitempty"`
	Pauses         []OperatorPause `json:"pauses,omitempty"`
}

// OperatorPause is a resource whose operator is paused while its cluster is locked.
type OperatorPause struct {
	Cluster    ClusterRef `json:"cluster"`
	APIVersion string     `json:"apiVersion"`
	// Kind is empty for a Redpanda resource.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name"`
	// Replicas are those of its StatefulSets before the upgrade, by name.
	Replicas map[string]int32 `json:"replicas"`
}

func (p OperatorPause) String() string {
	return cmp.Or(p.Kind, DefaultPauseKind) + " " + p.Cluster.Namespace + "/" + p.Name
}

const DefaultPauseKind = "Redpanda"
