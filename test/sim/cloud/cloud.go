// Package cloud simulates the provider that adds, removes and reboots the machines of the simulated Kubernetes cluster.
// A Cloud is not safe for concurrent use.
package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
)

// Options say how the cloud behaves. All except Reboots may be changed during a run, and then apply to later
// operations.
type Options struct {
	// Reboots makes the cloud upgrade machines in place instead of replacing them.
	Reboots bool
	// Version is the kubelet version of a machine that the cloud has added or rebooted.
	Version string
	// BootDelay is how long a machine takes to start. RemovalDelay is how long a machine keeps running after the
	// request to remove or reboot it.
	BootDelay, RemovalDelay time.Duration
	// WipesDisks makes a reboot erase the local disks, as a reimage does.
	WipesDisks bool
	// DeletesNodes deletes the Node object along with its machine, as a cloud controller manager does.
	DeletesNodes bool
	// Refusal, if set, is the message with which the cloud refuses every new operation.
	Refusal string
}

// Verb is the kind of an operation.
type Verb string

// The verbs.
const (
	Add    Verb = "add"
	Remove Verb = "remove"
	Reboot Verb = "reboot"
)

// Operation is a request that the cloud has accepted.
type Operation struct {
	Verb Verb
	// Key is the request's idempotency key.
	Key string
	// Node names the machine that is added, removed or rebooted.
	Node string
}

// Cloud owns every machine of a simulated Kubernetes cluster.
type Cloud struct {
	Options
	// BeforeOperation is called just before an operation is accepted. It is not called for a repeated request.
	BeforeOperation func(Operation)

	cluster    *kubernetes.Cluster
	operations []Operation
	pending    []pendingAction
	addedCount int
}

// pendingAction is what an accepted operation has yet to do to a machine.
type pendingAction struct {
	at      time.Time
	machine *kubernetes.Machine
	act     func()
}

// New makes a cloud. The machines that it adds are named added-1, added-2 and so on.
func New(cluster *kubernetes.Cluster, options Options) *Cloud {
	return &Cloud{Options: options, cluster: cluster}
}

// Step carries out the removals and reboots that are due. The Kubernetes cluster reports their effects as changes made
// by Decant.
func (c *Cloud) Step() {
	c.pending = slices.DeleteFunc(c.pending, func(action pendingAction) bool {
		due := !time.Now().Before(action.at)
		if due && action.machine.Power() != kubernetes.Destroyed {
			c.cluster.As(kubernetes.Decant, action.act)
		}
		return due
	})
}

// Operations lists the accepted operations in order.
func (c *Cloud) Operations() []Operation { return c.operations }

// acceptOnce accepts an operation by calling begin, and returns the name of the operation's machine. If an operation
// with the same verb and key was accepted before, it only returns the name of that operation's machine.
func (c *Cloud) acceptOnce(operation Operation, begin func()) (string, error) {
	if at := slices.IndexFunc(c.operations, func(o Operation) bool { return o.Verb == operation.Verb && o.Key == operation.Key }); at >= 0 {
		return c.operations[at].Node, nil
	}
	if c.Refusal != "" {
		return "", &provider.Refusal{Message: c.Refusal}
	}
	if c.BeforeOperation != nil {
		c.BeforeOperation(operation)
	}
	c.operations = append(c.operations, operation)
	begin()
	return operation.Node, nil
}

// find looks a machine up by its provider id, so that an operation never hits a newer machine with the same name.
func (c *Cloud) find(target model.Machine) *kubernetes.Machine {
	if target.ProviderID == "" {
		return c.cluster.Machine(target.Node)
	}
	machines := c.cluster.Machines()
	if at := slices.IndexFunc(machines, func(m *kubernetes.Machine) bool { return m.ProviderID == target.ProviderID }); at >= 0 {
		return machines[at]
	}
	return nil
}

func (c *Cloud) add(key string, like model.Machine) (string, error) {
	// The new machine copies the spec of the machine that it resembles, and not the labels of that machine's Node. A
	// real cloud uses the group's template too, which lacks the labels that a Node gained later.
	spec := kubernetes.MachineSpec{Zone: like.Zone, Labels: like.Labels}
	if template := c.find(like); template != nil {
		spec = template.MachineSpec
	}
	spec.Name, spec.Version, spec.BootsIn = fmt.Sprintf("added-%d", c.addedCount+1), cmp.Or(c.Version, spec.Version), max(c.BootDelay, time.Nanosecond)
	return c.acceptOnce(Operation{Add, key, spec.Name}, func() {
		c.addedCount++
		c.cluster.AddMachine(spec)
	})
}

