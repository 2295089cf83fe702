package zookeeper

import (
	"context"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/mangle"
)

// pipedEnsemble is an ensemble in memory, so that it can run on a fake clock.
type pipedEnsemble struct {
	*namespace
	members map[string]fakeMember
}

func (p pipedEnsemble) Dial(_ context.Context, pod *corev1.Pod, _ int) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		command, member := make([]byte, 4), p.members[pod.Name]
		_, _ = io.ReadFull(server, command)
		_, _ = io.WriteString(server, map[string]string{"srvr": member.srvr[0], "mntr": member.mntr}[string(command)])
	}()
	return client, nil
}

// lastLine finds the value on the last whole line that starts with the key.
func lastLine(answer, key string) string {
	found := regexp.MustCompile(`(?m)^`+key+`(.*)\n`).FindAllStringSubmatch(answer, -1)
	if len(found) == 0 {
		return ""
	}
	return strings.TrimSpace(found[len(found)-1][1])
}

// FuzzReplies asks two pods, so that only the leader's count of voters can show that no third is missing.
func FuzzReplies(f *testing.F) {
	const zxid = 0x1_0000_0010
	leader, count := "Zxid: 0x100000010\nMode: leader\n", mntr(1, 2)
	words := []string{"\n", "NaN", "-1", "0", "1e99", "leader", "follower"}
	for text := range mangle.Mutants(300, [][]byte{[]byte(leader), []byte(srvr(modeLeader, zxid))}, words...) {
		f.Add(string(text), srvr(modeFollower, zxid-1), count)
	}
	for text := range mangle.Mutants(300, [][]byte{[]byte("Zxid: 0x10000000f\nMode: follower\n"), []byte(srvr(modeFollower, zxid)), []byte(notServing)}, words...) {
		f.Add(leader, string(text), count)
	}
	for text := range mangle.Mutants(300, [][]byte{[]byte(mntr(0, 3)), []byte("zk_quorum_size\t0\n"), []byte("zk_quorum_size\tNaN\n")}, words...) {
		f.Add(leader, srvr(modeFollower, zxid), string(text))
	}
	f.Add("Zxid: 100000010\nMode: leader\n", srvr(modeFollower, zxid-1), count)
	f.Fuzz(func(t *testing.T, first, second, counts string) {
		synctest.Test(t, func(t *testing.T) {
			answers := map[string]string{"zk-0": first, "zk-1": second}
			kube := pipedEnsemble{start(t, map[int]fakeMember{0: {}, 1: {}}, nil), map[string]fakeMember{"zk-0": {[]string{first}, counts}, "zk-1": {[]string{second}, counts}}}
			state, err := (&ensemble{config: system.ConnectConfig{Kube: kube, IsBroker: func(*corev1.Pod) bool { return true }}}).Observe(t.Context())
			require.NoError(t, err)

			zxids := map[string]uint64{}
			for _, voter := range state.Voters {
				if !voter.CaughtUp {
					continue
				}
				mode := map[bool]string{true: modeLeader, false: modeFollower}[voter.Leader]
				require.Equal(t, mode, lastLine(answers[voter.Pod], "Mode:"))
				require.NotContains(t, zxids, mode, "two pods, and one must lead")
				digits, hexadecimal := strings.CutPrefix(lastLine(answers[voter.Pod], "Zxid:"), "0x")
				require.True(t, hexadecimal)
				zxids[mode], err = strconv.ParseUint(digits, 16, 64)
				require.NoError(t, err)
			}
			if applied, follows := zxids[modeFollower]; follows {
				require.Contains(t, zxids, modeLeader)
				require.True(t, applied >= zxids[modeLeader] || uint32(zxids[modeLeader]) == 0, "behind a leader that has written")
				require.NotEqual(t, "0", lastLine(counts, "zk_synced_followers\t"))
			}
			if len(state.Unhealthy) == 0 && len(state.Voters) == 2 {
				size, err := strconv.ParseFloat(lastLine(counts, "zk_quorum_size\t"), 64)
				require.NoError(t, err)
				require.Contains(t, []float64{1, 2}, size)
			}
		})
	})
}
