package redpanda

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/internal/plan"
)

// mostStatesAtOnce bounds the reads of Raft state. Each may wait 5 s for a replica that is down.
const mostStatesAtOnce = 32

// Copies reads the Raft state of each partition on the broker, as nothing cheaper is a proof. The health
// overview is cached, does not say which replica lags, and in 24.3 misses a partition that is wholly
// offline. The restart probes come from the same cache, and describe only the broker that answers.
func (c *cluster) Copies(ctx context.Context, id int32) (plan.Copies, error) {
	witnesses, err := c.witnesses(ctx, id)
	if err != nil {
		return plan.Copies{}, err
	}
	ids := slices.Sorted(maps.Keys(witnesses))
	first := witnesses[ids[0]]
	copies := plan.Copies{Out: true, Witnesses: fmt.Sprintf("brokers %v of cluster %s", ids, first.clusterID)}
	held := holdings{}
	for _, other := range ids {
		out, err := c.hear(ctx, witnesses[other], id, held)
		if err != nil {
			return plan.Copies{}, err
		}
		copies.Out = copies.Out && out
	}
	groups := slices.SortedFunc(maps.Keys(held), func(a, b group) int {
		return cmp.Or(cmp.Compare(a.topic(), b.topic()), cmp.Compare(a.index, b.index))
	})
	states, err := c.raftStates(ctx, first, groups)
	if err != nil {
		return plan.Copies{}, err
	}
	for i, g := range groups {
		inSync, needed := states[i].inSyncBeside(id, held[g])
		copies.Partitions = append(copies.Partitions, plan.Copy{PartitionID: plan.PartitionID{Topic: g.topic(), Index: g.index}, InSync: inSync, Needed: needed})
		copies.Out = copies.Out && states[i].of(id) == nil
	}
	return copies, nil
}

// hear notes what one witness has on the broker, and reports whether it shows the broker dead or removed.
func (c *cluster) hear(ctx context.Context, w witness, id int32, held holdings) (out bool, err error) {
	self, listed := w.member(id)
	if !listed {
		status, err := c.status(ctx, w, id)
		if err == nil && !removed(w, id, status) {
			err = fmt.Errorf("%s shows broker %d neither as a member nor as removed", w.pod.Name, id)
		}
		return err == nil, err
	}
	// During a move the first list has only the target, so a replica on its way out shows only in the second.
	var assigned, moving []placement
	if err := c.admin.get(ctx, w.pod, "/v1/cluster/partitions?with_internal=true", &assigned); err != nil {
		return false, err
	}
	if err := c.admin.get(ctx, w.pod, "/v1/partitions/reconfigurations", &moving); err != nil {
		return false, err
	}
	if len(assigned) == 0 || moving == nil {
		return false, fmt.Errorf("%s lists no partition at all, or gives no list of moves", w.pod.Name)
	}
	complete := true
	for _, p := range assigned {
		complete = complete && held.note(id, p.partitionName, p.PartitionID, p.Replicas)
	}
	for _, p := range moving {
		complete = complete && held.note(id, p.partitionName, p.Partition, p.Previous, p.Current)
	}
	if !complete {
		return false, fmt.Errorf("%s listed a partition without its name or its replicas", w.pod.Name)
	}
	return self.dead(), nil
}

func (c *cluster) raftStates(ctx context.Context, w witness, groups []group) ([]raftGroup, error) {
	states := make([]raftGroup, len(groups))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(mostStatesAtOnce)
	for i, g := range groups {
		reads.Go(func() error {
			path := fmt.Sprintf("/v1/debug/partition/%s/%s/%d", url.PathEscape(g.Namespace), url.PathEscape(g.Topic), g.index)
			err := c.admin.get(ctx, w.pod, path, &states[i])
			if err == nil && !states[i].complete() {
				err = fmt.Errorf("%s gave an incomplete Raft state of %s/%d", w.pod.Name, g.topic(), g.index)
			}
			return err
		})
	}
	return states, reads.Wait()
}

// group names a partition as Redpanda does.
type group struct {
	partitionName
	index int32
}

// holdings are the partitions on one broker, each with its replication factor: during a move, the larger.
type holdings map[group]int

// note takes in a partition if any of its sets has the broker. It reports whether the entry was complete.
func (h holdings) note(id int32, name partitionName, index *int32, sets ...replicaSet) bool {
	if name.Namespace == "" || name.Topic == "" || index == nil {
		return false
	}
	factor, holds := 0, false
	for _, set := range sets {
		if len(set) == 0 {
			return false
		}
		factor = max(factor, len(set))
		for _, replica := range set {
			if replica.ID == nil {
				return false
			}
			holds = holds || *replica.ID == id
		}
	}
	if g := (group{name, *index}); holds {
		h[g] = max(h[g], factor)
	}
	return true
}
