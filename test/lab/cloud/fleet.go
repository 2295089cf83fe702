// Package cloud simulates a cloud: a fleet of machines, and the webhook
// through which Decant adds, removes and reboots them.
package cloud

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab/kubelet"
)

// The kubelet versions before and after an upgrade.
const (
	OldVersion = "v1.33.5"
	NewVersion = "v1.34.3"
)

// RoleLabel is the node label that says what a machine is for.
const RoleLabel = "role"

// The values of RoleLabel. PlainRole is for nodes without brokers.
const (
	BrokerRole = "broker"
	PlainRole  = "plain"
)

// State is a machine's state in the webhook protocol.
type State string

// The states.
const (
	Pending State = "pending"
	Running State = "running"
	Off     State = "off"
	Gone    State = "gone"
)

// Fleet is the set of a lab's machines, by node name.
type Fleet struct {
	config kubelet.Config
	vendor Vendor

	machines        sync.Map // by name
	newMachineCount atomic.Int64
}

// Vendor is a fake of a real cloud's API.
type Vendor interface {
	// CustomizeMachine is called before a machine first boots. It may change the machine's provider id and labels.
	CustomizeMachine(machine *kubelet.Machine)
}

// NewFleet returns a fleet with no machines. The vendor may be nil.
func NewFleet(config kubelet.Config, vendor Vendor) *Fleet {
	return &Fleet{config: config, vendor: vendor}
}

// AddOld adds and boots a machine that runs OldVersion and has the label pool=old.
func (f *Fleet) AddOld(ctx context.Context, name, zone, role string) error {
	return f.add(ctx, newMachine(name, OldVersion, "old", zone, role), 0)
}

// AddNew adds and boots a machine that runs NewVersion and has the label pool=new. It returns the machine's name.
func (f *Fleet) AddNew(ctx context.Context, zone, role string) (string, error) {
	name := f.nextName()
	if err := f.add(ctx, newMachine(name, NewVersion, "new", zone, role), 0); err != nil {
		return "", err
	}
	return name, nil
}

func (f *Fleet) nextName() string { return fmt.Sprintf("new-%d", f.newMachineCount.Add(1)-1) }

func (f *Fleet) add(ctx context.Context, m *machine, delay time.Duration) error {
	if f.vendor != nil {
		f.vendor.CustomizeMachine(&m.Machine)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	f.machines.Store(m.Name, m)
	err := f.bootAfter(ctx, m, delay)
	if err != nil {
		f.unregister(m)
	}
	return err
}

// unregister powers a machine off and removes it from the fleet. It leaves the machine's Node and disks.
func (f *Fleet) unregister(m *machine) {
	m.powerOff()
	m.state = Gone
	f.machines.Delete(m.Name)
}

// Stop cuts a machine's power.
func (f *Fleet) Stop(name string) error {
	return f.withMachine(name, func(m *machine) error {
		m.powerOff()
		return nil
	})
}

// Start boots a machine, unless it is running.
func (f *Fleet) Start(ctx context.Context, name string) error {
	return f.withMachine(name, func(m *machine) error { return f.powerOn(ctx, m) })
}

// Reboot restarts a machine with its disks intact.
func (f *Fleet) Reboot(ctx context.Context, name string) error {
	return f.withMachine(name, func(m *machine) error {
		m.powerOff()
		return f.powerOn(ctx, m)
	})
}

// Reimage restarts a machine on the new version with empty disks.
func (f *Fleet) Reimage(ctx context.Context, name string) error {
	return f.withMachine(name, func(m *machine) error {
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
	return f.withMachine(name, func(m *machine) error {
		m.powerOff()
		if err := f.config.Disks.EraseMachine(name); err != nil {
			return err
		}
		if err := f.config.Client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		f.unregister(m)
		return nil
	})
}

// State returns the state of the machine with this name. If providerID is not empty, a machine with a different
// provider id counts as Gone.
func (f *Fleet) State(name, providerID string) State {
	state := Gone
	_ = f.withMachine(name, func(m *machine) error { // fails only if there is no such machine
		if providerID == "" || providerID == m.ProviderID {
			state = m.state
		}
		return nil
	})
	return state
}

// Close powers off every machine and removes it from the fleet.
func (f *Fleet) Close() {
	for _, found := range f.machines.Range {
		m := found.(*machine)
		m.mu.Lock()
		f.unregister(m)
		m.mu.Unlock()
	}
}

// withMachine calls act with the machine locked. It fails if there is no machine with the name.
func (f *Fleet) withMachine(name string, act func(*machine) error) error {
	if found, ok := f.machines.Load(name); ok {
		m := found.(*machine)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.state != Gone {
			return act(m)
		}
	}
	return fmt.Errorf("the lab has no machine named %q", name)
}
