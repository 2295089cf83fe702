package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// The changes to a KafkaNodePool. Each that must wait for the operator does nothing, and returns what is pending.

const (
	markNodeIDs = "decant/node-ids" // on a KafkaNodePool: a plan.PoolMark
	markPrompt  = "decant/prompt"   // on a KafkaNodePool, for a moment
)

// PoolChangeOf reads what the owner has asked of a pool. If that is nothing, the mark says that the pool is to stay as it is.
func PoolChangeOf(owner Owner, pool *inventory.NodePool) (inventory.PoolChange, bool) {
	var mark inventory.PoolChange
	if owner.Holds(pool) && json.Unmarshal([]byte(pool.Annotations[markNodeIDs]), &mark) == nil {
		return mark, true
	}
	return inventory.PoolChange{IDs: slices.Clone(pool.Status.NodeIDs)}, false
}

// PoolInterference is the error for a pool that is not as it was asked to be.
func PoolInterference(pool *inventory.NodePool, standing inventory.PoolStatus) error {
	return &InterferenceError{inventory.NameOf(pool), standing.Wrong, "Find out who else changes this KafkaNodePool. Undo that once no broker that it would remove holds data, or abort."}
}

// AddSuccessors adds new brokers to a pool. One that was added before is not added again, even if it has since been removed.
func (c *Client) AddSuccessors(ctx context.Context, owner Owner, in model.Successors) (pending string, err error) {
	err = c.editPool(ctx, in.Cluster.Namespace, in.Pool, func(pool *inventory.NodePool) (err error) {
		mark, _ := PoolChangeOf(owner, pool)
		successors := map[int32]int32{}
		maps.Copy(successors, mark.Successors)
		var added []int32
		for old, next := range in.NewIDs {
			if known, has := successors[old]; has && known == next {
				continue
			}
			if !mark.Has(old) || mark.Has(next) {
				return PoolInterference(pool, inventory.PoolStatus{Wrong: fmt.Sprintf("its node ids have become %v, so broker %d cannot succeed broker %d", mark.IDs, next, old)})
			}
			successors[old], added = next, append(added, next)
		}
		slices.Sort(added)
		mark.Cluster, mark.Successors = in.Cluster.String(), successors
		pending, err = resize(owner, pool, mark, inventory.NextNodeIDs, added)
		return err
	})
	return pending, err
}

// RemoveFromPool takes exactly one broker out of a pool: a successor, or one that has a successor.
func (c *Client) RemoveFromPool(ctx context.Context, owner Owner, namespace, name string, id int32) (pending string, err error) {
	err = c.editPool(ctx, namespace, name, func(pool *inventory.NodePool) (err error) {
		mark, _ := PoolChangeOf(owner, pool)
		next, succeeded := mark.Successors[id]
		switch {
		case slices.Contains(mark.Departed(), id):
		case succeeded && mark.Has(next), slices.Contains(mark.Surplus(), id):
			pending, err = resize(owner, pool, mark, inventory.RemoveNodeIDs, []int32{id})
		default:
			err = PoolInterference(pool, inventory.PoolStatus{Wrong: fmt.Sprintf("Decant's marks on it name no broker that takes the place of broker %d", id)})
		}
		return err
	})
	return pending, err
}

// ReturnToPool undoes RemoveFromPool, whether or not the operator has acted on it. It is pending until the broker is sure to stay.
func (c *Client) ReturnToPool(ctx context.Context, owner Owner, namespace, name string, id int32) (pending string, err error) {
	err = c.editPool(ctx, namespace, name, func(pool *inventory.NodePool) (err error) {
		mark, _ := PoolChangeOf(owner, pool)
		// Somebody else may have raised the replicas first.
		kept := slices.Contains(pool.Status.NodeIDs, id) && pool.Spec.Replicas >= len(pool.Status.NodeIDs)
		standing := pool.CompareWith(mark)
		switch {
		case standing.Wrong != "" && kept:
		case pool.Spec.Replicas != len(mark.IDs):
			err = &InterferenceError{inventory.NameOf(pool), standing.Wrong, fmt.Sprintf(
				"Set its replicas to %d, once no broker that this would remove holds data. An abort waits for that too, since broker %d has to come back.", len(mark.IDs), id)}
		case slices.Contains(mark.Departed(), id):
			if _, err = resize(owner, pool, mark, inventory.NextNodeIDs, []int32{id}); err == nil {
				pending = fmt.Sprintf("the Strimzi operator to give %s its node id %d back", pool, id)
			}
		case standing.Wrong != "":
			err = PoolInterference(pool, standing)
		case slices.Contains(mark.Changed, id):
			pending = standing.Pending
		}
		return err
	})
	return pending, err
}

