package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file has the steps that empty and remove one broker. They serve both the brokers of old nodes and surge brokers.

func startMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	return perform(ctx, r, fmt.Sprintf("decommission broker %d (%s)", in.Member.ID, in.Member.Pod), activities.Decommission, in)
}

// awaitMove waits until the broker is empty, and then restores its throttle, which is possible only while the broker
// runs. If other brokers are leaving too, their throttles stay.
func awaitMove(ctx workflow.Context, r *runner, in activities.BrokerMove) error {
	err := perform(ctx, r, fmt.Sprintf("wait for partition movement off broker %d", in.Member.ID), activities.AwaitEmpty, in)
	if err != nil || in.Throttle == 0 {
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
	return execute(ctx, r, "prove that "+member.Pod+" is empty, and scale it down", activities.ScaleDown, member)
}

func undoScaleDown(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "undo any scale-down of "+member.Pod, activities.UndoScaleDown, member)
}

func unregister(ctx workflow.Context, r *runner, member model.Member) error {
	return perform(ctx, r, "unregister the old broker id of "+member.Pod, activities.UnregisterBroker, member)
}

// deletePVCs waits until a stopped member is out of its cluster, and deletes its PVCs. It returns false if a proof failed.
func (t *task) deletePVCs(ctx workflow.Context, r *runner, member model.Member) (bool, error) {
	verdict, err := execute(ctx, t.runner, "wait until "+member.Pod+" is fenced or removed", activities.AwaitFenced, member)
	if err != nil || !t.proofPassed(ctx, verdict) {
		return false, err
	}
	verdict, err = execute(ctx, r, "prove again, and delete the PVC of "+member.Pod, activities.DeletePVCs, member)
	if err != nil || !t.proofPassed(ctx, verdict) {
		return false, err
	}
	for _, pvc := range member.PVCs {
		if pvc.Retained {
			t.addNote(ctx, fmt.Sprintf("Volume %s of pod %s stays Released because its reclaim policy is Retain. "+
				"Wipe the volume before it is used again.", pvc.Volume, member.Pod))
		}
	}
	return true, nil
}

// backOffAfterFailedProof waits twice as long after each failure, so that a proof which keeps failing cannot fill the
// history. It runs an activity beside the timer, because activities keep the node's pods scheduled.
func (t *task) backOffAfterFailedProof(ctx workflow.Context) error {
	const maxDoublings = 10
	delay := time.Second << min(t.failedProofs, maxDoublings)
	timer := workflow.NewTimerWithOptions(ctx, delay, workflow.TimerOptions{Summary: "the proof failed; pause before the next try"})
	t.failedProofs++
	failures := activities.FailedProofs{Subject: t.Task.Name, Count: t.failedProofs, LastReason: t.lastProofFailure}
	r := t.givingUpWhen(func(upgrade.Wait) bool { return timer.IsReady() })
	err := perform(ctx, r, "wait for the next try", activities.BackOff, failures)
	t.setWait(ctx, upgrade.Wait{})
	return ignoreGaveUp(err)
}

func (t *task) awaitPVCsGone(ctx workflow.Context, member model.Member) error {
	return perform(ctx, t.runner, "wait for the PVC of "+member.Pod+" to be deleted", activities.AwaitPVCsGone, member)
}
