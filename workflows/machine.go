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

// This file has the steps that ask a provider to add, remove or reboot a machine.

// machineOperation is the state of the request to remove or reboot the node's machine.
type machineOperation struct {
	// earlierTries counts the earlier requests to remove or reboot this machine.
	earlierTries int
	// bootID is the node's boot id at the time of the request.
	bootID                 string
	sent, accepted, failed bool
	// offered is true once the node has been listed as awaited, so that somebody else can upgrade its machine. Only the
	// external provider offers a node.
	offered bool
}

// operationFor builds a request to the provider. Its idempotency key stays the same through retries and replays, and
// differs for each new try. Because purpose is part of the key, its values must not change between releases.
func (in ChildInput) operationFor(purpose string, earlierTries int, target activities.DrainTarget) activities.MachineOperation {
	key := fmt.Sprintf("%s/%s/%s", in.Owner.Run, target.Machine.Node, purpose)
	if earlierTries > 0 {
		key += fmt.Sprintf("-try-%d", earlierTries+1)
	}
	return activities.MachineOperation{Provider: in.Request.Provider, Key: key, DrainTarget: target}
}

// providerRunner returns the runner for a wait on a provider. In a rollback, that runner stops waiting at the first
// blocker, because the wait might never end.
func (n *nodeRun) providerRunner() *runner {
	if !n.rollingBack {
		return n.runner
	}
	return n.waitingOnlyUntil(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 })
}

// waitUnlessResumed calls wait. If a person sends the resume signal while the wait is blocked for the given reason, it
// returns errStoppedWaiting, so that the caller can make a new try. In a rollback, it returns errStoppedWaiting at the
// first blocker of any kind.
func (n *nodeRun) waitUnlessResumed(reason upgrade.Reason, wait func(*runner) error) error {
	if n.rollingBack {
		return wait(n.providerRunner())
	}
	for {
		resumes := n.control.Resumes
		err := wait(n.waitingOnlyUntil(func(upgrade.Wait) bool { return n.control.Resumes > resumes }))
		if !errors.Is(err, errStoppedWaiting) || hasBlocker(n.Task.Wait, reason) {
			return err
		}
	}
}

func (n *nodeRun) upgradeMachine(ctx workflow.Context) error {
	stepByAction := map[model.MachineAction]func(workflow.Context) error{
		model.MachineExternal: n.awaitExternalUpgrade, model.MachineReplace: n.replaceMachine, model.MachineReboot: n.rebootMachine,
	}
	stopRebuild := n.rebuildInBackground(ctx)
	err := stepByAction[n.decision.Action](ctx)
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

// verifiesAfterRejoin reports whether verifyNode must be postponed until the members are back. That is so if their
// clusters lack a copy of the data while the members are down. In all other cases verifyNode comes before the uncordon,
// so that a node which fails the check stays cordoned.
func (n *nodeRun) verifiesAfterRejoin() bool {
	return len(n.membersKeepingDisks()) > 0 || n.decision.Action != model.MachineReplace && slices.ContainsFunc(n.wiped, model.Member.RebuildsBroker)
}

// verifyNode waits until the upgraded node matches the request's expect field.
func (n *nodeRun) verifyNode(ctx workflow.Context) error {
	if n.workflow.Request.Expect == nil || n.rollingBack {
		return nil
	}
	in := activities.NewMachine{Name: n.Task.Name, Expect: n.workflow.Request.Expect}
	return perform(ctx, n.runner, "check that "+n.Task.Name+" is as expected", activities.VerifyNode, in)
}

// sendOperation asks the provider to remove or reboot the machine, unless the provider has accepted that already.
func (n *nodeRun) sendOperation(ctx workflow.Context, verb string) (operation activities.MachineOperation, err error) {
	operation = n.workflow.operationFor(verb, n.removalOrReboot.earlierTries, n.drainTarget())
	if !n.removalOrReboot.accepted {
		n.removalOrReboot.sent = true
		n.removalOrReboot.bootID, err = n.removeOrReboot(ctx, n.gatedRunner(), verb+" machine "+n.Task.Name, operation)
		n.removalOrReboot.accepted = err == nil
	}
	operation.BootID = n.removalOrReboot.bootID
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
	if err == nil && n.workflow.Request.Strategy == upgrade.StrategyLazy {
		err = n.addMachines(ctx)
	}
	return err
}

// rebootMachine reboots the machine. If the reboot fails, a person can send the resume signal to try again. The failed
// request is cleaned up before the new try, so that it cannot take effect later.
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
		failed := errors.Is(err, errStoppedWaiting) && hasBlocker(n.Task.Wait, upgrade.ReasonProvider)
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
			n.removalOrReboot.failed = failed
			return err
		}
		n.removalOrReboot.earlierTries++
		n.removalOrReboot.accepted = false
		n.setWait(ctx, upgrade.Wait{})
	}
}

