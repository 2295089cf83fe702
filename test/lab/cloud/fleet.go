// Package cloud simulates a cloud: a fleet of machines, and the webhook
// through which Decant adds, removes and reboots them.
package cloud

import (
	"context"
	"fmt"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/decant/decant/test/lab/kubelet"
)

// The kubelet versions before and after an upgrade.
const (
	OldVersion = "v1.33.5"
	NewVersion = "v1.34.3"
)

// RoleLabel is the node label that says what a machine is for.
const RoleLabel = "role"

// The values of RoleLabel.
const (
	BrokerRole = "broker"
	PlainRole  = "plain"
)

// State is a machine's state in the webhook protocol.
type State string

// Machines boot at once, so none is ever pending.
const (
	Running State = "running"
	Off     State = "off"
	Gone    State = "gone"
)

// Fleet holds a lab's machines, by the names of their nodes.
type Fleet struct {
	config kubelet.Config

	mu       sync.Mutex
	machines map[string]*machine
	added    int
}

type machine struct {
	kubelet.Machine
	booted *kubelet.Kubelet // nil while the machine is off
}

// NewFleet returns a fleet with no machines.
func NewFleet(config kubelet.Config) *Fleet {
	return &Fleet{config: config, machines: map[string]*machine{}}
}

// AddOld boots a machine of the old pool.
func (f *Fleet) AddOld(ctx context.Context, name, zone, role string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.add(ctx, name, OldVersion, map[string]string{"pool": "old", corev1.LabelTopologyZone: zone, RoleLabel: role})
}

// AddNew boots the next machine of the new pool and returns its name.
func (f *Fleet) AddNew(ctx context.Context, zone, role string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := fmt.Sprintf("new-%d", f.added)
	if err := f.add(ctx, name, NewVersion, map[string]string{"pool": "new", corev1.LabelTopologyZone: zone, RoleLabel: role}); err != nil {
		return "", err
	}
	f.added++
	return name, nil
}

func (f *Fleet) add(ctx context.Context, name, version string, labels map[string]string) error {
	maps.Copy(labels, map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"})
	m := &machine{Machine: kubelet.Machine{Name: name, ProviderID: "lab://" + string(uuid.NewUUID()), Version: version, Labels: labels}}
	if err := f.powerOn(ctx, m); err != nil {
		return err
	}
	f.machines[name] = m
	return nil
}

// Stop cuts a machine's power.
func (f *Fleet) Stop(name string) error {
	return f.with(name, func(m *machine) error {
		m.powerOff()
		return nil
	})
}

// Start boots a machine, unless it is running.
func (f *Fleet) Start(ctx context.Context, name string) error {
	return f.with(name, func(m *machine) error { return f.powerOn(ctx, m) })
}

// Reboot restarts a machine with its disks intact.
func (f *Fleet) Reboot(ctx context.Context, name string) error {
	return f.with(name, func(m *machine) error {
		m.powerOff()
		return f.powerOn(ctx, m)
	})
}

// Reimage restarts a machine on the new version with blank disks.
func (f *Fleet) Reimage(ctx context.Context, name string) error {
	return f.with(name, func(m *machine) error {
		m.powerOff()
		if err := f.config.Disks.EraseMachine(name); err != nil {
			return err
		}
		m.Version = NewVersion
		return f.powerOn(ctx, m)
	})
}

// Remove destroys a machine with its disks, and deletes its Node.
func (f *Fleet) Remove(ctx context.Context, name string) error {
	return f.with(name, func(m *machine) error {
		m.powerOff()
		if err := f.config.Disks.EraseMachine(name); err != nil {
			return err
		}
		if err := f.config.Client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		delete(f.machines, name)
		return nil
	})
}

// State reports on the machine of this name and, unless empty, this provider id.
func (f *Fleet) State(name, providerID string) State {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch m := f.machines[name]; {
	case m == nil || providerID != "" && providerID != m.ProviderID:
		return Gone
	case m.booted == nil:
		return Off
	}
	return Running
}

// Close cuts the power of every machine and forgets them all.
func (f *Fleet) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		m.powerOff()
	}
	clear(f.machines)
}

func (f *Fleet) with(name string, act func(*machine) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m, ok := f.machines[name]
	if !ok {
		return fmt.Errorf("the lab has no machine named %q", name)
	}
	return act(m)
}

func (f *Fleet) powerOn(ctx context.Context, m *machine) (err error) {
	if m.booted == nil {
		m.booted, err = kubelet.Boot(ctx, f.config, m.Machine)
	}
	return err
}

func (m *machine) powerOff() {
	if m.booted != nil {
		m.booted.PowerOff()
		m.booted = nil
	}
}
