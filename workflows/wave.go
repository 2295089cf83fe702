package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// upgradeWave prepares the nodes together, and then gives each a workflow of its own.
func (g *groupRun) upgradeWave(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) error {
	for _, n := range nodes {
		g.preparing = append(g.preparing, n.Task.Name)
	}
	defer func() { g.preparing, g.currentWave = nil, nil }()
	var facts WaveInfo
	err := g.cancelOnRebuild(ctx, func(ctx workflow.Context) (err error) {
		facts, err = g.prepareWave(ctx, wave, nodes)
		return err
	})
	for _, n := range nodes {
		g.surplusMachines, n.result.SurplusMachines = append(g.surplusMachines, n.result.SurplusMachines...), nil
	}
	if err != nil {
		return mostSevere(g.postpone(withoutCancel(ctx), nodes), err)
	}
	if err := g.runNodes(ctx, facts, nodes); err != nil {
		return err
	}
	for _, cluster := range g.movedClusters {
		if len(wave.Leaving(cluster)) > 1 && g.parent.Request.Throttle != 0 {
			if err := unthrottle(ctx, g.runner, cluster); err != nil {
				return err
			}
		}
	}
	return nil
}

// runNodes starts them all, so that their brokers move at once, and gives them their turns to go out of service.
func (g *groupRun) runNodes(ctx workflow.Context, facts WaveInfo, nodes []*nodeRun) error {
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var ended []string
	var failure error
	g.awaitingTurn, g.dispatcher.canaryUsed = nil, g.dispatcher.canaryUsed+len(nodes)
	g.preparing, g.currentWave = nil, facts.Members
	for _, n := range nodes {
		release := g.reserveNode(n.Task.Name)
		workflow.Go(work, func(work workflow.Context) {
			defer release()
			if err := g.runNode(work, facts, n); err != nil {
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

func (g *groupRun) runNode(ctx workflow.Context, facts WaveInfo, n *nodeRun) error {
	if ctx.Err() != nil {
		return mostSevere(g.postpone(withoutCancel(ctx), []*nodeRun{n}), ctx.Err())
	}
	// The board learns of the new workflow first, so that it knows whom a pause has yet to reach.
	n.Task.WorkflowID, n.Task.RunID = g.parent.TopWorkflow+".node."+n.Task.Name, ""
	g.parent.publish(ctx, n.task, urgentChange)
	input := NodeInput{ChildInput: g.parent.ChildInput, Entry: n.taskEntry, Decision: n.decision, Wave: facts}
	input.Ancestors = g.lineage
	input.Control, input.RebuildsSeen = g.control, model.Rebuilds{Requests: g.control.Rebuilds.Requests[:g.rebuildsAtInspection]}.Count(n.Task.Name)
	result, err := runChild(ctx, UpgradeNode, n.owner.Upgrade, n.Task.WorkflowID, "Upgrade node "+n.Task.Name, input)

	g.surplusMachines, g.replacedBrokers = append(g.surplusMachines, result.SurplusMachines...), append(g.replacedBrokers, result.Replacements...)
	g.result.Abort = combineAbortOutcomes(g.result.Abort, result.Abort)
	if name := n.Task.NewMachine; name != "" && !slices.Contains(result.SurplusMachines, name) {
		g.replacementMachines = append(g.replacementMachines, name)
	}
	if lost := n.Task.NewMachine; lost != "" && result.NewMachine != "" && result.NewMachine != lost && result.Upgraded {
		if g.replacedByNode = append(g.replacedByNode, lost); g.wasReplacedTwice(ctx, lost) {
			g.surplusMachines = append(g.surplusMachines, result.NewMachine)
		}
	}
	if !result.Upgraded {
		g.dispatcher.canaryUsed--
	}
	return err
}

// grantTurns serves whichever node is ready first. A StatefulSet shrinks only from its end, so retiring nodes go one by one, in order.
// Nodes whose members need a separation also go one by one, since two new pods could otherwise be scheduled onto one machine.
func (g *groupRun) grantTurns(ctx workflow.Context, nodes []*nodeRun, ended *[]string) error {
	inOrder := len(nodes[0].decision.MembersWith(upgrade.FateRetire)) > 0
	oneByOne := inOrder || slices.ContainsFunc(nodes, func(n *nodeRun) bool { return len(n.decision.Separations()) > 0 }) && preparesPods(ctx)
	for waiting := slices.Clone(nodes); len(waiting) > 0; {
		next := -1
		err := workflow.Await(ctx, func() bool {
			next = slices.IndexFunc(waiting, func(n *nodeRun) bool {
				return slices.Contains(g.awaitingTurn, n.Task.Name) || slices.Contains(*ended, n.Task.Name)
			})
			return next >= 0 && (!inOrder || next == 0) && (!oneByOne || len(g.dispatcher.unavailable) == 0)
		})
		if err != nil {
			return err
		}
		n := waiting[next]
		if waiting = slices.Delete(waiting, next, next+1); slices.Contains(*ended, n.Task.Name) {
			continue
		}
		err = g.dispatcher.awaitMaxUnavailable(ctx, g.shownWhileWaiting(upgrade.StepTurn), n.decision.PoolNode())
		if g.endCurrentStep(ctx); err != nil {
			return err
		}
		g.dispatcher.markUnavailable(n.decision.PoolNode())
		workflow.SignalExternalWorkflow(ctx, n.Task.WorkflowID, "", signalTurn, nil)
	}
	return nil
}

// assignSurgeMachines shares out among the nodes the machines that the wave's surge brokers need.
func assignSurgeMachines(wave model.Wave, nodes []*nodeRun) {
	for i := range wave.Machines {
		n := nodes[i%len(nodes)]
		n.surgeMachines++
		if !slices.Contains(n.Task.Ahead, upgrade.StepAddMachine) {
			n.Task.Ahead = append([]upgrade.Step{upgrade.StepAddMachine}, n.Task.Ahead...)
		}
	}
}