// resize sets the replicas and the annotation that names the ids together: the operator must never see one without the
// other, or it picks ids itself. For the same reason a change waits for the one before, unless it is its exact reverse.
func resize(owner Owner, pool *inventory.NodePool, mark inventory.PoolChange, annotation string, ids []int32) (pending string, err error) {
	switch standing := pool.CompareWith(mark); {
	case len(ids) == 0:
		return "", nil
	case standing.Wrong != "":
		return "", PoolInterference(pool, standing)
	case standing.Pending != "" && !slices.Equal(ids, mark.Changed):
		return standing.Pending, nil
	}
	if annotation == inventory.NextNodeIDs {
		mark.IDs = slices.Sorted(slices.Values(slices.Concat(mark.IDs, ids)))
	} else {
		mark.IDs = slices.DeleteFunc(mark.IDs, func(id int32) bool { return slices.Contains(ids, id) })
	}
	owner.stamp(&pool.ObjectMeta)
	restoreAnnotation(pool, mark)
	mark.Annotation, mark.Changed, mark.Earlier = annotation, ids, nil
	if earlier, had := pool.Annotations[annotation]; had {
		mark.Earlier = &earlier
	}
	encoded, err := json.Marshal(mark)
	pool.Annotations[annotation], pool.Annotations[markNodeIDs], pool.Spec.Replicas = mark.Value(), string(encoded), len(mark.IDs)
	return "", err
}

// restoreAnnotation leaves alone a value that somebody else has set since.
func restoreAnnotation(pool *inventory.NodePool, mark inventory.PoolChange) {
	switch {
	case pool.Annotations[mark.Annotation] != mark.Value():
	case mark.Earlier == nil:
		delete(pool.Annotations, mark.Annotation)
	default:
		pool.Annotations[mark.Annotation] = *mark.Earlier
	}
}

// ReleasePool restores Strimzi's annotation and removes the owner's marks, once the operator has no more use for that annotation.
func (c *Client) ReleasePool(ctx context.Context, owner Owner, namespace, name string) (pending string, err error) {
	err = c.editPool(ctx, namespace, name, func(pool *inventory.NodePool) error {
		mark, ours := PoolChangeOf(owner, pool)
		if !ours {
			return nil
		}
		if pending = pool.CompareWith(mark).Pending; pending == "" {
			restoreAnnotation(pool, mark)
			delete(pool.Annotations, markNodeIDs)
			unstamp(&pool.ObjectMeta)
		}
		return nil
	})
	return pending, err
}

// PromptOperator has the pool's cluster reconciled now, and not at the operator's next round. Any change to a pool does that.
func (c *Client) PromptOperator(ctx context.Context, namespace, name string) error {
	err := c.editPool(ctx, namespace, name, func(pool *inventory.NodePool) error {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, markPrompt, "true")
		return nil
	})
	if err != nil {
		return err
	}
	return c.editPool(ctx, namespace, name, func(pool *inventory.NodePool) error {
		delete(pool.Annotations, markPrompt)
		return nil
	})
}

// editPool is edit for a pool's annotations and replicas.
func (c *Client) editPool(ctx context.Context, namespace, name string, change func(*inventory.NodePool) error) error {
	pools := CustomResource[inventory.NodePool]{Group: strimziGroup, Name: nodePools, Versions: []string{"v1", "v1beta2"}}
	return pools.Edit(ctx, c.custom, namespace, name, func(pool *inventory.NodePool) (map[string]any, error) {
		before := pool.Spec.Replicas
		if err := change(pool); err != nil || pool.Spec.Replicas == before {
			return nil, err
		}
		return map[string]any{"replicas": pool.Spec.Replicas}, nil
	})
}
