package redpanda

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// maxConcurrentReads limits the concurrent reads of Raft state. Each read can wait 5 s for a replica that is down.
const maxConcurrentReads = 32

// Copies reads the Raft state of each partition on the broker, because no cheaper answer is a proof. The health
// overview is cached, does not say which replica lags, and in 24.3 omits a partition that is wholly offline. The
// restart probes use the same cache, and describe only the broker that answers.
func (c *cluster) Copies(ctx context.Context, id int32) (observed.Copies, error) {
	views, err := c.readAllViews(ctx, id)
	if err != nil {
		return observed.Copies{}, err
	}
	ids := slices.Sorted(maps.Keys(views))
	copies := observed.Copies{BrokerDown: true, ReportedBy: fmt.Sprintf("brokers %v of cluster %s", ids, views[ids[0]].clusterID)}
	for _, other := range ids {
		isDownOrRemoved, err := c.showsDownOrRemoved(ctx, views[other], id)
		if err != nil {
			return observed.Copies{}, err
		}
		copies.BrokerDown = copies.BrokerDown && isDownOrRemoved
	}
	newest, err := c.newestView(ctx, views)
	if err != nil {
		return observed.Copies{}, err
	}
	factors, err := c.readPartitionsOn(ctx, newest, id)
	if err != nil {
		return observed.Copies{}, err
	}
	partitions := slices.SortedFunc(maps.Keys(factors), func(a, b partitionKey) int {
		return cmp.Or(cmp.Compare(a.topic(), b.topic()), cmp.Compare(a.index, b.index))
	})
	groups, err := c.readRaftGroups(ctx, newest, partitions)
	if err != nil {
		return observed.Copies{}, err
	}
	for i, key := range partitions {
		inSync, needed := groups[i].inSyncWithout(id, factors[key])
		partition := observed.PartitionID{Topic: key.topic(), Index: key.index}
		copies.Partitions = append(copies.Partitions, observed.Copy{PartitionID: partition, InSync: inSync, Needed: needed})
		copies.BrokerDown = copies.BrokerDown && groups[i].stateOf(id) == nil
	}
	return copies, nil
}

// showsDownOrRemoved reports whether a view shows the broker as dead or as removed.
func (c *cluster) showsDownOrRemoved(ctx context.Context, view brokerView, id int32) (bool, error) {
	if self, listed := view.member(id); listed {
		return self.isDead(), nil
	}
	status, err := c.readDecommissionStatus(ctx, view, id)
	if err == nil && !isRemoved(view, id, status) {
		err = fmt.Errorf("%s shows broker %d neither as a member nor as removed", view.pod.Name, id)
	}
	return err == nil, err
}

// newestView returns the view of the broker that has applied the most of the controller's log. That broker knows every
// replica that any other broker knows, so the partition list, which is very large, is read only from that broker.
func (c *cluster) newestView(ctx context.Context, views map[int32]brokerView) (newest brokerView, _ error) {
	var maxApplied int64
	for _, id := range slices.Sorted(maps.Keys(views)) {
		var controller struct {
			Applied *int64 `json:"last_applied_offset"`
		}
		switch err := c.admin.get(ctx, views[id].pod, "/v1/debug/controller_status", &controller); {
		case err != nil:
			return newest, err
		case controller.Applied == nil:
			return newest, fmt.Errorf("%s does not say how much of the controller's log it has applied", views[id].pod.Name)
		case newest.pod == nil || *controller.Applied > maxApplied:
			newest, maxApplied = views[id], *controller.Applied
		}
	}
	return newest, nil
}

