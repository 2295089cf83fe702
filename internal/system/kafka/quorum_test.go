package kafka

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// now is the leader's clock.
const now = 1_000_000

func fetched(id int32, disk byte, offset, at int64) quorumReplica {
	return quorumReplica{ReplicaID: id, ReplicaDirectoryID: directoryID{disk}, LogEndOffset: offset, LastFetchTimestamp: at, LastCaughtUpTimestamp: at}
}

// quorumOf returns a quorum that its first voter leads.
func quorumOf(voters ...quorumReplica) quorumState {
	log := quorumState{hasDirectoryIDs: true}
	log.LeaderID, log.HighWatermark, log.CurrentVoters = voters[0].ReplicaID, voters[0].LogEndOffset, voters
	return log
}

// In each case the leader is at offset 100 in the first sample, and further on in the others.
func TestCaughtUp(t *testing.T) {
	at := func(offset, time int64) quorumReplica { return fetched(1, 0, offset, time) }
	for name, c := range map[string]struct {
		history  []quorumReplica
		caughtUp bool
	}{
		"it fetches on":                        {[]quorumReplica{at(100, now-400), at(101, now+50)}, true},
		"a moment behind a busy leader":        {[]quorumReplica{at(99, now-5), at(100, now+50)}, true},
		"it polls an idle leader":              {[]quorumReplica{at(100, now-400), at(100, now+100), at(100, now+600)}, true},
		"one sample":                           {[]quorumReplica{at(100, now)}, false},
		"it has just stopped":                  {[]quorumReplica{at(100, now-5), at(100, now-5), at(100, now-5)}, false},
		"its waiting fetch ends after it died": {[]quorumReplica{at(100, now-5), at(100, now+50), at(100, now+50)}, false},
		"it restarted on an empty disk":        {[]quorumReplica{at(100, now-900), at(0, now+10), at(40, now+50)}, false},
		"it is still copying":                  {[]quorumReplica{at(10, now-5), at(99, now+50)}, false},
		"it has long trailed a busy leader":    {[]quorumReplica{at(99, now-5), {ReplicaID: 1, LogEndOffset: 100, LastFetchTimestamp: now + 50, LastCaughtUpTimestamp: now - downAfterMillis}}, false},
		"this leader has never heard of it":    {[]quorumReplica{at(-1, -1), at(-1, -1)}, false},
	} {
		var s quorumSamples
		for i, follower := range c.history {
			s = append(s, quorumOf(fetched(0, 0, 100+int64(i), now+int64(i)*60), follower))
		}
		assert.Equal(t, c.caughtUp, s.isCaughtUp(replicaKey{id: 1}), name)
		assert.True(t, s.isCaughtUp(replicaKey{id: 0}), name)

		s[len(s)-1].HighWatermark = -1
		assert.False(t, s.isCaughtUp(replicaKey{id: 0}) || s.isCaughtUp(replicaKey{id: 1}), "a leader that has committed nothing")
	}
}

// scriptedLeader answers DescribeQuorum with each state in turn, and then repeats the last one.
type scriptedLeader struct {
	logs  []quorumState
	asked int
}

func (s *scriptedLeader) Request(context.Context, kmsg.Request) (kmsg.Response, error) {
	log := s.logs[min(s.asked, len(s.logs)-1)].DescribeQuorumResponseTopicPartition
	s.asked++
	return &kmsg.DescribeQuorumResponse{Topics: []kmsg.DescribeQuorumResponseTopic{{Partitions: []kmsg.DescribeQuorumResponseTopicPartition{log}}}}, nil
}

func TestSamplingEndsOnceEveryVotersStateIsKnown(t *testing.T) {
	leader, dead := fetched(0, 0, 100, now), fetched(2, 0, 50, now-downAfterMillis)
	before, after := quorumOf(leader, fetched(1, 0, 99, now), dead), quorumOf(leader, fetched(1, 0, 100, now), dead)
	reelected := after
	reelected.LeaderEpoch++
	for name, c := range map[string]struct {
		logs     []quorumState
		asked    int
		caughtUp bool
	}{
		"a lone voter":                          {[]quorumState{quorumOf(leader)}, 1, false},
		"a dead voter is not waited for":        {[]quorumState{before, before, after}, 3, true},
		"another epoch's samples are discarded": {[]quorumState{before, reelected}, maxSamples, false},
	} {
		from := &scriptedLeader{logs: c.logs}
		s, err := sampleQuorum(t.Context(), from)
		require.NoError(t, err, name)
		assert.Equal(t, c.asked, from.asked, name)
		assert.Equal(t, c.caughtUp, s.isCaughtUp(replicaKey{id: 1}), name)
	}
}

func TestDiskOf(t *testing.T) {
	const unknown = "error"
	for name, c := range map[string]struct {
		voters, observers []quorumReplica
		disk              string
	}{
		"a broker":                          {nil, []quorumReplica{fetched(1, 1, 100, now)}, directoryID{1}.String()},
		"its previous disk is still listed": {nil, []quorumReplica{fetched(1, 2, 5, now), fetched(1, 1, 100, now-900)}, directoryID{2}.String()},
		"a voter that is to be replaced":    {[]quorumReplica{fetched(1, 1, -1, -1)}, []quorumReplica{fetched(1, 2, 100, now)}, directoryID{2}.String()},
		"a static voter":                    {[]quorumReplica{fetched(1, 0, 100, now)}, nil, ""},
		"only a stale entry":                {nil, []quorumReplica{fetched(1, 1, 100, now-downAfterMillis)}, unknown},
		"just after an election":            {nil, nil, unknown},
	} {
		log := quorumOf(append([]quorumReplica{fetched(9, 0, 100, now)}, c.voters...)...)
		log.Observers = c.observers
		disk, err := log.directoryIDOf(1)
		if err != nil {
			disk = unknown
		}
		assert.Equal(t, c.disk, disk, name)
	}
	disk, err := quorumState{}.directoryIDOf(1)
	require.NoError(t, err, "before Kafka 3.9")
	assert.Empty(t, disk)
}
