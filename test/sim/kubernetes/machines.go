package kubernetes

import (
	"slices"
	"time"
)

// Power is the true state of a machine.
type Power string

// The states.
const (
	Starting  Power = "starting" // the machine has yet to boot for the first time
	On        Power = "on"
	Rebooting Power = "rebooting"
	Off       Power = "off"
	Destroyed Power = "destroyed"
)

// Machine is the computer behind a Node. Only the methods of Cluster may change it.
type Machine struct {
	MachineSpec
	ProviderID, BootID            string
	KubeletDisconnected, Isolated bool

	powerHistory []powerChange
	containers   []*container
	registered   bool
	// lastHeartbeat is when the kubelet last reported. It is updated only when the kubelet may be about to fall silent,
	// so it is out of date while the kubelet is reporting.
	lastHeartbeat, bootsAt time.Time
}

type powerChange struct {
	at time.Time
	to Power
}

// Power returns the machine's current state.
func (m *Machine) Power() Power { return m.powerHistory[len(m.powerHistory)-1].to }

// PowerAt returns the machine's state at a moment, or its first state if it did not exist yet.
func (m *Machine) PowerAt(moment time.Time) Power {
	for _, change := range slices.Backward(m.powerHistory) {
		if !change.at.After(moment) {
			return change.to
		}
	}
	return m.powerHistory[0].to
}

func (m *Machine) isReporting() bool { return m.Power() == On && !m.KubeletDisconnected && !m.Isolated }

// recordHeartbeat updates lastHeartbeat if the kubelet is reporting, and makes the controllers run in the next Step. It
// must be called before any change that may silence a kubelet or bring it back.
func (c *Cluster) recordHeartbeat(machine *Machine) {
	c.changed = true
	if machine.isReporting() {
		machine.lastHeartbeat = time.Now()
	}
}

func (c *Cluster) setPower(machine *Machine, power Power) {
	c.recordHeartbeat(machine)
	machine.powerHistory = append(machine.powerHistory, powerChange{time.Now(), power})
	for _, running := range machine.containers {
		running.process.Kill()
	}
	machine.containers = nil
}

func (c *Cluster) boot(machine *Machine) {
	c.setPower(machine, On)
	machine.BootID, machine.registered = c.uniqueName("boot"), false
}

// existingMachine looks up a machine, and returns nil if the machine is destroyed or unknown. The methods below do
// nothing to such a machine.
func (c *Cluster) existingMachine(name string) *Machine {
	if machine := c.Machine(name); machine != nil && machine.Power() != Destroyed {
		return machine
	}
	return nil
}

// PowerOff kills a machine's processes, and keeps its disks.
func (c *Cluster) PowerOff(name string) {
	if machine := c.existingMachine(name); machine != nil && machine.Power() != Off {
		c.announce(Change{Kind: MachineStopped, Machine: machine})
		c.setPower(machine, Off)
	}
}

// PowerOn boots a machine that is off.
func (c *Cluster) PowerOn(name string) {
	if machine := c.existingMachine(name); machine != nil && machine.Power() == Off {
		c.boot(machine)
	}
}

// RebootOptions describe a reboot.
type RebootOptions struct {
	Duration time.Duration
	// Version, if set, is the kubelet version after the reboot.
	Version    string
	WipesDisks bool
}

// Reboot kills a machine's processes, and brings it back with another boot id.
func (c *Cluster) Reboot(name string, boot RebootOptions) {
	machine := c.existingMachine(name)
	if machine == nil {
		return
	}
	c.announce(Change{Kind: MachineStopped, Machine: machine})
	if boot.WipesDisks {
		c.announceErasures(machine)
	}
	c.setPower(machine, Rebooting)
	if boot.WipesDisks {
		c.wipe(machine)
	}
	machine.bootsAt = time.Now().Add(boot.Duration)
	if boot.Version != "" {
		machine.Version = boot.Version
	}
}

// Destroy permanently removes a machine and its local disks. Its Node stays until DeleteNode.
func (c *Cluster) Destroy(name string) {
	if machine := c.existingMachine(name); machine != nil {
		c.announce(Change{Kind: MachineDestroyed, Machine: machine})
		c.announceErasures(machine)
		c.setPower(machine, Destroyed)
		c.wipe(machine)
	}
}

// announceErasures reports to BeforeChange that each of a machine's disks is about to be erased. Call it before killing
// the machine's processes, so that a checker sees them still running. Call wipe after killing them, so that a dying
// process cannot write to a wiped disk.
func (c *Cluster) announceErasures(machine *Machine) {
	for _, d := range c.disks {
		if d.Node == machine.Name {
			c.announce(Change{Kind: DiskErased, Disk: &d.Disk, Machine: machine})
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

// DisconnectKubelet disconnects a machine's kubelet from the API server, or reconnects it. The machine's processes keep
// serving.
func (c *Cluster) DisconnectKubelet(name string, disconnected bool) {
	if machine := c.existingMachine(name); machine != nil {
		c.recordHeartbeat(machine)
		machine.KubeletDisconnected = disconnected
	}
}

// Isolate disconnects a machine and its processes from the network, or reconnects them.
func (c *Cluster) Isolate(name string, isolated bool) {
	if machine := c.existingMachine(name); machine != nil && machine.Isolated != isolated {
		c.recordHeartbeat(machine)
		machine.Isolated = isolated
		for _, running := range machine.containers {
			running.process.Isolate(isolated)
		}
	}
}
