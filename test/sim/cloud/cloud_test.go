package cloud_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
)

// world has one machine, named old, and a transport that serves every request twice.
type world struct {
	provider.Provider
	t       *testing.T
	cluster *kubernetes.Cluster
	cloud   *cloud.Cloud
	old     model.Machine
	lag     time.Duration
	changes []string
}

func simulate(t *testing.T, options cloud.Options, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, cluster: kubernetes.New(nil)}
		w.cluster.AddMachine(kubernetes.MachineSpec{Name: "old", Zone: "a", Version: "v1.33.0", Labels: map[string]string{"pool": "brokers"}})
		w.cluster.BeforeChange = func(change kubernetes.Change) {
			w.changes = append(w.changes, string(change.Kind)+" by "+string(change.By))
		}
		options.Version, options.BootDelay, options.RemovalDelay = "v1.34.0", time.Minute, 10*time.Second
		w.old, w.cloud = model.MachineOf(w.cluster.Node("old")), cloud.New(w.cluster, options)
		w.Provider = w.cloud.Provider(func(_ context.Context, _ wire.Request, serve wire.Serve) error {
			_ = serve(w.lag)
			return serve(w.lag)
		})
		test(t, w)
	})
}

func (w *world) advance(duration time.Duration) {
	for range duration / time.Second {
		time.Sleep(time.Second)
		w.cloud.Step()
		w.cluster.Step()
	}
}

func (w *world) requireState(want provider.State, machine model.Machine) {
	w.t.Helper()
	state, err := w.State(w.t.Context(), machine)
	require.NoError(w.t, err)
	require.Equal(w.t, want, state)
}

func TestAnAddedMachineJoinsAfterItsBoot(t *testing.T) {
	simulate(t, cloud.Options{}, func(t *testing.T, w *world) {
		require.Equal(t, model.MachineReplace, w.Action())
		name, err := w.Add(t.Context(), "key", w.old)
		require.NoError(t, err)
		require.Equal(t, []cloud.Operation{{Verb: cloud.Add, Key: "key", Node: name}}, w.cloud.Operations())
		w.advance(59 * time.Second)
		w.requireState(provider.Pending, model.Machine{Node: name})
		require.Len(t, w.cluster.Nodes(), 1)
		w.advance(time.Second)
		require.False(t, kubernetes.NodeReady(w.cluster.Node(name)))
		w.advance(5 * time.Second)
		w.requireState(provider.Running, model.Machine{Node: name})
		node := w.cluster.Node(name)
		require.True(t, kubernetes.NodeReady(node))
		require.Empty(t, node.Spec.Taints)
		require.Equal(t, []string{"a", "brokers", "v1.34.0"}, []string{model.MachineOf(node).Zone, node.Labels["pool"], node.Status.NodeInfo.KubeletVersion})
	})
}

func TestARemovedMachineIsDestroyedAfterADelay(t *testing.T) {
	for _, deletesNodes := range []bool{false, true} {
		simulate(t, cloud.Options{DeletesNodes: deletesNodes}, func(t *testing.T, w *world) {
			require.NoError(t, w.Remove(t.Context(), "key", w.old))
			w.advance(9 * time.Second)
			w.requireState(provider.Running, w.old)
			w.advance(time.Second)
			w.requireState(provider.Gone, w.old)
			require.Equal(t, "machine destroyed by Decant", w.changes[0])
			require.Equal(t, deletesNodes, w.cluster.Node("old") == nil)

			successor := w.cluster.AddMachine(kubernetes.MachineSpec{Name: "old"})
			require.NoError(t, w.Remove(t.Context(), "another key", w.old))
			w.advance(time.Minute)
			require.Equal(t, kubernetes.On, successor.Power())
		})
	}
}

func TestARepeatedRebootRequestRebootsOnce(t *testing.T) {
	simulate(t, cloud.Options{Reboots: true}, func(t *testing.T, w *world) {
		require.Equal(t, model.MachineReboot, w.Action())
		for range 2 {
			require.NoError(t, w.Reboot(t.Context(), "key", w.old))
			w.advance(30 * time.Second)
			w.requireState(provider.Running, w.old)
			w.advance(time.Minute)
		}
		require.Equal(t, []string{"machine stopped by Decant"}, w.changes)
		require.Equal(t, "v1.34.0", w.cluster.Node("old").Status.NodeInfo.KubeletVersion)
	})
}

func TestARefusalHasNoEffect(t *testing.T) {
	simulate(t, cloud.Options{Refusal: "no quota"}, func(t *testing.T, w *world) {
		_, err := w.Add(t.Context(), "key", w.old)
		refusal := &provider.Refusal{Message: "no quota"}
		require.Equal(t, []error{refusal, refusal, refusal}, []error{err, w.Remove(t.Context(), "key", w.old), w.Reboot(t.Context(), "key", w.old)})
		w.advance(time.Hour)
		require.Empty(t, w.changes)
		require.Len(t, w.cluster.Machines(), 1)

		w.cloud.Refusal = ""
		_, err = w.Add(t.Context(), "key", w.old)
		require.NoError(t, err)
		require.Len(t, w.cluster.Machines(), 2)
	})
}

func TestStateFollowsThePowerAndMayLag(t *testing.T) {
	simulate(t, cloud.Options{}, func(t *testing.T, w *world) {
		w.cluster.Isolate("old", true)
		w.requireState(provider.Running, w.old)
		w.cluster.PowerOff("old")
		w.advance(time.Minute)
		w.cluster.PowerOn("old")
		w.requireState(provider.Running, w.old)
		w.lag = 5 * time.Second
		w.requireState(provider.Off, w.old)
	})
}
