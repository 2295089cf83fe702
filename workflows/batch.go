package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// BatchInput is the input of UpgradeNodesWithoutBrokers: nodes that host no broker and no voter.
type BatchInput struct {
	ChildInput
	Nodes []model.PoolNode `json:"nodes"`
}

// UpgradeNodesWithoutBrokers upgrades a batch of nodes. It starts each node's upgrade in a goroutine, as soon as
// maxUnavailable allows.
func UpgradeNodesWithoutBrokers(ctx workflow.Context, batch BatchInput) (ChildResult, error) {
	d := &dispatcher{childWorkflow: newChildWorkflow(ctx, batch.ChildInput)}
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var result ChildResult
	var failure error
	for _, node := range batch.Nodes {
		entry := taskEntry{Task: upgrade.Task{Name: node.Name, State: upgrade.TaskPending}}
		n := &nodeRun{task: d.newTask(ctx, entry), dispatcher: d, hasTurn: true}
		err := workflow.Await(work, func() bool { return d.nodesLeftInCanary() != 0 }) // a finished canary waits here for approval
		if err == nil {
			err = d.awaitMaxUnavailable(work, n.shownWhileWaiting(upgrade.StepTurn), node)
		}
		if err != nil {
			failure = mostSevere(failure, err)
			n.resetToPending(ctx)
			break
		}
		d.markUnavailable(node)
		d.canaryNodesUsed++
		workflow.Go(work, func(work workflow.Context) {
			err := n.upgradeWithoutBrokers(work)
			failure = mostSevere(failure, err)
			result.Abort = combineAbortOutcomes(result.Abort, n.result.Abort)
			if err != nil {
				stop()
			}
			if !n.Task.Upgraded {
				d.canaryNodesUsed--
			}
			d.markAvailable(node.Name)
		})
	}
	d.nextReport.AllNodesStarted, d.nextReport.Unavailable, d.reportDue = failure == nil, d.unavailable, true
	awaitWithoutCancel(ctx, func() bool { return len(d.unavailable) == 0 })
	return d.finish(ctx, result, failure)
}

func (n *nodeRun) upgradeWithoutBrokers(ctx workflow.Context) error {
	err := n.inspect(ctx)
	if err == nil {
		err = n.runSteps(ctx, append(n.firstSteps(), n.remainingSteps(ctx)...)...)
	}
	err = n.finishOrRollBack(ctx, n.handleSkipOrSetAside(ctx, err))
	err = n.removeOwnSurplusMachines(ctx, err)
	n.end(ctx, err)
	return err
}

// inspect decides the steps of a node without brokers from the live state.
func (n *nodeRun) inspect(ctx workflow.Context) (err error) {
	n.beginStep(ctx, upgrade.StepInspect)
	in := activities.Inspection{Request: n.workflow.Request, Node: n.Task.Name}
	n.decision, err = execute(ctx, n.waitingOnlyUntilNodeBlocker(n.runner), "inspect "+n.Task.Name, activities.Inspect, in)
	switch {
	case err != nil:
		return n.setAsideIfStoppedWaiting(err)
	case n.decision.Skip != "":
		return skipError(n.decision.Skip)
	case len(n.decision.Plan.Members()) > 0:
		return setAsideError("a broker or voter has been scheduled onto it since the plan")
	}
	n.Task.Ahead = n.decision.Plan.Steps[1:] // the first step is this inspection
	return nil
}
