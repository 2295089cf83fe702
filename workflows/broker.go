package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// The steps by which any broker is emptied and removed, whether it is on an old node or was a surge.

func startMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	return perform(ctx, r, fmt.Sprintf("decommission broker %d (%s)", in.Member.ID, in.Member.Pod), activities.Decommission, in)
}

// awaitMove also restores the broker's throttle, which can be done only while it runs.
func awaitMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	if err := perform(ctx, r, fmt.Sprintf("wait for partition movement off broker %d", in.Member.ID), activities.AwaitEmpty, in); err != nil || in.Throttle == 0 {
		return err
	}
	if len(in.Route.Leaving) > 1 {
		return unthrottle(ctx, r, in.Member.Cluster, in.Member.ID)
	}
	return unthrottle(ctx, r, in.Member.Cluster)
}

func unthrottle(ctx workflow.Context, r *runner, cluster model.ClusterRef, only ...int32) error {
	return perform(ctx, r, "restore the throttles", activities.Unthrottle, activities.LeavingBrokers{Cluster: cluster, Brokers: only})
}

func scaleDown(ctx workflow.Context, r *runner, member model.Member) (activities.Verdict, error) {
	return execute(ctx, r, "scale away "+member.Pod+", proven empty", activities.ScaleDown, member)
}

func undoScaleDown(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "keep "+member.Pod+", or bring it back", activities.UndoScaleDown, member)
}

func unregister(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "forget the old broker of "+member.Pod, activities.UnregisterBroker, member)
}

// deletePVCs follows the stopping of a member. It reports false if a proof failed.
func (t *task) deletePVCs(ctx workflow.Context, r *runner, member model.Member) (bool, error) {
	verdict, err := execute(ctx, t.runner, "wait until "+member.Pod+" is out", activities.AwaitFenced, member)
	if err != nil || !t.proofPassed(ctx, verdict) {
		return false, err
	}
	if verdict, err = execute(ctx, r, "prove again, and delete the PVC of "+member.Pod, activities.DeletePVCs, member); err != nil || !t.proofPassed(ctx, verdict) {
		return false, err
	}
	for _, pvc := range member.PVCs {
		if pvc.Retained {
			t.addNote(ctx, fmt.Sprintf("Volume %s, which was %s's, stays Released because its reclaim policy is Retain. Wipe it before it is used again.", pvc.Volume, member.Pod))
		}
	}
	return true, nil
}

// backOffAfterFailedProof spaces out the tries of a proof that keeps failing, so that they cannot fill the history. Pods are tended meanwhile.
func (t *task) backOffAfterFailedProof(ctx workflow.Context) error {
	const mostDoublings = 10
	over := workflow.NewTimerWithOptions(ctx, time.Second<<min(t.failedProofs, mostDoublings), workflow.TimerOptions{Summary: "the proof failed; pause before the next try"})
	t.failedProofs++
	failures := activities.FailedProofs{Subject: t.Task.Name, Count: t.failedProofs, Last: t.lastProofFailure}
	err := perform(ctx, t.givingUpWhen(func(upgrade.Wait) bool { return over.IsReady() }), "wait for the next try", activities.BackOff, failures)
	t.setWait(ctx, upgrade.Wait{})
	return ignoreGaveUp(err)
}

func (t *task) awaitPVCsGone(ctx workflow.Context, member model.Member) error {
	return perform(ctx, t.runner, "wait for the PVC of "+member.Pod+" to go", activities.AwaitPVCsGone, member)
}
