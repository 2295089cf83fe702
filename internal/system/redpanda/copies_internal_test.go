package redpanda

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// ledByOne is a partition that is in sync on the brokers 0, 1 and 2. Broker 1 leads, and broker 0 does not answer.
func ledByOne() raftGroup {
	leader := answerOf(1)
	leader.State.Leader, leader.State.Followers = new(true), []raftFollower{caughtUpFollower(0), caughtUpFollower(2)}
	return raftGroup{Replicas: []raftReplica{leader, answerOf(2)}}
}

func answerOf(id int32) raftReplica {
	return raftReplica{State: raftState{ID: &id, Term: new(int64(7)), Leader: new(false), Committed: new(int64(100)), Replicated: new(int64(100))}}
}

func caughtUpFollower(id int32) raftFollower {
	return raftFollower{ID: &id, Matched: new(int64(100)), Learner: new(false), Recovering: new(false)}
}

func TestInSyncWithoutBrokerZero(t *testing.T) {
	two := func(g *raftGroup) raftFollower { return g.stateOf(1).Followers[1] }
	running := func(g *raftGroup) { g.Replicas = append(g.Replicas, answerOf(0)) }
	for name, c := range map[string]struct {
		change func(*raftGroup)
		inSync []int32
		needed int
	}{
		"all level":                   {func(*raftGroup) {}, []int32{1, 2}, 2},
		"a follower is behind":        {func(g *raftGroup) { *two(g).Matched = 99 }, []int32{1}, 2},
		"behind a cached write":       {func(g *raftGroup) { *g.stateOf(1).Replicated = 101 }, []int32{1}, 2},
		"trailing while 0 runs":       {func(g *raftGroup) { running(g); *two(g).Matched = 99 }, []int32{1, 2}, 2},
		"recovering while 0 runs":     {func(g *raftGroup) { running(g); *two(g).Matched, *two(g).Recovering = 99, true }, []int32{1}, 2},
		"silent while 0 runs":         {func(g *raftGroup) { g.Replicas[1] = answerOf(0) }, []int32{1}, 2},
		"no leader":                   {func(g *raftGroup) { *g.stateOf(1).Leader = false }, nil, 2},
		"nobody answers":              {func(g *raftGroup) { g.Replicas = nil }, nil, 2},
		"the leader is cut off":       {func(g *raftGroup) { g.Replicas = g.Replicas[:1] }, nil, 2},
		"the leader has been deposed": {func(g *raftGroup) { running(g); *g.stateOf(2).Term = 8 }, nil, 2},
		"a follower is a term behind": {func(g *raftGroup) { running(g); *g.stateOf(2).Term = 6 }, []int32{1}, 2},
		"the leader lists nobody":     {func(g *raftGroup) { g.stateOf(1).Followers = nil }, nil, 2},
		"a move is adding a learner": {func(g *raftGroup) {
			learner := caughtUpFollower(3)
			*learner.Learner = true
			g.stateOf(1).Followers = append(g.stateOf(1).Followers, learner)
			g.Replicas = append(g.Replicas, answerOf(3))
		}, []int32{1, 2}, 2},
		"a move has made a fourth voter": {func(g *raftGroup) {
			g.stateOf(1).Followers = append(g.stateOf(1).Followers, caughtUpFollower(3))
			g.Replicas = append(g.Replicas, answerOf(3))
		}, []int32{1, 2, 3}, 3},
	} {
		g := ledByOne()
		c.change(&g)
		inSync, needed := g.inSyncWithout(0, 3)
		assert.ElementsMatch(t, c.inSync, inSync, name)
		assert.Equal(t, c.needed, needed, name)
	}
}
