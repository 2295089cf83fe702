package workflows

import (
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// repairs are the rebuilds of nodes that die out of turn. They run beside whatever the group is
// at, since that may be waiting for just this node: a move, a hand-back, or the end of an abort.
type repairs struct {
	// inHand are the nodes that have a workflow of their own or a repair, either of which heeds a rebuild itself.
	inHand []string
	// repairsAsked counts them from when they are asked for, and repairsBegun from when they are decided.
	repairsAsked, repairsBegun int
	repairFailure              error
}

// heedRebuilds takes up each rebuild that is asked for from now on. The function that it returns ends that, and waits for those that have begun.
// windingUp says whether the group only undoes: after an abort, or all along in a cleanup.
func (g *groupRun) heedRebuilds(work workflow.Context, windingUp func() bool) (end func() error) {
	open, shut := workflow.WithCancel(uninterruptible(work))
	heard := len(g.control.Rebuilds.Asked)
	workflow.Go(open, func(open workflow.Context) {
		for ; workflow.Await(open, func() bool { return len(g.control.Rebuilds.Asked) > heard }) == nil; heard++ {
			name, wasWindingUp := g.control.Rebuilds.Asked[heard].Node, windingUp()
			calledOff := func() bool { return windingUp() && !wasWindingUp }
			workflow.Go(open, func(open workflow.Context) {
				if workflow.Await(open, func() bool { return !slices.Contains(g.inHand, name) }) == nil && !calledOff() {
					err := g.repair(open, name, wasWindingUp, calledOff)
					g.repairFailure = gravest(g.repairFailure, err)
				}
			})
		}
	})
	return func() error {
		shut()
		awaitAnyway(work, func() bool { return g.repairsAsked == 0 })
		return g.repairFailure
	}
}

// hold keeps other repairs from a node, until the function that it returns is called.
func (g *groupRun) hold(name string) (release func()) {
	g.inHand = append(g.inHand, name)
	return func() { g.inHand = slices.DeleteFunc(g.inHand, func(other string) bool { return other == name }) }
}

// repair takes one node through a rebuild. An abort calls off one that was asked for before it. A later one is only wound up, which replaces the disks.
func (g *groupRun) repair(open workflow.Context, name string, disksOnly bool, calledOff func() bool) error {
	defer g.hold(name)()
	g.repairsAsked++
	defer func() { g.repairsAsked-- }()
	ctx, stop := workflow.WithCancel(uninterruptible(open))
	defer stop()
	n := &nodeRun{task: &task{runner: g.aside(name), uplink: g.uplink}, windingUp: disksOnly}
	n.mates = slices.Concat(g.mates, g.waveMates)
	begun := false
	workflow.Go(ctx, func(ctx workflow.Context) {
		_ = workflow.Await(ctx, func() bool { return calledOff() || !begun && open.Err() != nil }) // or the repair has ended
		stop()
	})
	wave := n.inspectRebuild(ctx, plan.Interruption{Machine: plan.Machine{Node: name}})
	if begun = wave != nil; !begun {
		return nil
	}
	g.repairsBegun++
	defer func() { g.repairsBegun-- }()
	g.takeOutOfTurn(ctx, n, name)
	err := n.turnToRebuild(ctx, *wave)
	if err == nil && disksOnly {
		err = workflow.ErrCanceled
	} else if err == nil {
		err = n.heeding(ctx, n.carryOut)
	}
	err = n.returnSpares(ctx, n.conclude(ctx, err))
	n.end(ctx, err)
	g.settleRepair(ctx, n)
	if temporal.IsCanceledError(err) {
		return nil
	}
	return err
}

// takeOutOfTurn gives a repair the node's own task if its turn was still to come, and otherwise one more.
func (g *groupRun) takeOutOfTurn(ctx workflow.Context, n *nodeRun, name string) {
	awaitAnyway(ctx, func() bool { return !slices.Contains(g.preparing, name) })
	own, mates := entry{Again: len(g.control.Rebuilds.Asked), Task: upgrade.Task{Name: name}}, n.mates
	if i := slices.IndexFunc(g.remaining, func(node entry) bool { return node.Task.Name == name }); i >= 0 {
		own, g.remaining = g.remaining[i], slices.Delete(slices.Clone(g.remaining), i, i+1)
	}
	n.task = g.uplink.adopt(ctx, own)
	n.mates = mates
}

// settleRepair has a new machine count as the one whose place it took.
func (g *groupRun) settleRepair(ctx workflow.Context, n *nodeRun) {
	g.result.Abort = furthest(g.result.Abort, n.result.Abort)
	if n.Task.Upgraded {
		g.dispatcher.spent++
	}
	if n.Task.NewMachine == "" || !n.Task.Upgraded {
		return
	}
	g.rebuilt = append(g.rebuilt, n.Task.Name)
	if i := slices.Index(g.spares, n.Task.Name); i >= 0 {
		g.spares[i] = n.Task.NewMachine
	} else if g.isSurplus(ctx, n.Task.Name) {
		g.spares = append(g.spares, n.Task.NewMachine)
	} else {
		g.replacements = append(g.replacements, n.Task.NewMachine)
	}
}

// unlessRepaired runs the preparing of a wave. If a rebuild of one of its nodes is asked for, the wave must be decided again.
func (g *groupRun) unlessRepaired(ctx workflow.Context, prepare func(workflow.Context) error) error {
	preparing, stop := workflow.WithCancel(ctx)
	defer stop()
	named := func() bool {
		return slices.ContainsFunc(g.control.Rebuilds.Asked[g.decidedOn:], func(asked plan.Rebuild) bool { return slices.Contains(g.preparing, asked.Node) })
	}
	workflow.Go(preparing, func(preparing workflow.Context) {
		_ = workflow.Await(preparing, named) // or the preparing has ended
		stop()
	})
	err := prepare(preparing)
	if ctx.Err() == nil && named() && (err == nil || temporal.IsCanceledError(err)) {
		return skipped("a rebuild was asked for")
	}
	return err
}
