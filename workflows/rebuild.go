package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// How a node turns to a rebuild that a person asks for, and how a rebuilt broker is seen back.

// heeding runs some work. If a rebuild of the node is asked for meanwhile, the work goes on until nothing
// blocks that, so that a node which comes back has lost nothing. It is then cut short, and run on the new decision.
func (n *nodeRun) heeding(ctx workflow.Context, work func(workflow.Context) error) error {
	for {
		running, stop := workflow.WithCancel(ctx)
		var rebuild *plan.Wave
		watching := true
		workflow.Go(running, func(running workflow.Context) {
			for rebuild == nil && workflow.Await(running, func() bool { return n.control.Rebuilds.Count(n.Task.Name) > n.heeded }) == nil {
				rebuild = n.inspectRebuild(running, plan.Interruption{Machine: n.decision.Machine, InWork: !n.Task.Upgraded, Pinned: n.standing(n.decision.Members)})
			}
			stop()
			watching = false
		})
		err := work(running)
		stop()
		if awaitAnyway(ctx, func() bool { return !watching }); rebuild == nil || ctx.Err() != nil || !temporal.IsCanceledError(err) {
			return err
		}
		if err := n.turnToRebuild(ctx, *rebuild); err != nil {
			return err
		}
	}
}

// inspectRebuild returns nil if there is nothing to rebuild. It is a task of its own, since the node's own step goes on beside it.
func (n *nodeRun) inspectRebuild(ctx workflow.Context, in plan.Interruption) *plan.Wave {
	name := in.Machine.Node
	inspection := n.uplink.adopt(ctx, entry{OfGroup: true, Again: len(n.control.Rebuilds.Asked), Task: upgrade.Task{Name: "rebuild of " + name}})
	// It ends when the rebuild begins, so it must not pass for that. Its activities keep their ids, which histories record.
	inspection.Task.Name, inspection.mates, in.Clusters = "check before rebuilding "+name, n.mates, n.uplink.Clusters
	inspection.begin(ctx, upgrade.StepInspect)
	wave, err := do(ctx, inspection.runner, "inspect "+name+" for a rebuild", activities.InspectRebuild, activities.RebuildInspection{Request: n.uplink.Request, Interruption: in})
	if temporal.IsCanceledError(err) {
		wave.Skipped, err = []plan.NodeDecision{{Skip: "the work on the node ended first"}}, nil
	}
	if len(wave.Skipped) > 0 {
		inspection.Task.Why, inspection.leftAs = wave.Skipped[0].Skip, upgrade.TaskSkipped
	}
	inspection.end(ctx, err)
	if n.heeded = n.control.Rebuilds.Count(name); len(wave.Nodes) == 0 {
		return nil
	}
	return &wave
}

// turnToRebuild takes a new decision over. Moves that have begun go on, since each that ends is a copy more.
func (n *nodeRun) turnToRebuild(ctx workflow.Context, wave plan.Wave) error {
	n.endStep(ctx, true)
	n.begin(ctx, upgrade.StepCordon)
	if n.wipeBegun {
		if err := n.scaleBack(ctx); err != nil {
			return err
		}
	}
	decision := wave.Nodes[0]
	decided := func(name string) bool {
		return slices.ContainsFunc(decision.Members, func(m plan.Member) bool { return m.String() == name })
	}
	n.seen = slices.DeleteFunc(n.seen, decided)
	n.wiped = slices.DeleteFunc(n.wiped, func(m plan.Member) bool { return decided(m.String()) })
	n.mates = append(slices.DeleteFunc(slices.Clone(n.mates), func(mate plan.Mate) bool { return mate.Node == n.Task.Name }), decision.Mates()...)
	for _, member := range n.wiped {
		decision.Members, n.mates = append(decision.Members, member), append(n.mates, member.AsMate())
	}
	if n.Task.Upgraded { // and down again since
		n.Task.Upgraded, n.order = false, order{tries: n.order.tries + 1}
	}
	if n.wave.Peers == nil {
		n.wave.Peers = wave.Peers
	}
	decision.Rack = cmp.Or(n.decision.Rack, decision.Rack)
	n.decision, n.tend, n.turned = decision, anchorsOf(decision.Members), true
	n.Task.Ahead = slices.DeleteFunc(slices.Clone(decision.Plan.Steps), func(step upgrade.Step) bool {
		return step == upgrade.StepInspect || step == upgrade.StepCordon
	})
	n.hasTurn = n.hasTurn || decision.Down
	n.nameMembers()
	return act(ctx, n.runner, "cordon "+n.Task.Name, activities.Seize, decision.Machine)
}

// refillAside sees to the rebuilt brokers that find another node at once, so that they need not wait for the old machine.
// It leaves no record, since the wait for health goes through the same steps. The function that it returns ends it.
func (n *nodeRun) refillAside(ctx workflow.Context) (end func()) {
	ctx, stop := workflow.WithCancel(ctx)
	r, ended := n.aside("refill of "+n.Task.Name), false
	workflow.Go(ctx, func(ctx workflow.Context) {
		for _, member := range slices.DeleteFunc(slices.Clone(n.wiped), func(m plan.Member) bool { return !m.Refills() }) {
			if back, err := n.awaitReturn(ctx, r, member, false); err == nil && !back.ScaledAway {
				_ = n.supersede(ctx, r, member, back.ID)
			}
		}
		ended = true
	})
	return func() {
		stop()
		awaitAnyway(ctx, func() bool { return ended })
	}
}

// supersede moves the replicas of a rebuilt broker's old id, if it has come back under another.
func (n *nodeRun) supersede(ctx workflow.Context, r *runner, member plan.Member, successor int32) error {
	if member.Unjoined || successor == member.ID {
		return nil
	}
	in := activities.Evacuation{Member: member, Route: plan.Route{Leaving: []int32{member.ID}, Heirs: map[int32]int32{member.ID: successor}}, Final: true}
	if err := act(ctx, r.outwaiting(), fmt.Sprintf("decommission broker %d, whose place broker %d has taken", member.ID, successor), activities.Supersede, in); err != nil {
		return err
	}
	n.superseded = append(n.superseded, member.String())
	return awaitEvacuation(ctx, r, in)
}

// awaitRefill ends once the cluster has all its copies again.
func (n *nodeRun) awaitRefill(ctx workflow.Context, member plan.Member, successor int32) error {
	if member.Unjoined {
		return nil
	}
	err := n.supersede(ctx, n.runner, member, successor)
	if err == nil && successor == member.ID {
		err = act(ctx, n.runner, "wait for "+member.Pod+" to be refilled", activities.AwaitRefill, member)
	}
	if err == nil {
		err = n.stepUp(ctx, member)
	}
	switch {
	case err != nil:
		return err
	case n.moveBegun:
		return n.bequeath(ctx, member, &successor)
	case successor != member.ID:
		return forget(ctx, n.runner, member)
	}
	return nil
}
