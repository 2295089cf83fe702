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

// NodeInput is the input of UpgradeNode: a node that its group has inspected, cordoned and made room for.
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
	Members []model.WaveMember      `json:"mates,omitempty"`
	Peers   map[string][]model.Peer `json:"peers,omitempty"`
	Routes  map[string]model.Route  `json:"routes,omitempty"`
}

// UpgradeNode takes one node through the remaining steps in procedure.go. If it is aborted or fails, it still leaves
// the node's members running: on their old disks before the point of no return, and on new disks after it.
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

// nodeRun is the state of one node's way through the procedure.
type nodeRun struct {
	*task
	// dispatcher is nil once the node has a workflow of its own.
	dispatcher *dispatcher
	decision   model.NodeDecision
	wave       WaveInfo
	// hasTurn is true once the node may go out of service.
	hasTurn bool
	// rebuildsSeen counts the rebuild requests for the node that have been inspected.
	rebuildsSeen int
	// rebuilding is true once a rebuild request has replaced this node's plan.
	rebuilding bool
	// surgeMachines is how many machines this node adds for the surge brokers of its wave.
	surgeMachines int

	// These tell a rollback which steps have begun. A step that has begun may have had its effect.
	moveBegun, wipeBegun, stopBegun bool
	rollingBack                     bool
	// wiped are the members whose disks have been deleted.
	wiped []model.Member
	// rejoined names the members that are back in their clusters.
	rejoined []string
	// oldIDDecommissioned names the rebuilt members whose old ids have been decommissioned, or are being.
	oldIDDecommissioned []string
	operation           machineOperation
	// lostPVCs are the other workloads' PVCs that are lost with the machine.
	lostPVCs []model.LostPVC
}

// gated returns the runner for a disruptive step, which waits during a pause and while the gate is closed. Nothing may
// delay a rollback, or a node that has taken a member's data offline. Alerts stop counting once an empty broker has
// been wiped, because that broker may be what they are about.
func (n *nodeRun) gated() *runner {
	gate := n.parent.gate()
	dataIsOffline := n.stopBegun && !n.decision.Down || slices.ContainsFunc(n.wiped, stopsWithData)
	switch {
	case n.rollingBack || dataIsOffline:
		return n.runner
	case n.decision.Down: // the node is out of service already, and alerts will be firing
		gate = activities.Gate{}
	case len(n.wiped) > 0:
		gate.Alerts = nil
	}
	return n.withGate(gate)
}

// withRehearsal returns a runner whose activities repeat the rehearsal for the members that still have their disks. A
// rollback is not rehearsed.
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

func (n *nodeRun) keepingDisks() []model.Member { return n.decision.MembersWith(upgrade.FateKeep) }

// toWipe returns the members whose disks are to be deleted.
func (n *nodeRun) toWipe() []model.Member {
	return n.decision.MembersWith(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace, upgrade.FateRebuild)
}

func (n *nodeRun) isWiped(member model.Member) bool {
	return slices.ContainsFunc(n.wiped, func(m model.Member) bool { return m.String() == member.String() })
}

// notYetWiped returns those of the given members whose disks have not been deleted.
func (n *nodeRun) notYetWiped(members []model.Member) []model.Member {
	return slices.DeleteFunc(slices.Clone(members), n.isWiped)
}

// stopsWithData reports whether a member that loses its disk is not emptied first. Its cluster lacks a voter, or a
// copy of some partitions, until the member is back.
func stopsWithData(member model.Member) bool { return member.IsVoter() || member.RebuildsBroker() }

// showMembers lists the node's members in its task, for the status.
func (n *nodeRun) showMembers() {
	members := n.decision.Members
	n.Task.Members = nil
	if len(members) > 0 {
		n.Task.Broker = members[0].Cluster.Namespace + "/" + podsOf(members)
	}
	for _, member := range members {
		n.Task.Members = append(n.Task.Members, member.String())
	}
}

func podsOf(members []model.Member) string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Pod
	}
	return wording.Enumerate(names)
}

func clustersOf(members []model.Member) []model.ClusterRef {
	var clusters []model.ClusterRef
	for _, member := range members {
		clusters = lists.AppendNew(clusters, member.Cluster)
	}
	return clusters
}

func nodeLocalPodsOf(members []model.Member) []model.NodeLocalPod {
	var pods []model.NodeLocalPod
	for _, member := range members {
		if member.Storage == model.StorageLocalPVC {
			pods = append(pods, member.AsNodeLocalPod())
		}
	}
	return pods
}
