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

// maxConcurrentReads limits the concurrent reads of Raft state. Each read can wait 5 s for a replica that is down.
const maxConcurrentReads = 32

// Copies reads the Raft state of each partition on the broker, because nothing cheaper is a proof. The health overview
// is cached, does not say which replica lags, and in 24.3 omits a partition that is wholly offline. The restart probes
// use the same cache, and describe only the broker that answers.
func (c *cluster) Copies(ctx context.Context, id int32) (observed.Copies, error) {
	views, err := c.readAllViews(ctx, id)
	if err != nil {
		return observed.Copies{}, err
	}
	ids := slices.Sorted(maps.Keys(views))
	copies := observed.Copies{BrokerDown: true, ReportedBy: fmt.Sprintf("brokers %v of cluster %s", ids, views[ids[0]].clusterID)}
	for _, other := range ids {
		out, err := c.showsDownOrRemoved(ctx, views[other], id)
		if err != nil {
			return observed.Copies{}, err
		}
		copies.BrokerDown = copies.BrokerDown && out
	}
	newest, err := c.newestView(ctx, views)
	if err != nil {
		return observed.Copies{}, err
	}
	factors, err := c.partitionsOn(ctx, newest, id)
	if err != nil {
		return observed.Copies{}, err
	}
	partitions := slices.SortedFunc(maps.Keys(factors), func(a, b partitionKey) int {
		return cmp.Or(cmp.Compare(a.topic(), b.topic()), cmp.Compare(a.index, b.index))
	})
	states, err := c.raftStates(ctx, newest, partitions)
	if err != nil {
		return observed.Copies{}, err
	}
	for i, key := range partitions {
		inSync, needed := states[i].inSyncWithout(id, factors[key])
		partition := observed.PartitionID{Topic: key.topic(), Index: key.index}
		copies.Partitions = append(copies.Partitions, observed.Copy{PartitionID: partition, InSync: inSync, Needed: needed})
		copies.BrokerDown = copies.BrokerDown && states[i].of(id) == nil
	}
	return copies, nil
}

// showsDownOrRemoved reports whether a view shows the broker as dead or as removed.
func (c *cluster) showsDownOrRemoved(ctx context.Context, view brokerView, id int32) (bool, error) {
	if self, listed := view.member(id); listed {
		return self.isDead(), nil
	}
	status, err := c.decommissionStatus(ctx, view, id)
	if err == nil && !isRemoved(view, id, status) {
		err = fmt.Errorf("%s shows broker %d neither as a member nor as removed", view.pod.Name, id)
	}
	return err == nil, err
}

// newestView returns the view of the broker that has applied the most of the controller's log. That broker knows every
// replica that any other broker knows. The partition list is too large to read from every broker.
func (c *cluster) newestView(ctx context.Context, views map[int32]brokerView) (newest brokerView, _ error) {
	var furthest int64
	for _, id := range slices.Sorted(maps.Keys(views)) {
		var controller struct {
			Applied *int64 `json:"last_applied_offset"`
		}
		switch err := c.admin.get(ctx, views[id].pod, "/v1/debug/controller_status", &controller); {
		case err != nil:
			return newest, err
		case controller.Applied == nil:
			return newest, fmt.Errorf("%s does not say how much of the controller's log it has applied", views[id].pod.Name)
		case newest.pod == nil || *controller.Applied > furthest:
			newest, furthest = views[id], *controller.Applied
		}
	}
	return newest, nil
}

func (c *cluster) partitionsOn(ctx context.Context, view brokerView, id int32) (replicationFactors, error) {
	factors := replicationFactors{}
	if _, listed := view.member(id); !listed {
		return factors, nil
	}
	l, err := c.layout(ctx, view)
	if err != nil {
		return nil, err
	}
	if len(l.partitions) == 0 || l.moves == nil {
		return nil, fmt.Errorf("%s lists no partition at all, or gives no list of moves", view.pod.Name)
	}
	for _, p := range l.partitions {
		factors.addIfOn(id, partitionKey{p.partitionName, *p.PartitionID}, p.Replicas, p.Replicas)
	}
	for _, p := range l.moves {
		factors.addIfOn(id, partitionKey{p.partitionName, *p.Partition}, p.Previous, p.Current)
	}
	return factors, nil
}

func (c *cluster) raftStates(ctx context.Context, view brokerView, partitions []partitionKey) ([]raftGroup, error) {
	states := make([]raftGroup, len(partitions))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConcurrentReads)
	for i, key := range partitions {
		reads.Go(func() error {
			path := fmt.Sprintf("/v1/debug/partition/%s/%s/%d", url.PathEscape(key.Namespace), url.PathEscape(key.Topic), key.index)
			err := c.admin.get(ctx, view.pod, path, &states[i])
			if err == nil && !states[i].isComplete() {
				err = fmt.Errorf("%s gave an incomplete Raft state of %s/%d", view.pod.Name, key.topic(), key.index)
			}
			return err
		})
	}
	return states, reads.Wait()
}

// partitionKey identifies a partition by its namespace, its topic and its index.
type partitionKey struct {
	partitionName
	index int32
}

// replicationFactors maps the partitions on one broker to their replication factors. A moving partition has the larger
// of its old and its new factor.
type replicationFactors map[partitionKey]int

func (f replicationFactors) addIfOn(id int32, key partitionKey, from, to replicaSet) {
	if from.has(id) || to.has(id) {
		f[key] = max(f[key], len(from), len(to))
	}
}
