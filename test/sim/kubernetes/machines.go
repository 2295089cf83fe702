package kubernetes

import (
	"slices"
	"time"
)

// Power is the true state of a machine.
type Power string

// The states.
const (
	Starting  Power = "starting" // it has yet to boot for the first time
	On        Power = "on"
	Rebooting Power = "rebooting"
	Off       Power = "off"
	Destroyed Power = "destroyed"
)

// Machine is the computer behind a Node. Only the cluster's controls may change it.
type Machine struct {
	MachineSpec
	ProviderID, BootID   string
	KubeletCut, Isolated bool

	powers     []powerChange
	containers []*container
	registered bool
	// heardAt is when its kubelet last reported, if it has stopped.
	heardAt, bootsAt time.Time
}

type powerChange struct {
	at time.Time
	to Power
}

// Power is its state now.
func (m *Machine) Power() Power { return m.powers[len(m.powers)-1].to }

// PowerAt is its state at a moment, or its first state if it did not yet exist.
func (m *Machine) PowerAt(moment time.Time) Power {
	for _, change := range slices.Backward(m.powers) {
		if !change.at.After(moment) {
			return change.to
		}
	}
	return m.powers[0].to
}

func (m *Machine) reporting() bool { return m.Power() == On && !m.KubeletCut && !m.Isolated }

// disturb comes before any change that may silence a kubelet or bring it back.
func (c *Cluster) disturb(machine *Machine) {
	if c.changed = true; machine.reporting() {
		machine.heardAt = time.Now()
	}
}

func (c *Cluster) switchTo(machine *Machine, power Power) {
	c.disturb(machine)
	machine.powers = append(machine.powers, powerChange{time.Now(), power})
	for _, running := range machine.containers {
		running.process.Kill()
	}
	machine.containers = nil
}

func (c *Cluster) boot(machine *Machine) {
	c.switchTo(machine, On)
	machine.BootID, machine.registered = c.next("boot"), false
}

// The controls of a machine do nothing to one that was destroyed, or that never was.

func (c *Cluster) existing(name string) *Machine {
	if machine := c.Machine(name); machine != nil && machine.Power() != Destroyed {
		return machine
	}
	return nil
}

// PowerOff kills a machine's processes, and keeps its disks.
func (c *Cluster) PowerOff(name string) {
	if machine := c.existing(name); machine != nil && machine.Power() != Off {
		c.tell(Fact{Kind: MachineStopped, Machine: machine})
		c.switchTo(machine, Off)
	}
}

// PowerOn boots a machine that is off.
func (c *Cluster) PowerOn(name string) {
	if machine := c.existing(name); machine != nil && machine.Power() == Off {
		c.boot(machine)
	}
}

// Boot says how a reboot goes.
type Boot struct {
	Takes time.Duration
	// Version is the kubelet's afterwards, if that is another.
	Version    string
	WipesDisks bool
}

// Reboot kills a machine's processes, and brings it back with another boot id.
func (c *Cluster) Reboot(name string, boot Boot) {
	machine := c.existing(name)
	if machine == nil {
		return
	}
	c.tell(Fact{Kind: MachineStopped, Machine: machine})
	if boot.WipesDisks {
		c.tellErasures(machine)
	}
	c.switchTo(machine, Rebooting)
	if boot.WipesDisks {
		c.wipe(machine)
	}
	if machine.bootsAt = time.Now().Add(boot.Takes); boot.Version != "" {
		machine.Version = boot.Version
	}
}

// Destroy ends a machine and its local disks for good. Its Node stays until DeleteNode.
func (c *Cluster) Destroy(name string) {
	if machine := c.existing(name); machine != nil {
		c.tell(Fact{Kind: MachineDestroyed, Machine: machine})
		c.tellErasures(machine)
		c.switchTo(machine, Destroyed)
		c.wipe(machine)
	}
}

// tellErasures is apart from wipe so that a checker sees the processes still running, and a dying process cannot write to a wiped disk.
func (c *Cluster) tellErasures(machine *Machine) {
	for _, d := range c.disks {
		if d.Node == machine.Name {
			c.tell(Fact{Kind: DiskErased, Disk: &d.Disk, Machine: machine})
		}
	}
}

func (c *Cluster) wipe(machine *Machine) {
	for _, d := range c.disks {
		if d.Node == machine.Name {
			d.Data = nil
		}
	}
}

// CutKubelet silences a machine's kubelet, or brings it back. Its processes go on serving.
func (c *Cluster) CutKubelet(name string, cut bool) {
	if machine := c.existing(name); machine != nil {
		c.disturb(machine)
		machine.KubeletCut = cut
	}
}

// Isolate cuts a machine and its processes off from the network, or joins them again.
func (c *Cluster) Isolate(name string, isolated bool) {
	if machine := c.existing(name); machine != nil && machine.Isolated != isolated {
		c.disturb(machine)
		machine.Isolated = isolated
		for _, running := range machine.containers {
			running.process.Isolate(isolated)
		}
	}
}
