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

// This file has the steps that add machines, and that remove added machines which are not needed.

// addMachines adds the node's replacement machine, if that is due, and the node's share of the machines for surge
// brokers. It then waits until each machine is usable.
func (n *nodeRun) addMachines(ctx workflow.Context) error {
	type wanted struct {
		purpose string
		name    *string
	}
	var machines []wanted
	replacementIsDue := n.operation.accepted || n.parent.Request.Strategy == upgrade.StrategyEager
	if n.decision.GetsNewMachine && replacementIsDue {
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
	// The machines may have taken a long time, and the node is still untouched, so check maxUnavailable again.
	return n.dispatcher.awaitMaxUnavailable(ctx, n.runner, n.decision.PoolNode())
}

// addMachine asks the provider for a machine and stores its name in *name, unless *name is set already.
func (n *nodeRun) addMachine(ctx workflow.Context, purpose string, tries int, name *string) (err error) {
	if *name != "" || ctx.Err() != nil {
		return ctx.Err()
	}
	operation := n.parent.operationFor(purpose, tries, activities.DrainTarget{Machine: n.decision.Machine})
	*name, err = execute(ctx, n.providerRunner(), "add a machine like "+n.Task.Name, activities.AddMachine, operation)
	if err != nil && (!n.operation.accepted || n.rollingBack) { // otherwise the old machine is gone, and the rollback asks again
		n.addNote(ctx, fmt.Sprintf("Provider %s had not confirmed the request %s for a new machine. If a machine arrives, remove it yourself.",
			operation.Provider, operation.Key))
	}
	return err
}

// awaitUsableMachine waits until a new machine is usable. If the machine disappears, or a person sends resume while it
// is unusable, the machine is removed and another is added.
func (n *nodeRun) awaitUsableMachine(ctx workflow.Context, purpose string, name *string) error {
	const maxAutomaticRetries = 2 // an image that kills its machines must not be retried for ever
	for tries := 1; ; tries++ {
		var delivered activities.NewMachineStatus
		err := n.waitUnlessResumed(upgrade.ReasonMachine, func(r *runner) (err error) {
			machine := activities.NewMachine{Name: *name, Like: n.decision.Machine, Expect: n.parent.Request.Expect}
			if !n.operation.accepted && !n.rollingBack {
				needsNoRoom := func(m model.Member) bool { return m.VoterOnly || m.DiskAction == upgrade.FateRetire }
				machine.Brokers = slices.DeleteFunc(n.notYetWiped(n.decision.Members), needsNoRoom)
			}
			if tries <= maxAutomaticRetries && !n.rollingBack {
				machine.Provider = n.parent.Request.Provider
			}
			delivered, err = execute(ctx, r, "wait for "+*name+" to be usable", activities.AwaitMachine, machine)
			return err
		})
		needsAnother := errors.Is(err, errGaveUp) || delivered.Gone
		if !needsAnother || n.rollingBack {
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

// removeUnusableMachine removes the machine that one call of addMachine added.
func (n *nodeRun) removeUnusableMachine(ctx workflow.Context, purpose string, tries int, name string) error {
	_, err := n.removeAddedMachine(ctx, fmt.Sprintf("%s-%s-%d", n.Task.Name, purpose, tries+1), name)
	return err
}

// removeAddedMachine removes the first of the named machines that is not in use, and returns its name. If all are in
// use, it adds a note and returns "".
//
// A provider may reuse a name, so the idempotency key also includes the Node's UID. For a machine that never joined,
// the key includes origin instead, whose values must therefore not change between releases.
func (t *task) removeAddedMachine(ctx workflow.Context, origin, first string, others ...string) (string, error) {
	r := *t.runner
	r.surplusAllowances = model.SurplusMachineAllowances(t.parent.Request)
	surplus, err := execute(ctx, &r, "check that "+first+" is not needed", activities.ChooseSurplusMachine, append([]string{first}, others...))
	if err != nil {
		return "", err
	}
	if surplus.KeepReason != "" {
		t.addNote(ctx, fmt.Sprintf("Machine %s, which Decant added, stays: %s.", first, surplus.KeepReason))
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

// removeOwnSurplusMachines removes the machines that were added for the node and are not needed. It is for a node of a
// batch or a repair, where no group does that. It passes err on.
func (n *nodeRun) removeOwnSurplusMachines(ctx workflow.Context, err error) error {
	for _, name := range n.result.SurplusMachines {
		n.beginStep(withoutCancel(ctx), upgrade.StepReturnMachines)
		if _, removeErr := n.removeAddedMachine(withoutCancel(ctx), n.Task.Name+"-spare", name); removeErr != nil {
			err = abandon(n.owner.Upgrade, n.Task.Name, removeErr)
		}
	}
	return err
}
