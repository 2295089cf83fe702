package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// How a node turns to a rebuild that a person asks for, and how a rebuilt broker is seen back.

// withRebuildInterrupt runs some work. If a rebuild of the node is asked for meanwhile, the work goes on until nothing
// blocks that, so that a node which comes back has lost nothing. It is then cut short, and run on the new decision.
func (n *nodeRun) withRebuildInterrupt(ctx workflow.Context, work func(workflow.Context) error) error {
	for {
		running, stop := workflow.WithCancel(ctx)
		var rebuild *model.Wave
		watching := true
		workflow.Go(running, func(running workflow.Context) {
			for rebuild == nil && workflow.Await(running, func() bool { return n.control.Rebuilds.Count(n.Task.Name) > n.rebuildsSeen }) == nil {
				rebuild = n.inspectRebuild(running, model.RebuildTarget{Machine: n.decision.Machine, InProgress: !n.Task.Upgraded, Members: n.notYetWiped(n.decision.Members)})
			}
			stop()
			watching = false
		})
		err := work(running)
		stop()
		if awaitWithoutCancel(ctx, func() bool { return !watching }); rebuild == nil || ctx.Err() != nil || !temporal.IsCanceledError(err) {
			return err
		}
		if err := n.switchToRebuild(ctx, *rebuild); err != nil {
			return err
		}
	}
}

// inspectRebuild returns nil if there is nothing to rebuild. It is a task of its own, since the node's own step goes on beside it.
func (n *nodeRun) inspectRebuild(ctx workflow.Context, in model.RebuildTarget) *model.Wave {
	name := in.Machine.Node
	inspection := n.parent.newTask(ctx, taskEntry{IsClusterTask: true, RebuildNumber: len(n.control.Rebuilds.Requests), Task: upgrade.Task{Name: "rebuild of " + name}})
	// It ends when the rebuild begins, so it must not pass for that. Its activities keep their ids, which histories record.
	inspection.Task.Name, inspection.waveMembers, in.Clusters = "check before rebuilding "+name, n.waveMembers, n.parent.Clusters
	inspection.beginStep(ctx, upgrade.StepInspect)
	wave, err := execute(ctx, inspection.runner, "inspect "+name+" for a rebuild", activities.InspectRebuild, activities.RebuildInspection{Request: n.parent.Request, RebuildTarget: in})
	if temporal.IsCanceledError(err) {
		wave.Skipped, err = []model.NodeDecision{{Skip: "the work on the node ended first"}}, nil
	}
	if len(wave.Skipped) > 0 {
		inspection.Task.Why, inspection.endState = wave.Skipped[0].Skip, upgrade.TaskSkipped
	}
	inspection.end(ctx, err)
	if n.rebuildsSeen = n.control.Rebuilds.Count(name); len(wave.Nodes) == 0 {
		return nil
	}
	return &wave
}

// switchToRebuild takes a new decision over. Moves that have begun go on, since each that ends is a copy more.
func (n *nodeRun) switchToRebuild(ctx workflow.Context, wave model.Wave) error {
	n.endStep(ctx, true)
	n.beginStep(ctx, upgrade.StepCordon)
	if n.wipeBegun {
		if err := n.undoScaleDown(ctx); err != nil {
			return err
		}
	}
	decision := wave.Nodes[0]
	decided := func(name string) bool {
		return slices.ContainsFunc(decision.Members, func(m model.Member) bool { return m.String() == name })
	}
	n.rejoined = slices.DeleteFunc(n.rejoined, decided)
	n.wiped = slices.DeleteFunc(n.wiped, func(m model.Member) bool { return decided(m.String()) })
	n.waveMembers = append(slices.DeleteFunc(slices.Clone(n.waveMembers), func(other model.WaveMember) bool { return other.Node == n.Task.Name }), decision.WaveMembers()...)
	for _, member := range n.wiped {
		decision.Members, n.waveMembers = append(decision.Members, member), append(n.waveMembers, member.AsWaveMember())
	}
	if n.Task.Upgraded { // and down again since
		n.Task.Upgraded, n.operation = false, machineOperation{earlierTries: n.operation.earlierTries + 1}
	}
	if n.wave.Peers == nil {
		n.wave.Peers = wave.Peers
	}
	decision.Rack = cmp.Or(n.decision.Rack, decision.Rack)
	n.decision, n.keepScheduled, n.rebuilding = decision, nodeLocalPodsOf(decision.Members), true
	n.Task.Ahead = slices.DeleteFunc(slices.Clone(decision.Plan.Steps), func(step upgrade.Step) bool {
		return step == upgrade.StepInspect || step == upgrade.StepCordon
	})
	n.hasTurn = n.hasTurn || decision.Down
	n.showMembers()
	return perform(ctx, n.runner, "cordon "+n.Task.Name, activities.ForceCordon, decision.Machine)
}

// rebuildInBackground sees to the rebuilt brokers that find another node at once, so that they need not wait for the old machine.
// It leaves no record, since the wait for health goes through the same steps. The function that it returns ends it.
func (n *nodeRun) rebuildInBackground(ctx workflow.Context) (end func()) {
	ctx, stop := workflow.WithCancel(ctx)
	r, ended := n.inBackground("refill of "+n.Task.Name), false
	workflow.Go(ctx, func(ctx workflow.Context) {
		for _, member := range slices.DeleteFunc(slices.Clone(n.wiped), func(m model.Member) bool { return !m.RebuildsBroker() }) {
			if result, err := n.awaitRejoin(ctx, r, member, false); err == nil && !result.ScaledAway {
				_ = n.decommissionOldID(ctx, r, member, result.ID)
			}
		}
		ended = true
	})
	return func() {
		stop()
		awaitWithoutCancel(ctx, func() bool { return ended })
	}
}

// decommissionOldID moves the replicas of a rebuilt broker's old id, if it has come back under another.
func (n *nodeRun) decommissionOldID(ctx workflow.Context, r *runner, member model.Member, successor int32) error {
	if member.Unregistered || successor == member.ID {
		return nil
	}
	in := activities.BrokerMove{Member: member, Route: model.Route{Leaving: []int32{member.ID}, Targets: map[int32]int32{member.ID: successor}}, Final: true}
	if err := perform(ctx, r, fmt.Sprintf("decommission broker %d, whose place broker %d has taken", member.ID, successor), activities.DecommissionOldID, in); err != nil {
		return err
	}
	n.oldIDDecommissioned = append(n.oldIDDecommissioned, member.String())
	return awaitMove(ctx, r, in)
}

// awaitRebuild ends once the cluster has all its copies again.
func (n *nodeRun) awaitRebuild(ctx workflow.Context, member model.Member, successor int32) error {
	if member.Unregistered {
		return nil
	}
	err := n.decommissionOldID(ctx, n.runner, member, successor)
	if err == nil && successor == member.ID {
		err = perform(ctx, n.runner, "wait for "+member.Pod+" to be refilled", activities.AwaitRebuild, member)
	}
	if err == nil {
		err = n.restoreLeadership(ctx, member)
	}
	switch {
	case err != nil:
		return err
	case n.moveBegun:
		return n.recordReplacement(ctx, member, &successor)
	case successor != member.ID:
		return unregister(ctx, n.runner, member)
	}
	return nil
}
