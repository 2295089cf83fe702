package redpanda

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/mangle"
)

const (
	membersPath = "/v1/brokers"
	statusPath  = "/v1/brokers/0/decommission"
	movesPath   = "/v1/partitions/reconfigurations"
	ordersPath  = "/v1/debug/partition/kafka/orders/1"
)

// script has the answers of the brokers 1 and 2, by path. In an answer, 4242 stands for the id of the answering broker.
type script map[string]string

// twoPods is a fake Kubernetes with the pods of the brokers 1 and 2.
type twoPods struct{ system.Kubernetes }

func (twoPods) Pods(context.Context, string) (pods []corev1.Pod, _ error) {
	for _, name := range []string{"broker-1", "broker-2"} {
		pod := corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}}
		pod.Name = name
		pods = append(pods, pod)
	}
	return pods, nil
}

func (s script) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, known := s[request.URL.Path]
	broker := strings.TrimPrefix(request.URL.Hostname(), "broker-")[:1]
	response := &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(strings.ReplaceAll(answer, "4242", broker)))}
	if !known {
		response.StatusCode = http.StatusNotFound
	}
	return response, nil
}

func (s script) with(path, answer string) script {
	changed := maps.Clone(s)
	changed[path] = answer
	return changed
}

func memberList(zero string) string {
	return `[` + zero + `{"node_id":1,"internal_rpc_address":"broker-1","membership_status":"active","is_alive":true},
		{"node_id":2,"internal_rpc_address":"broker-2","membership_status":"active","is_alive":true}]`
}

func raftAnswer(leads bool, secondFollower string) string {
	return fmt.Sprintf(`{"replicas":[{"raft_state":{"node_id":2,"term":3,"is_leader":false,"commit_index":9,"majority_replicated_index":9}},
		{"raft_state":{"node_id":1,"term":3,"is_leader":%t,"commit_index":9,"majority_replicated_index":10,"followers":[
			{"id":0,"match_index":10,"is_learner":false,"is_recovering":false},{"id":2,%s}]}}]}`, leads, secondFollower)
}

// situations are about broker 0, which is draining: orders/1 is still assigned to it, and orders/2 is moving off it.
func situations() []script {
	const level = `"match_index":10,"is_learner":false,"is_recovering":false`
	dead := script{
		"/v1/node_config":             `{"node_id":4242,"advertised_rpc_api":{"address":"broker-4242"}}`,
		"/v1/cluster/uuid":            `{"cluster_uuid":"recorded"}`,
		"/v1/debug/controller_status": `{"last_applied_offset":4242}`,
		"/v1/status/ready":            `{"status":"ready"}`,
		membersPath:                   memberList(`{"node_id":0,"membership_status":"draining","is_alive":false},`),
		statusPath:                    `{"finished":false,"replicas_left":0}`,
		"/v1/cluster/partitions": `[{"ns":"kafka","topic":"orders","partition_id":1,"replicas":[{"node_id":0},{"node_id":1},{"node_id":2}]},
			{"ns":"kafka","topic":"orders","partition_id":2,"replicas":[{"node_id":1}]}]`,
		movesPath:                            `[{"ns":"kafka","topic":"orders","partition":2,"previous_replicas":[{"node_id":0}],"current_replicas":[{"node_id":1}]}]`,
		ordersPath:                           raftAnswer(true, level),
		"/v1/debug/partition/kafka/orders/2": `{"ntp":"{kafka/orders/2}"}`,
	}
	return []script{
		dead,
		dead.with(membersPath, memberList(`{"node_id":0,"membership_status":"draining","is_alive":true},`)),
		dead.with(ordersPath, raftAnswer(false, level)),
		dead.with(ordersPath, raftAnswer(true, `"match_index":9,"is_learner":false,"is_recovering":true`)),
		dead.with(ordersPath, raftAnswer(true, `"match_index":10,"is_learner":true,"is_recovering":false`)),
		// Each of these has half of the proof of a removal.
		dead.with(statusPath, `{"finished":true,"replicas_left":0}`),
		dead.with(membersPath, memberList("")),
	}
}

// proofs is what a script proves about broker 0. A read that fails proves nothing.
type proofs struct {
	removed bool
	copies  *observed.Copies
}

