package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/model"
)

func TestParseVoters(t *testing.T) {
	assert.Equal(t, map[int32]string{0: "controller-0.kraft", 1: "10.0.0.1", 2: "fd00::2"},
		parseVoters("0@controller-0.kraft:9093, 1@10.0.0.1:9093,2@[fd00::2]:9093"))
	for _, malformed := range []string{"", "host:9093", "x@host:9093", "1@host"} {
		assert.Empty(t, parseVoters(malformed), malformed)
	}
}

func TestVotersOfStaticAndDynamicQuorums(t *testing.T) {
	static := quorumSamples{quorumOf(fetched(0, 0, 100, now), fetched(1, 0, 100, now-downAfterMillis))}
	voters, err := static.voters(map[int32]string{0: "a", 1: "b"})
	require.NoError(t, err)
	assert.Equal(t, []model.Voter{{ID: 0, Host: "a", Leader: true, CaughtUp: true}, {ID: 1, Host: "b"}}, voters)

	_, err = static.voters(map[int32]string{0: "a"})
	require.ErrorContains(t, err, "voter 1")

	for disk, want := range map[byte]model.Voter{
		0: {Host: "c", Leader: true, CaughtUp: true},
		4: {Host: "c", Leader: true, CaughtUp: true, Directory: "BAAAAAAAAAAAAAAAAAAAAA", Listeners: []model.Listener{{Name: "RAFT", Host: "c", Port: 9093}}},
	} {
		log := quorumOf(fetched(0, disk, 100, now))
		log.nodes = []kmsg.DescribeQuorumResponseNode{{Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: "RAFT", Host: "c", Port: 9093}}}}
		voters, err = quorumSamples{log}.voters(nil)
		require.NoError(t, err)
		assert.Equal(t, []model.Voter{want}, voters)
	}
}

// Voter 0 leads, and voter 2 has lost its disk.
func TestVoterChange(t *testing.T) {
	old, empty, peer := replicaKey{2, directoryID{1}}, replicaKey{2, directoryID{2}}, replicaKey{1, directoryID{9}}
	type keys = []replicaKey
	for name, c := range map[string]struct {
		voters, observers, fetching keys
		remove, add                 *replicaKey
		waitFor                     string
	}{
		"no new disk yet":            {voters: keys{peer, old}, fetching: keys{peer}, waitFor: "controller 2"},
		"the new disk is behind":     {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{peer}, waitFor: "controller 2"},
		"only a broker observes":     {voters: keys{peer, old}, observers: keys{{id: 7}}, fetching: keys{peer, {id: 7}}, waitFor: "controller 2"},
		"another voter is behind":    {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{empty}, waitFor: "voter 1"},
		"ready to be replaced":       {voters: keys{peer, old}, observers: keys{empty}, fetching: keys{peer, empty}, remove: &old, add: &empty},
		"a crash after the removal":  {voters: keys{peer}, observers: keys{old, empty}, fetching: keys{peer, empty}, add: &empty},
		"removed, and not caught up": {voters: keys{peer}, observers: keys{old}, fetching: keys{peer}, waitFor: "controller 2"},
		"it has joined by itself":    {voters: keys{peer, empty}, observers: keys{old}},
		"the disk survived":          {voters: keys{peer, old}, fetching: keys{old}},
	} {
		var s quorumSamples
		for step := range int64(2) {
			offsets := map[replicaKey]int64{}
			for _, key := range c.fetching {
				offsets[key] = step
			}
			log := quorumOf(fetched(0, 8, 100+step, now))
			for _, key := range c.voters {
				log.CurrentVoters = append(log.CurrentVoters, fetched(key.id, key.directory[0], 100+offsets[key], now))
			}
			for _, key := range c.observers {
				log.Observers = append(log.Observers, fetched(key.id, key.directory[0], 100+offsets[key], now))
			}
			s = append(s, log)
		}
		next := s.nextVoterChange(model.Voter{ID: 2, Directory: old.directory.String()})
		assert.Equal(t, c.remove, next.remove, name)
		assert.Equal(t, c.add, next.add, name)
		assert.Contains(t, next.waitFor, c.waitFor, name)
		assert.Equal(t, c.waitFor == "", next.waitFor == "", name)
	}
}
