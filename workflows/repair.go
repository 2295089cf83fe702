package workflows

import (
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// repairs are the rebuilds of nodes that die out of turn. They run beside whatever the group is
// at, since that may be waiting for just this node: a move, a hand-back, or the end of an abort.
type repairs struct {
	// reserved are the nodes that have a workflow of their own or a repair, either of which heeds a rebuild itself.
	reserved []string
	// repairsRequested counts them from when they are asked for, and repairsBegun from when they are decided.
	repairsRequested, repairsBegun int
	repairFailure                  error
}

// handleRebuilds takes up each rebuild that is asked for from now on. The function that it returns ends that, and waits for those that have begun.
// rollingBack says whether the group only undoes: after an abort, or all along in a cleanup.
func (g *groupRun) handleRebuilds(work workflow.Context, rollingBack func() bool) (end func() error) {
	open, shut := workflow.WithCancel(withoutCancel(work))
	heard := len(g.control.Rebuilds.Requests)
	workflow.Go(open, func(open workflow.Context) {
		for ; workflow.Await(open, func() bool { return len(g.control.Rebuilds.Requests) > heard }) == nil; heard++ {
			name, wasRollingBack := g.control.Rebuilds.Requests[heard].Node, rollingBack()
			cancelled := func() bool { return rollingBack() && !wasRollingBack }
			workflow.Go(open, func(open workflow.Context) {
				if workflow.Await(open, func() bool { return !slices.Contains(g.reserved, name) }) == nil && !cancelled() {
					err := g.repair(open, name, wasRollingBack, cancelled)
					g.repairFailure = mostSevere(g.repairFailure, err)
				}
			})
		}
	})
	return func() error {
		shut()
		awaitWithoutCancel(work, func() bool { return g.repairsRequested == 0 })
		return g.repairFailure
	}
}

// reserveNode keeps other repairs from a node, until the function that it returns is called.
func (g *groupRun) reserveNode(name string) (release func()) {
	g.reserved = append(g.reserved, name)
	return func() { g.reserved = slices.DeleteFunc(g.reserved, func(other string) bool { return other == name }) }
}

// repair takes one node through a rebuild. An abort calls off one that was asked for before it. A later one is only wound up, which replaces the disks.
func (g *groupRun) repair(open workflow.Context, name string, disksOnly bool, cancelled func() bool) error {
	defer g.reserveNode(name)()
	g.repairsRequested++
	defer func() { g.repairsRequested-- }()
	ctx, stop := workflow.WithCancel(withoutCancel(open))
	defer stop()
	n := &nodeRun{task: &task{runner: g.inBackground(name), parent: g.parent}, rollingBack: disksOnly}
	n.waveMembers = slices.Concat(g.waveMembers, g.currentWave)
	begun := false
	workflow.Go(ctx, func(ctx workflow.Context) {
		_ = workflow.Await(ctx, func() bool { return cancelled() || !begun && open.Err() != nil }) // or the repair has ended
		stop()
	})
	wave := n.inspectRebuild(ctx, model.RebuildTarget{Machine: model.Machine{Node: name}})
	if begun = wave != nil; !begun {
		return nil
	}
	g.repairsBegun++
	defer func() { g.repairsBegun-- }()
	g.assignRepairTask(ctx, n, name)
	err := n.switchToRebuild(ctx, *wave)
	if err == nil && disksOnly {
		err = workflow.ErrCanceled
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

// assignRepairTask gives a repair the node's own task if its turn was still to come, and otherwise one more.
func (g *groupRun) assignRepairTask(ctx workflow.Context, n *nodeRun, name string) {
	awaitWithoutCancel(ctx, func() bool { return !slices.Contains(g.preparing, name) })
	own, waveMembers := taskEntry{RebuildNumber: len(g.control.Rebuilds.Requests), Task: upgrade.Task{Name: name}}, n.waveMembers
	if i := slices.IndexFunc(g.remaining, func(node taskEntry) bool { return node.Task.Name == name }); i >= 0 {
		own, g.remaining = g.remaining[i], slices.Delete(slices.Clone(g.remaining), i, i+1)
	}
	n.task = g.parent.newTask(ctx, own)
	n.waveMembers = waveMembers
}

// recordRepair has a new machine count as the one whose place it took.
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

// cancelOnRebuild runs the preparing of a wave. If a rebuild of one of its nodes is asked for, the wave must be decided again.
func (g *groupRun) cancelOnRebuild(ctx workflow.Context, prepare func(workflow.Context) error) error {
	preparing, stop := workflow.WithCancel(ctx)
	defer stop()
	named := func() bool {
		return slices.ContainsFunc(g.control.Rebuilds.Requests[g.rebuildsAtInspection:], func(request model.Rebuild) bool { return slices.Contains(g.preparing, request.Node) })
	}
	workflow.Go(preparing, func(preparing workflow.Context) {
		_ = workflow.Await(preparing, named) // or the preparing has ended
		stop()
	})
	err := prepare(preparing)
	if ctx.Err() == nil && named() && (err == nil || temporal.IsCanceledError(err)) {
		return skipError("a rebuild was asked for")
	}
	return err
}
