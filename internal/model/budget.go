package model

import "slices"

// PoolNode is a node of the pool. Its rack is its broker's, or else its zone.
type PoolNode struct {
	Name string `json:"name"`
	Rack string `json:"rack,omitempty"`
	// WithoutPDB are the stateful workloads on it that have no PodDisruptionBudget. Two nodes that share one are never out together.
	WithoutPDB []string `json:"unguarded,omitempty"`
}

// SameNodes reports whether two lists name the same nodes in the same order.
func SameNodes(a, b []PoolNode) bool {
	return slices.EqualFunc(a, b, func(x, y PoolNode) bool { return x.Name == y.Name && x.Rack == y.Rack })
}

// MaxUnavailable is how many nodes may be out of service at a time. It is fixed when the upgrade starts.
type MaxUnavailable struct {
	Nodes int `json:"nodes"`
	// OneRack is true if they must all be in the same rack.
	OneRack bool `json:"oneRack,omitempty"`
}

// Allows reports whether a node may go out of service beside those that are, whether in work or down.
func (b MaxUnavailable) Allows(next PoolNode, out []PoolNode) bool {
	others := map[string]bool{}
	for _, node := range out {
		if node.Name == next.Name {
			continue
		}
		others[node.Name] = true
		if b.OneRack && node.Rack != next.Rack || slices.ContainsFunc(node.WithoutPDB, func(set string) bool { return slices.Contains(next.WithoutPDB, set) }) {
			return false
		}
	}
	return len(others) < b.Nodes
}

// NamesOf lists the targets' names.
func NamesOf(targets []PoolNode) []string {
	names := make([]string, len(targets))
	for i, target := range targets {
		names[i] = target.Name
	}
	return names
}

// WithoutNode returns the targets less the named one.
func WithoutNode(targets []PoolNode, name string) []PoolNode {
	return slices.DeleteFunc(slices.Clone(targets), func(target PoolNode) bool { return target.Name == name })
}
