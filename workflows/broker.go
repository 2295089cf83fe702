package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// The steps by which any broker is emptied and removed, whether it is on an old node or was a surge.

func startEvacuation(ctx workflow.Context, r *runner, in activities.Evacuation) error {
	return act(ctx, r.outwaiting(), fmt.Sprintf("decommission broker %d (%s)", in.Member.ID, in.Member.Pod), activities.Decommission, in)
}

// awaitEvacuation also restores the broker's throttle, which can be done only while it runs.
func awaitEvacuation(ctx workflow.Context, r *runner, in activities.Evacuation) error {
	if err := act(ctx, r.outwaiting(), fmt.Sprintf("wait for partition movement off broker %d", in.Member.ID), activities.AwaitEmpty, in); err != nil || in.Throttle == 0 {
		return err
	}
	if len(in.Route.Leaving) > 1 {
		return unthrottle(ctx, r, in.Member.Cluster, in.Member.ID)
	}
	return unthrottle(ctx, r, in.Member.Cluster)
}

func unthrottle(ctx workflow.Context, r *runner, cluster plan.ClusterRef, only ...int32) error {
	return act(ctx, r.outwaiting(), "restore the throttles", activities.Unthrottle, activities.Departing{Cluster: cluster, Brokers: only})
}

func scaleAway(ctx workflow.Context, r *runner, member plan.Member) (activities.Verdict, error) {
	return do(ctx, r, "scale away "+member.Pod+", proven empty", activities.ScaleAway, member)
}

func scaleBack(ctx workflow.Context, r *runner, member plan.Member) error {
	return act(ctx, r, "keep "+member.Pod+", or bring it back", activities.ScaleBack, member)
}

func forget(ctx workflow.Context, r *runner, member plan.Member) error {
	return act(ctx, r.outwaiting(), "forget the old broker of "+member.Pod, activities.Forget, member)
}

// deleteClaims follows the stopping of a member. It reports false if a proof failed.
func (t *task) deleteClaims(ctx workflow.Context, r *runner, member plan.Member) (bool, error) {
	verdict, err := do(ctx, t.runner, "wait until "+member.Pod+" is out", activities.AwaitOut, member)
	if err != nil || !t.upheld(ctx, verdict) {
		return false, err
	}
	if verdict, err = do(ctx, r, "prove again, and delete the PVC of "+member.Pod, activities.DeleteClaims, member); err != nil || !t.upheld(ctx, verdict) {
		return false, err
	}
	for _, claim := range member.Claims {
		if claim.Retained {
			t.note(ctx, fmt.Sprintf("Volume %s, which was %s's, stays Released because its reclaim policy is Retain. Wipe it before it is used again.", claim.Volume, member.Pod))
		}
	}
	return true, nil
}

// pauseAfterRefusal spaces out the tries of a proof that keeps failing, so that they cannot fill the history. Pods are tended meanwhile.
func (t *task) pauseAfterRefusal(ctx workflow.Context) error {
	const mostDoublings = 10
	over := workflow.NewTimerWithOptions(ctx, time.Second<<min(t.refusals, mostDoublings), workflow.TimerOptions{Summary: "the proof failed; pause before the next try"})
	t.refusals++
	refusals := activities.Refusals{Subject: t.Task.Name, Count: t.refusals, Last: t.refusal}
	err := act(ctx, t.unless(func(upgrade.Wait) bool { return over.IsReady() }), "wait for the next try", activities.BackOff, refusals)
	t.setWait(ctx, upgrade.Wait{})
	return ignoreStopped(err)
}

func (t *task) awaitClaimsGone(ctx workflow.Context, member plan.Member) error {
	return act(ctx, t.runner, "wait for the PVC of "+member.Pod+" to go", activities.AwaitClaimsGone, member)
}
