package workflows

import (
	"errors"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// dispatcher decides when the nodes of one batch or group may go out of service, within maxUnavailable and the canary.
type dispatcher struct {
	*parentLink
	// unavailable are the nodes that this workflow has taken out of service, in order.
	unavailable []model.PoolNode
	// canaryUsed counts the nodes that are in progress or upgraded, and so count towards the canary.
	canaryUsed              int
	cordoning, poolCordoned bool
}

// canaryLeft returns how many more nodes may begin before the approval, or -1 if there is no limit.
func (d *dispatcher) canaryLeft() int {
	if !d.inCanary() {
		return -1
	}
	return max(0, d.CanaryNodesLeft-d.canaryUsed)
}

func (d *dispatcher) awaitApproval(ctx workflow.Context) error {
	return workflow.Await(ctx, func() bool { return d.canaryLeft() != 0 })
}

// unavailableBefore lists the nodes that are out of service. If next is one of them, the list has only the nodes that
// went before it, so that two nodes which both ask again cannot wait for each other.
func (d *dispatcher) unavailableBefore(next model.PoolNode) []model.PoolNode {
	out := d.unavailable
	if i := slices.IndexFunc(out, func(node model.PoolNode) bool { return node.Name == next.Name }); i >= 0 {
		out = out[:i]
	}
	return slices.Concat(d.control.Unavailable, out)
}

// awaitMaxUnavailable waits until maxUnavailable allows next to go out of service, and the gate is open. The workflow
// checks its own nodes first, and an activity then also counts the nodes that are down.
func (d *dispatcher) awaitMaxUnavailable(ctx workflow.Context, r *runner, next model.PoolNode) error {
	for {
		if err := workflow.Await(ctx, func() bool { return d.MaxUnavailable.Allows(next, d.unavailableBefore(next)) }); err != nil {
			return err
		}
		out := d.unavailableBefore(next)
		untilOutdated := r.withGate(d.gate()).givingUpWhen(func(last upgrade.Wait) bool {
			return r.shouldGiveUp(last) || !model.SameNodes(out, d.unavailableBefore(next))
		})
		in := activities.UnavailableCheck{MaxUnavailable: d.MaxUnavailable, Next: next, OutOfService: out}
		err := perform(ctx, untilOutdated, "wait for room within maxUnavailable for "+next.Name, activities.AwaitMaxUnavailable, in)
		if !errors.Is(err, errGaveUp) || r.shouldGiveUp(upgrade.Wait{}) {
			return err
		}
	}
}

func (d *dispatcher) markUnavailable(node model.PoolNode) {
	d.unavailable = append(d.unavailable, node)
}

func (d *dispatcher) markAvailable(name string) {
	d.unavailable = model.WithoutNode(d.unavailable, name)
	if d.nextReport.AllStarted {
		d.nextReport.Unavailable, d.reportDue = d.unavailable, true
	}
}

// cordonPool cordons all the waiting nodes, if the plan has an early cordon. It is called only when the first node is
// ready to go, so that a bad machine image or a closed window does not leave the whole pool cordoned.
func (d *dispatcher) cordonPool(ctx workflow.Context, r *runner) error {
	if err := workflow.Await(ctx, func() bool { return !d.cordoning }); err != nil || !d.EarlyCordon || d.poolCordoned {
		return err
	}
	d.cordoning = true
	err := perform(ctx, r, "cordon all the waiting nodes", activities.CordonWaiting, true)
	d.cordoning, d.poolCordoned = false, err == nil
	return err
}
