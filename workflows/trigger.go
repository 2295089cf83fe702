package workflows

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// triggeredRun is an upgrade that was started by somebody else's drain, or by a cloud's lifecycle hook. The node is
// already on its way out of service, and may have a deadline.
type triggeredRun struct {
	*topWorkflow
	activities.TriggerNode
	// emptiedProof is set if another upgrade has emptied the node while this upgrade was waiting for the locks.
	// cancelUpgrade is then called to end this upgrade.
	emptiedProof  *upgrade.Proof
	cancelUpgrade func()
	// dryRunEstimate is how long the move should take. A dry run supplies it, because the real plan waits for its
	// blockers to clear, and so may come too late for the deadline's alarm.
	dryRunEstimate upgrade.Duration
}

// runTriggered waits for any other upgrade that has the locks, and then upgrades the node. Background goroutines run
// from before the plan until the end of any rollback. They watch the deadline, and either watch for the end of the
// drain or renew the lifecycle hook.
func (top *topWorkflow) runTriggered(ctx workflow.Context) (err error) {
	t := &triggeredRun{topWorkflow: top}
	trigger := activities.Trigger{Node: top.status.Request.Nodes[0], Began: top.status.StartedAt}
	if t.TriggerNode, err = execute(ctx, top.runner, "record the identity of "+trigger.Node, activities.RecordTriggerNode, trigger); err != nil {
		return err
	}
	// Tie the plan to this machine. The plan may be made hours later, when another machine could have the same name.
	top.status.Request.PlanFingerprint = cmp.Or(top.status.Request.PlanFingerprint, t.Fingerprint)
	background, stop := workflow.WithCancel(withoutCancel(ctx))
	defer stop()
	upgradeCtx, cancelUpgrade := workflow.WithCancel(ctx)
	defer cancelUpgrade()
	t.cancelUpgrade = cancelUpgrade
	if top.status.Request.Trigger == upgrade.TriggerDrain {
		workflow.Go(background, t.watchForUncordon)
	} else {
		workflow.Go(background, t.renewLifecycleHook)
		workflow.Go(background, t.releaseHookIfEmptied)
	}
	workflow.Go(background, t.watchDeadline)

	err = top.planAndUpgrade(upgradeCtx)
	for failureType(err) == upgrade.ErrorInProgress { // another upgrade took a lock after the plan was made
		top.showCurrentWork(ctx, "planning")
		err = top.planAndUpgrade(upgradeCtx)
	}
	return t.succeedIfNothingLeftToDo(ctx, err)
}

// succeedIfNothingLeftToDo turns err into a success in two cases: another upgrade emptied the node while this upgrade
// was queued, or the node went away with no data on it. If the node went away with data on it, it raises an alarm.
func (t *triggeredRun) succeedIfNothingLeftToDo(ctx workflow.Context, err error) error {
	skipped := upgrade.Task{Name: t.Machine.Node, State: upgrade.TaskSkipped, Why: model.SkipNodeGone}
	switch {
	case t.emptiedProof != nil && temporal.IsCanceledError(err):
		skipped.Why, skipped.Proofs = "another upgrade emptied it", []upgrade.Proof{*t.emptiedProof}
	case failureType(err) != upgrade.ErrorBadInput:
		return err
	default:
		if atRisk := t.alarmIfDataAtRisk(withoutCancel(ctx), ""); !atRisk.Gone || len(atRisk.Pods) > 0 {
			return err
		}
	}
	t.status.Nodes = []upgrade.Task{skipped}
	return nil
}

func (t *triggeredRun) nodeTask() upgrade.Task {
	if len(t.status.Nodes) == 0 {
		return upgrade.Task{}
	}
	return t.status.Nodes[0]
}

func (t *triggeredRun) hasBegunStep(step upgrade.Step) bool {
	return slices.ContainsFunc(t.nodeTask().Steps, func(record upgrade.StepRecord) bool { return record.Step == step })
}

// watchForUncordon waits until somebody lifts the drain's cordon. If the node is awaited by then, the uncordon acts as
// the node-done signal. If the node is not ready for its machine's upgrade yet, the uncordon acts as an abort.
func (t *triggeredRun) watchForUncordon(ctx workflow.Context) {
	const statusUpdateTimeout = 5 * time.Second
	t.status.Deadline = t.DrainDeadline
	r := t.runner.inBackground("drain")
	uncordoned, err := execute(ctx, r, "watch for an uncordon of "+t.Machine.Node, activities.AwaitUncordon, t.TriggerNode)
	switch {
	case err != nil:
		return
	case !uncordoned:
		t.alarmIfDataAtRisk(ctx, "")
		return
	case t.hasBegunStep(upgrade.StepUpgradeMachine):
		// The node may be awaited already, with its report still on the way. A timeout is not an error.
		_, _ = workflow.AwaitWithTimeout(ctx, statusUpdateTimeout, func() bool { return t.nodeTask().HandedOver() })
	}
	t.status.Deadline = nil
	switch {
	case ctx.Err() != nil || t.status.Aborting || t.nodeTask().Upgraded:
	case t.nodeTask().Awaited:
		t.recordAction(ctx, upgrade.SignalNodeDone, upgrade.ByUncordon)
		t.forwardNodeDone(ctx, t.Machine.Node)
	default:
		t.recordAction(ctx, upgrade.SignalAbort, upgrade.ByUncordon)
		t.abort()
	}
}

