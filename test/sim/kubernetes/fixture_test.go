package kubernetes_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
)

const namespace = "streaming"

var owner = kube.Owner{Upgrade: "march", Run: "run-1"}

type process struct {
	disk                                          *wire.Disk
	unready, ignoresStop, ended, killed, isolated bool
}

func (p *process) Ready() bool           { return !p.unready }
func (p *process) Stop() bool            { p.ended = !p.ignoresStop; return p.ended }
func (p *process) Kill()                 { p.ended, p.killed = true, true }
func (p *process) Isolate(isolated bool) { p.isolated = isolated }

// world has broker-i on node-i in zone-i, and the empty node-3 in zone-0. Decant's real client talks to it.
type world struct {
	*kubernetes.Cluster
	tb        testing.TB
	kube      *kube.Client
	processes map[types.UID]*process
	changes   []string
}

// serialTransport returns a transport without faults. It serves one request at a time, because the client sends some
// requests concurrently.
func serialTransport() wire.Transport {
	turn := make(chan struct{}, 1)
	return func(_ context.Context, _ wire.Request, serve wire.Serve) error {
		turn <- struct{}{}
		defer func() { <-turn }()
		return serve(0)
	}
}

func newWorld(tb testing.TB, change func(*kubernetes.StatefulSet)) *world {
	w := &world{tb: tb, processes: map[types.UID]*process{}}
	w.Cluster = kubernetes.New(func(pod *corev1.Pod, _ string, disk *wire.Disk) wire.Process {
		if disk == nil {
			return nil
		}
		if disk.Data == nil {
			disk.Data = pod.UID
		}
		w.processes[pod.UID] = &process{disk: disk}
		return w.processes[pod.UID]
	})
	for i := range 4 {
		w.AddMachine(kubernetes.MachineSpec{Name: fmt.Sprint("node-", i), Zone: fmt.Sprint("zone-", i%3), Version: "v1.33.0"})
	}
	set := kubernetes.StatefulSet{Workload: kubernetes.Workload{
		Namespace: namespace, Name: "broker", Replicas: 3, Nodes: []string{"node-0", "node-1", "node-2"}, AntiAffinity: true, MaxUnavailable: new(int32(1)),
	}}
	if change != nil {
		change(&set)
	}
	w.AddStatefulSet(set)
	w.StepUntilQuiet()
	w.BeforeChange = func(change kubernetes.Change) {
		w.changes = append(w.changes, fmt.Sprintf("%s by %s", change.Kind, change.By))
	}
	w.kube = kubetest.New(w.Client(serialTransport()))
	tb.Cleanup(w.kube.Close)
	return w
}

func simulate(t *testing.T, change func(*kubernetes.StatefulSet), test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, change)) })
}

// advance lets simulated time pass.
func (w *world) advance(duration time.Duration) {
	for range duration / time.Second {
		time.Sleep(time.Second)
		w.Step()
		synctest.Wait()
	}
}

func (w *world) broker(i int) *corev1.Pod { return w.Pod(namespace, fmt.Sprint("broker-", i)) }

func (w *world) pvc() *corev1.PersistentVolumeClaim { return w.PVC(namespace, "datadir-broker-0") }

func (w *world) process(i int) *process { return w.processes[w.broker(i).UID] }

func (w *world) requireReadyOn(node string, pod *corev1.Pod) {
	w.tb.Helper()
	require.NotNil(w.tb, pod)
	require.Equal(w.tb, node, pod.Spec.NodeName)
	require.True(w.tb, kubernetes.PodReady(pod), "%s is not Ready", pod.Name)
}

func (w *world) requireUnscheduled(reason string, pod *corev1.Pod) {
	w.tb.Helper()
	require.Empty(w.tb, pod.Spec.NodeName)
	require.Contains(w.tb, pod.Status.Conditions[0].Message, reason)
}
