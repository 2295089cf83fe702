package model

import "slices"

// PoolNode is a node as maxUnavailable counts it. Its rack is the rack of its broker, or else its zone.
type PoolNode struct {
	Name string `json:"name"`
	Rack string `json:"rack,omitempty"`
	// WithoutPDB are the stateful workloads on the node that have no PodDisruptionBudget. Two nodes that share such a
	// workload are never out of service together.
	WithoutPDB []string `json:"unguarded,omitempty"`
}

// SameNodes reports whether two lists name the same nodes in the same order.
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
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

// WithoutNode returns a copy of the list without the named node.
func WithoutNode(nodes []PoolNode, name string) []PoolNode {
	return slices.DeleteFunc(slices.Clone(nodes), func(node PoolNode) bool { return node.Name == name })
}
