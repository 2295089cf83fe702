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
	r, client := &fixture{t: t}, fake.NewClientset()
	watch, err := kubelet.NewCache(informers.NewSharedInformerFactory(client, 0))
	require.NoError(t, err)
	network, err := loopback.Reserve()
	require.NoError(t, err)
	t.Cleanup(network.Release)
	fleet := NewFleet(kubelet.Config{
		Client: client, Cache: watch, Heartbeat: time.Hour, Network: network, Log: slog.New(slog.DiscardHandler),
		Disks: &volumes.Disks{Root: t.TempDir(), BeforeErase: func(string) { r.erasures++ }},
	}, nil)
	t.Cleanup(fleet.Close)
	require.NoError(t, fleet.AddOld(t.Context(), "old-0", "zone-0", PlainRole))
	r.Cloud = New(fleet, "secret")
	return r
}

// version returns the kubelet version of a Node, or "" if the Node does not exist.
func (r *fixture) version(name string) string {
	node, err := r.fleet.config.Client.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return node.Status.NodeInfo.KubeletVersion
}

func (r *fixture) reboot() { require.NoError(r.t, r.Reboot(r.t.Context(), "old-0")) }

func (r *fixture) add() string {
	name, err := r.AddNew(r.t.Context(), "zone-0", PlainRole)
	require.NoError(r.t, err)
	return name
}

func TestRebootUpgradesKubeletUnlessVersionIsKept(t *testing.T) {
	r := newFixture(t)
	fix := r.KeepVersionOnReboot("old-0")
	r.reboot()
	assert.Equal(t, OldVersion, r.version("old-0"))
	fix()
	r.reboot()
	assert.Equal(t, NewVersion, r.version("old-0"))
}

func TestWipeOnRebootAffectsOnlyNextReboot(t *testing.T) {
	r := newFixture(t)
	r.WipeOnReboot("old-0")
	r.reboot()
	r.reboot()
	assert.Equal(t, 1, r.erasures)
}

func TestHungRebootFinishesWhenResumed(t *testing.T) {
	r := newFixture(t)
	resume := r.HangReboot("old-0")
	r.reboot()
	assert.Equal(t, Off, r.State("old-0", ""))
	resume()
	assert.Eventually(t, func() bool { return r.version("old-0") == NewVersion }, 10*time.Second, time.Millisecond)
}

func TestSlowBootDoesNotBlockCaller(t *testing.T) {
	r := newFixture(t)
	r.SetMachineTime(time.Hour)
	r.reboot()
	assert.Equal(t, Off, r.State("old-0", ""))
	assert.Equal(t, Pending, r.State(r.add(), ""))
}

func TestMachineWithBrokenImageNeverJoins(t *testing.T) {
	r := newFixture(t)
	fix := r.BreakImage()
	broken := r.add()
	fix()
	require.NoError(t, r.Reboot(t.Context(), broken))
	assert.Equal(t, Running, r.State(broken, ""))
	assert.Empty(t, r.version(broken))
	assert.Equal(t, NewVersion, r.version(r.add()))

	require.NoError(t, r.Remove(t.Context(), broken))
	assert.Equal(t, Gone, r.State(broken, ""))
}
