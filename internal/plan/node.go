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

// DecideNode decides what happens to one node and to each member on it. NextWave decides where their replicas go.
//
// A person may have asked to rebuild a node that is Ready. If that rebuild is blocked, the node is upgraded as the
// request says instead, because the person cannot withdraw the signal.
func DecideNode(request upgrade.Request, name string, snapshot observed.Snapshot) model.NodeDecision {
	decision := decideNode(request, name, snapshot)
	awaitsRequestedRebuild := !snapshot.Rebuilds.All && snapshot.Rebuilding == nil && snapshot.Rebuilds.Count(name) > 0
	if awaitsRequestedRebuild && !decision.Down && len(decision.Blockers) > 0 {
		snapshot.Rebuilds = model.Rebuilds{}
		return decideNode(request, name, snapshot)
	}
	return decision
}

func decideNode(request upgrade.Request, name string, snapshot observed.Snapshot) model.NodeDecision {
	decision := model.NodeDecision{Plan: upgrade.NodePlan{Name: name}, Action: snapshot.MachineAction}
	node := snapshot.Node(name)
	// If no upgrade has the node's lock, the node may be a new machine that reuses the name.
	if node == nil || !snapshot.Unfinished.Has(name) && snapshot.Locks[name] == "" && !slices.Contains(snapshot.DeletedNodes, name) {
		decision.Skip = model.SkipNodeGone
		return decision
	}
	decision.Machine = model.MachineOf(node)
	decision.Rack = decision.Machine.Zone
	if holder, locked := snapshot.Locks[name]; locked {
		decision.Blockers = append(decision.Blockers, observed.InProgressBlocker(name, holder))
	} else if request.Expect != nil && WhyNotUpgraded(node, request.Expect) == "" {
		decision.Skip = model.SkipUpgraded
		return decision
	}
	allow := model.AllowancesOf(request, snapshot.MachineAction)
	if health.RebuildApplies(snapshot.Rebuilds, node) {
		request.Disk = upgrade.DiskRebuild
	}
	locals := snapshot.LocalMembersOn(node)
	decideDownNode(&decision, node, len(locals) > 0, snapshot)
	decision.Blockers = lists.AppendNew(decision.Blockers, membership.UnknownMemberBlockers(snapshot, name)...)
	slices.SortStableFunc(locals, func(a, b observed.LocalMember) int {
		return lists.FalseFirst(!a.Cluster.IsBroker(a.Pod.Name), !b.Cluster.IsBroker(b.Pod.Name))
	})
	var memberPods []*corev1.Pod
	for _, local := range locals {
		memberPods = append(memberPods, local.Pod)
		decideMember(&decision, request, local, snapshot)
	}
	checkMembersTogether(&decision, request, snapshot)

	toDrain := drain.PlanFor(snapshot, node, memberPods, allow)
	decision.Plan.Evictions, decision.Losses = len(toDrain.Evict), toDrain.Losses
	decision.Notes = append(decision.Notes, drain.OperatorPDBNotes(snapshot.Objects, toDrain.Evict)...)
	// If the machine is being removed anyway, is gone or is being rebuilt, nothing that blocks its drain may delay the
	// work on its brokers.
	providerIsRemoving := request.Trigger == upgrade.TriggerHold
	if !providerIsRemoving && !decision.NodeDeleted && snapshot.Rebuilding == nil {
		decision.Blockers = lists.AppendNew(decision.Blockers, toDrain.Blockers...)
		for _, pod := range toDrain.Evict {
			decision.Blockers = append(decision.Blockers, drain.NeverEvictableBlockers(snapshot.Objects, pod)...)
		}
	}
	decision.Blockers = lists.AppendNew(decision.Blockers, membership.PVCAwaitingPodBlockers(snapshot, node)...)
	noteUnknownStatefulPods(&decision, request, node, toDrain.Evict, snapshot)
	allRetire := len(decision.Members) > 0 && len(decision.MembersWith(upgrade.FateRetire)) == len(decision.Members)
	decision.GetsNewMachine = decision.Action == model.MachineReplace && !providerIsRemoving && !decision.NodeDeleted && !allRetire
	wiped := decision.MembersWith(upgrade.FateMove, upgrade.FateRebuild)
	for i, member := range decision.Members {
		mayWait := !decision.GetsNewMachine || request.Strategy == upgrade.StrategyLazy
		decision.Members[i].MayDisplace = mayWait && !member.LacksAntiAffinity && member.Storage == model.StorageLocalPVC && member.ChangesMachine()
	}
	decision.DrainsFirst = len(model.Separations(wiped, decision.Members)) > 0 && decision.Plan.Evictions > 0 && !providerIsRemoving && !decision.Down
	decision.Plan.Steps = stepsOf(&decision, request)
	return decision
}