func (s script) prove(ctx context.Context) (p proofs) {
	config := system.ConnectConfig{Ref: model.ClusterRef{ID: "recorded"}, Kube: twoPods{}, IsBroker: func(*corev1.Pod) bool { return true }}
	c := &cluster{config: config, admin: newAdmin(config, endpoint{})}
	c.admin.client.HTTPClient.Transport = s
	result, _ := c.CheckEmpty(ctx, 0)
	movement, _ := c.ContinueDecommission(ctx, 0, system.MoveOptions{})
	p.removed = result.Empty || result.OutOfService || movement.Done
	if copies, err := c.InSyncCopies(ctx, 0); err == nil {
		p.copies = &copies
	}
	return p
}

func TestTheFuzzedSituationsProveWhatTheySay(t *testing.T) {
	dead := situations()[0]
	require.Equal(t, proofs{copies: &observed.Copies{BrokerDown: true, ReportedBy: "brokers [1 2] of cluster recorded", Partitions: []observed.Copy{
		{PartitionID: observed.PartitionID{Topic: "orders", Index: 1}, InSync: []int32{1, 2}, Needed: 2},
		{PartitionID: observed.PartitionID{Topic: "orders", Index: 2}, Needed: 1},
	}}}, dead.prove(t.Context()))
	require.True(t, dead.with(membersPath, memberList("")).with(statusPath, `{"finished":true,"replicas_left":0}`).prove(t.Context()).removed)
}

// FuzzLossyReplies checks that answers with missing parts never prove more than the whole answers do. The input's first
// byte selects the situation. Each further three bytes select an answer and the part that it loses.
func FuzzLossyReplies(f *testing.F) {
	all := situations()
	paths := slices.Sorted(maps.Keys(all[0]))
	var whole []proofs
	for i, s := range all {
		whole = append(whole, s.prove(f.Context()))
		for j, path := range paths {
			if i > 0 && s[path] == all[0][path] {
				continue
			}
			for k := range mangle.IncompleteJSON(s[path]) {
				f.Add([]byte{byte(i), byte(j), byte(k >> 8), byte(k)})
			}
		}
	}
	for choices := range mangle.Mutants(300, [][]byte{{0, 0, 0, 9, 4, 0, 30}, {5, 0, 0, 12, 1, 0, 8}, {6, 1, 0, 7, 3, 0, 1}, {3, 4, 0, 70, 4, 0, 40}}) {
		f.Add(choices)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		if len(choices) == 0 {
			return
		}
		situation := int(choices[0]) % len(all)
		s := all[situation]
		for rest := choices[1:]; len(rest) >= 3; rest = rest[3:] {
			path := paths[int(rest[0])%len(paths)]
			losses := mangle.IncompleteJSON(s[path])
			// An empty list of moves is the usual answer, and no loss.
			if partial := losses[(int(rest[1])<<8|int(rest[2]))%len(losses)]; path != movesPath || partial != "[]" {
				s = s.with(path, partial)
			}
		}
		requireProvesNoMore(t, whole[situation], s.prove(t.Context()))
	})
}

func requireProvesNoMore(t *testing.T, whole, partial proofs) {
	require.False(t, partial.removed)
	if partial.copies == nil {
		return
	}
	require.NotNil(t, whole.copies)
	require.False(t, partial.copies.BrokerDown && !whole.copies.BrokerDown)
	require.Len(t, partial.copies.Partitions, len(whole.copies.Partitions))
	for i, p := range partial.copies.Partitions {
		require.Equal(t, whole.copies.Partitions[i].PartitionID, p.PartitionID)
		require.Subset(t, whole.copies.Partitions[i].InSync, p.InSync)
		require.GreaterOrEqual(t, p.Needed, whole.copies.Partitions[i].Needed)
	}
}

// FuzzMangledReplies replaces one answer with arbitrary bytes. The proof of a removal needs two answers, so one answer
// cannot forge it.
func FuzzMangledReplies(f *testing.F) {
	dead, leaderless := situations()[0], situations()[2]
	paths := slices.Sorted(maps.Keys(dead))
	for i, path := range paths {
		for mutant := range mangle.Mutants(100, [][]byte{[]byte(dead[path])}, "null", "true", "-1", "1e99", "[]", "{}") {
			f.Add(uint8(i), mutant)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, answer []byte) {
		path := paths[int(which)%len(paths)]
		p := leaderless.with(path, string(answer)).prove(t.Context())
		require.False(t, p.removed)
		if p.copies == nil {
			return
		}
		require.NotEmpty(t, p.copies.Partitions, "each of the two lists names one")
		for _, partition := range p.copies.Partitions {
			require.Positive(t, partition.Needed)
			require.NotContains(t, partition.InSync, int32(0))
			if !strings.HasPrefix(path, "/v1/debug/") {
				require.Empty(t, partition.InSync, "only a leader can prove a copy")
			}
		}
	})
}
