package workflows

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// The steps that stop a node's brokers and voters, and see them back.

func (n *nodeRun) kept() []plan.Member { return n.decision.Having(upgrade.FateKeep) }

// doomed are the members whose disks are to be deleted.
func (n *nodeRun) doomed() []plan.Member {
	return n.decision.Having(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace, upgrade.FateRebuild)
}

func (n *nodeRun) isWiped(member plan.Member) bool {
	return slices.ContainsFunc(n.wiped, func(m plan.Member) bool { return m.String() == member.String() })
}

// standing leaves out the members whose disks are gone.
func (n *nodeRun) standing(members []plan.Member) []plan.Member {
	return slices.DeleteFunc(slices.Clone(members), n.isWiped)
}

func (n *nodeRun) stopOf(members []plan.Member) activities.Stop {
	return activities.Stop{Machine: n.decision.Machine, Members: members, AllowOutage: n.uplink.Request.AllowOutage}
}

// deleteDisks begins with the brokers that have successors. Their removal waits on an operator, and no voter should be down meanwhile.
func (n *nodeRun) deleteDisks(ctx workflow.Context) error {
	if err := n.deleteDisksOf(ctx, n.decision.Having(upgrade.FateReplace)); err != nil {
		return err
	}
	return n.deleteDisksOf(ctx, n.doomed())
}