func (c *cluster) readPartitionsOn(ctx context.Context, view brokerView, id int32) (replicationFactors, error) {
	factors := replicationFactors{}
	if _, listed := view.member(id); !listed {
		return factors, nil
	}
	l, err := c.readLayout(ctx, view)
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

func (c *cluster) readRaftGroups(ctx context.Context, view brokerView, partitions []partitionKey) ([]raftGroup, error) {
	groups := make([]raftGroup, len(partitions))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConcurrentReads)
	for i, key := range partitions {
		reads.Go(func() error {
			path := fmt.Sprintf("/v1/debug/partition/%s/%s/%d", url.PathEscape(key.Namespace), url.PathEscape(key.Topic), key.index)
			err := c.admin.get(ctx, view.pod, path, &groups[i])
			if err == nil && !groups[i].isComplete() {
				err = fmt.Errorf("%s gave an incomplete Raft state of %s/%d", view.pod.Name, key.topic(), key.index)
			}
			return err
		})
	}
	return groups, reads.Wait()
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

// raftGroup is the current Raft state of each replica of a partition. Redpanda silently omits the replicas that it
// could not reach.
type raftGroup struct {
	Replicas []raftReplica `json:"replicas"`
}

type raftReplica struct {
	State raftState `json:"raft_state"`
}

type raftState struct {
	ID   *int32 `json:"node_id"`
	Term *int64 `json:"term"`
	// Leader is true only once an elected leader has committed an entry in its own term, and so knows every earlier
	// commit.
	Leader    *bool  `json:"is_leader"`
	Committed *int64 `json:"commit_index"`
	// Replicated can be ahead of Committed with write caching, which acknowledges a write before it is flushed.
	Replicated *int64         `json:"majority_replicated_index"`
	Followers  []raftFollower `json:"followers"`
}

// raftFollower is the leader's view of another replica.
type raftFollower struct {
	ID         *int32 `json:"id"`
	Matched    *int64 `json:"match_index"`
	Learner    *bool  `json:"is_learner"`
	Recovering *bool  `json:"is_recovering"`
}

func (g raftGroup) isComplete() bool {
	return lists.All(g.Replicas, func(r raftReplica) bool {
		s := r.State
		return s.ID != nil && s.Term != nil && s.Leader != nil && s.Committed != nil && s.Replicated != nil &&
			lists.All(s.Followers, func(f raftFollower) bool {
				return f.ID != nil && f.Matched != nil && f.Learner != nil && f.Recovering != nil
			})
	})
}

// stateOf returns the state of a broker's replica, or nil if that broker did not answer.
func (g raftGroup) stateOf(id int32) *raftState {
	if i := slices.IndexFunc(g.Replicas, func(r raftReplica) bool { return *r.State.ID == id }); i >= 0 {
		return &g.Replicas[i].State
	}
	return nil
}

// leader returns the leader of the latest term that any replica has seen, or nil.
func (g raftGroup) leader() *raftState {
	for i, r := range g.Replicas {
		if *r.State.Leader && !slices.ContainsFunc(g.Replicas, func(other raftReplica) bool { return *other.State.Term > *r.State.Term }) {
			return &g.Replicas[i].State
		}
	}
	return nil
}

// inSyncWithout lists the Raft voters, other than the given broker, that have every acknowledged write. needed is the
// size of a majority.
func (g raftGroup) inSyncWithout(id int32, factor int) (inSync []int32, needed int) {
	leader := g.leader()
	if leader == nil {
		return nil, factor/2 + 1
	}
	voters, votersInTerm := 1, 1
	if *leader.ID != id {
		inSync = append(inSync, *leader.ID)
	}
	for _, follower := range leader.Followers {
		if *follower.Learner {
			continue
		}
		voters++
		if ownState := g.stateOf(*follower.ID); ownState == nil || *ownState.Term != *leader.Term {
			continue
		}
		votersInTerm++
		// While the given broker is still part of the majority, a healthy follower may lag by the writes in flight.
		mayLag := g.stateOf(id) != nil && !*follower.Recovering
		if *follower.ID != id && (mayLag || *follower.Matched >= max(*leader.Committed, *leader.Replicated)) {
			inSync = append(inSync, *follower.ID)
		}
	}
	needed = max(factor, voters)/2 + 1
	// A leader that is cut off still reports itself as leader for a while, although a new leader may have accepted
	// writes since.
	if votersInTerm < needed {
		return nil, needed
	}
	slices.Sort(inSync)
	return slices.Compact(inSync), needed
}
