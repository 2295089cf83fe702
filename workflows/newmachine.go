package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// The steps that add machines, and return those that are no longer needed.

// addMachines orders the node's replacement, if it is due, and its share of the machines for surge brokers. It then waits until each is usable.
func (n *nodeRun) addMachines(ctx workflow.Context) error {
	type wanted struct {
		purpose string
		name    *string
	}
	var machines []wanted
	if n.decision.Replaced && (n.order.accepted || n.uplink.Request.Strategy == upgrade.StrategyEager) {
		machines = append(machines, wanted{"add-replacement", &n.Task.NewMachine})
	}
	spares := make([]string, n.surgeMachines)
	defer func() {
		n.result.Spares = append(n.result.Spares, slices.DeleteFunc(spares, func(name string) bool { return name == "" })...)
	}()
	for i := range spares {
		machines = append(machines, wanted{fmt.Sprintf("add-surge-%d", n.Serial+i), &spares[i]})
	}
	for _, machine := range machines {
		if err := n.addMachine(ctx, machine.purpose, 0, machine.name); err != nil {
			return err
		}
	}
	for _, machine := range machines {
		if err := n.proveMachine(ctx, machine.purpose, machine.name); err != nil {
			return err
		}
	}
	if n.order.accepted || n.turned {
		return nil
	}
	// That can have taken long, and nothing has been touched yet.
	return n.dispatcher.awaitRoom(ctx, n.runner, n.decision.Target())
}

// addMachine orders a machine, unless the name of one is known already.
func (n *nodeRun) addMachine(ctx workflow.Context, purpose string, tries int, name *string) (err error) {
	if *name != "" || ctx.Err() != nil {
		return ctx.Err()
	}
	order := n.uplink.orderFor(purpose, tries, activities.Departure{Machine: n.decision.Machine})
	*name, err = do(ctx, n.forMachines(), "add a machine like "+n.Task.Name, activities.AddMachine, order)
	if err != nil && (!n.order.accepted || n.windingUp) { // otherwise winding up asks again, as the old machine is gone
		n.note(ctx, fmt.Sprintf("Provider %s had not confirmed the order %s. If a machine arrives for it, remove that yourself.", order.Provider, order.Key))
	}
	return err
}

// proveMachine waits until a new machine is usable. One that is gone, or not usable by the time of a resume, is sent back and another ordered.
func (n *nodeRun) proveMachine(ctx workflow.Context, purpose string, name *string) error {
	const maxUnaskedOrders = 2 // an image that kills its machines must not be ordered for ever
	for tries := 1; ; tries++ {
		var delivered activities.Delivered
		err := n.untilResumed(upgrade.ReasonMachine, func(r *runner) (err error) {
			newcomer := activities.Newcomer{Name: *name, Like: n.decision.Machine, Expect: n.uplink.Request.Expect}
			if !n.order.accepted && !n.windingUp {
				newcomer.Brokers = slices.DeleteFunc(n.standing(n.decision.Members), func(m plan.Member) bool { return m.NoBroker || m.Fate == upgrade.FateRetire })
			}
			if tries <= maxUnaskedOrders && !n.windingUp {
				newcomer.Provider = n.uplink.Request.Provider
			}
			delivered, err = do(ctx, r, "wait for "+*name+" to be usable", activities.AwaitMachine, newcomer)
			return err
		})
		if !errors.Is(err, errStopped) && !delivered.Gone || n.windingUp {
			return err
		}
		n.setWait(ctx, upgrade.Wait{})
		if err := n.sendBack(uninterruptible(ctx), purpose, tries-1, *name); err != nil {
			return err
		}
		*name = ""
		if err := n.addMachine(ctx, purpose, tries, name); err != nil {
			return err
		}
	}
}

// sendBack returns the machine that came of one order.
func (n *nodeRun) sendBack(ctx workflow.Context, purpose string, tries int, name string) error {
	_, err := n.returnMachine(ctx, fmt.Sprintf("%s-%s-%d", n.Task.Name, purpose, tries+1), name)
	return err
}

// returnMachine has the provider take back a machine that Decant added: the first of those named that is free. It says which, or "".
// A name can pass to the next machine, so the order's key also has the Node's UID, or else the origin of a machine that never joined.
func (t *task) returnMachine(ctx workflow.Context, origin, first string, others ...string) (string, error) {
	r := *t.runner
	r.onSpares = plan.SpareAllowances(t.uplink.Request)
	spare, err := do(ctx, &r, "check that "+first+" is not needed", activities.TakeSpare, append([]string{first}, others...))
	if err != nil {
		return "", err
	}
	if spare.Keep != "" {
		t.note(ctx, fmt.Sprintf("Machine %s, which Decant added, stays: %s.", first, spare.Keep))
		return "", nil
	}
	name, departure := spare.Machine.Node, activities.Departure{Machine: spare.Machine, Allow: r.onSpares, Clusters: t.uplink.Clusters}
	if spare.Joined {
		if _, err := do(ctx, t.runner, "cordon "+name, activities.Cordon, spare.Machine); err != nil {
			return "", err
		}
		if _, err := do(ctx, t.runner, "drain "+name, activities.Drain, departure); err != nil {
			return "", err
		}
	}
	order := t.uplink.orderFor("return-"+cmp.Or(string(spare.Machine.UID), origin), 0, departure)
	if _, err := t.giveUp(ctx, t.runner, "remove machine "+name, order); err != nil {
		return "", err
	}
	return name, awaitRemoval(ctx, t.runner, order)
}
