package workflows

import (
	"fmt"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
)

// The steps by which any broker is retired, whether it is on an old node or was a surge.

func (t *task) startEvacuation(ctx workflow.Context, in activities.Evacuation) error {
	return act(ctx, t.runner, fmt.Sprintf("decommission broker %d (%s)", in.Member.ID, in.Member.Pod), acts.Decommission, in)
}

func (t *task) awaitEvacuation(ctx workflow.Context, in activities.Evacuation) error {
	if err := act(ctx, t.runner, fmt.Sprintf("wait for partition movement off broker %d", in.Member.ID), acts.AwaitEmpty, in); err != nil {
		return err
	}
	return t.unthrottle(ctx, in.Member.Cluster, in.Throttle != 0)
}

// unthrottle follows every movement, while all the brokers that were throttled still run.
func (t *task) unthrottle(ctx workflow.Context, cluster plan.ClusterRef, throttled bool) error {
	if !throttled {
		return nil
	}
	return act(ctx, t.runner, "restore the throttles", acts.Unthrottle, cluster)
}

// deleteClaims follows the stopping of a broker. It reports false if that or its own proof failed.
func (t *task) deleteClaims(ctx workflow.Context, member plan.Member, stopped activities.Verdict) (bool, error) {
	if stopped.Refused != "" {
		return false, nil
	}
	t.keepProof(stopped.Proof)
	verdict, err := do(ctx, t.runner, "prove again, and delete the PVC of "+member.Pod, acts.DeleteClaims, member)
	if err != nil || verdict.Refused != "" {
		return false, err
	}
	t.keepProof(verdict.Proof)
	for _, claim := range member.Claims {
		if claim.Retained {
			t.note(ctx, fmt.Sprintf("Volume %s, which was %s's, stays Released because its reclaim policy is Retain. Wipe it before it is used again.", claim.Volume, member.Pod))
		}
	}
	return true, nil
}

// pauseAfterRefusal spaces out the tries of a proof that keeps failing, so that they cannot fill the history.
func (t *task) pauseAfterRefusal(ctx workflow.Context) error {
	const mostDoublings = 10
	pause := time.Second << min(t.refusals, mostDoublings)
	t.refusals++
	return workflow.NewTimerWithOptions(ctx, pause, workflow.TimerOptions{Summary: "the proof failed; pause before the next try"}).Get(ctx, nil)
}

func (t *task) awaitClaimsGone(ctx workflow.Context, member plan.Member) error {
	return act(ctx, t.runner, "wait for the PVC of "+member.Pod+" to go", acts.AwaitClaimsGone, member)
}
