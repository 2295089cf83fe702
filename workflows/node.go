package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/upgrade"
)

// NodeInput is the input of UpgradeNode: a node that its group has inspected, cordoned and made room for.
type NodeInput struct {
	ChildInput
	Entry    taskEntry          `json:"entry"`
	Decision model.NodeDecision `json:"decision"`
	Wave     WaveInfo           `json:"wave"`
	// RebuildsSeen counts the rebuilds of the node that the decision took into account.
	RebuildsSeen int `json:"heeded,omitempty"`
}

// WaveInfo are what a node must know of its wave. The maps are by a cluster's namespace/name.
type WaveInfo struct {
	Members []model.WaveMember      `json:"mates,omitempty"`
	Peers   map[string][]model.Peer `json:"peers,omitempty"`
	Routes  map[string]model.Route  `json:"routes,omitempty"`
}

// UpgradeNode takes one node through the rest of the runbook. If that is cut short, it leaves the
// node's members running: the old ones before the point of no return, new ones after it.
func UpgradeNode(ctx workflow.Context, node NodeInput) (ChildResult, error) {
	link := newParentLink(ctx, node.ChildInput)
	n := &nodeRun{task: link.newTask(ctx, node.Entry), decision: node.Decision, wave: node.Wave, rebuildsSeen: node.RebuildsSeen}
	n.waveMembers, n.keepScheduled = node.Wave.Members, nodeLocalPodsOf(node.Decision.Members)
	onSignal(ctx, signalTurn, internalSignal, func(any) { n.hasTurn = true })
	err := n.finishOrRollBack(ctx, n.withRebuildInterrupt(ctx, n.runRemainingSteps))
	n.end(ctx, err)
	n.result.NewMachine = n.Task.NewMachine
	return link.finish(ctx, n.result, err)
}

type nodeRun struct {
	*task
	// dispatcher is nil once the node has a workflow of its own.
	dispatcher *dispatcher
	decision   model.NodeDecision
	wave       WaveInfo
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

// withRehearsal has a step repeat the rehearsal for the members that still have their disks. Nothing is rehearsed in a rollback.
func (n *nodeRun) withRehearsal(r *runner) *runner {
	if n.rollingBack {
		return r
	}
	node, rehearsing := n.decision, *r
	node.Members, node.Plan, node.Notes = n.notYetWiped(node.Members), upgrade.NodePlan{Name: node.Plan.Name}, nil
	rehearsing.rehearsal = &preflight.Work{Request: n.parent.Request, Nodes: []model.NodeDecision{node}, MachinesAdded: true}
	return &rehearsing
}

func (n *nodeRun) moveInput(member model.Member) activities.BrokerMove {
	return activities.BrokerMove{Member: member, Route: n.wave.Routes[member.Cluster.String()], Throttle: n.parent.Request.Throttle}
}

func (n *nodeRun) drainTarget() activities.DrainTarget {
	allow := model.AllowancesOf(n.parent.Request, n.decision.Action)
	for _, pvc := range n.lostPVCs {
		allow.PVCs = append(allow.PVCs, pvc.UID)
	}
	return activities.DrainTarget{Machine: n.decision.Machine, Allow: allow, Kept: n.keepingDisks(), Clusters: clustersOf(n.wiped)}
}
