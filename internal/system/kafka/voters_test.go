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
	static := quorumSamples{quorumOf(fetched(0, 0, 100, now), fetched(1, 0, 100, now-staleMillis))}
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
