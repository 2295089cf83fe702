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

// Why a rebuild that a person asks for does not begin.
const (
	SkipReturned  = "the node has come back since"
	SkipNoMembers = "no member of this upgrade's clusters has a disk or a pod there"
	SkipNotDown   = "the node is Ready and not in work; it is rebuilt in its turn, if that is still to come and nothing blocks the rebuild then"
)

// DecideRebuild decides a wave of the one node, which is among the skipped if there is nothing to rebuild.
func DecideRebuild(request upgrade.Request, in model.RebuildTarget, waveMembers []model.WaveMember, s observed.Snapshot) model.Wave {
	name := in.Machine.Node
	skip := func(why string) model.Wave {
		return model.Wave{Skipped: []model.NodeDecision{{Plan: upgrade.NodePlan{Name: name}, Skip: why}}}
	}
	node := s.Node(name)
	switch {
	case node == nil:
		return skip(SkipNoMembers)
	case !health.RebuildApplies((model.Rebuilds{Requests: s.Rebuilds.Requests}), node):
		return skip(SkipReturned)
	case inventory.NodeReady(node) && !in.InProgress:
		return skip(SkipNotDown)
	}
	locals := s.LocalMembersOn(node)
	// One that has been scaled away is empty, and is not to come back.
	if !slices.ContainsFunc(locals, func(r observed.LocalMember) bool {
		return slices.Contains(in.Clusters, r.Cluster.Ref) && s.IsStillWanted(r.Pod)
	}) {
		if blockers := append(membership.PVCAwaitingPodBlockers(s, node), membership.UnknownMemberBlockers(s, name)...); len(blockers) > 0 {
			return model.Wave{Blockers: blockers}
		}
		return skip(SkipNoMembers)
	}
	for _, found := range s.Clusters {
		found.ExpectDown(slices.DeleteFunc(slices.Clone(waveMembers), func(other model.WaveMember) bool { return other.Node == name }))
	}
	request.Expect, s.Unfinished, s.Rebuilding = nil, sets.New(name), &in
	decision := DecideNode(request, name, s)
	wave := model.Wave{Nodes: []model.NodeDecision{decision}, Blockers: decision.Blockers, Peers: map[string][]model.Peer{}}
	for _, local := range locals {
		wave.Peers[local.Cluster.Ref.String()] = membership.PeersOf(s, local.Cluster)
		if !slices.Contains(in.Clusters, local.Cluster.Ref) {
			wave.Blockers = append(wave.Blockers, membership.UnexpectedMemberBlocker(local.Pod, name))
		}
	}
	return wave
}

// decideDeath lets a node that is down be rebuilt, once its machine is proven dead.
func decideDeath(d *model.NodeDecision, node *corev1.Node, hostsMembers bool, s observed.Snapshot) {
	if inventory.NodeReady(node) {
		return
	}
	evidence, proven := health.ProvenDead(node, s.MachineStates[node.Name])
	d.Down, d.NodeDeleted = health.RebuildApplies(s.Rebuilds, node), slices.Contains(s.DeletedNodes, node.Name)
	switch {
	case d.NodeDeleted:
		d.Notes = append(d.Notes, fmt.Sprintf("Node %s is gone from Kubernetes, so only its disks are dealt with: no machine is removed or added for it.", node.Name))
	case d.Down && proven:
		d.Notes = append(d.Notes, fmt.Sprintf("Node %s is taken to be dead, since %s. Its pods are deleted by force.", node.Name, evidence))
	case d.Down:
		d.Blockers = append(d.Blockers, health.NotProvenDeadBlocker(node.Name, s.MachineStates[node.Name]))
	case hostsMembers:
		d.Blockers = append(d.Blockers, health.NodeDownBlocker(node.Name))
	default:
		d.Blockers = append(d.Blockers, health.NotReadyBlocker(node.Name))
	}
}

// checkBrokerRebuild blocks the rebuilding of a broker that its cluster cannot do without.
func checkBrokerRebuild(d *model.NodeDecision, found *observed.DiscoveredCluster, s observed.Snapshot) {
	members := slices.DeleteFunc(slices.Clone(d.Members), func(m model.Member) bool { return !m.Cluster.Is(found.Ref) })
	brokers := slices.DeleteFunc(slices.Clone(members), func(m model.Member) bool { return !m.RebuildsBroker() })
	if len(brokers) > 1 {
		block(d, upgrade.ReasonBrokersDown, d.Plan.Name, "the node has several brokers of "+found.Ref.String()+", and a rebuild would have them all down at once",
			"Bring the node back if it is down, and use disk: move.")
		return
	}
	if d.Down || s.Rebuilding != nil {
		own := *found
		own.ExpectDown(slices.Concat(found.ExpectedDown, d.WaveMembers()))
		d.Blockers = lists.AppendNew(d.Blockers, health.OtherBrokerDownBlockers(s, &own, d.Plan.Name)...)
	}
	for _, member := range members {
		if evidence, proven := safety.CanLoseVoter(found.State, member.Pod); d.Down && member.Voter != nil && !proven {
			d.Blockers = append(d.Blockers, safety.VoterNeededBlocker(member, evidence))
		}
	}
	for _, member := range brokers {
		if member.Unregistered {
			continue
		}
		d.Blockers = append(d.Blockers, safety.CopyBlockers(found.State.CopiesElsewhere(member.ID), member.String(), member.AllowOutage)...)
		d.Blockers = append(d.Blockers, placement.RebuildBlockers(found.State, member)...)
		if size := len(found.State.Rules().VotingBrokers(found.State.Brokers)); size > 0 && !safety.KeepsMajority(size, 1) {
			d.Blockers = append(d.Blockers, safety.LostMajorityBlocker(member.String(), size, 1))
		}
		d.Notes = append(d.Notes, fmt.Sprintf("The partitions of %s have one replica less from its stop until it is refilled, which begins only once it has a node to run on.", member))
	}
}

func rebuildsBroker(d model.NodeDecision) bool {
	return slices.ContainsFunc(d.Members, model.Member.RebuildsBroker)
}
