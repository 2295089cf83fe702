package cloud

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/volumes"
)

// fixture is a cloud with one machine, old-0, and a fake API server.
type fixture struct {
	*Cloud
	t        *testing.T
	erasures int
}

func newFixture(t *testing.T) *fixture {
	f, client := &fixture{t: t}, fake.NewClientset()
	watch, err := kubelet.NewCache(informers.NewSharedInformerFactory(client, 0))
	require.NoError(t, err)
	network, err := loopback.Reserve()
	require.NoError(t, err)
	t.Cleanup(network.Release)
	fleet := NewFleet(kubelet.Config{
		Client: client, Cache: watch, HeartbeatInterval: time.Hour, Network: network, Log: slog.New(slog.DiscardHandler),
		Disks: &volumes.Disks{Root: t.TempDir(), BeforeErase: func(string) { f.erasures++ }},
	}, nil)
	t.Cleanup(fleet.Close)
	require.NoError(t, fleet.AddOld(t.Context(), "old-0", "zone-0", PlainRole))
	f.Cloud = New(fleet, "secret")
	return f
}

// version returns the kubelet version of a Node, or "" if the Node does not exist.
func (f *fixture) version(name string) string {
	node, err := f.fleet.config.Client.CoreV1().Nodes().Get(f.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return node.Status.NodeInfo.KubeletVersion
}

func (f *fixture) reboot() { require.NoError(f.t, f.Reboot(f.t.Context(), "old-0")) }

func (f *fixture) add() string {
	name, err := f.AddNew(f.t.Context(), "zone-0", PlainRole)
	require.NoError(f.t, err)
	return name
}

func TestRebootUpgradesKubeletUnlessVersionIsKept(t *testing.T) {
	f := newFixture(t)
	fix := f.KeepVersionOnReboot("old-0")
	f.reboot()
	assert.Equal(t, OldVersion, f.version("old-0"))
	fix()
	f.reboot()
	assert.Equal(t, NewVersion, f.version("old-0"))
}

func TestWipeOnRebootAffectsOnlyNextReboot(t *testing.T) {
	f := newFixture(t)
	f.WipeOnReboot("old-0")
	f.reboot()
	f.reboot()
	assert.Equal(t, 1, f.erasures)
}

func TestHungRebootFinishesWhenResumed(t *testing.T) {
	f := newFixture(t)
	resume := f.HangReboot("old-0")
	f.reboot()
	assert.Equal(t, Off, f.State("old-0", ""))
	resume()
	assert.Eventually(t, func() bool { return f.version("old-0") == NewVersion }, 10*time.Second, time.Millisecond)
}

func TestSlowBootDoesNotBlockCaller(t *testing.T) {
	f := newFixture(t)
	f.SetMachineTime(time.Hour)
	f.reboot()
	assert.Equal(t, Off, f.State("old-0", ""))
	assert.Equal(t, Pending, f.State(f.add(), ""))
}

func TestMachineWithBrokenImageNeverJoins(t *testing.T) {
	f := newFixture(t)
	fix := f.BreakImage()
	broken := f.add()
	fix()
	require.NoError(t, f.Reboot(t.Context(), broken))
	assert.Equal(t, Running, f.State(broken, ""))
	assert.Empty(t, f.version(broken))
	assert.Equal(t, NewVersion, f.version(f.add()))

	require.NoError(t, f.Remove(t.Context(), broken))
	assert.Equal(t, Gone, f.State(broken, ""))
}
