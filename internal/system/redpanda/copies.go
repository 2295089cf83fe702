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

// InSyncCopies reports, for each partition on the given broker, which other brokers have an in-sync copy.
//
// It reads the Raft state of every such partition, because the cheaper sources do not prove that the copies exist. The
// health overview is cached, does not say which replica lags, and in Redpanda 24.3 omits a partition that is wholly
// offline. The Admin API's restart probes use the same cache, and describe only the broker that answers.
func (c *cluster) InSyncCopies(ctx context.Context, id int32) (observed.Copies, error) {
	views, err := c.readAllViewsExcluding(ctx, id)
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
	newest, err := c.readNewestView(ctx, views)
	if err != nil {
		return observed.Copies{}, err
	}
	replicationFactorOf, err := c.readPartitionsOn(ctx, newest, id)
	if err != nil {
		return observed.Copies{}, err
	}
	partitions := slices.SortedFunc(maps.Keys(replicationFactorOf), func(a, b partitionKey) int {
		return cmp.Or(cmp.Compare(a.topic(), b.topic()), cmp.Compare(a.index, b.index))
	})
	groups, err := c.readRaftGroups(ctx, newest, partitions)
	if err != nil {
		return observed.Copies{}, err
	}
	for i, key := range partitions {
		inSync, needed := groups[i].inSyncWithout(id, replicationFactorOf[key])
		partition := observed.PartitionID{Topic: key.topic(), Index: key.index}
		copies.Partitions = append(copies.Partitions, observed.Copy{PartitionID: partition, InSync: inSync, Needed: needed})
		copies.BrokerDown = copies.BrokerDown && groups[i].stateOf(id) == nil
	}
	return copies, nil
}

// showsDownOrRemoved reports whether another broker's view shows the broker with the given id as dead or as removed.
func (c *cluster) showsDownOrRemoved(ctx context.Context, view brokerView, id int32) (bool, error) {
	if broker, listed := view.member(id); listed {
		return broker.isDead(), nil
	}
	status, err := c.readDecommissionStatus(ctx, view, id)
	if err == nil && !isRemoved(view, id, status) {
		err = fmt.Errorf("%s shows broker %d neither as a member nor as removed", view.pod.Name, id)
	}
	return err == nil, err
}

// readNewestView returns the view of the broker that has applied the largest part of the log of Redpanda's controller.
// That broker knows every replica that any other broker knows, so Copies reads the very large partition list only from
// that broker.
func (c *cluster) readNewestView(ctx context.Context, views map[int32]brokerView) (newest brokerView, _ error) {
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
		factors.addIfOnBroker(id, partitionKey{p.namespacedTopic, *p.PartitionID}, p.Replicas, p.Replicas)
	}
	for _, p := range l.moves {
		factors.addIfOnBroker(id, partitionKey{p.namespacedTopic, *p.Partition}, p.Previous, p.Current)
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
			if err == nil && !groups[i].hasAllFields() {
				err = fmt.Errorf("%s gave an incomplete Raft state of %s/%d", view.pod.Name, key.topic(), key.index)
			}
			return err
		})
	}
	return groups, reads.Wait()
}

// partitionKey identifies a partition by its namespace, its topic and its index.
type partitionKey struct {
	namespacedTopic
	index int32
}

// replicationFactors maps the partitions on one broker to their replication factors. A moving partition has the larger
// of its old and its new factor.
type replicationFactors map[partitionKey]int

func (f replicationFactors) addIfOnBroker(id int32, key partitionKey, from, to replicaSet) {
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
	// Leader is true only once an elected leader has committed an entry in its own term. Such a leader knows every
	// earlier commit.
	Leader    *bool  `json:"is_leader"`
	Committed *int64 `json:"commit_index"`
	// Replicated is the last offset that a majority of the replicas has. It can be ahead of Committed if write caching
	// is on, because Redpanda then acknowledges a write before flushing it.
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

func (g raftGroup) hasAllFields() bool {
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

// leader returns the state of the replica that leads in the latest term that any replica has seen, or nil if no replica
// leads in that term.
func (g raftGroup) leader() *raftState {
	for i, r := range g.Replicas {
		if *r.State.Leader && !slices.ContainsFunc(g.Replicas, func(other raftReplica) bool { return *other.State.Term > *r.State.Term }) {
			return &g.Replicas[i].State
		}
	}
	return nil
}

// inSyncWithout lists the partition's voting replicas that have every acknowledged write, by broker id, and leaves out
// the given broker. needed is the size of the partition's majority.
func (g raftGroup) inSyncWithout(id int32, replicationFactor int) (inSync []int32, needed int) {
	leader := g.leader()
	if leader == nil {
		return nil, replicationFactor/2 + 1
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
		if followerState := g.stateOf(*follower.ID); followerState == nil || *followerState.Term != *leader.Term {
			continue
		}
		votersInTerm++
		// While the given broker is still running, a healthy follower counts as in sync even if it lags by the writes
		// in flight.
		mayLag := g.stateOf(id) != nil && !*follower.Recovering
		if *follower.ID != id && (mayLag || *follower.Matched >= max(*leader.Committed, *leader.Replicated)) {
			inSync = append(inSync, *follower.ID)
		}
	}
	needed = max(replicationFactor, voters)/2 + 1
	// Trust the leader only if a majority is in its term. A leader that is cut off still reports itself as leader for a
	// while, although a new leader may have accepted writes since.
	if votersInTerm < needed {
		return nil, needed
	}
	slices.Sort(inSync)
	return slices.Compact(inSync), needed
}
