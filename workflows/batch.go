package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// BatchInput is some nodes that host no broker and no voter.
type BatchInput struct {
	ChildInput
	Nodes []model.PoolNode `json:"nodes"`
}

// UpgradeNodesWithoutBrokers starts each node of a batch as soon as the budget has room for it.
func UpgradeNodesWithoutBrokers(ctx workflow.Context, batch BatchInput) (ChildResult, error) {
	d := &dispatcher{parentLink: newParentLink(ctx, batch.ChildInput)}
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var result ChildResult
	var failure error
	for _, target := range batch.Nodes {
		n := &nodeRun{task: d.newTask(ctx, taskEntry{Task: upgrade.Task{Name: target.Name, State: upgrade.TaskPending}}), dispatcher: d, hasTurn: true}
		err := d.awaitApproval(work)
		if err == nil {
			err = d.awaitMaxUnavailable(work, n.shownWhileWaiting(upgrade.StepTurn), target)
		}
		if err != nil {
			failure = mostSevere(failure, err)
			n.resetToPending(ctx)
			break
		}
		d.markUnavailable(target)
		d.canaryUsed++
		workflow.Go(work, func(work workflow.Context) {
			err := n.upgradeWithoutBrokers(work)
			failure, result.Abort = mostSevere(failure, err), combineAbortOutcomes(result.Abort, n.result.Abort)
			if err != nil {
				stop()
			}
			if !n.Task.Upgraded {
				d.canaryUsed--
			}
			d.markAvailable(target.Name)
		})
	}
	d.nextReport.AllStarted, d.nextReport.Unavailable, d.reportDue = failure == nil, d.unavailable, true
	awaitWithoutCancel(ctx, func() bool { return len(d.unavailable) == 0 })
	return d.finish(ctx, result, failure)
}

func (n *nodeRun) upgradeWithoutBrokers(ctx workflow.Context) error {
	err := n.inspect(ctx)
	if err == nil {
		err = n.runSteps(ctx, append(n.firstSteps(), n.remainingSteps(ctx)...)...)
	}
	err = n.removeOwnSurplusMachines(ctx, n.finishOrRollBack(ctx, n.handleSkipOrSetAside(ctx, err)))
	n.end(ctx, err)
	return err
}

// removeOwnSurplusMachines is for a node that has no group to do that. It passes on the node's error.
func (n *nodeRun) removeOwnSurplusMachines(ctx workflow.Context, err error) error {
	for _, name := range n.result.SurplusMachines {
		n.beginStep(withoutCancel(ctx), upgrade.StepReturnMachines)
		if _, returnErr := n.removeAddedMachine(withoutCancel(ctx), n.Task.Name+"-spare", name); returnErr != nil {
			err = abandon(n.owner.Upgrade, n.Task.Name, returnErr)
		}
	}
	return err
}

func (n *nodeRun) inspect(ctx workflow.Context) (err error) {
	n.beginStep(ctx, upgrade.StepInspect)
	n.decision, err = execute(ctx, n.givingUpIfNodeBlocks(n.runner), "inspect "+n.Task.Name, activities.Inspect, activities.Inspection{Request: n.parent.Request, Node: n.Task.Name})
	switch {
	case err != nil:
		return n.setAsideIfGaveUp(err)
	case n.decision.Skip != "":
		return skipError(n.decision.Skip)
	case len(n.decision.Plan.Members()) > 0:
		return setAsideError("a broker or voter has come to live on it since the plan")
	}
	n.Task.Ahead = n.decision.Plan.Steps[1:]
	return nil
}