// awaitExternalUpgrade lists the drained node as awaited, so that somebody else upgrades its machine. It waits until
// the machine has rebooted or gone, or until somebody sends the node-done signal.
func (n *nodeRun) awaitExternalUpgrade(ctx workflow.Context) error {
	offer, err := execute(ctx, n.gatedRunner(), "prove that "+n.Task.Name+" is safe to upgrade", activities.HandOverMachine, n.drainTarget())
	if err != nil {
		return err
	}
	n.recordProof(ctx, offer.Proof)
	n.Task.Awaited, n.removalOrReboot.offered = true, true
	n.workflow.publish(ctx, n.task, urgentChange)
	signalsBeforeOffer := len(n.workflow.nodeDoneSignals) // a signal that came before the offer does not count
	signalledDone := func(upgrade.Wait) bool {
		return slices.Contains(n.workflow.nodeDoneSignals[signalsBeforeOffer:], n.Task.Name)
	}
	target := activities.DrainTarget{Machine: n.decision.Machine}
	operation := activities.MachineOperation{Provider: upgrade.ProviderExternal, DrainTarget: target, BootID: offer.BootID}
	result, err := execute(ctx, n.waitingOnlyUntil(signalledDone), "wait for somebody to upgrade "+n.Task.Name, activities.AwaitRestart, operation)
	n.Task.Awaited = false
	n.workflow.publish(ctx, n.task, routineChange)
	if result.Gone || errors.Is(err, errStoppedWaiting) { // no reboot was seen, so the machine may have been replaced
		return n.deleteLostPVCs(ctx)
	}
	return err
}

func (t *task) removeOrReboot(ctx workflow.Context, r *runner, summary string, operation activities.MachineOperation) (bootID string, err error) {
	result, err := execute(ctx, r, summary, activities.RemoveOrRebootMachine, operation)
	t.recordProof(ctx, result.Proof)
	return result.BootID, err
}

func awaitRemoval(ctx workflow.Context, r *runner, operation activities.MachineOperation) error {
	return perform(ctx, r, "wait for machine "+operation.Machine.Node+" to be removed", activities.AwaitRemoval, operation)
}

// addMachines adds machines, and waits until each is usable. It adds the node's share of the machines for the wave's
// surge brokers. It also adds the node's replacement machine: at once under the eager strategy, and only after the old
// machine's removal under the lazy strategy.
func (n *nodeRun) addMachines(ctx workflow.Context) error {
	type wanted struct {
		purpose string
		name    *string
	}
	var machines []wanted
	replacementIsDue := n.removalOrReboot.accepted || n.workflow.Request.Strategy == upgrade.StrategyEager
	if n.decision.GetsNewMachine && replacementIsDue {
		machines = append(machines, wanted{"add-replacement", &n.Task.NewMachine})
	}
	surplus := make([]string, n.surgeMachineCount)
	defer func() {
		n.result.SurplusMachines = append(n.result.SurplusMachines, slices.DeleteFunc(surplus, func(name string) bool { return name == "" })...)
	}()
	for i := range surplus {
		machines = append(machines, wanted{fmt.Sprintf("add-surge-%d", n.Revision+i), &surplus[i]})
	}
	for _, machine := range machines {
		if err := n.addMachine(ctx, n.providerRunner(), machine.purpose, 0, machine.name); err != nil {
			return err
		}
	}
	for _, machine := range machines {
		if err := n.awaitUsableMachine(ctx, machine.purpose, machine.name); err != nil {
			return err
		}
	}
	if n.removalOrReboot.accepted || n.rebuilding {
		return nil
	}
	// The machines may have taken a long time, and the node is still untouched, so check maxUnavailable again.
	return n.dispatcher.awaitMaxUnavailable(ctx, n.runner, n.decision.PoolNode())
}

