package strimzi

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// changeAnnotation stores a poolChange on a KafkaNodePool.
const changeAnnotation = "decant/node-ids"

// poolChange is what an upgrade has asked of a KafkaNodePool, which this file calls a pool. It is written together with
// each change of the pool's replicas.
type poolChange struct {
	// Cluster is the namespace/name of the pool's cluster.
	Cluster string `json:"cluster"`
	// IDs are the Kafka node ids that the pool should have once the operator has acted.
	IDs []int32 `json:"ids"`
	// Successors maps the id of each old broker to the id of the broker that was added in its place.
	Successors map[int32]int32 `json:"successors,omitempty"`
	// Surge are the ids of the surge brokers that were added to a temporary pool. Unlike successors, they replace no
	// broker.
	Surge []int32 `json:"surge,omitempty"`
	// Annotation is the key of the Strimzi annotation that the latest resize set: next-node-ids or remove-node-ids.
	// AnnotatedIDs are the ids that the resize put there. EarlierValue is the annotation's value before the resize, or
	// nil if it was absent. The JSON tags must stay as they are, because stored records use them.
	Annotation   string  `json:"annotation,omitempty"`
	AnnotatedIDs []int32 `json:"changed,omitempty"`
	EarlierValue *string `json:"earlier,omitempty"`
}

// annotationValue is the value that Decant gave to c.Annotation.
func (c poolChange) annotationValue() string {
	return strings.ReplaceAll(fmt.Sprint(c.AnnotatedIDs), " ", ",")
}

// wantsID reports whether the pool is meant to have an id.
func (c poolChange) wantsID(id int32) bool { return slices.Contains(c.IDs, id) }

// surplusIDs lists the surge brokers, and the successors whose old brokers are still in the pool.
func (c poolChange) surplusIDs() []int32 {
	ids := slices.DeleteFunc(slices.Clone(c.Surge), func(id int32) bool { return !c.wantsID(id) })
	for old, successor := range c.Successors {
		if c.wantsID(old) && c.wantsID(successor) {
			ids = append(ids, successor)
		}
	}
	slices.Sort(ids)
	return ids
}

// removedIDs lists the brokers that the upgrade has taken out of the pool: old brokers, successors and surge brokers.
func (c poolChange) removedIDs() []int32 {
	ids := slices.Concat(c.Surge, slices.Collect(maps.Keys(c.Successors)), slices.Collect(maps.Values(c.Successors)))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), c.wantsID)
}

// poolComparison is how a pool compares with its poolChange. The zero value means that they match.
type poolComparison struct {
	// Pending says what the operator has yet to do, as a phrase that follows "waiting for". Mismatch describes a
	// difference that waiting will not fix.
	Pending, Mismatch string
}

// compareWith reports whether the operator has done what Decant asked. It compares the ids, because the operator
// silently picks other ids if it cannot use the requested ones. Matching ids count only once the operator has observed
// the pool's latest generation, because until then it may still be acting on an earlier change.
func (p *NodePool) compareWith(change poolChange) poolComparison {
	ids, operatorIsCurrent := p.Status.NodeIDs, p.Status.ObservedGeneration >= p.Generation
	idsMatch := sets.New(ids...).Equal(sets.New(change.IDs...))
	switch {
	case p.Spec.Replicas != len(change.IDs):
		return poolComparison{Mismatch: fmt.Sprintf("the pool's replicas are %d where Decant expected %d", p.Spec.Replicas, len(change.IDs))}
	case idsMatch && operatorIsCurrent:
		return poolComparison{}
	case !idsMatch && p.Annotations[change.Annotation] != change.annotationValue():
		return poolComparison{Mismatch: fmt.Sprintf("the pool's annotation %s is no longer %s, so the operator may pick other brokers",
			change.Annotation, change.annotationValue())}
	case !operatorIsCurrent || len(ids) != len(change.IDs):
		return poolComparison{Pending: fmt.Sprintf("the Strimzi operator to give %s the node ids %v", p, change.IDs)}
	}
	return poolComparison{Mismatch: fmt.Sprintf("the operator gave the pool the node ids %v where Decant asked for %v", ids, change.IDs)}
}

