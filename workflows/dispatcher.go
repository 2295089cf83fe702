package workflows

import (
	"errors"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// dispatcher lets the nodes of one batch or group go out of service, within the budget and the canary.
type dispatcher struct {
	*parentLink
	unavailable []model.PoolNode
	// canaryUsed is the part of the canary that nodes have taken.
	canaryUsed              int
	cordoning, poolCordoned bool
}

// canaryLeft is how many more nodes may be begun, or -1 for any number.
func (d *dispatcher) canaryLeft() int {
	if !d.inCanary() {
		return -1
	}
	return max(0, d.CanaryNodesLeft-d.canaryUsed)
}

func (d *dispatcher) awaitApproval(ctx workflow.Context) error {
	return workflow.Await(ctx, func() bool { return d.canaryLeft() != 0 })
}

// unavailableBefore lists the nodes that are out of service. For one that is itself among them it lists
// only those that went before it, so that two which ask again cannot each wait for the other.
func (d *dispatcher) unavailableBefore(next model.PoolNode) []model.PoolNode {
	out := d.unavailable
	if i := slices.IndexFunc(out, func(node model.PoolNode) bool { return node.Name == next.Name }); i >= 0 {
		out = out[:i]
	}
	return slices.Concat(d.control.Unavailable, out)
}

// awaitMaxUnavailable waits until the budget has room for a node, beside those in work and those that are down.
func (d *dispatcher) awaitMaxUnavailable(ctx workflow.Context, r *runner, next model.PoolNode) error {
	for {
		if err := workflow.Await(ctx, func() bool { return d.MaxUnavailable.Allows(next, d.unavailableBefore(next)) }); err != nil {
			return err
		}
		out := d.unavailableBefore(next)
		asking := r.withGate(d.gate()).givingUpWhen(func(last upgrade.Wait) bool {
			return r.shouldGiveUp(last) || !model.SameNodes(out, d.unavailableBefore(next))
		})
		err := perform(ctx, asking, "wait for room in the budget for "+next.Name, activities.AwaitMaxUnavailable, activities.UnavailableCheck{MaxUnavailable: d.MaxUnavailable, Next: next, Out: out})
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

// cordonPool is the early cordon. It comes only once a first node is ready to go, so that a bad image or a closed window costs the pool nothing.
func (d *dispatcher) cordonPool(ctx workflow.Context, r *runner) error {
	if err := workflow.Await(ctx, func() bool { return !d.cordoning }); err != nil || !d.EarlyCordon || d.poolCordoned {
		return err
	}
	d.cordoning = true
	err := perform(ctx, r, "cordon all the nodes that wait", activities.CordonWaiting, true)
	d.cordoning, d.poolCordoned = false, err == nil
	return err
}