// deleteDisksOf stops the members and deletes their claims. If a proof fails at the last
// moment, as when a broker receives a new topic, they are revived and emptied again.
func (n *nodeRun) deleteDisksOf(ctx workflow.Context, members []plan.Member) error {
	for len(n.standing(members)) > 0 {
		n.begin(ctx, upgrade.StepDeleteClaims)
		if err := n.wipe(ctx, n.gated(), n.standing(members)); err != nil || len(n.standing(members)) == 0 {
			return err
		}
		if len(n.decision.Moving()) > 0 {
			n.begin(ctx, upgrade.StepMove)
		}
		if err := n.revive(ctx); err != nil {
			return err
		}
		// The emptying comes last, so that the next proof does not meet the topics that were created during the pause.
		steps := []func(workflow.Context) error{n.pauseAfterRefusal, n.awaitMovement}
		if workflow.GetVersion(ctx, "pause-before-emptying", workflow.DefaultVersion, 1) == workflow.DefaultVersion {
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// wipe makes one try. The members whose proofs held are in n.wiped afterwards.
func (n *nodeRun) wipe(ctx workflow.Context, r *runner, members []plan.Member) error {
	if err := n.keepMembersApart(ctx, r, members); err != nil {
		return err
	}
	n.wipeBegun = true
	if evicted := slices.DeleteFunc(slices.Clone(members), plan.Member.ScalesAway); len(evicted) > 0 {
		verdict, err := do(ctx, n.rehearsing(r).noting(&n.stepDownDoubted), "stop "+podsOf(evicted)+", proven dispensable", activities.StopMembers, n.stopOf(evicted))
		if err != nil || !n.upheld(ctx, verdict) {
			return err
		}
		r = n.runner
	}
	for _, member := range members {
		if member.ScalesAway() {
			if verdict, err := scaleAway(ctx, n.rehearsing(r), member); err != nil || !n.upheld(ctx, verdict) {
				return err
			}
			r = n.runner
		}
		if deleted, err := n.deleteClaims(ctx, n.rehearsing(n.runner), member); err != nil || !deleted {
			return err
		}
		n.wiped = append(n.wiped, member)
		if err := n.awaitClaimsGone(ctx, member); err != nil {
			return err
		}
	}
	return nil
}

// revive lets the members that were stopped in vain back onto their disks. Every later activity tends them.
func (n *nodeRun) revive(ctx workflow.Context) error {
	if err := n.scaleBack(ctx); err != nil {
		return err
	}
	return n.letBack(ctx)
}

// letBack lets no member onto a machine for which an order may be on its way.
func (n *nodeRun) letBack(ctx workflow.Context) error {
	if n.order.sent {
		return nil
	}
	_, err := do(ctx, n.runner, "let the members of "+n.Task.Name+" back", activities.Cordon, n.decision.Machine)
	return err
}

func (n *nodeRun) scaleBack(ctx workflow.Context) error {
	for _, member := range n.standing(n.decision.Having(upgrade.FateRetire, upgrade.FateReplace)) {
		if err := scaleBack(ctx, n.runner, member); err != nil {
			return err
		}
	}
	return nil
}

// stopKept moves leadership off the members and stops them all together. Their pods then stay Pending, and nothing waits for them.
func (n *nodeRun) stopKept(ctx workflow.Context) error {
	r, stop := n.gated(), n.stopOf(n.kept())
	if err := n.keepMembersApart(ctx, r, stop.Members); err != nil {
		return err
	}
	n.stopBegun = true
	for stopped := false; !stopped; r = n.runner {
		verdict, err := do(ctx, n.rehearsing(r).noting(&n.stepDownDoubted), "move leadership off and stop "+podsOf(stop.Members), activities.StopMembers, stop)
		if err != nil {
			return err
		}
		n.keepProof(ctx, verdict.Proof)
		if stopped, err = do(ctx, n.runner, "wait for "+podsOf(stop.Members)+" to stop", activities.AwaitStopped, stop); err != nil {
			return err
		}
	}
	return nil
}

// awaitMembers checks who came back, seats rebuilt voters again, and gives leadership back to the brokers that kept their disks.
func (n *nodeRun) awaitMembers(ctx workflow.Context, members []plan.Member, aborting bool) error {
	for _, member := range members {
		if slices.Contains(n.seen, member.String()) {
			continue
		}
		if err := n.awaitMember(ctx, member, aborting); err != nil {
			return err
		}
		n.seen = append(n.seen, member.String())
	}
	return nil
}

func (n *nodeRun) awaitMember(ctx workflow.Context, member plan.Member, aborting bool) error {
	wiped := n.isWiped(member)
	if wiped && member.ScalesAway() {
		return n.bequeath(ctx, member, nil)
	}
	back, err := n.awaitReturn(ctx, n.runner, member, aborting)
	if err == nil && wiped && member.Voter != nil {
		err = act(ctx, n.runner, "seat "+member.Pod+" in its quorum", activities.Reseat, member)
	}
	switch {
	case err != nil || member.NoBroker || back.ScaledAway:
		return err
	case wiped && member.Refills():
		return n.awaitRefill(ctx, member, back.ID)
	case wiped:
		return n.bequeath(ctx, member, &back.ID)
	case member.Moves() || member.Unjoined:
		return nil
	case back.DiskLost != "":
		n.note(ctx, back.DiskLost+".")
	case !aborting:
		if err := act(ctx, n.runner, "wait for "+member.Pod+" to catch up", activities.AwaitCatchUp, member); err != nil {
			return err
		}
	}
	return n.stepUp(ctx, member)
}

func (n *nodeRun) awaitReturn(ctx workflow.Context, r *runner, member plan.Member, aborting bool) (activities.Returned, error) {
	peers := slices.DeleteFunc(slices.Clone(n.wave.Peers[member.Cluster.String()]), func(peer plan.Peer) bool { return peer.Pod == member.Pod })
	return do(ctx, r, "wait for "+member.Pod+" to join", activities.AwaitReturn, activities.Return{Member: member, Replaced: n.isWiped(member), Peers: peers, AnyDisk: aborting})
}

func (n *nodeRun) stepUp(ctx workflow.Context, member plan.Member) error {
	if err := n.outwait(ctx, n.stepDownDoubted); err != nil {
		return err
	}
	return act(ctx, n.outwaiting(), "give leadership back to "+member.Pod, activities.StepUp, member)
}

// bequeath records, for the hand-back, who has an emptied broker's replicas and who has its place.
func (n *nodeRun) bequeath(ctx workflow.Context, member plan.Member, successor *int32) error {
	if successor == nil || *successor != member.ID {
		if err := forget(ctx, n.runner, member); err != nil {
			return err
		}
	}
	bequest := plan.Bequest{From: member.ID, Rack: n.decision.Rack, Successor: successor}
	if heir, named := n.wave.Routes[member.Cluster.String()].Heirs[member.ID]; named {
		bequest.Heir = &heir
	}
	n.result.Bequests = append(n.result.Bequests, Bequest{bequest, member.Cluster})
	return nil
}

// nameMembers shows them in the node's task.
func (n *nodeRun) nameMembers() {
	members := n.decision.Members
	if n.Task.Members = nil; len(members) > 0 {
		n.Task.Broker = members[0].Cluster.Namespace + "/" + podsOf(members)
	}
	for _, member := range members {
		n.Task.Members = append(n.Task.Members, member.String())
	}
}

func podsOf(members []plan.Member) string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Pod
	}
	return plan.Enumerate(names)
}

func clustersOf(members []plan.Member) []plan.ClusterRef {
	var clusters []plan.ClusterRef
	for _, member := range members {
		if !slices.Contains(clusters, member.Cluster) {
			clusters = append(clusters, member.Cluster)
		}
	}
	return clusters
}

func anchorsOf(members []plan.Member) []plan.Anchor {
	var anchors []plan.Anchor
	for _, member := range members {
		if member.Storage == plan.StorageLocalClaim {
			anchors = append(anchors, member.AsAnchor())
		}
	}
	return anchors
}
