package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// NodeInput is the input of UpgradeNode. The node's group has already inspected and cordoned the node, and has added
// any surge brokers. Some JSON names here and in WaveInfo differ from their fields, because stored histories use those
// names.
type NodeInput struct {
	ChildInput
	Entry    taskEntry          `json:"entry"`
	Decision model.NodeDecision `json:"decision"`
	Wave     WaveInfo           `json:"wave"`
	// RebuildsSeen counts the rebuild requests for the node that Decision already takes into account.
	RebuildsSeen int `json:"heeded,omitempty"`
}

// WaveInfo is what a node must know about its wave. The keys of the maps are the clusters' namespace/name.
type WaveInfo struct {
	Members     []model.WaveMember          `json:"mates,omitempty"`
	Peers       map[string][]model.Peer     `json:"peers,omitempty"`
	Evacuations map[string]model.Evacuation `json:"routes,omitempty"` // stored histories use this JSON name
}

// UpgradeNode takes one node through the remaining steps in procedure.go. If it is aborted or fails, it still leaves
// the node's members running: on their old disks before the point of no return, and on new disks after it.
func UpgradeNode(ctx workflow.Context, node NodeInput) (ChildResult, error) {
	child := newChildWorkflow(ctx, node.ChildInput)
	n := &nodeRun{task: child.newTask(ctx, node.Entry), decision: node.Decision, wave: node.Wave, rebuildRequestsSeen: node.RebuildsSeen}
	n.waveMembers, n.podsToKeepScheduled = node.Wave.Members, nodeLocalPodsOf(node.Decision.Members)
	onSignal(ctx, signalTurn, internalSignal, func(any) { n.hasTurn = true })
	err := n.finishOrRollBack(ctx, n.withRebuildInterrupt(ctx, n.runRemainingSteps))
	n.end(ctx, err)
	n.result.NewMachine = n.Task.NewMachine
	return child.finish(ctx, n.result, err)
}

// nodeRun is the state of one node as it goes through the steps in procedure.go.
type nodeRun struct {
	*task
	// dispatcher is nil once the node has a workflow of its own.
	dispatcher *dispatcher
	decision   model.NodeDecision
	wave       WaveInfo
	// hasTurn is true once the node may go out of service. A node of a wave must wait for its group's turn signal.
	hasTurn bool
	// rebuildRequestsSeen counts the rebuild requests for the node that have been inspected.
	rebuildRequestsSeen int
	// rebuilding is true once the node has switched from its planned steps to a rebuild.
	rebuilding bool
	// surgeMachineCount is how many machines this node adds for the surge brokers of its wave.
	surgeMachineCount int

	// These tell a rollback which steps have begun, and so may have taken effect. moveBegun is for emptying the
	// brokers. wipeBegun is for wiping members, which means stopping them and deleting their disks. stopBegun is for
	// stopping the members that keep their disks.
	moveBegun, wipeBegun, stopBegun bool
	rollingBack                     bool
	// wiped are the members whose disks have been deleted.
	wiped []model.Member
	// rejoinedMembers names the members that are back in their clusters.
	rejoinedMembers []string
	// membersWithOldIDLeaving names the rebuilt members that came back under a new broker id, and whose old id Decant has
	// begun to decommission.
	membersWithOldIDLeaving []string
	removalOrReboot         machineOperation
	// otherWorkloadsPVCs are the other workloads' PVCs that are lost with the machine.
	otherWorkloadsPVCs []model.LostPVC
}

// gatedRunner returns the runner for a disruptive step, which waits during a pause and while the gate is closed. There
// are three exceptions. In a rollback, in a broker's return after a chain, or once a member has been stopped with its
// data, the runner does not wait at all. For a node that is down, it waits only during a pause. Once an emptied broker
// has been wiped, it ignores alerts, because that broker's absence may be what makes them fire.
func (n *nodeRun) gatedRunner() *runner {
	gate := n.workflow.gate()
	dataIsOffline := n.stopBegun && !n.decision.RebuiltWhileDown || slices.ContainsFunc(n.wiped, stopsWithData)
	switch {
	case n.rollingBack || dataIsOffline || n.decision.RackChange != nil && n.decision.RackChange.KeepsNode:
		return n.runner
	case n.decision.RebuiltWhileDown: // the node is out of service already, and alerts will be firing
		gate = activities.Gate{}
	case len(n.wiped) > 0:
		gate.Alerts = nil
	}
	return n.withGate(gate)
}

// withRehearsal returns a runner whose activities repeat the rehearsal for the members that still have their disks. In
// a rollback, it returns r unchanged.
func (n *nodeRun) withRehearsal(r *runner) *runner {
	if n.rollingBack {
		return r
	}
	node, rehearsing := n.decision, *r
	node.Members, node.Plan, node.Notes = n.notYetWiped(node.Members), upgrade.NodePlan{Name: node.Plan.Name}, nil
	rehearsing.rehearsal = &preflight.Work{Request: n.workflow.Request, Nodes: []model.NodeDecision{node}, MachinesAdded: true}
	return &rehearsing
}

func (n *nodeRun) moveInput(member model.Member) activities.BrokerMove {
	return activities.BrokerMove{
		Member: member, Evacuation: n.wave.Evacuations[member.Cluster.String()], Throttle: n.workflow.Request.Throttle, Auto: n.workflow.autoThrottle(),
	}
}

func (n *nodeRun) drainTarget() activities.DrainTarget {
	allow := model.AllowancesOf(n.workflow.Request, n.decision.Action)
	for _, pvc := range n.otherWorkloadsPVCs {
		allow.PVCs = append(allow.PVCs, pvc.UID)
	}
	return activities.DrainTarget{Machine: n.decision.Machine, Allow: allow, MembersKeepingDisks: n.membersKeepingDisks(), Clusters: clustersOf(n.wiped)}
}

func (n *nodeRun) membersKeepingDisks() []model.Member {
	return n.decision.MembersWith(upgrade.FateKeep)
}

// membersToWipe returns the members whose disks are to be deleted.
func (n *nodeRun) membersToWipe() []model.Member {
	return n.decision.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace, upgrade.FateRebuild)
}

func (n *nodeRun) isWiped(member model.Member) bool {
	return slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.String() == member.String() })
}

// notYetWiped filters the given members down to the members whose disks have not been deleted.
func (n *nodeRun) notYetWiped(members []model.Member) []model.Member {
	return slices.DeleteFunc(slices.Clone(members), n.isWiped)
}

// stopsWithData reports whether a member that is to be wiped still has data when it stops. Its cluster then lacks a
// voter, or a copy of some partitions, until the member is back.
func stopsWithData(member model.Member) bool { return member.IsVoter() || member.RebuildsBroker() }

// showMembers lists the node's members in its task, for the status.
func (n *nodeRun) showMembers() {
	members := n.decision.Members
	n.Task.Members = lists.Map(members, model.Member.String)
	if len(members) > 0 {
		n.Task.Broker = members[0].Cluster.Namespace + "/" + podsOf(members)
	}
}

func podsOf(members []model.Member) string {
	return wording.Enumerate(lists.Map(members, func(m model.Member) string { return m.Pod }))
}

func clustersOf(members []model.Member) []model.ClusterRef {
	return lists.AppendNew(nil, lists.Map(members, func(m model.Member) model.ClusterRef { return m.Cluster })...)
}

func nodeLocalPodsOf(members []model.Member) []model.NodeLocalPod {
	local := lists.Filter(members, func(m model.Member) bool { return m.Storage == model.StorageLocalPVC })
	return lists.Map(local, model.Member.AsNodeLocalPod)
}
