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

// This file is a node's whole procedure, from the inspection until its cluster is healthy again. rollback.go is what
// happens when the procedure is cut short.
//
// Nodes with brokers or voters go in waves. UpgradeCluster runs the first steps for a whole wave, because the nodes
// share the surge brokers. Each node then gets an UpgradeNode workflow for the rest. A node without brokers takes the
// same steps, all within the workflow of its batch, and its plan leaves out those that concern brokers.

// step is one step of the procedure: its name in the status, and the function that carries it out.
type step struct {
	name upgrade.Step
	run  func(workflow.Context) error
}

// upgradeRack runs in UpgradeCluster. It takes the nodes of one rack through the procedure, wave by wave. Its caller
// then restores the replicas' placement and removes the surge brokers, in restore.go.
func (g *groupRun) upgradeRack(ctx workflow.Context) error {
	var rack *string
	for {
		mayGoOn := func() bool { return g.repairsRequested == 0 && (g.dispatcher.canaryLeft() != 0 || g.nodesLeft() == 0) }
		if err := workflow.Await(ctx, mayGoOn); err != nil || g.repairFailure != nil || g.nodesLeft() == 0 {
			return mostSevere(err, g.repairFailure)
		}
		// Inspect: decide the next wave from the live state, and record who its members are.
		wave, nodes, err := g.inspect(ctx, rack)
		if errors.Is(err, errGaveUp) {
			continue
		}
		if err == nil && len(nodes) > 0 {
			// This runs prepareWave, and then runRemainingSteps for each node.
			err = g.upgradeWave(ctx, wave, nodes)
		}
		if _, nodeIsGone := errors.AsType[skipError](err); !nodeIsGone && (err != nil || wave.EndsRack) {
			return err
		}
		rack = &wave.Rack
	}
}

// prepareWave runs in UpgradeCluster. Every node of the wave finishes one step before any starts the next: the new
// machines must be usable before an old one is touched, and the old ones cordoned before a surge broker could land there.
func (g *groupRun) prepareWave(ctx workflow.Context, wave model.Wave, nodes []*nodeRun) (WaveInfo, error) {
	facts := WaveInfo{Members: wave.Members(), Peers: wave.Peers}
	assignSurgeMachines(wave, nodes)
	for i := range nodes[0].firstSteps() {
		err := inParallel(ctx, nodes, func(ctx workflow.Context, n *nodeRun) error { return n.runSteps(ctx, n.firstSteps()[i]) })
		if err != nil {
			return facts, err
		}
	}
	var err error
	if len(nodes[0].decision.MovingBrokers()) > 0 {
		// Make room: add the surge brokers, and choose a target broker for each broker that leaves.
		facts.Routes, err = g.makeRoom(ctx, wave, nodes)
	}
	return facts, err
}

// firstSteps come between the inspection and the making of room.
func (n *nodeRun) firstSteps() []step {
	return []step{
		{upgrade.StepAddMachine, n.addMachines},
		{upgrade.StepCordon, n.cordon},
	}
}

// remainingSteps run in UpgradeNode.
func (n *nodeRun) remainingSteps(ctx workflow.Context) []step {
	steps := []step{
		{upgrade.StepDecommission, n.decommission},
		{upgrade.StepMove, n.awaitMovement},
	}
	// From here on the node is out of service, so the next step first waits until maxUnavailable allows that.
	if n.decision.DrainsFirst && preparesPods(ctx) {
		steps = append(steps, step{upgrade.StepDrain, n.drainBeforeWipe})
	}
	return append(steps, []step{
		{upgrade.StepDeleteClaims, n.deleteDisks}, // the point of no return
		{upgrade.StepDrain, n.drain},
		{upgrade.StepStop, n.stopKeepingDisks}, // the members that keep their disks
		{upgrade.StepUpgradeMachine, n.upgradeMachine},
		{upgrade.StepUncordon, n.uncordon},
		{upgrade.StepWaitHealthy, n.awaitHealth},
	}...)
}

// runRemainingSteps takes the steps that the node still has ahead. A node that is skipped or set aside leaves them early.
func (n *nodeRun) runRemainingSteps(ctx workflow.Context) error {
	err := n.runSteps(ctx, append(n.firstSteps(), n.remainingSteps(ctx)...)...)
	if err == nil && n.decision.NodeDeleted {
		err = n.deletePVCsOfGoneNode(ctx)
	}
	return n.handleSkipOrSetAside(ctx, err)
}

// runSteps runs, in order, those of the given steps that the node's plan still has ahead.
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

// awaitTurn waits for room in the budget. Until here the node has been in service, even if cordoned.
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
	return ignoreGaveUp(perform(ctx, n.givingUpWhen(func(upgrade.Wait) bool { return n.hasTurn }), "wait for its turn", activities.Idle, "room in the budget, and an open gate"))
}

func (n *nodeRun) cordon(ctx workflow.Context) error {
	r := n.withGate(activities.Gate{}) // the rest of the gate was open a moment ago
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
		if err := startMove(ctx, n.withRehearsal(n.gated()), n.moveInput(member)); err != nil {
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

// drainBeforeWipe evicts the other pods while the members still run. Afterwards the other members' nodes are tainted, and could not take those pods.
func (n *nodeRun) drainBeforeWipe(ctx workflow.Context) error {
	ofOthers := func() activities.DrainTarget {
		target := n.drainTarget()
		target.Kept = n.decision.Members
		return target
	}
	if err := n.recordLosses(ctx, n.runner, ofOthers()); err != nil {
		return err
	}
	_, err := execute(ctx, n.gated(), "drain "+n.Task.Name+" of all but its members", activities.Drain, ofOthers())
	return err
}

// drain comes before the stopping of members that keep their disks, so that they are away no longer than they must be.
func (n *nodeRun) drain(ctx workflow.Context) error {
	if err := n.recordLosses(ctx, n.givingUpIfNodeBlocks(n.runner), n.drainTarget()); err != nil {
		return n.setAsideIfGaveUp(err)
	}
	exists, err := execute(ctx, n.givingUpIfNodeBlocks(n.gated()), "drain "+n.Task.Name, activities.Drain, n.drainTarget())
	switch {
	case err != nil:
		return n.setAsideIfGaveUp(err)
	case !exists && (len(n.wiped) == 0 || !n.decision.GetsNewMachine):
		return skipError(model.SkipNodeGone)
	}
	return nil
}

func (n *nodeRun) uncordon(ctx workflow.Context) error {
	return perform(ctx, n.runner, "uncordon "+n.Task.Name, activities.Uncordon, n.Task.Name)
}

// awaitHealth lets the next node go only once every member is back, has caught up, and has stayed so.
func (n *nodeRun) awaitHealth(ctx workflow.Context) error {
	if err := n.awaitMembers(ctx, n.decision.Members, false); err != nil {
		return err
	}
	check := activities.HealthCheck{Clusters: clustersOf(n.decision.Members), For: *n.parent.Request.Settle, Node: n.Task.Name}
	if err := perform(ctx, n.runner, fmt.Sprintf("wait until the cluster has been healthy for %s", check.For), activities.AwaitHealthy, check); err != nil {
		return err
	}
	if n.verifiesAfterRejoin() && n.Task.Upgraded {
		return n.verifyNode(ctx)
	}
	return nil
}
