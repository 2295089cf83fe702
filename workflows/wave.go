package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// upgradeWave prepares the nodes of a wave together, and then gives each node its own workflow.
func (g *groupRun) upgradeWave(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) error {
	g.preparingNodes = lists.Map(nodes, func(n *nodeRun) string { return n.Task.Name })
	defer func() { g.preparingNodes, g.currentWave = nil, nil }()
	var info WaveInfo
	err := g.cancelOnRebuild(ctx, func(ctx workflow.Context) (err error) {
		info, err = g.prepareWave(ctx, wave, nodes)
		return err
	})
	for _, n := range nodes {
		g.surplusMachines, n.result.SurplusMachines = append(g.surplusMachines, n.result.SurplusMachines...), nil
	}
	if err != nil {
		return mostSevere(g.requeueNodes(withoutCancel(ctx), nodes), err)
	}
	err = g.runNodes(ctx, info, nodes)
	if err := mostSevere(err, g.recordMissedRacks(withoutCancel(ctx), nodes, info.Evacuations)); err != nil {
		return err
	}
	// If several brokers were emptied together, awaitMove removed only each broker's own throttle. Remove the rest of
	// the cluster's throttles now.
	for _, cluster := range g.clustersWithMoves {
		if len(wave.Leaving(cluster)) > 1 && g.workflow.Request.Throttle.IsSetByDecant() {
			if err := unthrottle(ctx, g.runner, cluster); err != nil {
				return err
			}
		}
	}
	return nil
}

// runNodes starts the workflows of all the nodes, so that their brokers are emptied at the same time. It then tells
// each node when it may go out of service. The first failure cancels the other nodes.
func (g *groupRun) runNodes(ctx workflow.Context, info WaveInfo, nodes []*nodeRun) error {
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var ended []string
	var failure error
	g.dispatcher.canaryNodesUsed += len(nodes)
	g.nodesAwaitingTurn, g.preparingNodes, g.currentWave = nil, nil, info.Members
	for _, n := range nodes {
		release := g.markNodeBusy(n.Task.Name)
		workflow.Go(work, func(work workflow.Context) {
			defer release()
			if err := g.runNode(work, info, n); err != nil {
				failure = mostSevere(failure, err)
				stop()
			}
			ended = append(ended, n.Task.Name)
			g.dispatcher.markAvailable(n.Task.Name)
		})
	}
	if err := g.grantTurns(work, nodes, &ended); err != nil {
		failure = mostSevere(failure, err)
		stop()
	}
	awaitWithoutCancel(ctx, func() bool { return len(ended) == len(nodes) })
	return failure
}

// runNode runs UpgradeNode for one node, and adds its result to the group's restoreWork.
func (g *groupRun) runNode(ctx workflow.Context, info WaveInfo, n *nodeRun) error {
	if ctx.Err() != nil {
		return mostSevere(g.requeueNodes(withoutCancel(ctx), []*nodeRun{n}), ctx.Err())
	}
	// Report the new workflow before it starts, so that the top workflow knows that a pause must reach it too.
	n.Task.WorkflowID, n.Task.RunID = g.workflow.TopWorkflowID+".node."+n.Task.Name, ""
	g.workflow.publish(ctx, n.task, urgentChange)
	input := NodeInput{ChildInput: g.workflow.ChildInput, Entry: n.taskEntry, Decision: n.decision, Wave: info}
	input.Ancestors, input.Control = g.lineage, g.control
	input.RebuildsSeen = model.Rebuilds{Requests: g.control.Rebuilds.Requests[:g.rebuildsAtInspection]}.CountFor(n.Task.Name)
	result, err := runChild(ctx, UpgradeNode, n.owner.Upgrade, n.Task.WorkflowID, "Upgrade node "+n.Task.Name, input)

	g.recordTakeOver(n, &result)
	n.result.MissedRack = result.MissedRack
	g.surplusMachines = append(g.surplusMachines, result.SurplusMachines...)
	g.replacedBrokers = append(g.replacedBrokers, result.Replacements...)
	g.result.Abort = combineAbortOutcomes(g.result.Abort, result.Abort)
	if name := n.Task.NewMachine; name != "" && !slices.Contains(result.SurplusMachines, name) {
		g.replacementMachines = append(g.replacementMachines, name)
	}
	// The machine that the group added for the node may have been lost, and the node's workflow may have added another.
	if lost := n.Task.NewMachine; lost != "" && result.NewMachine != "" && result.NewMachine != lost && result.Upgraded {
		g.machinesReplacedByNode = append(g.machinesReplacedByNode, lost)
		if g.wasReplacedTwice(ctx, lost) {
			g.surplusMachines = append(g.surplusMachines, result.NewMachine)
		}
	}
	if !result.Upgraded {
		g.dispatcher.canaryNodesUsed--
	}
	return err
}

// grantTurns lets the nodes go out of service, within maxUnavailable: it sends the turn signal to whichever node is
// ready first. Nodes whose brokers retire go one at a time and in order, because a StatefulSet can remove only its last
// pod. Nodes whose members need separation taints also go one at a time, because two new pods could otherwise be
// scheduled onto one machine.
func (g *groupRun) grantTurns(ctx workflow.Context, nodes []*nodeRun, ended *[]string) error {
	inOrder := len(nodes[0].decision.MembersWith(upgrade.FateRetire)) > 0
	needsSeparation := slices.ContainsFunc(nodes, func(n *nodeRun) bool { return len(n.decision.Separations()) > 0 })
	oneByOne := inOrder || needsSeparation && usesNewBehavior(ctx, changePreparePods)
	for waiting := slices.Clone(nodes); len(waiting) > 0; {
		next := -1
		err := workflow.Await(ctx, func() bool {
			next = slices.IndexFunc(waiting, func(n *nodeRun) bool {
				return slices.Contains(g.nodesAwaitingTurn, n.Task.Name) || slices.Contains(*ended, n.Task.Name)
			})
			return next >= 0 && (!inOrder || next == 0) && (!oneByOne || len(g.dispatcher.unavailable) == 0)
		})
		if err != nil {
			return err
		}
		n := waiting[next]
		waiting = slices.Delete(waiting, next, next+1)
		if slices.Contains(*ended, n.Task.Name) {
			continue
		}
		err = g.dispatcher.awaitMaxUnavailable(ctx, g.shownWhileWaiting(upgrade.StepTurn), n.decision.PoolNode())
		g.endCurrentStep(ctx)
		if err != nil {
			return err
		}
		g.dispatcher.markUnavailable(n.decision.PoolNode())
		workflow.SignalExternalWorkflow(ctx, n.Task.WorkflowID, "", signalTurn, nil)
	}
	return nil
}

// assignSurgeMachines decides how many of the machines for the wave's surge brokers each node must add.
func assignSurgeMachines(wave model.Wave, nodes []*nodeRun) {
	for i := range wave.MachinesToAdd {
		n := nodes[i%len(nodes)]
		n.surgeMachineCount++
		if !slices.Contains(n.Task.Ahead, upgrade.StepAddMachine) {
			n.Task.Ahead = append([]upgrade.Step{upgrade.StepAddMachine}, n.Task.Ahead...)
		}
	}
}
