package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// order addresses the request's provider. The key is the same on every retry and replay.
func (a Assignment) order(purpose string, departure activities.Departure) activities.Order {
	return activities.Order{Provider: a.Request.Provider, Key: fmt.Sprintf("%s/%s/%s", a.Owner.Run, departure.Machine.Node, purpose), Departure: departure}
}

func (n *nodeRun) departure() activities.Departure {
	return activities.Departure{Machine: n.decision.Machine, Allow: plan.AllowancesOf(n.Request)}
}

// addMachine returns the new node's name as soon as it is known, even with an error.
func (n *nodeRun) addMachine(ctx workflow.Context, purpose string) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	order := n.order("add-"+purpose, n.departure())
	name, err := do(ctx, n.runner, "add a machine like "+n.Name, acts.AddMachine, order)
	if err != nil {
		if n.orderAccepted {
			return "", err // winding up asks again, as the old machine is gone
		}
		n.note(ctx, fmt.Sprintf("Provider %s had not confirmed the order %s. If a machine arrives for it, remove that yourself.", order.Provider, order.Key))
		return "", err
	}
	return name, act(ctx, n.runner, "wait for "+name+" to join", acts.AwaitMachine, name)
}

func (n *nodeRun) addNewMachine(ctx workflow.Context) (err error) {
	n.newMachine, err = n.addMachine(ctx, "replacement")
	return err
}

func (n *nodeRun) upgradeMachine(ctx workflow.Context) error {
	if n.decision.Action == plan.MachineExternal {
		return n.awaitOthers(ctx)
	}
	verb := map[plan.MachineAction]string{plan.MachineReplace: "remove", plan.MachineReboot: "reboot"}[n.decision.Action]
	order := n.order(verb, n.departure())
	if !n.orderAccepted {
		n.orderSent = true
		if err := n.giveUp(ctx, verb+" machine "+n.Name, order); err != nil {
			return err
		}
		n.orderAccepted = true
	}
	var err error
	if n.decision.Action == plan.MachineReboot {
		err = act(ctx, n.runner, "wait for "+n.Name+" to come back", acts.AwaitRestart, activities.Restart{Machine: n.decision.Machine, BootID: n.drained.BootID})
	} else if err = n.awaitRemoval(ctx, order); err == nil && n.Request.Strategy == upgrade.StrategyLazy {
		err = n.addNewMachine(ctx)
	}
	n.Task.Upgraded = err == nil
	return err
}

func (t *task) giveUp(ctx workflow.Context, summary string, order activities.Order) error {
	proof, err := do(ctx, t.runner, summary, acts.GiveUpMachine, order)
	t.keepProof(proof)
	return err
}

func (t *task) awaitRemoval(ctx workflow.Context, order activities.Order) error {
	return act(ctx, t.runner, "wait for machine "+order.Machine.Node+" to go", acts.AwaitRemoval, order)
}

// awaitOthers offers the drained machine, and waits until it has changed or somebody says that it is done.
func (n *nodeRun) awaitOthers(ctx workflow.Context) error {
	signals := workflow.GetSignalChannelWithOptions(ctx, upgrade.SignalNodeDone, workflow.SignalChannelOptions{Description: "This node's machine has been upgraded."})
	for signals.ReceiveAsync(nil) { // one sent before the drain was not about this offer
	}
	waiting, stop := workflow.WithCancel(ctx)
	defer stop()
	workflow.Go(ctx, func(ctx workflow.Context) {
		signals.Receive(ctx, nil)
		stop()
	})
	n.keepProof(n.drained.Proof)
	n.Task.Awaited = true
	n.publish(ctx)
	restart := activities.Restart{Machine: n.decision.Machine, BootID: n.drained.BootID, External: true}
	err := act(waiting, n.runner, "wait for somebody to upgrade "+n.Name, acts.AwaitRestart, restart)
	if waiting.Err() != nil && ctx.Err() == nil {
		err = nil
	}
	n.Task.Upgraded = err == nil
	return err
}
