package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// DecideNode makes one decision over a node and all the members on it. Where their replicas go is the wave's to decide.
// A live node that a person has named for a rebuild, and that cannot have one, goes as the request says: a signal cannot be taken back.
func DecideNode(request upgrade.Request, name string, s observed.Snapshot) model.NodeDecision {
	d := decideNode(request, name, s)
	namedForItsTurn := !s.Rebuilds.All && s.Rebuilding == nil && s.Rebuilds.Count(name) > 0
	if namedForItsTurn && !d.Down && len(d.Blockers) > 0 {
		s.Rebuilds = model.Rebuilds{}
		return decideNode(request, name, s)
	}
	return d
}

func decideNode(request upgrade.Request, name string, s observed.Snapshot) model.NodeDecision {
	d := model.NodeDecision{Plan: upgrade.NodePlan{Name: name}, Action: s.MachineAction}
	node := s.Node(name)
	// A node that no upgrade holds may be another machine of the same name.
	if node == nil || !s.Unfinished.Has(name) && s.Locks[name] == "" && !slices.Contains(s.DeletedNodes, name) {
		d.Skip = model.SkipNodeGone
		return d
	}
	d.Machine = model.MachineOf(node)
	d.Rack = d.Machine.Zone
	if holder, held := s.Locks[name]; held {
		d.Blockers = append(d.Blockers, observed.InProgressBlocker(name, holder))
	} else if request.Expect != nil && WhyNotUpgraded(node, request.Expect) == "" {
		d.Skip = model.SkipUpgraded
		return d
	}
	allow := model.AllowancesOf(request, s.MachineAction)
	if health.RebuildApplies(s.Rebuilds, node) {
		request.Disk = upgrade.DiskRebuild
	}
	locals := s.LocalMembersOn(node)
	decideDeath(&d, node, len(locals) > 0, s)
	d.Blockers = lists.AppendNew(d.Blockers, membership.UnknownMemberBlockers(s, name)...)
	slices.SortStableFunc(locals, func(a, b observed.LocalMember) int {
		return lists.FalseFirst(!a.Cluster.IsBroker(a.Pod.Name), !b.Cluster.IsBroker(b.Pod.Name))
	})
	var apart []*corev1.Pod
	for _, local := range locals {
		apart = append(apart, local.Pod)
		decideMember(&d, request, local, s)
	}
	checkTogether(&d, request, s)

	toDrain := drain.PlanFor(s, node, apart, allow)
	d.Plan.Evictions, d.Losses = len(toDrain.Evict), toDrain.Losses
	d.Notes = append(d.Notes, drain.OperatorPDBNotes(s.Objects, toDrain.Evict)...)
	// A machine that is going in any case, or is gone, has its brokers seen to first, whatever may hold up its drain.
	going := request.Trigger == upgrade.TriggerHold
	if !going && !d.NodeDeleted && s.Rebuilding == nil {
		d.Blockers = lists.AppendNew(d.Blockers, toDrain.Blockers...)
		for _, pod := range toDrain.Evict {
			d.Blockers = append(d.Blockers, drain.NeverEvictableBlockers(s.Objects, pod)...)
		}
	}
	d.Blockers = lists.AppendNew(d.Blockers, membership.PVCAwaitingPodBlockers(s, node)...)
	noteUnknownStatefulPods(&d, request, node, toDrain.Evict, s)
	allRetire := len(d.Members) > 0 && len(d.MembersWith(upgrade.FateRetire)) == len(d.Members)
	d.GetsNewMachine = d.Action == model.MachineReplace && !going && !d.NodeDeleted && !allRetire
	wiped := d.MembersWith(upgrade.FateMove, upgrade.FateRebuild)
	for i, member := range d.Members {
		mayWait := !d.GetsNewMachine || request.Strategy == upgrade.StrategyLazy
		d.Members[i].MayDisplace = mayWait && !member.LacksAntiAffinity && member.Storage == model.StorageLocalPVC && member.ChangesMachine()
	}
	d.DrainsFirst = len(model.Separations(wiped, d.Members)) > 0 && d.Plan.Evictions > 0 && !going && !d.Down
	d.Plan.Steps = steps(&d, request)
	return d
}

