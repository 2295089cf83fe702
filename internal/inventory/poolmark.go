package inventory

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// PoolChange is what an upgrade has asked of a KafkaNodePool. It is written together with each change of the pool's replicas.
type PoolChange struct {
	// Cluster is namespace/name.
	Cluster string `json:"cluster"`
	// IDs are the node ids that the pool is to have.
	IDs []int32 `json:"ids"`
	// Successors maps each old broker to the one that was added in its place.
	Successors map[int32]int32 `json:"successors,omitempty"`
	// Surge are the brokers that were added to a temporary pool, and take nobody's place.
	Surge []int32 `json:"surge,omitempty"`
	// Annotation is the one that names the ids of the last change, Changed. Earlier is the value that it had before, if any.
	Annotation string  `json:"annotation,omitempty"`
	Changed    []int32 `json:"changed,omitempty"`
	Earlier    *string `json:"earlier,omitempty"`
}

// Value is what the mark's annotation was set to.
func (m PoolChange) Value() string { return strings.ReplaceAll(fmt.Sprint(m.Changed), " ", ",") }

// Has reports whether the pool is to have an id.
func (m PoolChange) Has(id int32) bool { return slices.Contains(m.IDs, id) }

// Surplus lists the surge brokers, and the new brokers whose predecessors are still there.
func (m PoolChange) Surplus() []int32 {
	ids := slices.DeleteFunc(slices.Clone(m.Surge), func(id int32) bool { return !m.Has(id) })
	for old, next := range m.Successors {
		if m.Has(old) && m.Has(next) {
			ids = append(ids, next)
		}
	}
	slices.Sort(ids)
	return ids
}

// Departed lists the brokers, old and new, that the upgrade has taken out of the pool.
func (m PoolChange) Departed() []int32 {
	ids := slices.Concat(m.Surge, slices.Collect(maps.Keys(m.Successors)), slices.Collect(maps.Values(m.Successors)))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), m.Has)
}

// PoolStatus is how a pool compares with what was asked of it. The zero value means that it is as asked.
type PoolStatus struct {
	// Pending says what the operator has yet to do, to follow "waiting for". Wrong is what waiting will not mend.
	Pending, Wrong string
}

// CompareWith checks the operator's work, since it picks other ids without a word if it cannot use those that are named.
// Even the right ids count only once it has seen the latest change: it may be in the midst of an earlier one.
func (p *NodePool) CompareWith(mark PoolChange) PoolStatus {
	ids, seen := p.Status.NodeIDs, p.Status.ObservedGeneration >= p.Generation
	switch {
	case p.Spec.Replicas != len(mark.IDs):
		return PoolStatus{Wrong: fmt.Sprintf("its replicas are %d where Decant expected %d", p.Spec.Replicas, len(mark.IDs))}
	case sets.New(ids...).Equal(sets.New(mark.IDs...)) && seen:
		return PoolStatus{}
	case !sets.New(ids...).Equal(sets.New(mark.IDs...)) && p.Annotations[mark.Annotation] != mark.Value():
		return PoolStatus{Wrong: fmt.Sprintf("its annotation %s is no longer %s, so the operator may pick other brokers", mark.Annotation, mark.Value())}
	case !seen || len(ids) != len(mark.IDs):
		return PoolStatus{Pending: fmt.Sprintf("the Strimzi operator to give %s the node ids %v", p, mark.IDs)}
	}
	return PoolStatus{Wrong: fmt.Sprintf("the operator gave it the node ids %v where Decant asked for %v", ids, mark.IDs)}
}

// DeclaredNext is the pool's next-node-ids as its owners set it.
func (p *NodePool) DeclaredNext(mark PoolChange) string {
	switch {
	case mark.Annotation != NextNodeIDs || p.Annotations[NextNodeIDs] != mark.Value():
		return p.Annotations[NextNodeIDs]
	case mark.Earlier == nil:
		return ""
	}
	return *mark.Earlier
}
