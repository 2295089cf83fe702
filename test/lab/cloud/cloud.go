package cloud

import (
	"context"
	"sync"
	"time"
)

// Cloud is a simulated cloud provider. Its Webhook lets Decant add, remove and reboot the machines of a Fleet. Tests
// can inject delays and faults into those operations.
type Cloud struct {
	*Webhook
	fleet *Fleet

	mu          sync.Mutex // if a machine's mutex is needed too, lock the machine's first
	machineTime time.Duration
	brokenImage bool
	faults      map[string]*rebootFaults // by node
}

type rebootFaults struct {
	hang, wipe, keepVersion bool
	hanging                 bool // a reboot has powered the machine off, and waits for HangReboot's resume
}

// New returns a cloud whose webhook requires the given bearer token.
func New(fleet *Fleet, token string) *Cloud {
	c := &Cloud{fleet: fleet, faults: map[string]*rebootFaults{}}
	c.Webhook = newWebhook(c, token)
	return c
}

// SetMachineTime sets how long a reboot keeps a machine off, and how long an
// added machine takes to join. The webhook does not wait for either.
func (c *Cloud) SetMachineTime(d time.Duration) { c.locked(func() { c.machineTime = d }) }

// BreakImage breaks the machines that are added from now until fix is called. Those machines run, but never register a
// Node.
func (c *Cloud) BreakImage() (fix func()) {
	c.locked(func() { c.brokenImage = true })
	return func() { c.locked(func() { c.brokenImage = false }) }
}

// HangReboot makes a reboot of the machine leave it powered off until resume is called.
func (c *Cloud) HangReboot(node string) (resume func()) {
	c.locked(func() { c.faultsOf(node).hang = true })
	return func() {
		// This fails only if the machine has been removed in the meantime.
		_ = c.fleet.withMachine(node, func(m *machine) error {
			c.mu.Lock()
			faults := c.faultsOf(node)
			hanging, delay := faults.hanging, c.machineTime
			faults.hang, faults.hanging = false, false
			c.mu.Unlock()
			if hanging {
				c.fleet.scheduleBoot(context.Background(), m, delay)
			}
			return nil
		})
	}
}

// WipeOnReboot makes the machine's next reboot erase its disks.
func (c *Cloud) WipeOnReboot(node string) { c.locked(func() { c.faultsOf(node).wipe = true }) }

// KeepVersionOnReboot makes reboots of the machine leave its kubelet version unchanged, until fix is called.
func (c *Cloud) KeepVersionOnReboot(node string) (fix func()) {
	c.locked(func() { c.faultsOf(node).keepVersion = true })
	return func() { c.locked(func() { c.faultsOf(node).keepVersion = false }) }
}

// AddNew adds a machine on the new version, and returns its name.
func (c *Cloud) AddNew(ctx context.Context, zone, role string) (string, error) {
	name := c.fleet.nextName()
	if err := c.AddNamed(ctx, name, zone, role); err != nil {
		return "", err
	}
	return name, nil
}

// AddNamed is like AddNew, for a fake cloud that chooses the machine's name itself.
func (c *Cloud) AddNamed(ctx context.Context, name, zone, role string) error {
	c.mu.Lock()
	delay, broken := c.machineTime, c.brokenImage
	c.mu.Unlock()
	m := newMachine(name, NewVersion, "new", zone, role)
	m.brokenImage = broken
	return c.fleet.add(ctx, m, delay)
}

// Reboot upgrades a machine to the new version and restarts it, with any faults that a test has injected.
func (c *Cloud) Reboot(ctx context.Context, name string) error {
	return c.fleet.withMachine(name, func(m *machine) error {
		c.mu.Lock()
		stored := c.faultsOf(name)
		faults, delay := *stored, c.machineTime
		stored.wipe, stored.hanging = false, stored.hang
		c.mu.Unlock()

		m.powerOff()
		if faults.wipe {
			if err := c.fleet.config.Disks.EraseMachine(name); err != nil {
				return err
			}
		}
		if !faults.keepVersion {
			m.Version = NewVersion
		}
		if faults.hang {
			return nil
		}
		return c.fleet.bootAfter(ctx, m, delay)
	})
}

// Remove calls Fleet.Remove.
func (c *Cloud) Remove(ctx context.Context, name string) error { return c.fleet.Remove(ctx, name) }

// State calls Fleet.State.
func (c *Cloud) State(name, providerID string) State { return c.fleet.State(name, providerID) }

func (c *Cloud) faultsOf(node string) *rebootFaults {
	if c.faults[node] == nil {
		c.faults[node] = &rebootFaults{}
	}
	return c.faults[node]
}

func (c *Cloud) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}
