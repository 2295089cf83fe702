package workflows

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file is a node's whole procedure, from its inspection until its cluster is healthy again. rollback.go shows what
// happens when the procedure is interrupted.
//
// Nodes with brokers or voters are upgraded in waves. UpgradeCluster runs the first steps for a whole wave, because the
// nodes of a wave share the surge brokers. Each node then gets an UpgradeNode workflow for the remaining steps. A node
// without brokers takes the same steps inside the workflow of its batch, and its plan leaves out the steps that concern brokers.

// step is one step of the procedure: its name in the status, and the function that carries it out.
type step struct {
	name upgrade.Step
	run  func(workflow.Context) error
}

// upgradeRack takes the nodes of one rack through the procedure, wave by wave. It runs in UpgradeCluster, which
// afterwards restores the replica placement and removes the surge brokers (restore.go). If a chain leads into the next
// rack, upgradeRack goes on with that rack (chain.go).
func (g *groupRun) upgradeRack(ctx workflow.Context) error {
	var rack *string
	for {
		if err := workflow.Await(ctx, g.mayStartWave); err != nil || g.repairFailure != nil || g.nodesLeftToBegin() == 0 {
			return mostSevere(err, g.repairFailure)
		}
		// Inspect: decide the next wave from the live state, and record the identities of its members.
		wave, nodes, err := g.inspectWave(ctx, rack)
		if errors.Is(err, errStoppedWaiting) {
			continue
		}
		if err == nil && wave.BreaksChain != "" {
			g.stopChaining(ctx, g.chain.Cluster, wave.BreaksChain)
			return nil
		}
		if err == nil && len(nodes) > 0 {
			// This runs prepareWave, and then runRemainingSteps for each node.
			err = g.upgradeWave(ctx, wave, nodes)
		}
		// A skipError means that one of the wave's nodes has gone or is to be rebuilt. The loop then decides the wave
		// again.
		switch _, postponed := errors.AsType[skipError](err); {
		case err == nil && g.chain.HasBegun() && !g.chain.CrossesRacks():
			return nil // a replacement has missed its rack, and must return before the next wave
		case postponed || err == nil && !wave.EndsRack:
			rack = &wave.Rack
		case err == nil && g.chain.IsOpen() && g.chain.LastLink().To != wave.Rack:
			rack = new(g.chain.LastLink().To)
		default:
			return err
		}
	}
}

// prepareWave runs the first steps for all the nodes of a wave, in UpgradeCluster. Every node finishes one step before
// any node starts the next: the new machines must be usable before an old machine is touched, and the old nodes must be
// cordoned before a surge broker could be scheduled onto them.
func (g *groupRun) prepareWave(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) (WaveInfo, error) {
	info := WaveInfo{Members: wave.Members(), Peers: wave.Peers}
	assignSurgeMachines(wave, nodes)
	for i, s := range nodes[0].firstSteps() {
		err := inParallel(ctx, nodes, func(ctx workflow.Context, n *nodeRun) error { return n.runSteps(ctx, n.firstSteps()[i]) })
		if err == nil && s.name == upgrade.StepAddMachine {
			err = g.addMachineInNextRack(ctx, nodes[0])
		}
		if err != nil {
			return info, err
		}
	}
	var err error
	if len(nodes[0].decision.MovingBrokers()) > 0 {
		// Make room: add the surge brokers, and choose a target broker for each broker that leaves.
		info.Evacuations, err = g.makeRoom(ctx, wave, nodes)
	}
	if err == nil {
		err = g.extendChain(ctx, wave.Nodes, info.Evacuations)
	}
	return info, err
}

// firstSteps returns the steps that come after the inspection and before the group adds surge brokers in makeRoom.
func (n *nodeRun) firstSteps() []step {
	return []step{
		{upgrade.StepAddMachine, n.addMachines},
		{upgrade.StepCordon, n.cordon},
	}
}

// remainingSteps returns the steps that follow makeRoom. For a node of a wave, they run in UpgradeNode.
func (n *nodeRun) remainingSteps(ctx workflow.Context) []step {
	steps := []step{
		{upgrade.StepDecommission, n.decommission},
		{upgrade.StepMove, n.awaitMovement},
	}
	// From here on the node is out of service, so the next step first waits until maxUnavailable allows that.
	if n.decision.DrainsFirst && usesNewBehavior(ctx, changePreparePods) {
		steps = append(steps, step{upgrade.StepDrain, n.drainBeforeWipe})
	}
	return append(steps, []step{
		{upgrade.StepDeleteClaims, n.deleteDisks}, // the point of no return
		{upgrade.StepDrain, n.drain},
		{upgrade.StepStop, n.stopMembersThatKeepDisks},
		{upgrade.StepUpgradeMachine, n.upgradeMachine},
		{upgrade.StepUncordon, n.uncordon},
		{upgrade.StepWaitHealthy, n.awaitHealth},
	}...)
}

// runRemainingSteps runs the steps that the node still has ahead, unless the node is skipped or set aside on the way.
// It includes firstSteps, which are normally done by now, because a node that switches to a rebuild may need a new
// machine after all.
func (n *nodeRun) runRemainingSteps(ctx workflow.Context) error {
	err := n.runSteps(ctx, append(n.firstSteps(), n.remainingSteps(ctx)...)...)
	if err == nil && n.decision.NodeDeleted {
		err = n.deletePVCsOfGoneNode(ctx)
	}
	return n.handleSkipOrSetAside(ctx, err)
}

