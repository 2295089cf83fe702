package workflows

import (
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// Node is the input of UpgradeNode: a node that its group has inspected, cordoned and made room for.
type Node struct {
	Assignment
	Entry    entry             `json:"entry"`
	Decision plan.NodeDecision `json:"decision"`
	Wave     WaveFacts         `json:"wave"`
	// Heeded counts the rebuilds of the node that the decision took into account.
	Heeded int `json:"heeded,omitempty"`
}

// WaveFacts are what a node must know of its wave. The maps are by a cluster's namespace/name.
type WaveFacts struct {
	Mates  []plan.Mate            `json:"mates,omitempty"`
	Peers  map[string][]plan.Peer `json:"peers,omitempty"`
	Routes map[string]plan.Route  `json:"routes,omitempty"`
}

// UpgradeNode takes one node through the rest of the runbook. If that is cut short, it leaves the
// node's members running: the old ones before the point of no return, new ones after it.
func UpgradeNode(ctx workflow.Context, node Node) (Result, error) {
	link := newUplink(ctx, node.Assignment)
	n := &nodeRun{task: link.adopt(ctx, node.Entry), decision: node.Decision, wave: node.Wave, heeded: node.Heeded}
	n.mates, n.tend = node.Wave.Mates, anchorsOf(node.Decision.Members)
	onSignal(ctx, signalTurn, ownSignal, func(any) { n.hasTurn = true })
	err := n.conclude(ctx, n.heeding(ctx, n.carryOut))
	n.end(ctx, err)
	n.result.NewMachine = n.Task.NewMachine
	return link.finish(ctx, n.result, err)
}

type nodeRun struct {
	*task
	// dispatcher is nil once the node has a workflow of its own.
	dispatcher *dispatcher
	decision   plan.NodeDecision
	wave       WaveFacts
	hasTurn    bool
	// heeded counts the rebuilds of the node that have been looked into, and turned is true once one has taken the place of its plan.
	heeded int
	turned bool
	// surgeMachines counts those that it orders for its wave.
	surgeMachines int

	// How far the run has come, for an abort to know. A step that has begun may have had its effect.
	moveBegun, wipeBegun, stopBegun, windingUp bool
	// wiped are the members whose disks are gone.
	wiped []plan.Member
	// seen names the members that have been seen back.
	seen []string
	// superseded names the rebuilt members whose old ids have been decommissioned, or are being.
	superseded []string
	// stepDownDoubted is waited out once the members are back, so that it does not keep them away.
	stepDownDoubted time.Time
	order           order
	// lostPVCs are the other workloads' PVCs that go with the machine.
	lostPVCs []plan.LostPVC
}

// line is one step of the runbook, and how it is done.
type line struct {
	step upgrade.Step
	do   func(workflow.Context) error
}

// runbook is every step after the inspection. A node's plan says which of them it takes.
func (n *nodeRun) runbook(ctx workflow.Context) []line {
	lines := []line{
		{upgrade.StepAddMachine, n.addMachines},
		{upgrade.StepCordon, n.cordon},
		// The group makes room here, for its whole wave.
		{upgrade.StepDecommission, n.decommission},
		{upgrade.StepMove, n.awaitMovement},
	}
	if n.decision.DrainsFirst && preparesPods(ctx) {
		lines = append(lines, line{upgrade.StepDrain, n.drainFirst})
	}
	return append(lines, []line{
		{upgrade.StepDeleteClaims, n.deleteDisks},
		{upgrade.StepDrain, n.drain},
		{upgrade.StepStop, n.stopKept},
		{upgrade.StepUpgradeMachine, n.upgradeMachine},
		{upgrade.StepUncordon, n.uncordon},
		{upgrade.StepWaitHealthy, n.awaitHealth},
	}...)
}

func (n *nodeRun) follow(ctx workflow.Context, runbook []line) error {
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
	if err == nil && n.decision.Lost {
		err = n.clearVanished(ctx)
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
	n.heeded = n.control.Rebuilds.Count(n.Task.Name)
	n.turned = n.turned && n.windingUp // an abort calls off a rebuild that was asked for before it
	if windUpErr := n.heeding(uninterruptible(ctx), n.windUp); windUpErr != nil {
		return abandon(n.owner.Upgrade, n.Task.Name, windUpErr)
	}
	return err
}

// gated is the runner for a disruptive step. Nothing holds a node back while a member that has data is away,
// and alerts do not once any member has been stopped, since they may be about just that.
func (n *nodeRun) gated() *runner {
	gate := n.uplink.gate()
	switch {
	case n.windingUp || n.stopBegun && !n.decision.Down || slices.ContainsFunc(n.wiped, plan.Member.Votes) || slices.ContainsFunc(n.wiped, plan.Member.Refills):
		return n.runner
	case n.decision.Down: // it is out of service already, and alerts will be firing
		gate = activities.Gate{}
	case len(n.wiped) > 0:
		gate.Alerts = nil
	}
	return n.behind(gate)
}

// rehearsing has a step repeat the rehearsal for the members that still have their disks. Nothing is rehearsed in a rollback.
func (n *nodeRun) rehearsing(r *runner) *runner {
	if n.windingUp {
		return r
	}
	node, rehearsing := n.decision, *r
	node.Members, node.Plan, node.Notes = n.standing(node.Members), upgrade.NodePlan{Name: node.Plan.Name}, nil
	rehearsing.rehearsal = &preflight.Work{Request: n.uplink.Request, Nodes: []plan.NodeDecision{node}, MachinesAdded: true}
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
	return ignoreStopped(act(ctx, n.unless(func(upgrade.Wait) bool { return n.hasTurn }), "wait for its turn", activities.Idle, "room in the budget, and an open gate"))
}

func (n *nodeRun) cordon(ctx workflow.Context) error {
	r := n.behind(activities.Gate{}) // the rest of the gate was open a moment ago
	if err := n.dispatcher.cordonPool(ctx, r); err != nil {
		return err
	}
	exists, err := do(ctx, r, "cordon "+n.Task.Name, activities.Cordon, n.decision.Machine)
	if err == nil && !exists {
		return skipped(plan.SkipVanished)
	}
	return err
}

func (n *nodeRun) evacuation(member plan.Member) activities.Evacuation {
	return activities.Evacuation{Member: member, Route: n.wave.Routes[member.Cluster.String()], Throttle: n.uplink.Request.Throttle}
}

func (n *nodeRun) decommission(ctx workflow.Context) error {
	for _, member := range n.decision.Moving() {
		n.moveBegun = true
		if err := startEvacuation(ctx, n.rehearsing(n.gated()), n.evacuation(member)); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) awaitMovement(ctx workflow.Context) error {
	for _, member := range n.standing(n.decision.Moving()) {
		if err := awaitEvacuation(ctx, n.runner, n.evacuation(member)); err != nil {
			return err
		}
	}
	return nil
}

func (n *nodeRun) departure() activities.Departure {
	allow := plan.AllowancesOf(n.uplink.Request, n.decision.Action)
	for _, pvc := range n.lostPVCs {
		allow.PVCs = append(allow.PVCs, pvc.UID)
	}
	return activities.Departure{Machine: n.decision.Machine, Allow: allow, Kept: n.kept(), Clusters: clustersOf(n.wiped)}
}

// drain comes before the stopping of members that keep their disks, so that they are away no longer than they must be.
func (n *nodeRun) drain(ctx workflow.Context) error {
	if err := n.pinLosses(ctx, n.impatient(n.runner), n.departure()); err != nil {
		return n.setAsideIfStopped(err)
	}
	exists, err := do(ctx, n.impatient(n.gated()), "drain "+n.Task.Name, activities.Drain, n.departure())
	switch {
	case err != nil:
		return n.setAsideIfStopped(err)
	case !exists && (len(n.wiped) == 0 || !n.decision.Replaced):
		return skipped(plan.SkipVanished)
	}
	return nil
}

func (n *nodeRun) uncordon(ctx workflow.Context) error {
	return act(ctx, n.runner, "uncordon "+n.Task.Name, activities.Finish, n.Task.Name)
}

// awaitHealth lets the next node go only once every member is back, has caught up, and has stayed so.
func (n *nodeRun) awaitHealth(ctx workflow.Context) error {
	if err := n.awaitMembers(ctx, n.decision.Members, false); err != nil {
		return err
	}
	settling := activities.Settling{Clusters: clustersOf(n.decision.Members), For: *n.uplink.Request.Settle, Node: n.Task.Name}
	if err := act(ctx, n.runner, fmt.Sprintf("wait until the cluster has been healthy for %s", settling.For), activities.AwaitHealthy, settling); err != nil {
		return err
	}
	if n.verifiesLast() && n.Task.Upgraded {
		return n.verify(ctx)
	}
	return nil
}