// addMachine asks the provider for a machine and stores its name in *name, unless *name is set already.
func (n *nodeRun) addMachine(ctx workflow.Context, r *runner, purpose string, earlierTries int, name *string) (err error) {
	if *name != "" || ctx.Err() != nil {
		return ctx.Err()
	}
	operation := n.workflow.operationFor(purpose, earlierTries, activities.DrainTarget{Machine: n.decision.Machine})
	*name, err = execute(ctx, r, "add a machine like "+n.decision.Machine.Node, activities.AddMachine, operation)
	// If the old machine is already being removed, the rollback repeats this request, so no note is needed.
	rollbackAsksAgain := n.removalOrReboot.accepted && !n.rollingBack
	if err != nil && !rollbackAsksAgain {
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
		var machineStatus activities.NewMachineStatus
		err := n.waitUnlessResumed(upgrade.ReasonMachine, func(r *runner) (err error) {
			machine := activities.NewMachine{Name: *name, Like: n.decision.Machine, Expect: n.workflow.Request.Expect}
			if !n.removalOrReboot.accepted && !n.rollingBack {
				needsNoRoom := func(m model.Member) bool { return m.VoterOnly || m.DiskAction == upgrade.FateRetire }
				machine.Brokers = slices.DeleteFunc(n.notYetWiped(n.decision.Members), needsNoRoom)
			}
			if tries <= maxAutomaticRetries && !n.rollingBack {
				machine.Provider = n.workflow.Request.Provider
			}
			machineStatus, err = execute(ctx, r, "wait for "+*name+" to be usable", activities.AwaitMachine, machine)
			return err
		})
		needsAnother := errors.Is(err, errStoppedWaiting) || machineStatus.Gone
		if !needsAnother || n.rollingBack {
			return err
		}
		n.setWait(ctx, upgrade.Wait{})
		if err := n.removeUnusableMachine(withoutCancel(ctx), purpose, tries-1, *name); err != nil {
			return err
		}
		*name = ""
		if err := n.addMachine(ctx, n.providerRunner(), purpose, tries, name); err != nil {
			return err
		}
	}
}

// removeUnusableMachine removes the machine that one call of addMachine added.
func (n *nodeRun) removeUnusableMachine(ctx workflow.Context, purpose string, earlierTries int, name string) error {
	_, err := n.removeAddedMachine(ctx, fmt.Sprintf("%s-%s-%d", n.Task.Name, purpose, earlierTries+1), name)
	return err
}

// removeAddedMachine removes one machine that Decant added, and returns its name. It chooses the first machine that is
// not in use, trying first and then others. If all are in use, it adds a note and returns "".
//
// A provider may reuse a machine's name, so the idempotency key also includes the Node's UID. A machine that never
// joined has no UID, so its key includes origin, which says why the machine was added. The values of origin must
// therefore not change between releases.
func (t *task) removeAddedMachine(ctx workflow.Context, origin, first string, others ...string) (string, error) {
	r := *t.runner
	r.surplusAllowances = model.SurplusMachineAllowances(t.workflow.Request)
	surplus, err := execute(ctx, &r, "check that "+first+" is not needed", activities.ChooseSurplusMachine, append([]string{first}, others...))
	if err != nil {
		return "", err
	}
	if surplus.KeepReason != "" {
		t.addNote(ctx, fmt.Sprintf("Machine %s, which Decant added, stays: %s.", first, surplus.KeepReason))
		return "", nil
	}
	name, target := surplus.Machine.Node, activities.DrainTarget{Machine: surplus.Machine, Allow: r.surplusAllowances, Clusters: t.workflow.Clusters}
	if surplus.Joined {
		if _, err := execute(ctx, t.runner, "cordon "+name, activities.Cordon, surplus.Machine); err != nil {
			return "", err
		}
		if _, err := execute(ctx, t.runner, "drain "+name, activities.Drain, target); err != nil {
			return "", err
		}
	}
	operation := t.workflow.operationFor("return-"+cmp.Or(string(surplus.Machine.UID), origin), 0, target)
	if _, err := t.removeOrReboot(ctx, t.runner, "remove machine "+name, operation); err != nil {
		return "", err
	}
	return name, awaitRemoval(ctx, t.runner, operation)
}

// removeOwnSurplusMachines removes the machines that were added for this node and are not needed. Only a batch and a
// repair (rebuild.go) call it, because the group removes such machines for the nodes of a wave. It returns err unless a
// removal fails.
func (n *nodeRun) removeOwnSurplusMachines(ctx workflow.Context, err error) error {
	for _, name := range n.result.SurplusMachines {
		n.beginStep(withoutCancel(ctx), upgrade.StepReturnMachines)
		if _, removeErr := n.removeAddedMachine(withoutCancel(ctx), n.Task.Name+"-spare", name); removeErr != nil {
			err = failWithoutRollback(n.owner.Upgrade, n.Task.Name, removeErr)
		}
	}
	return err
}
