package model

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type raftState struct {
	ID        int   `json:"node_id"`
	Term      int64 `json:"term"`
	Leader    bool  `json:"is_leader"`
	Elected   bool  `json:"is_elected_leader"`
	Committed int64 `json:"commit_index"`
	Followers []struct {
		ID         int   `json:"id"`
		Matched    int64 `json:"match_index"`
		Recovering bool  `json:"is_recovering"`
	} `json:"followers"`
}

var singlePartition = []Topic{topic("orders", 1, 3, mebibyte)}

// leaderState asks the broker in a pod for the Raft state of the elected leader of orders/0.
func (f *fixture) leaderState(ordinal int) raftState {
	f.t.Helper()
	var answer struct {
		Replicas []struct {
			State raftState `json:"raft_state"`
		}
	}
	require.NoError(f.t, json.Unmarshal([]byte(f.call(ordinal, "GET /v1/debug/partition/kafka/orders/0").body), &answer))
	for _, replica := range answer.Replicas {
		if replica.State.Elected {
			return replica.State
		}
	}
	require.Fail(f.t, "no replica leads")
	return raftState{}
}

func TestTermsAndOffsetsAdvance(t *testing.T) {
	f := newFixture(t, Options{Topics: singlePartition})
	first := f.leaderState(1)
	f.advance(time.Second)
	second := f.leaderState(1)
	assert.Greater(t, second.Committed, first.Committed)
	assert.Equal(t, first.Term, second.Term)
	for _, state := range []raftState{first, second} {
		assert.NotEqual(t, state.Followers[0].Matched == state.Committed, state.Followers[1].Matched == state.Committed, "one follower makes the majority, and the other trails")
	}

	f.running[0].Kill()
	f.advance(time.Minute)
	third := f.leaderState(1)
	assert.Greater(t, third.Term, second.Term)
	assert.Equal(t, second.Committed, third.Followers[0].Matched, "the log of the stopped broker has not advanced")
	assert.Equal(t, third.Committed, third.Followers[1].Matched)
}

func TestOnlyAReplicaWithEveryRecordIsElected(t *testing.T) {
	f := newFixture(t, Options{Topics: singlePartition})
	f.SetLagging(podName(1), true)
	f.advance(time.Second)
	assert.Equal(t, []int{0, 2}, f.RaftGroups()[0].InSync)

	f.volume(0).erased = true
	f.advance(time.Minute)
	state := f.leaderState(1)
	assert.Equal(t, 2, state.ID)
	assert.False(t, state.Leader, "it has committed nothing in its own term")
	assert.False(t, f.RaftGroups()[0].Writable)
	assert.Equal(t, []int{2}, f.RaftGroups()[0].Complete)

	f.SetLagging(podName(1), false)
	f.advanceUntil(func() bool { return f.RaftGroups()[0].Writable })
	assert.Equal(t, []int{1, 2}, f.RaftGroups()[0].Complete)
}

func TestAnIsolatedBrokerFallsBehindAndCatchesUp(t *testing.T) {
	f := newFixture(t, Options{Topics: singlePartition})
	f.running[2].Isolate(true)
	f.advance(time.Minute)
	assert.False(t, f.running[2].Ready())
	assert.Equal(t, []any{2.0}, f.get(0, "/v1/cluster/health_overview")["nodes_down"])

	f.running[2].Isolate(false)
	f.disks[2].OtherBytes = f.diskBytes
	f.advance(time.Minute)
	assert.False(t, f.Members()[2].InSync, "its disk is full")
	f.disks[2].OtherBytes = 0
	assert.Equal(t, defaultCatchUp, f.advanceUntil(func() bool { return f.Members()[2].InSync }))
}