func decideMember(d *model.NodeDecision, request upgrade.Request, local observed.LocalMember, s observed.Snapshot) {
	found, pod := local.Cluster, local.Pod
	d.Clusters = lists.AppendNew(d.Clusters, found.Ref)
	if set := s.StatefulSetOf(pod); set != nil && slices.Contains(s.Retiring, inventory.NameOf(set)) {
		d.RetiresAt = max(d.RetiresAt, inventory.PositionOf(set, pod.Name)+1)
	}
	planned := upgrade.BrokerPlan{Cluster: found.Ref.String(), System: found.Ref.System, Pod: pod.Name, Voter: found.State.VoterIn(pod.Name) != nil}
	if member, pinned := recordMember(d, local, s); pinned {
		member.DiskAction = diskActionOf(s, request, member)
		if member.RebuildsBroker() && found.State.Rules().RecoversDuringOutage() {
			member.AllowOutage = request.AllowOutage
		}
		if member.IsScaledDown() {
			member.PVCs = s.PVCsCreatedFor(s.StatefulWorkloadOf(pod), pod.Name)
		}
		checkMember(d, request, local, member, s)
		// No room is planned for one whose workload Decant cannot scale: it has its blocker.
		if member.DiskAction != upgrade.FateMove || member.Workload().Name != "" && workload.KindOf[workload.Scaler](s.Kinds, member.Workload()) != nil {
			d.Members = append(d.Members, member)
		}
		describe(&planned, member, found.State)
	}
	onlyVotes := found.Err == nil && !found.IsBroker(pod.Name) || slices.Contains(found.Controllers, pod.Name)
	planned.Voter = planned.Voter || onlyVotes
	if d.Plan.Broker != nil || onlyVotes {
		d.Plan.Others = append(d.Plan.Others, planned)
		return
	}
	d.Plan.Broker, d.Rack = &planned, cmp.Or(planned.Rack, d.Rack)
}

func recordMember(d *model.NodeDecision, local observed.LocalMember, s observed.Snapshot) (model.Member, bool) {
	found := local.Cluster
	if holder, held := s.Locks[found.Ref.String()]; held {
		// The other upgrade explains whatever else looks wrong with the cluster.
		d.Blockers = lists.AppendNew(d.Blockers, observed.InProgressBlocker(found.Ref.String(), holder))
		return model.Member{}, false
	}
	// A cluster is not healthy with a node down or a move under way. A rebuild then has checks of its own.
	ailing := d.Down || s.Rebuilding != nil
	if !ailing {
		d.Blockers = lists.AppendNew(d.Blockers, health.ClusterBlockers(s, found)...)
	}
	if found.Err != nil {
		return model.Member{}, false
	}
	member, blockers := membership.Record(s, found, local.Pod)
	if ailing {
		member, blockers = membership.RecordForRebuild(s, found, local.Pod, s.Node(d.Plan.Name))
	}
	d.Blockers = append(d.Blockers, blockers...)
	return member, len(blockers) == 0
}

func diskActionOf(s observed.Snapshot, request upgrade.Request, member model.Member) upgrade.Fate {
	switch {
	case request.Disk == upgrade.DiskKeep || member.Storage == model.StorageNetwork:
		return upgrade.FateKeep
	case member.VoterOnly || request.Disk == upgrade.DiskRebuild:
		return upgrade.FateRebuild
	case workload.KindOf[workload.Replacer](s.Kinds, member.Workload()) != nil && member.Voter == nil:
		return upgrade.FateReplace
	case slices.Contains(s.Retiring, member.Cluster.Namespace+"/"+member.StatefulSet):
		return upgrade.FateRetire
	}
	return upgrade.FateMove
}

func describe(planned *upgrade.BrokerPlan, member model.Member, cluster observed.Cluster) {
	planned.Fate, planned.KeepsDisk = member.DiskAction, member.DiskAction == upgrade.FateKeep
	if member.HasID() {
		broker, _ := cluster.Broker(member.ID)
		planned.ID, planned.Rack = &member.ID, broker.Rack
	}
	if member.MovesReplicas() || member.RebuildsBroker() && !member.Unregistered {
		replicas, bytes := cluster.Load(member.ID)
		planned.Replicas, planned.Bytes = replicas, upgrade.Bytes(bytes)
	}
	for _, pvc := range member.PVCs {
		if !planned.KeepsDisk {
			planned.DeletesClaims = append(planned.DeletesClaims, pvc.Name)
		}
	}
}

func steps(d *model.NodeDecision, request upgrade.Request) []upgrade.Step {
	moves := len(d.MovingBrokers()) > 0
	steps := []upgrade.Step{upgrade.StepInspect}
	add := func(due bool, more ...upgrade.Step) {
		if due {
			steps = append(steps, more...)
		}
	}
	if d.NodeDeleted {
		add(len(d.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy)
		return steps
	}
	add(d.GetsNewMachine && request.Strategy == upgrade.StrategyEager, upgrade.StepAddMachine)
	add(true, upgrade.StepCordon)
	add(moves, upgrade.StepMakeRoom, upgrade.StepDecommission, upgrade.StepMove)
	add(d.DrainsFirst, upgrade.StepDrain)
	add(moves || len(d.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims)
	add(true, upgrade.StepDrain)
	add(len(d.MembersWith(upgrade.FateKeep)) > 0, upgrade.StepStop)
	add(true, upgrade.StepUpgradeMachine)
	add(d.Action != model.MachineReplace, upgrade.StepUncordon)
	add(len(d.Clusters) > 0, upgrade.StepWaitHealthy)
	return steps
}