// nextIDsSetByUser returns the pool's next-node-ids as the user set it, before any change by Decant.
func (p *NodePool) nextIDsSetByUser(change poolChange) string {
	if change.Annotation == nextNodeIDsAnnotation && p.Annotations[nextNodeIDsAnnotation] == change.annotationValue() {
		return ptr.Deref(change.EarlierValue, "")
	}
	return p.Annotations[nextNodeIDsAnnotation]
}

// changeOf reads the poolChange that an upgrade, owner, has stored on a pool, and reports whether there is one. If
// there is none, it returns a poolChange that asks for the pool's current ids.
func changeOf(owner kube.Owner, pool *NodePool) (poolChange, bool) {
	var change poolChange
	if owner.HasLocked(pool) && json.Unmarshal([]byte(pool.Annotations[changeAnnotation]), &change) == nil {
		return change, true
	}
	return poolChange{IDs: slices.Clone(pool.Status.NodeIDs)}, false
}

// interferenceError is the error for a pool that does not match its poolChange.
func interferenceError(pool *NodePool, mismatch string) error {
	return &kube.InterferenceError{Subject: inventory.NameOf(pool), Change: mismatch,
		Fix: "Find out who else changes this KafkaNodePool. Undo their change, or abort. " +
			"If undoing it removes brokers, first make sure that they have no data."}
}

// setReplicasAndIDs resizes a pool in memory, and the caller then writes the pool. It sets the replicas together with
// the annotation that names the ids to add or remove. If the operator saw new replicas without that annotation, it
// would pick the ids itself.
//
// A resize overwrites the previous resize's annotation. So while the previous resize is unfinished, setReplicasAndIDs
// changes nothing and returns what is pending, unless the new resize exactly reverses the previous one.
func setReplicasAndIDs(owner kube.Owner, pool *NodePool, change poolChange, annotation string, ids []int32) (pending string, err error) {
	switch comparison := pool.compareWith(change); {
	case len(ids) == 0:
		return "", nil
	case comparison.Mismatch != "":
		return "", interferenceError(pool, comparison.Mismatch)
	case comparison.Pending != "" && !slices.Equal(ids, change.AnnotatedIDs):
		return comparison.Pending, nil
	}
	if annotation == nextNodeIDsAnnotation {
		change.IDs = slices.Sorted(slices.Values(slices.Concat(change.IDs, ids)))
	} else {
		change.IDs = slices.DeleteFunc(change.IDs, func(id int32) bool { return slices.Contains(ids, id) })
	}
	owner.Annotate(&pool.ObjectMeta)
	restoreIDsAnnotation(pool, change)
	change.Annotation, change.AnnotatedIDs, change.EarlierValue = annotation, ids, nil
	if earlier, had := pool.Annotations[annotation]; had {
		change.EarlierValue = &earlier
	}
	encoded, err := json.Marshal(change)
	pool.Annotations[annotation], pool.Annotations[changeAnnotation], pool.Spec.Replicas = change.annotationValue(), string(encoded), len(change.IDs)
	return "", err
}

// restoreIDsAnnotation restores the earlier value of change.Annotation, unless somebody has changed that annotation
// since Decant set it.
func restoreIDsAnnotation(pool *NodePool, change poolChange) {
	switch {
	case pool.Annotations[change.Annotation] != change.annotationValue():
	case change.EarlierValue == nil:
		delete(pool.Annotations, change.Annotation)
	default:
		pool.Annotations[change.Annotation] = *change.EarlierValue
	}
}

// changedPools yields the pools of a cluster that the owner has changed.
func changedPools(o inventory.Objects, owner kube.Owner, cluster model.ClusterRef) iter.Seq2[*NodePool, poolChange] {
	return func(yield func(*NodePool, poolChange) bool) {
		for _, pool := range inventory.OfType[*NodePool](o.Custom) {
			if change, ours := changeOf(owner, pool); ours && change.Cluster == cluster.String() && !yield(pool, change) {
				return
			}
		}
	}
}
