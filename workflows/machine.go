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

// machineOperation is the state of the request to remove or reboot the node's machine.
type machineOperation struct {
	// earlierTries counts the requests that came before this one.
	earlierTries int
	// bootID is the node's boot id at the time of the request.
	bootID                 string
	sent, accepted, failed bool
	// offered is true once the machine has been left for somebody else to upgrade, under the external provider.
	offered bool
}

// operationFor builds a request to the provider. Its idempotency key stays the same through retries and replays, and
// differs for each new try. Because purpose is part of the key, its values must not change between releases.
func (a ChildInput) operationFor(purpose string, tries int, target activities.DrainTarget) activities.MachineOperation {
	key := fmt.Sprintf("%s/%s/%s", a.Owner.Run, target.Machine.Node, purpose)
	if tries > 0 {
		key += fmt.Sprintf("-try-%d", tries+1)
	}
	return activities.MachineOperation{Provider: a.Request.Provider, Key: key, DrainTarget: target}
}

// providerRunner returns the runner for a wait on a provider. In a rollback, it gives up as soon as the wait is
// blocked, because the wait might never end.
func (n *nodeRun) providerRunner() *runner {
	if !n.rollingBack {
		return n.runner
	}
	return n.givingUpWhen(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 })
}

// waitUnlessResumed calls wait. It returns errGaveUp if a person sends resume while the wait is blocked for the given
// reason, which is how a person asks for another try. In a rollback, it returns errGaveUp on any blocker.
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
	stopRebuild()
	if err != nil {
		return err
	}
	n.Task.Upgraded = true
	if n.decision.Action == model.MachineReplace || n.verifiesAfterRejoin() {
		return nil
	}
	return n.verifyNode(ctx)
}

// verifiesAfterRejoin reports whether verifyNode must wait until the members are back, because their data is needed.
// Otherwise the check comes before the uncordon, so that a node which is not as expected stays cordoned.
func (n *nodeRun) verifiesAfterRejoin() bool {
	return len(n.keepingDisks()) > 0 || n.decision.Action != model.MachineReplace && slices.ContainsFunc(n.wiped, model.Member.RebuildsBroker)
}

// verifyNode waits until the upgraded node matches the request's expect field.
func (n *nodeRun) verifyNode(ctx workflow.Context) error {
	if n.parent.Request.Expect == nil || n.rollingBack {
		return nil
	}
	in := activities.NewMachine{Name: n.Task.Name, Expect: n.parent.Request.Expect}
	return perform(ctx, n.runner, "check that "+n.Task.Name+" is as expected", activities.VerifyNode, in)
}

// sendOperation asks the provider to remove or reboot the machine, unless the provider has accepted that already.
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

// rebootMachine reboots the machine, and repeats a failed reboot when a person sends resume. It cleans up the failed
// request first, so that the request cannot take effect later.
func (n *nodeRun) rebootMachine(ctx workflow.Context) error {
	for {
		operation, err := n.sendOperation(ctx, "reboot")
		if err != nil {
			return err
		}
		var result activities.RestartResult
		err = n.waitUnlessResumed(upgrade.ReasonProvider, func(r *runner) (err error) {
			result, err = execute(ctx, r, "wait for "+n.Task.Name+" to come back", activities.AwaitRestart, operation)
			return err
		})
		failed := errors.Is(err, errGaveUp) && hasBlocker(n.Task.Wait, upgrade.ReasonProvider)
		if failed || result.NeedsCleanup {
			err := perform(withoutCancel(ctx), n.runner, "clean up the reboot request for "+n.Task.Name, activities.CleanUpOperation, operation)
			if err != nil {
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

// awaitExternalUpgrade offers the drained machine to somebody else. It waits until the machine has rebooted or gone, or
// until somebody sends node-done.
func (n *nodeRun) awaitExternalUpgrade(ctx workflow.Context) error {
	release, err := execute(ctx, n.gated(), "prove that "+n.Task.Name+" is safe to upgrade", activities.OfferMachine, n.drainTarget())
	if err != nil {
		return err
	}
	n.recordProof(ctx, release.Proof)
	n.Task.Awaited, n.operation.offered = true, true
	n.parent.publish(ctx, n.task, urgentChange)
	earlier := len(n.parent.nodesDone) // a signal that came before the offer does not count
	signalledDone := func(upgrade.Wait) bool { return slices.Contains(n.parent.nodesDone[earlier:], n.Task.Name) }
	target := activities.DrainTarget{Machine: n.decision.Machine}
	operation := activities.MachineOperation{Provider: upgrade.ProviderExternal, DrainTarget: target, BootID: release.BootID}
	result, err := execute(ctx, n.givingUpWhen(signalledDone), "wait for somebody to upgrade "+n.Task.Name, activities.AwaitRestart, operation)
	n.Task.Awaited = false
	n.parent.publish(ctx, n.task, routineChange)
	if result.Gone || errors.Is(err, errGaveUp) { // no reboot was seen, so the machine may have been replaced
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
	return perform(ctx, r, "wait for machine "+operation.Machine.Node+" to be removed", activities.AwaitRemoval, operation)
}