// decideMember adds one member to the node's decision, with its disk action, its blockers and its entry in the plan.
func decideMember(decision *model.NodeDecision, request upgrade.Request, local observed.LocalMember, snapshot observed.Snapshot) {
	cluster, pod := local.Cluster, local.Pod
	decision.Clusters = lists.AppendNew(decision.Clusters, cluster.Ref)
	if set := snapshot.StatefulSetOf(pod); set != nil && slices.Contains(snapshot.Retiring, inventory.NameOf(set)) {
		decision.RetiresAt = max(decision.RetiresAt, inventory.PositionOf(set, pod.Name)+1)
	}
	planned := upgrade.BrokerPlan{Cluster: cluster.Ref.String(), System: cluster.Ref.System, Pod: pod.Name}
	if member, recorded := recordMember(decision, local, snapshot); recorded {
		member.DiskAction = diskActionOf(snapshot, request, member)
		if member.RebuildsBroker() && cluster.State.Rules().RecoversDuringOutage() {
			member.AllowOutage = request.AllowOutage
		}
		if member.IsScaledDown() {
			member.PVCs = snapshot.PVCsCreatedFor(snapshot.StatefulWorkloadOf(pod), pod.Name)
		}
		checkMember(decision, request, local, member, snapshot)
		// Plan no surge for a workload that Decant cannot scale. workloadBlockers has blocked its member.
		if member.DiskAction != upgrade.FateMove ||
			member.Workload().Name != "" && workload.KindOf[workload.Scaler](snapshot.Kinds, member.Workload()) != nil {
			decision.Members = append(decision.Members, member)
		}
		fillBrokerPlan(&planned, member, cluster.State)
	}
	onlyVotes := cluster.Err == nil && !cluster.IsBroker(pod.Name) || slices.Contains(cluster.Controllers, pod.Name)
	planned.Voter = onlyVotes || cluster.State.VoterIn(pod.Name) != nil
	if decision.Plan.Broker != nil || onlyVotes {
		decision.Plan.Others = append(decision.Plan.Others, planned)
		return
	}
	decision.Plan.Broker, decision.Rack = &planned, cmp.Or(planned.Rack, decision.Rack)
}

// recordMember records a member's identity. If it cannot, it adds the blockers that say why and reports false.
func recordMember(decision *model.NodeDecision, local observed.LocalMember, snapshot observed.Snapshot) (model.Member, bool) {
	cluster := local.Cluster
	if holder, locked := snapshot.Locks[cluster.Ref.String()]; locked {
		// The other upgrade explains whatever else looks wrong with the cluster.
		decision.Blockers = lists.AppendNew(decision.Blockers, observed.InProgressBlocker(cluster.Ref.String(), holder))
		return model.Member{}, false
	}
	// A cluster is not healthy while a node is down or a move is under way, so a rebuild has its own checks instead.
	expectUnhealthy := decision.Down || snapshot.Rebuilding != nil
	if !expectUnhealthy {
		decision.Blockers = lists.AppendNew(decision.Blockers, health.ClusterBlockers(snapshot, cluster)...)
	}
	if cluster.Err != nil {
		return model.Member{}, false
	}
	member, blockers := membership.Record(snapshot, cluster, local.Pod)
	if expectUnhealthy {
		member, blockers = membership.RecordForRebuild(snapshot, cluster, local.Pod, snapshot.Node(decision.Plan.Name))
	}
	decision.Blockers = append(decision.Blockers, blockers...)
	return member, len(blockers) == 0
}

func diskActionOf(snapshot observed.Snapshot, request upgrade.Request, member model.Member) upgrade.Fate {
	switch {
	case request.Disk == upgrade.DiskKeep || member.Storage == model.StorageNetwork:
		return upgrade.FateKeep
	case member.VoterOnly || request.Disk == upgrade.DiskRebuild:
		return upgrade.FateRebuild
	case workload.KindOf[workload.SuccessorScaler](snapshot.Kinds, member.Workload()) != nil && member.Voter == nil:
		return upgrade.FateReplace
	case slices.Contains(snapshot.Retiring, member.Cluster.Namespace+"/"+member.StatefulSet):
		return upgrade.FateRetire
	}
	return upgrade.FateMove
}

func fillBrokerPlan(planned *upgrade.BrokerPlan, member model.Member, state observed.Cluster) {
	planned.Fate, planned.KeepsDisk = member.DiskAction, member.DiskAction == upgrade.FateKeep
	if member.HasID() {
		broker, _ := state.Broker(member.ID)
		planned.ID, planned.Rack = &member.ID, broker.Rack
	}
	if member.MovesReplicas() || member.RebuildsBroker() && !member.IDUnknown {
		replicas, bytes := state.Load(member.ID)
		planned.Replicas, planned.Bytes = replicas, upgrade.Bytes(bytes)
	}
	for _, pvc := range member.PVCs {
		if !planned.KeepsDisk {
			planned.DeletesClaims = append(planned.DeletesClaims, pvc.Name)
		}
	}
}

// stepsOf lists the steps that the plan shows for a node.
func stepsOf(decision *model.NodeDecision, request upgrade.Request) []upgrade.Step {
	moves := len(decision.MovingBrokers()) > 0
	steps := []upgrade.Step{upgrade.StepInspect}
	add := func(due bool, more ...upgrade.Step) {
		if due {
			steps = append(steps, more...)
		}
	}
	if decision.NodeDeleted {
		add(len(decision.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy)
		return steps
	}
	add(decision.GetsNewMachine && request.Strategy == upgrade.StrategyEager, upgrade.StepAddMachine)
	add(true, upgrade.StepCordon)
	add(moves, upgrade.StepMakeRoom, upgrade.StepDecommission, upgrade.StepMove)
	add(decision.DrainsFirst, upgrade.StepDrain)
	add(moves || len(decision.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims)
	add(true, upgrade.StepDrain)
	add(len(decision.MembersWith(upgrade.FateKeep)) > 0, upgrade.StepStop)
	add(true, upgrade.StepUpgradeMachine)
	add(decision.Action != model.MachineReplace, upgrade.StepUncordon)
	add(len(decision.Clusters) > 0, upgrade.StepWaitHealthy)
	return steps
}
