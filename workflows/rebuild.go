package workflows

import (
	"cmp"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file handles a rebuild: a person's request to delete the disks of a node's members without emptying them first,
// and to re-replicate their data from the other members. If the node's upgrade is in progress, its own workflow
// switches to the rebuild. For any other node, the group's workflow runs the rebuild, and the code calls that a repair.

// withRebuildInterrupt runs work, and watches for a request to rebuild the node. A request does not interrupt the work
// while the rebuild has a blocker, so a node that recovers during that time keeps its disks. Once the rebuild can
// begin, the work is cancelled, and is run again with the rebuild's decision.
func (n *nodeRun) withRebuildInterrupt(ctx workflow.Context, work func(workflow.Context) error) error {
	newRequest := func() bool { return n.control.Rebuilds.CountFor(n.Task.Name) > n.rebuildRequestsSeen }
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

// inspectRebuild waits until nothing blocks the rebuild, and returns the rebuild's decision as a wave of one node. It
// returns nil if there is nothing to rebuild. The status shows the wait in a row of its own, because the node's current
// step continues meanwhile.
func (n *nodeRun) inspectRebuild(ctx workflow.Context, in model.RebuildTarget) *model.Wave {
	name := in.Machine.Node
	entry := taskEntry{IsClusterTask: true, RebuildNumber: len(n.control.Rebuilds.Requests), Task: upgrade.Task{Name: "rebuild of " + name}}
	inspection := n.workflow.newTask(ctx, entry)
	// This task ends when the rebuild begins, so the status shows it under a name that cannot be mistaken for the
	// rebuild itself. Its activity ids keep the prefix "rebuild of", which histories record.
	inspection.Task.Name, inspection.waveMembers, in.Clusters = "check before rebuilding "+name, n.waveMembers, n.workflow.Clusters
	inspection.beginStep(ctx, upgrade.StepInspect)
	wave, err := execute(ctx, inspection.runner, "inspect "+name+" for a rebuild", activities.InspectRebuild,
		activities.RebuildInspection{Request: n.workflow.Request, RebuildTarget: in})
	if temporal.IsCanceledError(err) {
		wave.Skipped, err = []model.NodeDecision{{Skip: "the work on the node ended first"}}, nil
	}
	if len(wave.Skipped) > 0 {
		inspection.Task.Why, inspection.endState = wave.Skipped[0].Skip, upgrade.TaskSkipped
	}
	inspection.end(ctx, err)
	n.rebuildRequestsSeen = n.control.Rebuilds.CountFor(name)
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
	if n.decision.RackChange != nil && len(n.wiped) == 0 {
		n.endSeparations(ctx) // a rebuilt broker keeps its replicas, so it must stay in its rack
	}
	decision := wave.Nodes[0]
	inNewDecision := func(name string) bool {
		return slices.ContainsFunc(decision.Members, func(m model.Member) bool { return m.String() == name })
	}
	n.rejoinedMembers = slices.DeleteFunc(n.rejoinedMembers, inNewDecision)
	n.wiped = slices.DeleteFunc(n.wiped, func(m model.Member) bool { return inNewDecision(m.String()) })
	onThisNode := func(other model.WaveMember) bool { return other.Node == n.Task.Name }
	n.waveMembers = append(slices.DeleteFunc(slices.Clone(n.waveMembers), onThisNode), decision.WaveMembers()...)
	for _, member := range n.wiped {
		decision.Members, n.waveMembers = append(decision.Members, member), append(n.waveMembers, member.AsWaveMember())
	}
	if n.Task.Upgraded { // the node has gone down again since its upgrade
		n.Task.Upgraded, n.removalOrReboot = false, machineOperation{earlierTries: n.removalOrReboot.earlierTries + 1}
	}
	if n.wave.Peers == nil {
		n.wave.Peers = wave.Peers
	}
	decision.Rack = cmp.Or(n.decision.Rack, decision.Rack)
	n.decision, n.podsToKeepScheduled, n.rebuilding = decision, nodeLocalPodsOf(decision.Members), true
	n.Task.Ahead = slices.DeleteFunc(slices.Clone(decision.Plan.Steps), func(step upgrade.Step) bool {
		return step == upgrade.StepInspect || step == upgrade.StepCordon
	})
	n.hasTurn = n.hasTurn || decision.RebuiltWhileDown
	n.showMembers()
	return perform(ctx, n.runner, "cordon "+n.Task.Name, activities.ForceCordon, decision.Machine)
}

// rebuildInBackground starts to re-replicate each rebuilt broker as soon as its pod runs on another node, so that the
// broker need not wait until the old machine has been removed or rebooted. It ignores errors, because awaitHealth later
// repeats the same steps.
func (n *nodeRun) rebuildInBackground(ctx workflow.Context) (stop func()) {
	r := n.inBackground("refill of " + n.Task.Name)
	return goUntilStopped(ctx, func(ctx workflow.Context) {
		for _, member := range lists.Filter(n.wiped, model.Member.RebuildsBroker) {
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
	evacuation := model.Evacuation{Leaving: []int32{member.ID}, Targets: map[int32]int32{member.ID: newID}}
	in := activities.BrokerMove{Member: member, Evacuation: evacuation, Permanent: true}
	summary := fmt.Sprintf("decommission broker %d, which broker %d replaces", member.ID, newID)
	if err := perform(ctx, r, summary, activities.DecommissionOldID, in); err != nil {
		return err
	}
	n.membersWithOldIDLeaving = append(n.membersWithOldIDLeaving, member.String())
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

// repairs is a group's state for its repairs: the rebuilds of nodes that are not in progress. A repair runs at the same
// time as the group's current step, because that step may be unable to finish until the dead node is rebuilt. That can
// be true of a move, of restoring the replica placement, and of a rollback.
type repairs struct {
	// busyNodes are the nodes that have their own workflow or a running repair. That workflow or repair handles any
	// rebuild request for the node, so no new repair starts.
	busyNodes []string
	// repairsPastInspection counts those of the unfinished repairs that have begun to change their nodes.
	unfinishedRepairs, repairsPastInspection int
	repairFailure                            error
}

// handleRebuilds starts a repair for each new rebuild request. The function that it returns stops new repairs, and
// waits for the repairs that have begun. rollingBack reports whether the group is rolling back, as it does after an
// abort and throughout a cleanup.
func (g *groupRun) handleRebuilds(work workflow.Context, rollingBack func() bool) (end func() error) {
	acceptCtx, stopAccepting := workflow.WithCancel(withoutCancel(work))
	handled := len(g.control.Rebuilds.Requests)
	workflow.Go(acceptCtx, func(acceptCtx workflow.Context) {
		for ; workflow.Await(acceptCtx, func() bool { return len(g.control.Rebuilds.Requests) > handled }) == nil; handled++ {
			name, wasRollingBack := g.control.Rebuilds.Requests[handled].Node, rollingBack()
			abortedSinceRequest := func() bool { return rollingBack() && !wasRollingBack }
			workflow.Go(acceptCtx, func(acceptCtx workflow.Context) {
				if workflow.Await(acceptCtx, func() bool { return !slices.Contains(g.busyNodes, name) }) == nil && !abortedSinceRequest() {
					err := g.repair(acceptCtx, name, wasRollingBack, abortedSinceRequest)
					g.repairFailure = mostSevere(g.repairFailure, err)
				}
			})
		}
	})
	return func() error {
		stopAccepting()
		awaitWithoutCancel(work, func() bool { return g.unfinishedRepairs == 0 })
		return g.repairFailure
	}
}

// markNodeBusy keeps repairs from starting on a node, until the function that it returns is called.
func (g *groupRun) markNodeBusy(name string) (release func()) {
	g.busyNodes = append(g.busyNodes, name)
	return func() {
		g.busyNodes = slices.DeleteFunc(g.busyNodes, func(other string) bool { return other == name })
	}
}

// repair rebuilds one node. An abort cancels a repair that was requested before the abort. If the repair was requested
// during a rollback, disksOnly is true, and the repair replaces the disks without upgrading the machine.
func (g *groupRun) repair(acceptCtx workflow.Context, name string, disksOnly bool, abortedSinceRequest func() bool) error {
	defer g.markNodeBusy(name)()
	g.unfinishedRepairs++
	defer func() { g.unfinishedRepairs-- }()
	ctx, stop := workflow.WithCancel(withoutCancel(acceptCtx))
	defer stop()
	n := &nodeRun{task: &task{runner: g.inBackground(name), workflow: g.workflow}, rollingBack: disksOnly}
	n.waveMembers = slices.Concat(g.waveMembers, g.currentWave)
	begun := false
	workflow.Go(ctx, func(ctx workflow.Context) {
		// An error means that the repair has ended.
		_ = workflow.Await(ctx, func() bool { return abortedSinceRequest() || !begun && acceptCtx.Err() != nil })
		stop()
	})
	wave := n.inspectRebuild(ctx, model.RebuildTarget{Machine: model.Machine{Node: name}})
	if wave == nil {
		return nil
	}
	begun = true
	g.repairsPastInspection++
	defer func() { g.repairsPastInspection-- }()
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

// assignRepairTask chooses the row of the status that shows a repair. That is the node's own row if the node is still
// waiting for its upgrade in this group, and otherwise a new row.
func (g *groupRun) assignRepairTask(ctx workflow.Context, n *nodeRun, name string) {
	awaitWithoutCancel(ctx, func() bool { return !slices.Contains(g.preparingNodes, name) })
	entry := taskEntry{RebuildNumber: len(g.control.Rebuilds.Requests), Task: upgrade.Task{Name: name}}
	if i := slices.IndexFunc(g.remainingNodes, func(node taskEntry) bool { return node.Task.Name == name }); i >= 0 {
		entry, g.remainingNodes = g.remainingNodes[i], slices.Delete(slices.Clone(g.remainingNodes), i, i+1)
	}
	assigned := g.workflow.newTask(ctx, entry)
	assigned.waveMembers = n.waveMembers
	n.task = assigned
}

// recordRepair adds the outcome of a repair to the group. If the repair replaced a machine that the group was going to
// remove, the group removes the new machine instead.
func (g *groupRun) recordRepair(ctx workflow.Context, n *nodeRun) {
	g.result.Abort = combineAbortOutcomes(g.result.Abort, n.result.Abort)
	if !n.Task.Upgraded {
		return
	}
	g.dispatcher.canaryNodesUsed++
	if n.Task.NewMachine == "" {
		return
	}
	g.machinesReplacedByRepair = append(g.machinesReplacedByRepair, n.Task.Name)
	if i := slices.Index(g.surplusMachines, n.Task.Name); i >= 0 {
		g.surplusMachines[i] = n.Task.NewMachine
		if g.machineByRack[n.decision.Rack] == n.Task.Name {
			g.machineByRack[n.decision.Rack] = n.Task.NewMachine
		}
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
		return slices.ContainsFunc(newRequests, func(request model.Rebuild) bool { return slices.Contains(g.preparingNodes, request.Node) })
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
