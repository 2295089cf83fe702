package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// order is how far the order to remove or reboot the node's machine has come.
type order struct {
	// tries counts the earlier orders, which failed.
	tries int
	// bootID is the node's when it was given up.
	bootID                 string
	sent, accepted, failed bool
	// offered is true once the machine has been left to somebody else, who gets no order.
	offered bool
}

// orderFor addresses the request's provider. The key is the same on every retry and replay, and another on a new try.
func (a Assignment) orderFor(purpose string, tries int, departure activities.Departure) activities.Order {
	key := fmt.Sprintf("%s/%s/%s", a.Owner.Run, departure.Machine.Node, purpose)
	if tries > 0 {
		key += fmt.Sprintf("-try-%d", tries+1)
	}
	return activities.Order{Provider: a.Request.Provider, Key: key, Departure: departure}
}

// forMachines is the runner for a wait on a provider. An abort does not sit out one that is blocked, since that could be for ever.
func (n *nodeRun) forMachines() *runner {
	if !n.windingUp {
		return n.runner
	}
	return n.unless(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 })
}

// untilResumed runs a wait. It returns errStopped if a person resumes the upgrade while the wait
// is blocked for the given reason, or, during an abort, as soon as it is blocked at all.
func (n *nodeRun) untilResumed(reason upgrade.Reason, wait func(*runner) error) error {
	if n.windingUp {
		return wait(n.forMachines())
	}
	for {
		resumes := n.control.Resumes
		err := wait(n.unless(func(upgrade.Wait) bool { return n.control.Resumes > resumes }))
		if !errors.Is(err, errStopped) || blockedFor(n.Task.Wait, reason) {
			return err
		}
	}
}

func (n *nodeRun) upgradeMachine(ctx workflow.Context) error {
	upgradeBy := map[plan.MachineAction]func(workflow.Context) error{
		plan.MachineExternal: n.awaitOthers, plan.MachineReplace: n.replace, plan.MachineReboot: n.reboot,
	}
	endRefill := n.refillAside(ctx)
	err := upgradeBy[n.decision.Action](ctx)
	if endRefill(); err != nil {
		return err
	}
	n.Task.Upgraded = true
	if n.decision.Action == plan.MachineReplace || n.verifiesLast() {
		return nil
	}
	return n.verify(ctx)
}

// verifiesLast is true if members with data must first get back. Otherwise a node that is not as expected stays cordoned.
func (n *nodeRun) verifiesLast() bool {
	return len(n.kept()) > 0 || n.decision.Action != plan.MachineReplace && slices.ContainsFunc(n.wiped, plan.Member.Refills)
}

func (n *nodeRun) verify(ctx workflow.Context) error {
	if n.uplink.Request.Expect == nil || n.windingUp {
		return nil
	}
	return act(ctx, n.runner, "check that "+n.Task.Name+" is as expected", activities.Verify, activities.Newcomer{Name: n.Task.Name, Expect: n.uplink.Request.Expect})
}

// send gives the machine up, once.
func (n *nodeRun) send(ctx workflow.Context, verb string) (order activities.Order, err error) {
	order = n.uplink.orderFor(verb, n.order.tries, n.departure())
	if !n.order.accepted {
		n.order.sent = true
		n.order.bootID, err = n.giveUp(ctx, n.gated(), verb+" machine "+n.Task.Name, order)
		n.order.accepted = err == nil
	}
	order.BootID = n.order.bootID
	return order, err
}

func (n *nodeRun) replace(ctx workflow.Context) error {
	order, err := n.send(ctx, "remove")
	if err == nil {
		err = awaitRemoval(ctx, n.forMachines(), order)
	}
	if err == nil {
		err = n.deleteLostPVCs(ctx)
	}
	if err == nil && n.uplink.Request.Strategy == upgrade.StrategyLazy {
		err = n.addMachines(ctx)
	}
	return err
}

// reboot sends a failed order again at a resume. Each is tidied away first, so that it cannot take effect later.
func (n *nodeRun) reboot(ctx workflow.Context) error {
	for {
		order, err := n.send(ctx, "reboot")
		if err != nil {
			return err
		}
		var back activities.Restarted
		err = n.untilResumed(upgrade.ReasonProvider, func(r *runner) (err error) {
			back, err = do(ctx, r, "wait for "+n.Task.Name+" to come back", activities.AwaitRestart, order)
			return err
		})
		failed := errors.Is(err, errStopped) && blockedFor(n.Task.Wait, upgrade.ReasonProvider)
		if failed || back.Untidy {
			if err := act(uninterruptible(ctx), n.runner, "tidy the order for "+n.Task.Name+" away", activities.TidyOrder, order); err != nil {
				return err
			}
		}
		if back.Gone && !n.windingUp {
			return skipped(plan.SkipVanished)
		}
		if !failed || n.windingUp {
			n.order.failed = failed
			return err
		}
		n.order.tries, n.order.accepted = n.order.tries+1, false
		n.setWait(ctx, upgrade.Wait{})
	}
}

// awaitOthers offers the drained machine, and waits until it has changed or somebody says that it is done.
func (n *nodeRun) awaitOthers(ctx workflow.Context) error {
	handover, err := do(ctx, n.gated(), "prove that "+n.Task.Name+" can be given up", activities.OfferMachine, n.departure())
	if err != nil {
		return err
	}
	n.keepProof(ctx, handover.Proof)
	n.Task.Awaited, n.order.offered = true, true
	n.uplink.publish(ctx, n.task, urgent)
	earlier := len(n.uplink.nodesDone) // one sent before the drain was not about this offer
	told := func(upgrade.Wait) bool { return slices.Contains(n.uplink.nodesDone[earlier:], n.Task.Name) }
	order := activities.Order{Provider: upgrade.ProviderExternal, Departure: activities.Departure{Machine: n.decision.Machine}, BootID: handover.BootID}
	back, err := do(ctx, n.unless(told), "wait for somebody to upgrade "+n.Task.Name, activities.AwaitRestart, order)
	n.Task.Awaited = false
	n.uplink.publish(ctx, n.task, routine)
	if back.Gone || errors.Is(err, errStopped) { // and so was not seen to reboot
		return n.deleteLostPVCs(ctx)
	}
	return err
}

func (t *task) giveUp(ctx workflow.Context, r *runner, summary string, order activities.Order) (bootID string, err error) {
	handover, err := do(ctx, r, summary, activities.GiveUpMachine, order)
	t.keepProof(ctx, handover.Proof)
	return handover.BootID, err
}

func awaitRemoval(ctx workflow.Context, r *runner, order activities.Order) error {
	return act(ctx, r, "wait for machine "+order.Machine.Node+" to go", activities.AwaitRemoval, order)
}
