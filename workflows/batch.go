package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// Batch is some nodes that host no broker and no voter.
type Batch struct {
	Assignment
	Nodes []model.PoolNode `json:"nodes"`
}

// UpgradeNodesWithoutBrokers starts each node of a batch as soon as the budget has room for it.
func UpgradeNodesWithoutBrokers(ctx workflow.Context, batch Batch) (Result, error) {
	d := &dispatcher{parentLink: newParentLink(ctx, batch.Assignment)}
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var result Result
	var failure error
	for _, target := range batch.Nodes {
		n := &nodeRun{task: d.newTask(ctx, entry{Task: upgrade.Task{Name: target.Name, State: upgrade.TaskPending}}), dispatcher: d, hasTurn: true}
		err := d.awaitApproval(work)
		if err == nil {
			err = d.awaitRoom(work, n.shownAs(upgrade.StepTurn), target)
		}
		if err != nil {
			failure = mostSevere(failure, err)
			n.withdraw(ctx)
			break
		}
		d.enter(target)
		d.spent++
		workflow.Go(work, func(work workflow.Context) {
			err := n.upgradeWithoutBrokers(work)
			failure, result.Abort = mostSevere(failure, err), furthestOutcome(result.Abort, n.result.Abort)
			if err != nil {
				stop()
			}
			if !n.Task.Upgraded {
				d.spent--
			}
			d.leave(target.Name)
		})
	}
	d.pending.Dispatched, d.pending.Out, d.due = failure == nil, d.out, true
	awaitAnyway(ctx, func() bool { return len(d.out) == 0 })
	return d.finish(ctx, result, failure)
}

func (n *nodeRun) upgradeWithoutBrokers(ctx workflow.Context) error {
	err := n.inspect(ctx)
	if err == nil {
		err = n.follow(ctx, append(n.firstSteps(), n.remainingSteps(ctx)...)...)
	}
	err = n.returnSurplusMachines(ctx, n.conclude(ctx, n.leaveEarly(ctx, err)))
	n.end(ctx, err)
	return err
}

// returnSurplusMachines is for a node that has no group to do that. It passes on the node's error.
func (n *nodeRun) returnSurplusMachines(ctx workflow.Context, err error) error {
	for _, name := range n.result.SurplusMachines {
		n.begin(uninterruptible(ctx), upgrade.StepReturnMachines)
		if _, returnErr := n.returnMachine(uninterruptible(ctx), n.Task.Name+"-spare", name); returnErr != nil {
			err = abandon(n.owner.Upgrade, n.Task.Name, returnErr)
		}
	}
	return err
}

func (n *nodeRun) inspect(ctx workflow.Context) (err error) {
	n.begin(ctx, upgrade.StepInspect)
	n.decision, err = execute(ctx, n.settingAsideIfBlocked(n.runner), "inspect "+n.Task.Name, activities.Inspect, activities.Inspection{Request: n.parent.Request, Node: n.Task.Name})
	switch {
	case err != nil:
		return n.setAsideIfStopped(err)
	case n.decision.Skip != "":
		return skipped(n.decision.Skip)
	case len(n.decision.Plan.Members()) > 0:
		return setAside("a broker or voter has come to live on it since the plan")
	}
	n.Task.Ahead = n.decision.Plan.Steps[1:]
	return nil
}