// runSteps runs the given steps in order. It runs only the steps that are in Task.Ahead, the list of the node's planned
// steps that have not begun.
func (n *nodeRun) runSteps(ctx workflow.Context, steps ...step) error {
	for _, s := range steps {
		if !slices.Contains(n.Task.Ahead, s.name) {
			continue
		}
		if s.name == upgrade.StepDeleteClaims || s.name == upgrade.StepDrain {
			if err := n.awaitTurn(ctx); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n.beginStep(ctx, s.name)
		if err := s.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitTurn waits until the node's group lets the node go out of service. Until then the node is in service, even if it
// is cordoned. The wait is shown as a step only if it takes longer than usual.
func (n *nodeRun) awaitTurn(ctx workflow.Context) error {
	const usualWait = 3 * time.Second
	if n.hasTurn {
		return nil
	}
	workflow.SignalExternalWorkflow(ctx, workflow.GetInfo(ctx).ParentWorkflowExecution.ID, "", signalReady, n.Task.Name)
	if granted, err := workflow.AwaitWithTimeout(ctx, usualWait, func() bool { return n.hasTurn }); err != nil || granted {
		return err
	}
	n.beginStep(ctx, upgrade.StepTurn)
	r := n.waitingOnlyUntil(func(upgrade.Wait) bool { return n.hasTurn })
	return ignoreStoppedWaiting(perform(ctx, r, "wait for the node's turn", activities.Idle, "room within maxUnavailable, and an open gate"))
}

func (n *nodeRun) cordon(ctx workflow.Context) error {
	r := n.withGate(activities.Gate{}) // only a pause delays the cordon, because the windows and alerts were just checked
	if err := n.dispatcher.cordonPool(ctx, r); err != nil {
		return err
	}
	exists, err := execute(ctx, r, "cordon "+n.Task.Name, activities.Cordon, n.decision.Machine)
	if err == nil && !exists {
		return skipError(model.SkipNodeGone)
	}
	return err
}

func (n *nodeRun) decommission(ctx workflow.Context) error {
	for _, member := range n.decision.MovingBrokers() {
		n.moveBegun = true
		if err := startMove(ctx, n.withRehearsal(n.gatedRunner()), n.moveInput(member)); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) awaitMovement(ctx workflow.Context) error {
	for _, member := range n.notYetWiped(n.decision.MovingBrokers()) {
		if err := awaitMove(ctx, n.runner, n.moveInput(member)); err != nil {
			return err
		}
	}
	return nil
}

// drainBeforeWipe evicts the other workloads' pods before the node's members are stopped and lose their disks. A later
// drain could leave the evicted pods without a node, because the other members' nodes have separation taints by then.
func (n *nodeRun) drainBeforeWipe(ctx workflow.Context) error {
	otherPods := func() activities.DrainTarget {
		target := n.drainTarget()
		target.MembersKeepingDisks = n.decision.Members
		return target
	}
	if err := n.recordLosses(ctx, n.runner, otherPods()); err != nil {
		return err
	}
	_, err := execute(ctx, n.gatedRunner(), "drain "+n.Task.Name+", except for its brokers and voters", activities.Drain, otherPods())
	return err
}

// drain evicts every pod except the members that keep their disks. Those members stop after the drain, so that they are
// down for as short a time as possible.
//
// If the node has gone, drain skips it. The exception is a node whose members have already lost their disks and need
// the replacement machine. Its steps continue.
func (n *nodeRun) drain(ctx workflow.Context) error {
	if err := n.recordLosses(ctx, n.waitingOnlyUntilNodeBlocker(n.runner), n.drainTarget()); err != nil {
		return n.setAsideIfStoppedWaiting(err)
	}
	exists, err := execute(ctx, n.waitingOnlyUntilNodeBlocker(n.gatedRunner()), "drain "+n.Task.Name, activities.Drain, n.drainTarget())
	wipedMembersNeedMachine := len(n.wiped) > 0 && n.decision.GetsNewMachine
	switch {
	case err != nil:
		return n.setAsideIfStoppedWaiting(err)
	case !exists && !wipedMembersNeedMachine:
		return skipError(model.SkipNodeGone)
	}
	return nil
}

func (n *nodeRun) uncordon(ctx workflow.Context) error {
	return perform(ctx, n.runner, "uncordon "+n.Task.Name, activities.Uncordon, n.Task.Name)
}

// awaitHealth waits until every member is back and has caught up, and its cluster has stayed healthy for the settle time.
func (n *nodeRun) awaitHealth(ctx workflow.Context) error {
	if err := n.awaitMembers(ctx, n.decision.Members, false); err != nil {
		return err
	}
	check := activities.HealthCheck{Clusters: clustersOf(n.decision.Members), HealthyFor: *n.workflow.Request.Settle, Node: n.Task.Name}
	summary := fmt.Sprintf("wait until the cluster has been healthy for %s", check.HealthyFor)
	if err := perform(ctx, n.runner, summary, activities.AwaitHealthy, check); err != nil {
		return err
	}
	if n.verifiesAfterRejoin() && n.Task.Upgraded {
		return n.verifyNode(ctx)
	}
	return nil
}
