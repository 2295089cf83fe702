package zookeeper

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
)

const (
	notServing  = "This ZooKeeper instance is not currently serving requests\n"
	mntrRefused = "mntr is not executed because it is not in the whitelist.\n"
)

func srvr(mode string, zxid uint64) string {
	return fmt.Sprintf("Zookeeper version: 3.8.4-0000, built on 2024-02-12 22:16 UTC\nLatency min/avg/max: 0/0.5/9\n"+
		"Received: 7\nSent: 6\nConnections: 1\nOutstanding: 0\nZxid: %#x\nMode: %s\nNode count: 5\n", zxid, mode)
}

func mntr(synced, size int) string {
	return fmt.Sprintf("zk_server_state\tleader\nzk_synced_followers\t%d\nzk_quorum_size\t%d\n", synced, size)
}

// fakeMember gives its answers to srvr in turn. If it has no answer, it does not listen.
type fakeMember struct {
	srvr []string
	mntr string
}

func answering(answers ...string) fakeMember { return fakeMember{srvr: answers, mntr: mntrRefused} }

func (f fakeMember) serve(listener net.Listener) {
	remaining := f.srvr
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		command, answer := make([]byte, 4), f.mntr
		_, _ = io.ReadFull(conn, command)
		if string(command) == "srvr" {
			answer, remaining = remaining[0], remaining[min(1, len(remaining)-1):]
		}
		_, _ = io.WriteString(conn, answer)
		_ = conn.Close()
	}
}

// namespace is a fake Kubernetes namespace with the pods of some fake members.
type namespace struct {
	system.Kubernetes
	pods      []corev1.Pod
	addresses map[string]string
	authority []byte
}

// start runs the members, whose keys are their ordinals.
func start(t *testing.T, members map[int]fakeMember, secure *tls.Config) *namespace {
	n := &namespace{addresses: map[string]string{}}
	for number, member := range members {
		pod := corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1"}}
		pod.Name = fmt.Sprint("zk-", number)
		n.pods = append(n.pods, pod)
		if len(member.srvr) == 0 {
			continue
		}
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		n.addresses[pod.Name] = listener.Addr().String()
		if secure != nil {
			go member.serve(tls.NewListener(listener, secure))
		} else {
			go member.serve(listener)
		}
	}
	return n
}

func (n *namespace) Pods(context.Context, string) ([]corev1.Pod, error) {
	return slices.Clone(n.pods), nil
}

func (n *namespace) Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error) {
	if n.addresses[pod.Name] == "" || port != defaultPort {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, "tcp", n.addresses[pod.Name])
}

func (n *namespace) Secret(context.Context, string, string) (map[string][]byte, error) {
	return map[string][]byte{"ca.crt": n.authority}, nil
}

func (n *namespace) observe(t *testing.T, id string, settings system.Settings) (observed.Cluster, error) {
	cluster, err := System{}.Connect(t.Context(), system.ConnectConfig{
		Ref: model.ClusterRef{Namespace: "streaming", Name: "zk", ID: id}, Settings: settings,
		Kube: n, IsBroker: func(*corev1.Pod) bool { return true },
	})
	require.NoError(t, err)
	defer cluster.Close()
	return cluster.Observe(t.Context())
}
