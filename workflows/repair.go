package workflows

import (
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// repairs is a group's state for rebuilds of nodes that are not in progress. A repair runs beside the group's current
// step, because that step may be waiting for the dead node: a move, the restoring of the placement, or a rollback.
type repairs struct {
	// reserved are the nodes that have their own workflow or a repair. Both of those handle rebuild requests themselves.
	reserved []string
	// repairsRequested counts the unfinished repairs, and repairsBegun counts those that have passed their inspection.
	repairsRequested, repairsBegun int
	repairFailure                  error
}

// handleRebuilds starts a repair for each new rebuild request. The function that it returns stops that, and waits for
// the repairs that have begun. rollingBack reports whether the group is only undoing: after an abort, or throughout a cleanup.
func (g *groupRun) handleRebuilds(work workflow.Context, rollingBack func() bool) (end func() error) {
	accepting, stopAccepting := workflow.WithCancel(withoutCancel(work))
	handled := len(g.control.Rebuilds.Requests)
	workflow.Go(accepting, func(accepting workflow.Context) {
		for ; workflow.Await(accepting, func() bool { return len(g.control.Rebuilds.Requests) > handled }) == nil; handled++ {
			name, wasRollingBack := g.control.Rebuilds.Requests[handled].Node, rollingBack()
			cancelled := func() bool { return rollingBack() && !wasRollingBack }
			workflow.Go(accepting, func(accepting workflow.Context) {
				if workflow.Await(accepting, func() bool { return !slices.Contains(g.reserved, name) }) == nil && !cancelled() {
					err := g.repair(accepting, name, wasRollingBack, cancelled)
					g.repairFailure = mostSevere(g.repairFailure, err)
				}
			})
		}
	})
	return func() error {
		stopAccepting()
		awaitWithoutCancel(work, func() bool { return g.repairsRequested == 0 })
		return g.repairFailure
	}
}

// reserveNode keeps repairs from starting on a node, until the function that it returns is called.
func (g *groupRun) reserveNode(name string) (release func()) {
	g.reserved = append(g.reserved, name)
	return func() { g.reserved = slices.DeleteFunc(g.reserved, func(other string) bool { return other == name }) }
}

// repair rebuilds one node. An abort cancels a repair that was requested before the abort. For a repair that is
// requested during a rollback, disksOnly is true: the disks are replaced, and the machine is not upgraded.
func (g *groupRun) repair(accepting workflow.Context, name string, disksOnly bool, cancelled func() bool) error {
	defer g.reserveNode(name)()
	g.repairsRequested++
	defer func() { g.repairsRequested-- }()
	ctx, stop := workflow.WithCancel(withoutCancel(accepting))
	defer stop()
	n := &nodeRun{task: &task{runner: g.inBackground(name), parent: g.parent}, rollingBack: disksOnly}
	n.waveMembers = slices.Concat(g.waveMembers, g.currentWave)
	begun := false
	workflow.Go(ctx, func(ctx workflow.Context) {
		_ = workflow.Await(ctx, func() bool { return cancelled() || !begun && accepting.Err() != nil }) // an error means that the repair has ended
		stop()
	})
	wave := n.inspectRebuild(ctx, model.RebuildTarget{Machine: model.Machine{Node: name}})
	if wave == nil {
		return nil
	}
	begun = true
	g.repairsBegun++
	defer func() { g.repairsBegun-- }()
	g.assignRepairTask(ctx, n, name)
	err := n.switchToRebuild(ctx, *wave)
	if err == nil && disksOnly {
		err = workflow.ErrCanceled // go straight to the rollback, which replaces the disks
	} else if err == nil {
		err = n.withRebuildInterrupt(ctx, n.runRemainingSteps)
	}
	err = n.removeOwnSurplusMachines(ctx, n.finishOrRollBack(ctx, err))
	n.end(ctx, err)
	g.recordRepair(ctx, n)
	if temporal.IsCanceledError(err) {
		return nil
	}
	return err
}

// assignRepairTask gives a repair the node's own task if the node has not begun, and otherwise an additional task.
func (g *groupRun) assignRepairTask(ctx workflow.Context, n *nodeRun, name string) {
	awaitWithoutCancel(ctx, func() bool { return !slices.Contains(g.preparing, name) })
	entry, waveMembers := taskEntry{RebuildNumber: len(g.control.Rebuilds.Requests), Task: upgrade.Task{Name: name}}, n.waveMembers
	if i := slices.IndexFunc(g.remaining, func(node taskEntry) bool { return node.Task.Name == name }); i >= 0 {
		entry, g.remaining = g.remaining[i], slices.Delete(slices.Clone(g.remaining), i, i+1)
	}
	n.task = g.parent.newTask(ctx, entry)
	n.waveMembers = waveMembers
}

// recordRepair adds the outcome of a repair to the group. A new machine takes over the role of the machine that it
// replaced, so it is surplus if that machine was.
func (g *groupRun) recordRepair(ctx workflow.Context, n *nodeRun) {
	g.result.Abort = combineAbortOutcomes(g.result.Abort, n.result.Abort)
	if n.Task.Upgraded {
		g.dispatcher.canaryUsed++
	}
	if n.Task.NewMachine == "" || !n.Task.Upgraded {
		return
	}
	g.replacedByRepair = append(g.replacedByRepair, n.Task.Name)
	if i := slices.Index(g.surplusMachines, n.Task.Name); i >= 0 {
		g.surplusMachines[i] = n.Task.NewMachine
	} else if g.wasReplacedTwice(ctx, n.Task.Name) {
		g.surplusMachines = append(g.surplusMachines, n.Task.NewMachine)
	} else {
		g.replacementMachines = append(g.replacementMachines, n.Task.NewMachine)
	}
}

// cancelOnRebuild runs the preparation of a wave. If a rebuild of one of the wave's nodes is requested meanwhile, it
// cancels the preparation and returns a skipError, so that the wave is decided again.
func (g *groupRun) cancelOnRebuild(ctx workflow.Context, prepare func(workflow.Context) error) error {
	preparing, stop := workflow.WithCancel(ctx)
	defer stop()
	rebuildRequested := func() bool {
		newRequests := g.control.Rebuilds.Requests[g.rebuildsAtInspection:]
		return slices.ContainsFunc(newRequests, func(request model.Rebuild) bool { return slices.Contains(g.preparing, request.Node) })
	}
	workflow.Go(preparing, func(preparing workflow.Context) {
		_ = workflow.Await(preparing, rebuildRequested) // an error means that the preparation has ended
		stop()
	})
	err := prepare(preparing)
	if ctx.Err() == nil && rebuildRequested() && (err == nil || temporal.IsCanceledError(err)) {
		return skipError("a rebuild was asked for")
	}
	return err
}
