package workflows

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// Node is the input of UpgradeNode: a node that its group has inspected, cordoned and made room for.
type Node struct {
	Assignment
	Entry    entry              `json:"entry"`
	Decision model.NodeDecision `json:"decision"`
	Wave     WaveFacts          `json:"wave"`
	// RebuildsSeen counts the rebuilds of the node that the decision took into account.
	RebuildsSeen int `json:"heeded,omitempty"`
}

// WaveFacts are what a node must know of its wave. The maps are by a cluster's namespace/name.
type WaveFacts struct {
	Members []model.WaveMember      `json:"mates,omitempty"`
	Peers   map[string][]model.Peer `json:"peers,omitempty"`
	Routes  map[string]model.Route  `json:"routes,omitempty"`
}

// UpgradeNode takes one node through the rest of the runbook. If that is cut short, it leaves the
// node's members running: the old ones before the point of no return, new ones after it.
func UpgradeNode(ctx workflow.Context, node Node) (Result, error) {
	link := newParentLink(ctx, node.Assignment)
	n := &nodeRun{task: link.newTask(ctx, node.Entry), decision: node.Decision, wave: node.Wave, rebuildsSeen: node.RebuildsSeen}
	n.waveMembers, n.keepScheduled = node.Wave.Members, nodeLocalPodsOf(node.Decision.Members)
	onSignal(ctx, signalTurn, ownSignal, func(any) { n.hasTurn = true })
	err := n.conclude(ctx, n.withRebuildInterrupt(ctx, n.carryOut))
	n.end(ctx, err)
	n.result.NewMachine = n.Task.NewMachine
	return link.finish(ctx, n.result, err)
}

type nodeRun struct {
	*task
	// dispatcher is nil once the node has a workflow of its own.
	dispatcher *dispatcher
	decision   model.NodeDecision
	wave       WaveFacts
	hasTurn    bool
	// rebuildsSeen counts the rebuilds of the node that have been looked into, and turned is true once one has taken the place of its plan.
	rebuildsSeen int
	rebuilding   bool
	// surgeMachines counts those that it orders for its wave.
	surgeMachines int

	// How far the run has come, for an abort to know. A step that has begun may have had its effect.
	moveBegun, wipeBegun, stopBegun, rollingBack bool
	// wiped are the members whose disks are gone.
	wiped []model.Member
	// rejoined names the members that have been seen back.
	rejoined []string
	// oldIDDecommissioned names the rebuilt members whose old ids have been decommissioned, or are being.
	oldIDDecommissioned []string
	operation           machineOperation
	// lostPVCs are the other workloads' PVCs that go with the machine.
	lostPVCs []model.LostPVC
}

// runbookStep is one step of the runbook, and how it is done.
type runbookStep struct {
	step upgrade.Step
	do   func(workflow.Context) error
}

// runbook is every step after the inspection. A node's plan says which of them it takes.
func (n *nodeRun) runbook(ctx workflow.Context) []runbookStep {
	lines := []runbookStep{
		{upgrade.StepAddMachine, n.addMachines},
		{upgrade.StepCordon, n.cordon},
		// The group makes room here, for its whole wave.
		{upgrade.StepDecommission, n.decommission},
		{upgrade.StepMove, n.awaitMovement},
	}
	if n.decision.DrainsFirst && preparesPods(ctx) {
		lines = append(lines, runbookStep{upgrade.StepDrain, n.drainFirst})
	}
	return append(lines, []runbookStep{
		{upgrade.StepDeleteClaims, n.deleteDisks},
		{upgrade.StepDrain, n.drain},
		{upgrade.StepStop, n.stopKept},
		{upgrade.StepUpgradeMachine, n.upgradeMachine},
		{upgrade.StepUncordon, n.uncordon},
		{upgrade.StepWaitHealthy, n.awaitHealth},
	}...)
}

