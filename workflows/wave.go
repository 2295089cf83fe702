package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// upgradeWave prepares the nodes together, and then gives each a workflow of its own.
func (g *groupRun) upgradeWave(ctx workflow.Context, wave plan.Wave, nodes []*nodeRun) error {
	for _, n := range nodes {
		g.preparing = append(g.preparing, n.Task.Name)
	}
	defer func() { g.preparing, g.waveMates = nil, nil }()
	var facts WaveFacts
	err := g.unlessRepaired(ctx, func(ctx workflow.Context) (err error) {
		facts, err = g.prepare(ctx, wave, nodes)
		return err
	})
	for _, n := range nodes {
		g.spares, n.result.Spares = append(g.spares, n.result.Spares...), nil
	}
	if err != nil {
		return gravest(g.standDown(uninterruptible(ctx), nodes), err)
	}
	if err := g.runNodes(ctx, facts, nodes); err != nil {
		return err
	}
	for _, cluster := range g.clusters {
		if len(wave.Leaving(cluster)) > 1 && g.uplink.Request.Throttle != 0 {
			if err := unthrottle(ctx, g.runner, cluster); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare proves the new machines before it touches an old one, and cordons before a surge broker could land on one.
func (g *groupRun) prepare(ctx workflow.Context, wave plan.Wave, nodes []*nodeRun) (WaveFacts, error) {
	for i := range wave.Machines {
		n := nodes[i%len(nodes)]
		if n.surgeMachines++; !slices.Contains(n.Task.Ahead, upgrade.StepAddMachine) {
			n.Task.Ahead = append([]upgrade.Step{upgrade.StepAddMachine}, n.Task.Ahead...)
		}
	}
	facts := WaveFacts{Mates: wave.Mates(), Peers: wave.Peers}
	err := inParallel(ctx, nodes, func(ctx workflow.Context, n *nodeRun) error {
		return n.follow(ctx, []line{{upgrade.StepAddMachine, n.addMachines}})
	})
	if err == nil {
		err = inParallel(ctx, nodes, func(ctx workflow.Context, n *nodeRun) error {
			return n.follow(ctx, []line{{upgrade.StepCordon, n.cordon}})
		})
	}
	if err == nil && len(nodes[0].decision.Moving()) > 0 {
		facts.Routes, err = g.makeRoom(ctx, wave, nodes)
	}
	return facts, err
}

// standDown puts the nodes of a wave that did not start back among those that remain.
func (g *groupRun) standDown(ctx workflow.Context, nodes []*nodeRun) error {
	for _, n := range nodes {
		if err := act(ctx, n.runner, "uncordon "+n.Task.Name, activities.Postpone, activities.Postponement{Node: n.Task.Name, KeepCordon: g.uplink.EarlyCordon}); err != nil {
			return abandon(n.owner.Upgrade, n.Task.Name, err)
		}
		n.withdraw(ctx)
		g.remaining = append(g.remaining, n.entry)
	}
	return nil
}

// runNodes starts them all, so that their brokers move at once, and gives them their turns to go out of service.
func (g *groupRun) runNodes(ctx workflow.Context, facts WaveFacts, nodes []*nodeRun) error {
	work, stop := workflow.WithCancel(ctx)
	defer stop()
	var ended []string
	var failure error
	g.ready, g.dispatcher.spent = nil, g.dispatcher.spent+len(nodes)
	g.preparing, g.waveMates = nil, facts.Mates
	for _, n := range nodes {
		release := g.hold(n.Task.Name)
		workflow.Go(work, func(work workflow.Context) {
			defer release()
			if err := g.runNode(work, facts, n); err != nil {
				failure = gravest(failure, err)
				stop()
			}
			ended = append(ended, n.Task.Name)
			g.dispatcher.leave(n.Task.Name)
		})
	}
	if err := g.giveTurns(work, nodes, &ended); err != nil {
		failure = gravest(failure, err)
		stop()
	}
	awaitAnyway(ctx, func() bool { return len(ended) == len(nodes) })
	return failure
}

func (g *groupRun) runNode(ctx workflow.Context, facts WaveFacts, n *nodeRun) error {
	if ctx.Err() != nil {
		return gravest(g.standDown(uninterruptible(ctx), []*nodeRun{n}), ctx.Err())
	}
	// The board learns of the new workflow first, so that it knows whom a pause has yet to reach.
	n.Task.WorkflowID, n.Task.RunID = g.uplink.Board+".node."+n.Task.Name, ""
	g.uplink.publish(ctx, n.task, urgent)
	input := Node{Assignment: g.uplink.Assignment, Entry: n.entry, Decision: n.decision, Wave: facts}
	input.Ancestors = g.lineage
	input.Control, input.Heeded = g.control, plan.Rebuilds{Asked: g.control.Rebuilds.Asked[:g.decidedOn]}.Count(n.Task.Name)
	result, err := runChild(ctx, UpgradeNode, n.owner.Upgrade, n.Task.WorkflowID, "Upgrade node "+n.Task.Name, input)

	g.spares, g.bequests = append(g.spares, result.Spares...), append(g.bequests, result.Bequests...)
	g.result.Abort = furthest(g.result.Abort, result.Abort)
	if name := n.Task.NewMachine; name != "" && !slices.Contains(result.Spares, name) {
		g.replacements = append(g.replacements, name)
	}
	if lost := n.Task.NewMachine; lost != "" && result.NewMachine != "" && result.NewMachine != lost && result.Upgraded {
		if g.reordered = append(g.reordered, lost); g.isSurplus(ctx, lost) {
			g.spares = append(g.spares, result.NewMachine)
		}
	}
	if !result.Upgraded {
		g.dispatcher.spent--
	}
	return err
}

// giveTurns serves whichever node is ready first. A StatefulSet shrinks only from its end, so retiring nodes go one by one, in order.
// Nodes whose members need a separation also go one by one, since two new pods could otherwise be scheduled onto one machine.
func (g *groupRun) giveTurns(ctx workflow.Context, nodes []*nodeRun, ended *[]string) error {
	inOrder := len(nodes[0].decision.Having(upgrade.FateRetire)) > 0
	oneByOne := inOrder || slices.ContainsFunc(nodes, func(n *nodeRun) bool { return len(n.decision.Separations()) > 0 }) && preparesPods(ctx)
	for waiting := slices.Clone(nodes); len(waiting) > 0; {
		next := -1
		err := workflow.Await(ctx, func() bool {
			next = slices.IndexFunc(waiting, func(n *nodeRun) bool {
				return slices.Contains(g.ready, n.Task.Name) || slices.Contains(*ended, n.Task.Name)
			})
			return next >= 0 && (!inOrder || next == 0) && (!oneByOne || len(g.dispatcher.out) == 0)
		})
		if err != nil {
			return err
		}
		n := waiting[next]
		if waiting = slices.Delete(waiting, next, next+1); slices.Contains(*ended, n.Task.Name) {
			continue
		}
		err = g.dispatcher.awaitRoom(ctx, g.shownAs(upgrade.StepTurn), n.decision.Target())
		if g.rest(ctx); err != nil {
			return err
		}
		g.dispatcher.enter(n.decision.Target())
		workflow.SignalExternalWorkflow(ctx, n.Task.WorkflowID, "", signalTurn, nil)
	}
	return nil
}
