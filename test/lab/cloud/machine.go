package cloud

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/decant/decant/test/lab/kubelet"
)

// bootRetryDelay is the time between attempts to boot a machine in the background. Such a boot is retried because it
// has no caller to return an error to.
const bootRetryDelay = time.Second

// machine is one simulated machine. Each has its own lock, so that a slow machine does not delay the others.
type machine struct {
	kubelet.Machine
	brokenImage bool // its kubelet never starts

	mu            sync.Mutex
	state         State
	kubelet       *kubelet.Kubelet // nil while no kubelet runs
	powerOffCount int              // a delayed boot is cancelled if this count changes during the delay
}

func newMachine(name, version, pool, zone, role string) *machine {
	return &machine{state: Pending, Machine: kubelet.Machine{
		Name: name, ProviderID: "lab://" + string(uuid.NewUUID()), Version: version,
		Labels: map[string]string{
			"pool": pool, RoleLabel: role,
			corev1.LabelTopologyZone: zone, corev1.LabelHostname: name, corev1.LabelOSStable: "linux",
		},
	}}
}

// bootAfter boots a machine immediately if there is no delay, and otherwise in the background. The caller must have the
// machine's lock.
func (f *Fleet) bootAfter(ctx context.Context, m *machine, delay time.Duration) error {
	if delay <= 0 {
		return f.powerOn(ctx, m)
	}
	f.scheduleBoot(context.WithoutCancel(ctx), m, delay)
	return nil
}

func (f *Fleet) scheduleBoot(ctx context.Context, m *machine, delay time.Duration) {
	powerOffCount := m.powerOffCount
	time.AfterFunc(delay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.powerOffCount != powerOffCount {
			return
		}
		if err := f.powerOn(ctx, m); err != nil {
			f.config.Log.Warn("cannot boot", "node", m.Name, "error", err)
			f.scheduleBoot(ctx, m, bootRetryDelay)
		}
	})
}

func (f *Fleet) powerOn(ctx context.Context, m *machine) (err error) {
	if m.kubelet == nil && !m.brokenImage {
		if m.kubelet, err = kubelet.Boot(ctx, f.config, m.Machine); err != nil {
			return err
		}
	}
	m.state = Running
	return nil
}

func (m *machine) powerOff() {
	if m.kubelet != nil {
		m.kubelet.PowerOff()
	}
	m.kubelet, m.state = nil, Off
	m.powerOffCount++
}