func (n *nodeRun) follow(ctx workflow.Context, runbook []runbookStep) error {
	for _, line := range runbook {
		if !slices.Contains(n.Task.Ahead, line.step) {
			continue
		}
		if line.step == upgrade.StepDeleteClaims || line.step == upgrade.StepDrain {
			if err := n.takeTurn(ctx); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		n.begin(ctx, line.step)
		if err := line.do(ctx); err != nil {
			return err
		}
	}
	return nil
}

// carryOut follows the runbook, or leaves it early where that is no failure.
func (n *nodeRun) carryOut(ctx workflow.Context) error {
	err := n.follow(ctx, n.runbook(ctx))
	if err == nil && n.decision.NodeDeleted {
		err = n.deletePVCsOfGoneNode(ctx)
	}
	return n.leaveEarly(ctx, err)
}

// conclude winds up after a failure or an abort.
func (n *nodeRun) conclude(ctx workflow.Context, err error) error {
	if err != nil {
		err = n.rollBack(ctx, err)
	}
	n.endSeparations(ctx)
	return err
}

func (n *nodeRun) rollBack(ctx workflow.Context, err error) error {
	n.rebuildsSeen = n.control.Rebuilds.Count(n.Task.Name)
	n.rebuilding = n.rebuilding && n.rollingBack // an abort calls off a rebuild that was asked for before it
	if undoErr := n.withRebuildInterrupt(uninterruptible(ctx), n.undo); undoErr != nil {
		return abandon(n.owner.Upgrade, n.Task.Name, undoErr)
	}
	return err
}

// gated is the runner for a disruptive step. Nothing holds a node back while a member that has data is away,
// and alerts do not once any member has been stopped, since they may be about just that.
func (n *nodeRun) gated() *runner {
	gate := n.parent.gate()
	switch {
	case n.rollingBack || n.stopBegun && !n.decision.Down || slices.ContainsFunc(n.wiped, model.Member.IsVoter) || slices.ContainsFunc(n.wiped, model.Member.RebuildsBroker):
		return n.runner
	case n.decision.Down: // it is out of service already, and alerts will be firing
		gate = activities.Gate{}
	case len(n.wiped) > 0:
		gate.Alerts = nil
	}
	return n.withGate(gate)
}

// rehearsing has a step repeat the rehearsal for the members that still have their disks. Nothing is rehearsed in a rollback.
func (n *nodeRun) rehearsing(r *runner) *runner {
	if n.rollingBack {
		return r
	}
	node, rehearsing := n.decision, *r
	node.Members, node.Plan, node.Notes = n.notYetWiped(node.Members), upgrade.NodePlan{Name: node.Plan.Name}, nil
	rehearsing.rehearsal = &preflight.Work{Request: n.parent.Request, Nodes: []model.NodeDecision{node}, MachinesAdded: true}
	return &rehearsing
}

// takeTurn waits for room in the budget. Until here the node has been in service, even if cordoned.
func (n *nodeRun) takeTurn(ctx workflow.Context) error {
	const usualWait = 3 * time.Second
	if n.hasTurn {
		return nil
	}
	workflow.SignalExternalWorkflow(ctx, workflow.GetInfo(ctx).ParentWorkflowExecution.ID, "", signalReady, n.Task.Name)
	if granted, err := workflow.AwaitWithTimeout(ctx, usualWait, func() bool { return n.hasTurn }); err != nil || granted {
		return err
	}
	n.begin(ctx, upgrade.StepTurn)
	return ignoreStopped(perform(ctx, n.stoppingWhen(func(upgrade.Wait) bool { return n.hasTurn }), "wait for its turn", activities.Idle, "room in the budget, and an open gate"))
}

func (n *nodeRun) cordon(ctx workflow.Context) error {
	r := n.withGate(activities.Gate{}) // the rest of the gate was open a moment ago
	if err := n.dispatcher.cordonPool(ctx, r); err != nil {
		return err
	}
	exists, err := execute(ctx, r, "cordon "+n.Task.Name, activities.Cordon, n.decision.Machine)
	if err == nil && !exists {
		return skipped(model.SkipNodeGone)
	}
	return err
}

func (n *nodeRun) moveOf(member model.Member) activities.BrokerMove {
	return activities.BrokerMove{Member: member, Route: n.wave.Routes[member.Cluster.String()], Throttle: n.parent.Request.Throttle}
}

func (n *nodeRun) decommission(ctx workflow.Context) error {
	for _, member := range n.decision.MovingBrokers() {
		n.moveBegun = true
		if err := startMove(ctx, n.rehearsing(n.gated()), n.moveOf(member)); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) awaitMovement(ctx workflow.Context) error {
	for _, member := range n.notYetWiped(n.decision.MovingBrokers()) {
		if err := awaitMove(ctx, n.runner, n.moveOf(member)); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) drainTarget() activities.DrainTarget {
	allow := model.AllowancesOf(n.parent.Request, n.decision.Action)
	for _, pvc := range n.lostPVCs {
		allow.PVCs = append(allow.PVCs, pvc.UID)
	}
	return activities.DrainTarget{Machine: n.decision.Machine, Allow: allow, Kept: n.kept(), Clusters: clustersOf(n.wiped)}
}

// drain comes before the stopping of members that keep their disks, so that they are away no longer than they must be.
func (n *nodeRun) drain(ctx workflow.Context) error {
	if err := n.recordLosses(ctx, n.settingAsideIfBlocked(n.runner), n.drainTarget()); err != nil {
		return n.setAsideIfStopped(err)
	}
	exists, err := execute(ctx, n.settingAsideIfBlocked(n.gated()), "drain "+n.Task.Name, activities.Drain, n.drainTarget())
	switch {
	case err != nil:
		return n.setAsideIfStopped(err)
	case !exists && (len(n.wiped) == 0 || !n.decision.Replaced):
		return skipped(model.SkipNodeGone)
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
	settling := activities.HealthCheck{Clusters: clustersOf(n.decision.Members), For: *n.parent.Request.Settle, Node: n.Task.Name}
	if err := perform(ctx, n.runner, fmt.Sprintf("wait until the cluster has been healthy for %s", settling.For), activities.AwaitHealthy, settling); err != nil {
		return err
	}
	if n.verifiesLast() && n.Task.Upgraded {
		return n.verify(ctx)
	}
	return nil
}
