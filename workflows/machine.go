package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// machineOperation is how far the order to remove or reboot the node's machine has come.
type machineOperation struct {
	// earlierTries counts the earlier orders, which failed.
	earlierTries int
	// bootID is the node's when it was given up.
	bootID                 string
	sent, accepted, failed bool
	// offered is true once the machine has been left to somebody else, who gets no order.
	offered bool
}

// operationFor addresses the request's provider. The key is the same on every retry and replay, and another on a new try.
func (a ChildInput) operationFor(purpose string, tries int, target activities.DrainTarget) activities.MachineOperation {
	key := fmt.Sprintf("%s/%s/%s", a.Owner.Run, target.Machine.Node, purpose)
	if tries > 0 {
		key += fmt.Sprintf("-try-%d", tries+1)
	}
	return activities.MachineOperation{Provider: a.Request.Provider, Key: key, DrainTarget: target}
}

// providerRunner is the runner for a wait on a provider. An abort does not sit out one that is blocked, since that could be for ever.
func (n *nodeRun) providerRunner() *runner {
	if !n.rollingBack {
		return n.runner
	}
	return n.givingUpWhen(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 })
}

// waitUnlessResumed runs a wait. It returns errGaveUp if a person resumes the upgrade while the wait
// is blocked for the given reason, or, during an abort, as soon as it is blocked at all.
func (n *nodeRun) waitUnlessResumed(reason upgrade.Reason, wait func(*runner) error) error {
	if n.rollingBack {
		return wait(n.providerRunner())
	}
	for {
		resumes := n.control.Resumes
		err := wait(n.givingUpWhen(func(upgrade.Wait) bool { return n.control.Resumes > resumes }))
		if !errors.Is(err, errGaveUp) || hasBlocker(n.Task.Wait, reason) {
			return err
		}
	}
}

func (n *nodeRun) upgradeMachine(ctx workflow.Context) error {
	upgradeBy := map[model.MachineAction]func(workflow.Context) error{
		model.MachineExternal: n.awaitExternalUpgrade, model.MachineReplace: n.replaceMachine, model.MachineReboot: n.rebootMachine,
	}
	stopRebuild := n.rebuildInBackground(ctx)
	err := upgradeBy[n.decision.Action](ctx)
	if stopRebuild(); err != nil {
		return err
	}
	n.Task.Upgraded = true
	if n.decision.Action == model.MachineReplace || n.verifiesAfterRejoin() {
		return nil
	}
	return n.verifyNode(ctx)
}

// verifiesAfterRejoin is true if members with data must first get back. Otherwise a node that is not as expected stays cordoned.
func (n *nodeRun) verifiesAfterRejoin() bool {
	return len(n.keepingDisks()) > 0 || n.decision.Action != model.MachineReplace && slices.ContainsFunc(n.wiped, model.Member.RebuildsBroker)
}

func (n *nodeRun) verifyNode(ctx workflow.Context) error {
	if n.parent.Request.Expect == nil || n.rollingBack {
		return nil
	}
	return perform(ctx, n.runner, "check that "+n.Task.Name+" is as expected", activities.VerifyNode, activities.NewMachine{Name: n.Task.Name, Expect: n.parent.Request.Expect})
}

// sendOperation gives the machine up, once.
func (n *nodeRun) sendOperation(ctx workflow.Context, verb string) (operation activities.MachineOperation, err error) {
	operation = n.parent.operationFor(verb, n.operation.earlierTries, n.drainTarget())
	if !n.operation.accepted {
		n.operation.sent = true
		n.operation.bootID, err = n.removeOrReboot(ctx, n.gated(), verb+" machine "+n.Task.Name, operation)
		n.operation.accepted = err == nil
	}
	operation.BootID = n.operation.bootID
	return operation, err
}

func (n *nodeRun) replaceMachine(ctx workflow.Context) error {
	operation, err := n.sendOperation(ctx, "remove")
	if err == nil {
		err = awaitRemoval(ctx, n.providerRunner(), operation)
	}
	if err == nil {
		err = n.deleteLostPVCs(ctx)
	}
	if err == nil && n.parent.Request.Strategy == upgrade.StrategyLazy {
		err = n.addMachines(ctx)
	}
	return err
}

// rebootMachine sends a failed order again at a resume. Each is tidied away first, so that it cannot take effect later.
func (n *nodeRun) rebootMachine(ctx workflow.Context) error {
	for {
		operation, err := n.sendOperation(ctx, "reboot")
		if err != nil {
			return err
		}
		var result activities.Restarted
		err = n.waitUnlessResumed(upgrade.ReasonProvider, func(r *runner) (err error) {
			result, err = execute(ctx, r, "wait for "+n.Task.Name+" to come back", activities.AwaitRestart, operation)
			return err
		})
		failed := errors.Is(err, errGaveUp) && hasBlocker(n.Task.Wait, upgrade.ReasonProvider)
		if failed || result.NeedsCleanup {
			if err := perform(withoutCancel(ctx), n.runner, "tidy the order for "+n.Task.Name+" away", activities.CleanUpOperation, operation); err != nil {
				return err
			}
		}
		if result.Gone && !n.rollingBack {
			return skipError(model.SkipNodeGone)
		}
		if !failed || n.rollingBack {
			n.operation.failed = failed
			return err
		}
		n.operation.earlierTries, n.operation.accepted = n.operation.earlierTries+1, false
		n.setWait(ctx, upgrade.Wait{})
	}
}

// awaitExternalUpgrade offers the drained machine, and waits until it has changed or somebody says that it is done.
func (n *nodeRun) awaitExternalUpgrade(ctx workflow.Context) error {
	release, err := execute(ctx, n.gated(), "prove that "+n.Task.Name+" can be given up", activities.OfferMachine, n.drainTarget())
	if err != nil {
		return err
	}
	n.recordProof(ctx, release.Proof)
	n.Task.Awaited, n.operation.offered = true, true
	n.parent.publish(ctx, n.task, urgentChange)
	earlier := len(n.parent.nodesDone) // one sent before the drain was not about this offer
	told := func(upgrade.Wait) bool { return slices.Contains(n.parent.nodesDone[earlier:], n.Task.Name) }
	operation := activities.MachineOperation{Provider: upgrade.ProviderExternal, DrainTarget: activities.DrainTarget{Machine: n.decision.Machine}, BootID: release.BootID}
	result, err := execute(ctx, n.givingUpWhen(told), "wait for somebody to upgrade "+n.Task.Name, activities.AwaitRestart, operation)
	n.Task.Awaited = false
	n.parent.publish(ctx, n.task, routineChange)
	if result.Gone || errors.Is(err, errGaveUp) { // and so was not seen to reboot
		return n.deleteLostPVCs(ctx)
	}
	return err
}

func (t *task) removeOrReboot(ctx workflow.Context, r *runner, summary string, operation activities.MachineOperation) (bootID string, err error) {
	release, err := execute(ctx, r, summary, activities.RemoveOrRebootMachine, operation)
	t.recordProof(ctx, release.Proof)
	return release.BootID, err
}

func awaitRemoval(ctx workflow.Context, r *runner, operation activities.MachineOperation) error {
	return perform(ctx, r, "wait for machine "+operation.Machine.Node+" to go", activities.AwaitRemoval, operation)
}