func (c *Cloud) remove(key string, target model.Machine) (string, error) {
	machine, deletesNode := c.find(target), c.DeletesNodes
	if machine == nil || machine.Power() == kubernetes.Destroyed {
		return target.Node, nil
	}
	return c.acceptOnce(Operation{Remove, key, machine.Name}, func() {
		c.afterRemovalDelay(machine, func() {
			c.cluster.Destroy(machine.Name)
			if deletesNode {
				c.cluster.As(kubernetes.Controller, func() { c.cluster.DeleteNode(machine.Name) })
			}
		})
	})
}

func (c *Cloud) reboot(key string, target model.Machine) (string, error) {
	machine, rebootOptions := c.find(target), kubernetes.RebootOptions{Duration: c.BootDelay, Version: c.Version, WipesDisks: c.WipesDisks}
	operation := Operation{Reboot, key, target.Node}
	if (machine == nil || machine.Power() == kubernetes.Destroyed) && !slices.Contains(c.operations, operation) {
		return "", &provider.Refusal{Message: "there is no machine " + target.Node}
	}
	return c.acceptOnce(operation, func() { c.afterRemovalDelay(machine, func() { c.cluster.Reboot(machine.Name, rebootOptions) }) })
}

func (c *Cloud) afterRemovalDelay(machine *kubernetes.Machine, act func()) {
	c.pending = append(c.pending, pendingAction{time.Now().Add(c.RemovalDelay), machine, act})
}

// state returns a machine's state as it was the duration lag ago. A machine that is rebooting or unreachable is
// reported as running, as in real clouds.
func (c *Cloud) state(target model.Machine, lag time.Duration) provider.State {
	machine := c.find(target)
	if machine == nil {
		return provider.Gone
	}
	switch machine.PowerAt(time.Now().Add(-lag)) {
	case kubernetes.Starting:
		return provider.Pending
	case kubernetes.Off:
		return provider.Off
	case kubernetes.Destroyed:
		return provider.Gone
	default:
		return provider.Running
	}
}

// Provider returns Decant's client for the cloud. Every request goes through the transport.
func (c *Cloud) Provider(transport wire.Transport) provider.Provider { return client{c, transport} }

type client struct {
	cloud     *Cloud
	transport wire.Transport
}

func (c client) Action() model.MachineAction {
	if c.cloud.Reboots {
		return model.MachineReboot
	}
	return model.MachineReplace
}

func (c client) Add(ctx context.Context, key string, like model.Machine) (string, error) {
	return c.write(ctx, Add, "machine like "+like.Node, func() (string, error) { return c.cloud.add(key, like) })
}

func (c client) Remove(ctx context.Context, key string, machine model.Machine) error {
	_, err := c.write(ctx, Remove, "machine "+machine.Node, func() (string, error) { return c.cloud.remove(key, machine) })
	return err
}

func (c client) Reboot(ctx context.Context, key string, machine model.Machine) error {
	_, err := c.write(ctx, Reboot, "machine "+machine.Node, func() (string, error) { return c.cloud.reboot(key, machine) })
	return err
}

func (c client) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	request := wire.Request{To: wire.Provider, Verb: "get", Subject: "machine " + machine.Node}
	return roundTrip(ctx, c.transport, request, func(lag time.Duration) (provider.State, error) { return c.cloud.state(machine, lag), nil })
}

func (c client) write(ctx context.Context, verb Verb, subject string, serve func() (string, error)) (string, error) {
	request := wire.Request{To: wire.Provider, Verb: string(verb), Subject: subject, IsWrite: true}
	return roundTrip(ctx, c.transport, request, func(time.Duration) (string, error) { return serve() })
}

// roundTrip sends a request and returns its first successful reply. If the transport serves the request again later,
// the returned reply does not change.
func roundTrip[R any](ctx context.Context, transport wire.Transport, request wire.Request, serve func(time.Duration) (R, error)) (none R, err error) {
	var first atomic.Pointer[R]
	err = transport(ctx, request, func(lag time.Duration) error {
		reply, err := serve(lag)
		if err == nil {
			first.CompareAndSwap(nil, &reply)
		}
		return err
	})
	if err != nil {
		return none, err
	}
	return *first.Load(), nil
}
