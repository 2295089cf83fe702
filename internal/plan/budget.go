package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/decant/decant/upgrade"
)

// Target is a node of the pool. Its rack is its broker's, or else its zone.
type Target struct {
	Name string `json:"name"`
	Rack string `json:"rack,omitempty"`
	// Unguarded are the stateful workloads on it that have no PodDisruptionBudget. Two nodes that share one are never out together.
	Unguarded []string `json:"unguarded,omitempty"`
}

// SameTargets reports whether two lists name the same nodes in the same order.
func SameTargets(a, b []Target) bool {
	return slices.EqualFunc(a, b, func(x, y Target) bool { return x.Name == y.Name && x.Rack == y.Rack })
}

// Budget is how many nodes may be out of service at a time. It is fixed when the upgrade starts.
type Budget struct {
	Nodes int `json:"nodes"`
	// OneRack is true if they must all be in the same rack.
	OneRack bool `json:"oneRack,omitempty"`
}

// BudgetOf reads a valid maxUnavailable. A percentage rounds down, but never to nothing.
func BudgetOf(maxUnavailable upgrade.Choice, poolSize int) Budget {
	number, isPercentage := strings.CutSuffix(string(maxUnavailable), "%")
	count, _ := upgrade.Choice(number).Count()
	switch {
	case maxUnavailable == upgrade.Rack:
		return Budget{Nodes: poolSize, OneRack: true}
	case isPercentage:
		return Budget{Nodes: max(1, poolSize*count/100)}
	}
	return Budget{Nodes: count}
}

// Admits reports whether a node may go out of service beside those that are, whether in work or down.
func (b Budget) Admits(next Target, out []Target) bool {
	others := map[string]bool{}
	for _, node := range out {
		if node.Name == next.Name {
			continue
		}
		others[node.Name] = true
		if b.OneRack && node.Rack != next.Rack || slices.ContainsFunc(node.Unguarded, func(set string) bool { return slices.Contains(next.Unguarded, set) }) {
			return false
		}
	}
	return len(others) < b.Nodes
}

// Spent words the wait for nodes that are down.
func (b Budget) Spent(down []Target) upgrade.Blocker {
	return upgrade.Blocker{
		Reason: upgrade.ReasonBudget, Subject: Enumerate(NamesOf(down)),
		Message: fmt.Sprintf("%d node(s) of the pool are down, which leaves maxUnavailable no room for another", len(down)),
		Fix:     "Repair them. If one is gone for good and has no broker or voter, delete the node. If it has one, run `decant rebuild " + ThisUpgrade + " " + down[0].Name + "`.",
	}
}

// NamesOf lists the targets' names.
func NamesOf(targets []Target) []string {
	names := make([]string, len(targets))
	for i, target := range targets {
		names[i] = target.Name
	}
	return names
}

// Without returns the targets less the named one.
func Without(targets []Target, name string) []Target {
	return slices.DeleteFunc(slices.Clone(targets), func(target Target) bool { return target.Name == name })
}
