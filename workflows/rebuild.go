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

// This file handles a rebuild: a person's request to delete the disks of a node's members without emptying them first,
// and to re-replicate their data from the other members. repair.go does this for a node that is not in progress.

// withRebuildInterrupt runs work, and watches for a request to rebuild the node. The work continues until nothing
// blocks the rebuild, so a node that recovers in time loses nothing. The work is then cancelled, and run again with the
// decision for the rebuild.
func (n *nodeRun) withRebuildInterrupt(ctx workflow.Context, work func(workflow.Context) error) error {
	newRequest := func() bool { return n.control.Rebuilds.Count(n.Task.Name) > n.rebuildsSeen }
	for {
		running, stop := workflow.WithCancel(ctx)
		var rebuild *model.Wave
		watching := true
		workflow.Go(running, func(running workflow.Context) {
			for rebuild == nil && workflow.Await(running, newRequest) == nil {
				target := model.RebuildTarget{Machine: n.decision.Machine, InProgress: !n.Task.Upgraded, Members: n.notYetWiped(n.decision.Members)}
				rebuild = n.inspectRebuild(running, target)
			}
			stop()
			watching = false
		})
		err := work(running)
		stop()
		awaitWithoutCancel(ctx, func() bool { return !watching })
		cancelledForRebuild := rebuild != nil && ctx.Err() == nil && temporal.IsCanceledError(err)
		if !cancelledForRebuild {
			return err
		}
		if err := n.switchToRebuild(ctx, *rebuild); err != nil {
			return err
		}
	}
}

// inspectRebuild waits until nothing blocks the rebuild and returns its decision, or nil if there is nothing to
// rebuild. It is a separate task in the status, because the node's own step continues meanwhile.
func (n *nodeRun) inspectRebuild(ctx workflow.Context, in model.RebuildTarget) *model.Wave {
	name := in.Machine.Node
	entry := taskEntry{IsClusterTask: true, RebuildNumber: len(n.control.Rebuilds.Requests), Task: upgrade.Task{Name: "rebuild of " + name}}
	inspection := n.parent.newTask(ctx, entry)
	// The task ends when the rebuild begins, so it is shown under a name that cannot be mistaken for the rebuild. Its
	// activity ids keep the first name, which histories record.
	inspection.Task.Name, inspection.waveMembers, in.Clusters = "check before rebuilding "+name, n.waveMembers, n.parent.Clusters
	inspection.beginStep(ctx, upgrade.StepInspect)
	wave, err := execute(ctx, inspection.runner, "inspect "+name+" for a rebuild", activities.InspectRebuild,
		activities.RebuildInspection{Request: n.parent.Request, RebuildTarget: in})
	if temporal.IsCanceledError(err) {
		wave.Skipped, err = []model.NodeDecision{{Skip: "the work on the node ended first"}}, nil
	}
	if len(wave.Skipped) > 0 {
		inspection.Task.Why, inspection.endState = wave.Skipped[0].Skip, upgrade.TaskSkipped
	}
	inspection.end(ctx, err)
	n.rebuildsSeen = n.control.Rebuilds.Count(name)
	if len(wave.Nodes) == 0 {
		return nil
	}
	return &wave
}

// switchToRebuild replaces the node's decision with the decision for a rebuild. Replica moves that have begun continue,
// because each finished move is one more copy of the data.
func (n *nodeRun) switchToRebuild(ctx workflow.Context, wave model.Wave) error {
	n.endStep(ctx, true)
	n.beginStep(ctx, upgrade.StepCordon)
	if n.wipeBegun {
		if err := n.undoScaleDown(ctx); err != nil {
			return err
		}
	}
	decision := wave.Nodes[0]
	inNewDecision := func(name string) bool {
		return slices.ContainsFunc(decision.Members, func(m model.Member) bool { return m.String() == name })
	}
	n.rejoined = slices.DeleteFunc(n.rejoined, inNewDecision)
	n.wiped = slices.DeleteFunc(n.wiped, func(m model.Member) bool { return inNewDecision(m.String()) })
	onThisNode := func(other model.WaveMember) bool { return other.Node == n.Task.Name }
	n.waveMembers = append(slices.DeleteFunc(slices.Clone(n.waveMembers), onThisNode), decision.WaveMembers()...)
	for _, member := range n.wiped {
		decision.Members, n.waveMembers = append(decision.Members, member), append(n.waveMembers, member.AsWaveMember())
	}
	if n.Task.Upgraded { // the node has gone down again since its upgrade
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

// rebuildInBackground starts to re-replicate each rebuilt broker as soon as its pod runs on another node, so that the
// broker need not wait for the old machine. It ignores errors, because awaitHealth later repeats the same steps.
func (n *nodeRun) rebuildInBackground(ctx workflow.Context) (stop func()) {
	r := n.inBackground("refill of " + n.Task.Name)
	return goUntilStopped(ctx, func(ctx workflow.Context) {
		for _, member := range slices.DeleteFunc(slices.Clone(n.wiped), func(m model.Member) bool { return !m.RebuildsBroker() }) {
			if rejoined, err := n.awaitRejoin(ctx, r, member, false); err == nil && !rejoined.ScaledDown {
				_ = n.decommissionOldID(ctx, r, member, rejoined.ID)
			}
		}
	})
}

// decommissionOldID moves the replicas of a rebuilt broker from its old id to its new id, if the ids differ.
func (n *nodeRun) decommissionOldID(ctx workflow.Context, r *runner, member model.Member, newID int32) error {
	if member.IDUnknown || newID == member.ID {
		return nil
	}
	route := model.Route{Leaving: []int32{member.ID}, Targets: map[int32]int32{member.ID: newID}}
	in := activities.BrokerMove{Member: member, Route: route, Final: true}
	summary := fmt.Sprintf("decommission broker %d, which broker %d replaces", member.ID, newID)
	if err := perform(ctx, r, summary, activities.DecommissionOldID, in); err != nil {
		return err
	}
	n.oldIDDecommissioned = append(n.oldIDDecommissioned, member.String())
	return awaitMove(ctx, r, in)
}

// awaitRebuild waits until a rebuilt broker has all its replicas again, and restores its leadership.
func (n *nodeRun) awaitRebuild(ctx workflow.Context, member model.Member, newID int32) error {
	if member.IDUnknown {
		return nil
	}
	err := n.decommissionOldID(ctx, n.runner, member, newID)
	if err == nil && newID == member.ID {
		err = perform(ctx, n.runner, "wait for "+member.Pod+" to re-replicate its data", activities.AwaitRebuild, member)
	}
	if err == nil {
		err = n.restoreLeadership(ctx, member)
	}
	switch {
	case err != nil:
		return err
	case n.moveBegun:
		return n.recordReplacement(ctx, member, &newID)
	case newID != member.ID:
		return unregister(ctx, n.runner, member)
	}
	return nil
}
