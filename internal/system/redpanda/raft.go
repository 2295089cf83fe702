package redpanda

import (
	"slices"

	"github.com/decant/decant/internal/lists"
)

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

// of returns the state of a broker's replica, or nil if that broker did not answer.
func (g raftGroup) of(id int32) *raftState {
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

// inSyncWithout lists the voters, other than broker id, that have every acknowledged write. needed is the size of a
// majority.
func (g raftGroup) inSyncWithout(id int32, factor int) (inSync []int32, needed int) {
	leader := g.leader()
	if leader == nil {
		return nil, factor/2 + 1
	}
	voters, inTerm := 1, 1
	if *leader.ID != id {
		inSync = append(inSync, *leader.ID)
	}
	for _, follower := range leader.Followers {
		if *follower.Learner {
			continue
		}
		voters++
		if own := g.of(*follower.ID); own == nil || *own.Term != *leader.Term {
			continue
		}
		inTerm++
		// While broker id is still part of the majority, a healthy follower may lag by the writes in flight.
		keepsUp := g.of(id) != nil && !*follower.Recovering
		if *follower.ID != id && (keepsUp || *follower.Matched >= max(*leader.Committed, *leader.Replicated)) {
			inSync = append(inSync, *follower.ID)
		}
	}
	needed = max(factor, voters)/2 + 1
	// A leader that is cut off still reports itself as leader for a while, although a new leader may have accepted
	// writes since.
	if inTerm < needed {
		return nil, needed
	}
	slices.Sort(inSync)
	return slices.Compact(inSync), needed
}
