package redpanda

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/internal/observed"
)

// mostStatesAtOnce bounds the reads of Raft state. Each may wait 5 s for a replica that is down.
const mostStatesAtOnce = 32

// Copies reads the Raft state of each partition on the broker, as nothing cheaper is a proof. The health
// overview is cached, does not say which replica lags, and in 24.3 misses a partition that is wholly
// offline. The restart probes come from the same cache, and describe only the broker that answers.
func (c *cluster) Copies(ctx context.Context, id int32) (observed.Copies, error) {
	witnesses, err := c.witnesses(ctx, id)
	if err != nil {
		return observed.Copies{}, err
	}
	ids := slices.Sorted(maps.Keys(witnesses))
	copies := observed.Copies{BrokerDown: true, ReportedBy: fmt.Sprintf("brokers %v of cluster %s", ids, witnesses[ids[0]].clusterID)}
	for _, other := range ids {
		out, err := c.showsOut(ctx, witnesses[other], id)
		if err != nil {
			return observed.Copies{}, err
		}
		copies.BrokerDown = copies.BrokerDown && out
	}
	newest, err := c.newest(ctx, witnesses)
	if err != nil {
		return observed.Copies{}, err
	}
	held, err := c.holdings(ctx, newest, id)
	if err != nil {
		return observed.Copies{}, err
	}
	groups := slices.SortedFunc(maps.Keys(held), func(a, b group) int {
		return cmp.Or(cmp.Compare(a.topic(), b.topic()), cmp.Compare(a.index, b.index))
	})
	states, err := c.raftStates(ctx, newest, groups)
	if err != nil {
		return observed.Copies{}, err
	}
	for i, g := range groups {
		inSync, needed := states[i].inSyncBeside(id, held[g])
		copies.Partitions = append(copies.Partitions, observed.Copy{PartitionID: observed.PartitionID{Topic: g.topic(), Index: g.index}, InSync: inSync, Needed: needed})
		copies.BrokerDown = copies.BrokerDown && states[i].of(id) == nil
	}
	return copies, nil
}

// showsOut reports whether a witness shows the broker dead or removed.
func (c *cluster) showsOut(ctx context.Context, w witness, id int32) (bool, error) {
	if self, listed := w.member(id); listed {
		return self.dead(), nil
	}
	status, err := c.status(ctx, w, id)
	if err == nil && !removed(w, id, status) {
		err = fmt.Errorf("%s shows broker %d neither as a member nor as removed", w.pod.Name, id)
	}
	return err == nil, err
}

// newest is the witness that has applied the most of the controller's log, and so knows of every replica
// that any of them does. The list of partitions is too large to be read from each.
func (c *cluster) newest(ctx context.Context, witnesses map[int32]witness) (newest witness, _ error) {
	var furthest int64
	for _, id := range slices.Sorted(maps.Keys(witnesses)) {
		var controller struct {
			Applied *int64 `json:"last_applied_offset"`
		}
		switch err := c.admin.get(ctx, witnesses[id].pod, "/v1/debug/controller_status", &controller); {
		case err != nil:
			return newest, err
		case controller.Applied == nil:
			return newest, fmt.Errorf("%s does not say how much of the controller's log it has applied", witnesses[id].pod.Name)
		case newest.pod == nil || *controller.Applied > furthest:
			newest, furthest = witnesses[id], *controller.Applied
		}
	}
	return newest, nil
}

func (c *cluster) holdings(ctx context.Context, w witness, id int32) (holdings, error) {
	held := holdings{}
	if _, listed := w.member(id); !listed {
		return held, nil
	}
	l, err := c.layout(ctx, w)
	if err != nil {
		return nil, err
	}
	if len(l.partitions) == 0 || l.moves == nil {
		return nil, fmt.Errorf("%s lists no partition at all, or gives no list of moves", w.pod.Name)
	}
	for _, p := range l.partitions {
		held.note(id, group{p.partitionName, *p.PartitionID}, p.Replicas, p.Replicas)
	}
	for _, p := range l.moves {
		held.note(id, group{p.partitionName, *p.Partition}, p.Previous, p.Current)
	}
	return held, nil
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

func (h holdings) note(id int32, g group, from, to replicaSet) {
	if from.has(id) || to.has(id) {
		h[g] = max(h[g], len(from), len(to))
	}
}
