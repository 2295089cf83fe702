package strimzi

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// changeAnnotation is on a KafkaNodePool, and has a poolChange.
const changeAnnotation = "decant/node-ids"

// poolChange is what an upgrade has asked of a KafkaNodePool. It is written together with each change of the pool's replicas.
type poolChange struct {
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

// value is what the mark's annotation was set to.
func (m poolChange) value() string { return strings.ReplaceAll(fmt.Sprint(m.Changed), " ", ",") }

// has reports whether the pool is to have an id.
func (m poolChange) has(id int32) bool { return slices.Contains(m.IDs, id) }

// surplus lists the surge brokers, and the new brokers whose predecessors are still there.
func (m poolChange) surplus() []int32 {
	ids := slices.DeleteFunc(slices.Clone(m.Surge), func(id int32) bool { return !m.has(id) })
	for old, next := range m.Successors {
		if m.has(old) && m.has(next) {
			ids = append(ids, next)
		}
	}
	slices.Sort(ids)
	return ids
}

// departed lists the brokers, old and new, that the upgrade has taken out of the pool.
func (m poolChange) departed() []int32 {
	ids := slices.Concat(m.Surge, slices.Collect(maps.Keys(m.Successors)), slices.Collect(maps.Values(m.Successors)))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), m.has)
}

// poolStatus is how a pool compares with what was asked of it. The zero value means that it is as asked.
type poolStatus struct {
	// Pending says what the operator has yet to do, to follow "waiting for". Wrong is what waiting will not mend.
	Pending, Wrong string
}

// compareWith checks the operator's work, since it picks other ids without a word if it cannot use those that are named.
// Even the right ids count only once it has seen the latest change: it may be in the midst of an earlier one.
func (p *NodePool) compareWith(mark poolChange) poolStatus {
	ids, seen := p.Status.NodeIDs, p.Status.ObservedGeneration >= p.Generation
	switch {
	case p.Spec.Replicas != len(mark.IDs):
		return poolStatus{Wrong: fmt.Sprintf("its replicas are %d where Decant expected %d", p.Spec.Replicas, len(mark.IDs))}
	case sets.New(ids...).Equal(sets.New(mark.IDs...)) && seen:
		return poolStatus{}
	case !sets.New(ids...).Equal(sets.New(mark.IDs...)) && p.Annotations[mark.Annotation] != mark.value():
		return poolStatus{Wrong: fmt.Sprintf("its annotation %s is no longer %s, so the operator may pick other brokers", mark.Annotation, mark.value())}
	case !seen || len(ids) != len(mark.IDs):
		return poolStatus{Pending: fmt.Sprintf("the Strimzi operator to give %s the node ids %v", p, mark.IDs)}
	}
	return poolStatus{Wrong: fmt.Sprintf("the operator gave it the node ids %v where Decant asked for %v", ids, mark.IDs)}
}

// declaredNext is the pool's next-node-ids as its owners set it.
func (p *NodePool) declaredNext(mark poolChange) string {
	switch {
	case mark.Annotation != nextNodeIDs || p.Annotations[nextNodeIDs] != mark.value():
		return p.Annotations[nextNodeIDs]
	case mark.Earlier == nil:
		return ""
	}
	return *mark.Earlier
}

// changeOf reads what the owner has asked of a pool. If that is nothing, the mark says that the pool is to stay as it is.
func changeOf(owner kube.Owner, pool *NodePool) (poolChange, bool) {
	var mark poolChange
	if owner.HasLocked(pool) && json.Unmarshal([]byte(pool.Annotations[changeAnnotation]), &mark) == nil {
		return mark, true
	}
	return poolChange{IDs: slices.Clone(pool.Status.NodeIDs)}, false
}

// interference is the error for a pool that is not as it was asked to be.
func interference(pool *NodePool, standing poolStatus) error {
	return &kube.InterferenceError{Subject: inventory.NameOf(pool), Change: standing.Wrong, Fix: "Find out who else changes this KafkaNodePool. Undo that once no broker that it would remove holds data, or abort."}
}

// resize sets the replicas and the annotation that names the ids together: the operator must never see one without the
// other, or it picks ids itself. For the same reason a change waits for the one before, unless it is its exact reverse.
func resize(owner kube.Owner, pool *NodePool, mark poolChange, annotation string, ids []int32) (pending string, err error) {
	switch standing := pool.compareWith(mark); {
	case len(ids) == 0:
		return "", nil
	case standing.Wrong != "":
		return "", interference(pool, standing)
	case standing.Pending != "" && !slices.Equal(ids, mark.Changed):
		return standing.Pending, nil
	}
	if annotation == nextNodeIDs {
		mark.IDs = slices.Sorted(slices.Values(slices.Concat(mark.IDs, ids)))
	} else {
		mark.IDs = slices.DeleteFunc(mark.IDs, func(id int32) bool { return slices.Contains(ids, id) })
	}
	owner.Annotate(&pool.ObjectMeta)
	restoreAnnotation(pool, mark)
	mark.Annotation, mark.Changed, mark.Earlier = annotation, ids, nil
	if earlier, had := pool.Annotations[annotation]; had {
		mark.Earlier = &earlier
	}
	encoded, err := json.Marshal(mark)
	pool.Annotations[annotation], pool.Annotations[changeAnnotation], pool.Spec.Replicas = mark.value(), string(encoded), len(mark.IDs)
	return "", err
}

// restoreAnnotation leaves alone a value that somebody else has set since.
func restoreAnnotation(pool *NodePool, mark poolChange) {
	switch {
	case pool.Annotations[mark.Annotation] != mark.value():
	case mark.Earlier == nil:
		delete(pool.Annotations, mark.Annotation)
	default:
		pool.Annotations[mark.Annotation] = *mark.Earlier
	}
}

// changedPools yields the pools of a cluster that the owner has changed.
func changedPools(o inventory.Objects, owner kube.Owner, cluster model.ClusterRef) iter.Seq2[*NodePool, poolChange] {
	return func(yield func(*NodePool, poolChange) bool) {
		for _, pool := range inventory.OfType[*NodePool](o.Custom) {
			if mark, ours := changeOf(owner, pool); ours && mark.Cluster == cluster.String() && !yield(pool, mark) {
				return
			}
		}
	}
}