func (t *triggeredRun) hookedMachine() activities.HookedMachine {
	request := t.status.Request
	target := activities.DrainTarget{Machine: t.Machine, Allow: model.AllowancesOf(request, model.MachineReplace)}
	return activities.HookedMachine{Provider: request.Provider, Deadline: t.status.Deadline, DrainTarget: target}
}

// renewLifecycleHook keeps the provider from removing the machine, also during a pause or an abort. The node's own
// workflow releases the hook when it removes the machine.
func (t *triggeredRun) renewLifecycleHook(ctx workflow.Context) {
	r := t.runner.inBackground("hold")
	r.onWait = func(ctx workflow.Context, wait upgrade.Wait) {
		if len(wait.Blockers) > 0 && !t.hasBegunStep(upgrade.StepUpgradeMachine) {
			t.raiseAlarm(ctx, upgrade.AlarmHoldFailing, fmt.Sprintf("the lifecycle hook of %s cannot be renewed, "+
				"and the machine is removed if the hook times out: %s", t.Machine.Node, wait.Blockers[0]))
		}
	}
	for {
		update, err := execute(ctx, r, "renew the lifecycle hook of "+t.Machine.Node, activities.RenewLifecycleHook, t.hookedMachine())
		if err != nil {
			return
		}
		t.status.Deadline = update.Deadline
		if update.Ended {
			t.alarmIfDataAtRisk(ctx, "provider "+t.status.Request.Provider+" no longer delays its removal")
			return
		}
	}
}

// releaseHookIfEmptied releases the lifecycle hook, and cancels this upgrade, if another upgrade empties the node. It
// stops watching at this upgrade's first step on the node.
func (t *triggeredRun) releaseHookIfEmptied(ctx workflow.Context) {
	r := t.runner.inBackground("queue").waitingOnlyUntil(func(upgrade.Wait) bool { return len(t.nodeTask().Steps) > 0 })
	t.emptiedProof, _ = execute(ctx, r, "release "+t.Machine.Node+" if another upgrade empties it", activities.ReleaseHookIfEmptied, t.hookedMachine())
	if t.emptiedProof != nil {
		t.cancelUpgrade()
	}
}

// alarmIfDataAtRisk raises an alarm if data is on a machine that has gone or is about to be removed. If the machine is
// about to be removed, pass the reason as removalReason. Otherwise pass "".
func (t *triggeredRun) alarmIfDataAtRisk(ctx workflow.Context, removalReason string) activities.DataAtRisk {
	atRisk, err := execute(ctx, t.runner.inBackground("aftermath"), "read what is still on "+t.Machine.Node, activities.ReadDataAtRisk, t.Machine)
	if atRisk.Gone {
		removalReason = cmp.Or(removalReason, "the machine no longer exists")
	}
	if err == nil && removalReason != "" && len(atRisk.Pods) > 0 {
		t.raiseAlarm(ctx, upgrade.AlarmHoldLost, fmt.Sprintf("the data of %[2]s was not moved off machine %[1]s, and %[3]s",
			t.Machine.Node, wording.Enumerate(atRisk.Pods), removalReason))
	}
	return atRisk
}

// watchDeadline raises an alarm as soon as the move is expected to end after the deadline. It raises the alarm at the
// latest when a fifth of the time is left, unless the machine's upgrade has begun by then.
func (t *triggeredRun) watchDeadline(ctx workflow.Context) {
	if workflow.Await(ctx, func() bool { return t.status.Deadline != nil }) != nil {
		return
	}
	workflow.Go(ctx, t.estimateMove)
	noLongerMatters := func() bool { return t.status.Deadline == nil || t.hasBegunStep(upgrade.StepUpgradeMachine) }
	timeToDeadline := func() time.Duration { return t.status.Deadline.At.Sub(workflow.Now(ctx)) }
	beforeTimeout, err := workflow.AwaitWithTimeout(ctx, max(time.Second, timeToDeadline()*4/5),
		func() bool { return noLongerMatters() || t.moveTimeLeft() > timeToDeadline() })
	if err != nil || noLongerMatters() {
		return
	}
	danger := fmt.Sprintf("%s is not empty yet", t.Machine.Node)
	if beforeTimeout && t.moveTimeLeft() > 0 {
		danger = fmt.Sprintf("emptying %s takes about %s more", t.Machine.Node, t.moveTimeLeft().Round(time.Second))
	}
	t.raiseAlarm(ctx, upgrade.AlarmDeadline, fmt.Sprintf("%s, and %s runs out in %s, at %s; the machine may then be removed with its data",
		danger, t.status.Deadline.Of, max(0, timeToDeadline()).Round(time.Second), t.status.Deadline.At.UTC().Format(time.RFC3339)))
}

func (t *triggeredRun) estimateMove(ctx workflow.Context) {
	dryRun := t.status.Request
	dryRun.DryRun = true
	decision, _ := execute(ctx, t.runner.inBackground("estimate"), "estimate the move", activities.Plan, dryRun) // the real plan reports any error
	t.dryRunEstimate = decision.MoveEstimate
}

// moveTimeLeft estimates how much longer the move takes. Before the move begins, it returns the plan's estimate.
// Afterwards it returns the estimate in the move's progress, or zero if there is none.
func (t *triggeredRun) moveTimeLeft() time.Duration {
	switch progress := t.nodeTask().Progress; {
	case progress != nil && progress.TimeRemaining != nil:
		return time.Duration(*progress.TimeRemaining)
	case t.hasBegunStep(upgrade.StepMove):
		return 0
	}
	return time.Duration(cmp.Or(t.decision.MoveEstimate, t.dryRunEstimate))
}
