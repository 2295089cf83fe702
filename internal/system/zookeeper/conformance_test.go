package zookeeper

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/systemtest"
)

func TestConformance(t *testing.T) {
	systemtest.Run(t, systemtest.Adapter{Start: func(t *testing.T, filter systemtest.Filter, test func(*testing.T, systemtest.Fixture)) {
		synctest.Test(t, func(t *testing.T) {
			test(t, &memoryEnsemble{t: t, filter: filter, zxids: [3]uint64{firstZxid, firstZxid, firstZxid}})
		})
	}})
}

const firstZxid = 0x1_0000_0010

// memoryEnsemble is a systemtest.Fixture. Member 0 leads until time first passes, and member 1 leads from then on.
type memoryEnsemble struct {
	system.Kubernetes
	t               *testing.T
	filter          systemtest.Filter
	leader          int32
	zxids           [3]uint64
	stopped, behind [3]bool
	// stale makes the members 0 and 2 answer as they did at first, as if they had not noticed the election.
	stale bool
}

func (m *memoryEnsemble) Start(member int32)           { m.stopped[member] = false }
func (m *memoryEnsemble) Stop(member int32)            { m.stopped[member] = true }
func (m *memoryEnsemble) StopReplicating(member int32) { m.behind[member] = true }
func (m *memoryEnsemble) SetStale(age time.Duration)   { m.stale = age > 0 }
func (m *memoryEnsemble) Changes() []string            { return nil }

func (m *memoryEnsemble) Advance(time.Duration) {
	m.leader = 1
	for member := range m.zxids {
		if !m.behind[member] {
			m.zxids[member]++
		}
	}
}

func (m *memoryEnsemble) Pod(member int32) *corev1.Pod {
	pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}}
	pod.Name = fmt.Sprint("zk-", member)
	return pod
}

func (m *memoryEnsemble) Pods(context.Context, string) ([]corev1.Pod, error) {
	return []corev1.Pod{*m.Pod(0), *m.Pod(1), *m.Pod(2)}, nil
}

func (m *memoryEnsemble) Connect(clusterID string) system.Cluster {
	ref := model.ClusterRef{Namespace: "streaming", Name: "zk", ID: clusterID}
	cluster, err := System{}.Connect(m.t.Context(), system.ConnectConfig{Ref: ref, Kube: m, IsBroker: func(*corev1.Pod) bool { return true }})
	require.NoError(m.t, err)
	return cluster
}

func (m *memoryEnsemble) Dial(_ context.Context, pod *corev1.Pod, _ int) (net.Conn, error) {
	member := int32(slices.Index([]string{"zk-0", "zk-1", "zk-2"}, pod.Name))
	if m.stopped[member] {
		return nil, net.ErrClosed
	}
	leading, zxid := m.leader, m.zxids[member]
	if m.stale && member != 1 {
		leading, zxid = 0, firstZxid
	}
	mode := modeFollower
	if member == leading {
		mode = modeLeader
	}
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		command := make([]byte, 4)
		_, _ = io.ReadFull(server, command)
		answer, separator := srvr(mode, zxid), ":"
		if string(command) == "mntr" {
			answer, separator = mntr(2, 3), "\t"
		}
		_, _ = io.WriteString(server, m.filtered(string(command), answer, separator))
	}()
	return client, nil
}

// filtered passes the lines of an answer through the filter, as the fields of a JSON object.
func (m *memoryEnsemble) filtered(command, answer, separator string) string {
	encoded, _ := json.Marshal(parseFields(answer, separator))
	encoded, err := m.filter(systemtest.Answer{Kind: command, JSON: encoded})
	var values map[string]string
	if err != nil || json.Unmarshal(encoded, &values) != nil {
		return ""
	}
	var lines strings.Builder
	for key, value := range values {
		lines.WriteString(key + separator + value + "\n")
	}
	return lines.String()
}
