package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/placement"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// The reasons for which a requested rebuild is skipped. The status shows them.
const (
	skipReturned  = "the node has come back since the rebuild was requested"
	skipNoMembers = "no broker or voter of this upgrade's clusters has a disk or a pod on the node"
	skipNotDown   = "the node is Ready and not in progress; if the upgrade has yet to reach it, it is rebuilt then, unless the rebuild is blocked"
)

// DecideRebuild decides on a person's request to rebuild a node, and returns a wave of that one node. If there is
// nothing to rebuild, the node is in the wave's Skipped.
func DecideRebuild(request upgrade.Request, target model.RebuildTarget, waveMembers []model.WaveMember, snapshot observed.Snapshot) model.Wave {
	name := target.Machine.Node
	skip := func(why string) model.Wave {
		return model.Wave{Skipped: []model.NodeDecision{{Plan: upgrade.NodePlan{Name: name}, Skip: why}}}
	}
	node := snapshot.Node(name)
	switch {
	case node == nil:
		return skip(skipNoMembers)
	case !health.RebuildApplies(model.Rebuilds{Requests: snapshot.Rebuilds.Requests}, node):
		return skip(skipReturned)
	case inventory.NodeReady(node) && !target.InProgress:
		return skip(skipNotDown)
	}
	localMembers := snapshot.LocalMembersOn(node)
	// Skip the rebuild if the node has no member of the upgrade's clusters. A member that has been scaled down does not
	// count, because it is empty and must not come back.
	if !slices.ContainsFunc(localMembers, func(local observed.LocalMember) bool {
		return slices.Contains(target.Clusters, local.Cluster.Ref) && snapshot.IsWithinReplicaCount(local.Pod)
	}) {
		blockers := append(membership.PVCAwaitingPodBlockers(snapshot, node), membership.UnknownMemberBlockers(snapshot, name)...)
		if len(blockers) > 0 {
			return model.Wave{Blockers: blockers}
		}
		return skip(skipNoMembers)
	}
	for _, cluster := range snapshot.Clusters {
		cluster.ExpectDown(lists.Filter(waveMembers, func(other model.WaveMember) bool { return other.Node != name }))
	}
	request.Expect, snapshot.Unfinished, snapshot.RequestedRebuild = nil, sets.New(name), &target
	decision := DecideNode(request, name, snapshot)
	wave := model.Wave{Nodes: []model.NodeDecision{decision}, Blockers: decision.Blockers, Peers: map[string][]model.Peer{}}
	for _, local := range localMembers {
		wave.Peers[local.Cluster.Ref.String()] = membership.PeersOf(snapshot, local.Cluster)
		if !slices.Contains(target.Clusters, local.Cluster.Ref) {
			wave.Blockers = append(wave.Blockers, membership.UnexpectedMemberBlocker(local.Pod, name))
		}
	}
	return wave
}

// decideDownNode does nothing for a Ready node. For any other node it sets RebuiltWhileDown and NodeDeleted in the
// decision, and adds a blocker. It adds a note instead of the blocker if the Node has been deleted, or if the node is
// to be rebuilt and its machine is proven dead.
func decideDownNode(decision *model.NodeDecision, node *corev1.Node, hostsMembers bool, snapshot observed.Snapshot) {
	if inventory.NodeReady(node) {
		return
	}
	evidence, proven := health.ProvenDead(node, snapshot.MachineStates[node.Name])
	decision.RebuiltWhileDown, decision.NodeDeleted = health.RebuildApplies(snapshot.Rebuilds, node), slices.Contains(snapshot.DeletedNodes, node.Name)
	switch {
	case decision.NodeDeleted:
		decision.Notes = append(decision.Notes, fmt.Sprintf("Node %s is gone from Kubernetes. Decant only cleans up after its disks, "+
			"and does not remove or add a machine for it.", node.Name))
	case decision.RebuiltWhileDown && proven:
		decision.Notes = append(decision.Notes, fmt.Sprintf("Node %s counts as dead, because %s. Its pods are force-deleted.", node.Name, evidence))
	case decision.RebuiltWhileDown:
		decision.Blockers = append(decision.Blockers, health.NotProvenDeadBlocker(node.Name, snapshot.MachineStates[node.Name]))
	case hostsMembers:
		decision.Blockers = append(decision.Blockers, health.NodeDownBlocker(node.Name))
	default:
		decision.Blockers = append(decision.Blockers, health.NotReadyBlocker(node.Name))
	}
}

// addRebuildFindings adds blockers to the node's decision if the cluster cannot do without the members that are to be
// rebuilt. It also adds a note for each broker that is to be rebuilt.
func addRebuildFindings(decision *model.NodeDecision, cluster *observed.DiscoveredCluster, snapshot observed.Snapshot) {
	members := membersOf(cluster, decision.Members)
	brokers := lists.Filter(members, model.Member.RebuildsBroker)
	if len(brokers) > 1 {
		addBlocker(decision, upgrade.ReasonBrokersDown, decision.Plan.Name,
			"the node has several brokers of "+cluster.Ref.String()+", and a rebuild would stop them all at once",
			"Bring the node back if it is down, and use disk: move.")
		return
	}
	if decision.RebuiltWhileDown || snapshot.RequestedRebuild != nil {
		withNodeDown := *cluster
		withNodeDown.ExpectDown(slices.Concat(cluster.ExpectedDown, decision.WaveMembers()))
		decision.Blockers = lists.AppendNew(decision.Blockers, health.OtherBrokerDownBlockers(snapshot, &withNodeDown, decision.Plan.Name)...)
	}
	for _, member := range members {
		if evidence, proven := safety.CanLoseVoter(cluster.State, member.Pod); decision.RebuiltWhileDown && member.Voter != nil && !proven {
			decision.Blockers = append(decision.Blockers, safety.VoterNeededBlocker(member, evidence))
		}
	}
	for _, member := range brokers {
		if member.IDUnknown {
			continue
		}
		decision.Blockers = append(decision.Blockers, safety.CopyBlockers(cluster.State.CopiesElsewhere(member.ID), member.String(), member.AllowOutage)...)
		decision.Blockers = append(decision.Blockers, placement.RebuildBlockers(cluster.State, member)...)
		if size := len(cluster.State.Rules().VotingBrokers(cluster.State.Brokers)); size > 0 && !safety.KeepsMajority(size, 1) {
			decision.Blockers = append(decision.Blockers, safety.LostMajorityBlocker(member.String(), size, 1))
		}
		decision.Notes = append(decision.Notes, fmt.Sprintf("The partitions of %s have one replica fewer until the broker is rebuilt. "+
			"The copying begins only when its new pod has a node.", member))
	}
}
