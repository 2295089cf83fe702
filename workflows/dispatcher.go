package workflows

import (
	"errors"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// noCanaryLimit is the result of nodesLeftInCanary if the request has no canary, or the canary has been approved.
const noCanaryLimit = -1

// dispatcher decides when the nodes of one batch or group may go out of service, within maxUnavailable and the canary.
type dispatcher struct {
	*childWorkflow
	// unavailable are the nodes that this workflow has taken out of service, in order.
	unavailable []model.PoolNode
	// canaryNodesUsed counts this workflow's nodes that are in progress or upgraded. Each of them uses up one of
	// CanaryNodesLeft.
	canaryNodesUsed         int
	cordoning, poolCordoned bool
}

// nodesLeftInCanary returns how many more nodes may begin before the approval, or noCanaryLimit.
func (d *dispatcher) nodesLeftInCanary() int {
	if !d.inCanary() {
		return noCanaryLimit
	}
	return max(0, d.CanaryNodesLeft-d.canaryNodesUsed)
}

// unavailableBefore lists the nodes that count against maxUnavailable when next asks to go out of service. If next is
// itself in d.unavailable, the nodes that were added after it are left out, so that two nodes in that list cannot wait
// for each other.
func (d *dispatcher) unavailableBefore(next model.PoolNode) []model.PoolNode {
	outOfService := d.unavailable
	if i := slices.IndexFunc(outOfService, func(node model.PoolNode) bool { return node.Name == next.Name }); i >= 0 {
		outOfService = outOfService[:i]
	}
	return slices.Concat(d.control.Unavailable, outOfService)
}

// awaitMaxUnavailable waits until maxUnavailable allows next to go out of service, and the gate is open. It first waits
// in the workflow, counting only the nodes that Decant has taken out of service. It then waits in an activity, which
// also counts the nodes that are down for other reasons.
func (d *dispatcher) awaitMaxUnavailable(ctx workflow.Context, r *runner, next model.PoolNode) error {
	for {
		if err := workflow.Await(ctx, func() bool { return d.MaxUnavailable.Allows(next, d.unavailableBefore(next)) }); err != nil {
			return err
		}
		outOfService := d.unavailableBefore(next)
		untilOutdated := r.withGate(d.gate()).waitingOnlyUntil(func(last upgrade.Wait) bool {
			return r.shouldStopWaiting(last) || !model.SameNodes(outOfService, d.unavailableBefore(next))
		})
		in := activities.MaxUnavailableCheck{MaxUnavailable: d.MaxUnavailable, Next: next, OutOfService: outOfService}
		err := perform(ctx, untilOutdated, "wait for room within maxUnavailable for "+next.Name, activities.AwaitMaxUnavailable, in)
		if !errors.Is(err, errStoppedWaiting) || r.shouldStopWaiting(upgrade.Wait{}) {
			return err
		}
	}
}

func (d *dispatcher) markUnavailable(node model.PoolNode) {
	d.unavailable = append(d.unavailable, node)
}

func (d *dispatcher) markAvailable(name string) {
	d.unavailable = model.WithoutNode(d.unavailable, name)
	if d.nextReport.AllNodesStarted {
		d.nextReport.Unavailable, d.reportDue = d.unavailable, true
	}
}

// cordonPool cordons all the nodes whose upgrade has not begun, if the plan has an early cordon. It is not called until
// the first node is about to be cordoned, so that a bad machine image or a closed maintenance window does not leave the
// whole pool cordoned.
func (d *dispatcher) cordonPool(ctx workflow.Context, r *runner) error {
	if err := workflow.Await(ctx, func() bool { return !d.cordoning }); err != nil || !d.EarlyCordon || d.poolCordoned {
		return err
	}
	d.cordoning = true
	err := perform(ctx, r, "cordon all the waiting nodes", activities.SetEarlyCordon, true)
	d.cordoning, d.poolCordoned = false, err == nil
	return err
}
