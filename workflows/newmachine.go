package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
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
	if n.decision.GetsNewMachine && (n.operation.accepted || n.parent.Request.Strategy == upgrade.StrategyEager) {
		machines = append(machines, wanted{"add-replacement", &n.Task.NewMachine})
	}
	surplus := make([]string, n.surgeMachines)
	defer func() {
		n.result.SurplusMachines = append(n.result.SurplusMachines, slices.DeleteFunc(surplus, func(name string) bool { return name == "" })...)
	}()
	for i := range surplus {
		machines = append(machines, wanted{fmt.Sprintf("add-surge-%d", n.Revision+i), &surplus[i]})
	}
	for _, machine := range machines {
		if err := n.addMachine(ctx, machine.purpose, 0, machine.name); err != nil {
			return err
		}
	}
	for _, machine := range machines {
		if err := n.awaitUsableMachine(ctx, machine.purpose, machine.name); err != nil {
			return err
		}
	}
	if n.operation.accepted || n.rebuilding {
		return nil
	}
	// That can have taken long, and nothing has been touched yet.
	return n.dispatcher.awaitMaxUnavailable(ctx, n.runner, n.decision.PoolNode())
}

// addMachine orders a machine, unless the name of one is known already.
func (n *nodeRun) addMachine(ctx workflow.Context, purpose string, tries int, name *string) (err error) {
	if *name != "" || ctx.Err() != nil {
		return ctx.Err()
	}
	operation := n.parent.operationFor(purpose, tries, activities.DrainTarget{Machine: n.decision.Machine})
	*name, err = execute(ctx, n.providerRunner(), "add a machine like "+n.Task.Name, activities.AddMachine, operation)
	if err != nil && (!n.operation.accepted || n.rollingBack) { // otherwise winding up asks again, as the old machine is gone
		n.addNote(ctx, fmt.Sprintf("Provider %s had not confirmed the order %s. If a machine arrives for it, remove that yourself.", operation.Provider, operation.Key))
	}
	return err
}

// awaitUsableMachine waits until a new machine is usable. One that is gone, or not usable by the time of a resume, is sent back and another ordered.
func (n *nodeRun) awaitUsableMachine(ctx workflow.Context, purpose string, name *string) error {
	const maxUnaskedOrders = 2 // an image that kills its machines must not be ordered for ever
	for tries := 1; ; tries++ {
		var delivered activities.NewMachineStatus
		err := n.waitUnlessResumed(upgrade.ReasonMachine, func(r *runner) (err error) {
			machine := activities.NewMachine{Name: *name, Like: n.decision.Machine, Expect: n.parent.Request.Expect}
			if !n.operation.accepted && !n.rollingBack {
				machine.Brokers = slices.DeleteFunc(n.notYetWiped(n.decision.Members), func(m model.Member) bool { return m.VoterOnly || m.DiskAction == upgrade.FateRetire })
			}
			if tries <= maxUnaskedOrders && !n.rollingBack {
				machine.Provider = n.parent.Request.Provider
			}
			delivered, err = execute(ctx, r, "wait for "+*name+" to be usable", activities.AwaitMachine, machine)
			return err
		})
		if !errors.Is(err, errGaveUp) && !delivered.Gone || n.rollingBack {
			return err
		}
		n.setWait(ctx, upgrade.Wait{})
		if err := n.removeUnusableMachine(withoutCancel(ctx), purpose, tries-1, *name); err != nil {
			return err
		}
		*name = ""
		if err := n.addMachine(ctx, purpose, tries, name); err != nil {
			return err
		}
	}
}

// removeUnusableMachine returns the machine that came of one order.
func (n *nodeRun) removeUnusableMachine(ctx workflow.Context, purpose string, tries int, name string) error {
	_, err := n.removeAddedMachine(ctx, fmt.Sprintf("%s-%s-%d", n.Task.Name, purpose, tries+1), name)
	return err
}

// removeAddedMachine has the provider take back a machine that Decant added: the first of those named that is free. It says which, or "".
// A name can pass to the next machine, so the order's key also has the Node's UID, or else the origin of a machine that never joined.
func (t *task) removeAddedMachine(ctx workflow.Context, origin, first string, others ...string) (string, error) {
	r := *t.runner
	r.surplusAllowances = model.SurplusMachineAllowances(t.parent.Request)
	surplus, err := execute(ctx, &r, "check that "+first+" is not needed", activities.ChooseSurplusMachine, append([]string{first}, others...))
	if err != nil {
		return "", err
	}
	if surplus.Keep != "" {
		t.addNote(ctx, fmt.Sprintf("Machine %s, which Decant added, stays: %s.", first, surplus.Keep))
		return "", nil
	}
	name, target := surplus.Machine.Node, activities.DrainTarget{Machine: surplus.Machine, Allow: r.surplusAllowances, Clusters: t.parent.Clusters}
	if surplus.Joined {
		if _, err := execute(ctx, t.runner, "cordon "+name, activities.Cordon, surplus.Machine); err != nil {
			return "", err
		}
		if _, err := execute(ctx, t.runner, "drain "+name, activities.Drain, target); err != nil {
			return "", err
		}
	}
	operation := t.parent.operationFor("return-"+cmp.Or(string(surplus.Machine.UID), origin), 0, target)
	if _, err := t.removeOrReboot(ctx, t.runner, "remove machine "+name, operation); err != nil {
		return "", err
	}
	return name, awaitRemoval(ctx, t.runner, operation)
}
