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

// DecideNode decides what happens to one node and to each member on it. NextWave decides where the members' replicas
// go.
//
// If a person has asked to rebuild a Ready node, and that rebuild is blocked, the node is upgraded with the upgrade's
// own disk mode instead. A rebuild request cannot be withdrawn, so it could otherwise block the node permanently.
func DecideNode(request upgrade.Request, name string, snapshot observed.Snapshot) model.NodeDecision {
	decision := decideNodeAndMembers(request, name, snapshot)
	hasRebuildRequest := !snapshot.Rebuilds.All && snapshot.RequestedRebuild == nil && snapshot.Rebuilds.CountFor(name) > 0
	if hasRebuildRequest && !decision.RebuiltWhileDown && len(decision.Blockers) > 0 {
		snapshot.Rebuilds = model.Rebuilds{}
		return decideNodeAndMembers(request, name, snapshot)
	}
	return decision
}

func decideNodeAndMembers(request upgrade.Request, name string, snapshot observed.Snapshot) model.NodeDecision {
	decision := model.NodeDecision{Plan: upgrade.NodePlan{Name: name}, Action: snapshot.MachineAction}
	node := snapshot.Node(name)
	// This upgrade has locked every planned node. A node that has no lock at all is therefore a different node, such as
	// a new machine that reuses the name.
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
	allowances := model.AllowancesOf(request, snapshot.MachineAction)
	if health.RebuildApplies(snapshot.Rebuilds, node) {
		request.Disk = upgrade.DiskRebuild
	}
	localMembers := snapshot.LocalMembersOn(node)
	decideDownNode(&decision, node, len(localMembers) > 0, snapshot)
	decision.Blockers = lists.AppendNew(decision.Blockers, membership.UnknownMemberBlockers(snapshot, name)...)
	slices.SortStableFunc(localMembers, func(a, b observed.LocalMember) int {
		return lists.FalseFirst(!a.Cluster.IsBroker(a.Pod.Name), !b.Cluster.IsBroker(b.Pod.Name))
	})
	var memberPods []*corev1.Pod
	for _, local := range localMembers {
		memberPods = append(memberPods, local.Pod)
		decideMember(&decision, request, local, snapshot)
	}
	addJointFindings(&decision, request, snapshot)

	drainPlan := drain.PlanFor(snapshot, node, memberPods, allowances)
	decision.Plan.Evictions, decision.Losses = len(drainPlan.Evict), drainPlan.Losses
	decision.Notes = append(decision.Notes, drain.OperatorPDBNotes(snapshot.Objects, drainPlan.Evict)...)
	// Leave out the drain's blockers if the provider is already removing the machine, if the Node has been deleted, or
	// if this decision is for a rebuild request. The blockers would only delay the work on the node's brokers.
	providerIsRemoving := request.Trigger == upgrade.TriggerHold // the machine is waiting at a lifecycle hook
	if !providerIsRemoving && !decision.NodeDeleted && snapshot.RequestedRebuild == nil {
		decision.Blockers = lists.AppendNew(decision.Blockers, drainPlan.Blockers...)
		for _, pod := range drainPlan.Evict {
			decision.Blockers = append(decision.Blockers, drain.NeverEvictableBlockers(snapshot.Objects, pod)...)
		}
	}
	decision.Blockers = lists.AppendNew(decision.Blockers, membership.PVCAwaitingPodBlockers(snapshot, node)...)
	if model.AllowancesOf(request, snapshot.MachineAction).DiskSurvives { // false if this node is rebuilt
		noteUnknownStatefulPods(&decision, node, drainPlan.Evict, snapshot)
	}
	allMembersRetire := len(decision.Members) > 0 && len(decision.MembersWith(upgrade.FateRetire)) == len(decision.Members)
	decision.GetsNewMachine = decision.Action == model.MachineReplace && !providerIsRemoving && !decision.NodeDeleted && !allMembersRetire
	losingDisks := decision.MembersWith(upgrade.FateMove, upgrade.FateRebuild)
	newPodMayWaitForNode := !decision.GetsNewMachine || request.Strategy == upgrade.StrategyLazy
	for i, member := range decision.Members {
		decision.Members[i].MayDisplace = newPodMayWaitForNode && !member.LacksAntiAffinity &&
			member.Storage == model.StorageLocalPVC && member.MayChangeMachine()
	}
	decision.DrainsFirst = len(model.Separations(losingDisks, decision.Members)) > 0 && decision.Plan.Evictions > 0 &&
		!providerIsRemoving && !decision.RebuiltWhileDown
	decision.Plan.Steps = stepsOf(&decision, request)
	return decision
}

// decideMember adds one member to the node's decision, with its disk action, its blockers and its entry in the plan.
func decideMember(decision *model.NodeDecision, request upgrade.Request, local observed.LocalMember, snapshot observed.Snapshot) {
	cluster, pod := local.Cluster, local.Pod
	decision.Clusters = lists.AppendNew(decision.Clusters, cluster.Ref)
	if set := snapshot.StatefulSetOf(pod); set != nil && slices.Contains(snapshot.Retiring, inventory.NameOf(set)) {
		decision.ReplicasBeforeRetiring = max(decision.ReplicasBeforeRetiring, inventory.PositionOf(set, pod.Name)+1)
	}
	brokerPlan := upgrade.BrokerPlan{Cluster: cluster.Ref.String(), System: cluster.Ref.System, Pod: pod.Name}
	if member, recorded := recordMember(decision, local, snapshot); recorded {
		member.DiskAction = diskActionOf(snapshot, request, member)
		if member.RebuildsBroker() && cluster.State.Rules().RecoversDuringOutage() {
			member.AllowOutage = request.AllowOutage
		}
		if member.WillBeScaledDown() {
			member.PVCs = snapshot.PVCsCreatedFor(snapshot.StatefulWorkloadOf(pod), pod.Name)
		}
		addMemberFindings(decision, request, local, member, snapshot)
		// A broker is left out of Members if it must be emptied but Decant cannot scale its workload, so that no surge
		// is planned for it. workloadBlockers has already returned a blocker for such a broker.
		if member.DiskAction != upgrade.FateMove ||
			member.Workload().Name != "" && workload.KindOf[workload.Scaler](snapshot.Kinds, member.Workload()) != nil {
			decision.Members = append(decision.Members, member)
		}
		fillBrokerPlan(&brokerPlan, member, cluster.State)
	}
	onlyVotes := cluster.Err == nil && !cluster.IsBroker(pod.Name) || slices.Contains(cluster.Controllers, pod.Name)
	brokerPlan.Voter = onlyVotes || cluster.State.VoterIn(pod.Name) != nil
	if decision.Plan.Broker != nil || onlyVotes {
		decision.Plan.Others = append(decision.Plan.Others, brokerPlan)
		return
	}
	decision.Plan.Broker, decision.Rack = &brokerPlan, cmp.Or(brokerPlan.Rack, decision.Rack)
}

// recordMember records a member's identity. If it cannot, it adds the blockers that say why and reports false.
func recordMember(decision *model.NodeDecision, local observed.LocalMember, snapshot observed.Snapshot) (model.Member, bool) {
	cluster := local.Cluster
	if holder, locked := snapshot.Locks[cluster.Ref.String()]; locked {
		// Check nothing else, because the other upgrade is the likely cause of anything that looks wrong with the
		// cluster.
		decision.Blockers = lists.AppendNew(decision.Blockers, observed.InProgressBlocker(cluster.Ref.String(), holder))
		return model.Member{}, false
	}
	// Skip the health check for a rebuild, which has checks of its own. The cluster is expected to be unhealthy then,
	// because a node is down or a move is under way.
	expectUnhealthy := decision.RebuiltWhileDown || snapshot.RequestedRebuild != nil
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

// diskActionOf decides what happens to a member's disk. Package upgrade calls such a disk action a Fate. FateReplace
// means that the broker's replicas move to a successor, a new broker under another id.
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

func fillBrokerPlan(brokerPlan *upgrade.BrokerPlan, member model.Member, state observed.Cluster) {
	brokerPlan.Fate, brokerPlan.KeepsDisk = member.DiskAction, member.DiskAction == upgrade.FateKeep
	if member.HasID() {
		broker, _ := state.Broker(member.ID)
		brokerPlan.ID, brokerPlan.Rack = &member.ID, broker.Rack
	}
	if member.MovesReplicas() || member.RebuildsBroker() && !member.IDUnknown {
		replicas, bytes := state.Load(member.ID)
		brokerPlan.Replicas, brokerPlan.Bytes = replicas, upgrade.Bytes(bytes)
	}
	if !brokerPlan.KeepsDisk {
		brokerPlan.DeletesClaims = lists.Map(member.PVCs, func(pvc model.PVC) string { return pvc.Name })
	}
}

// membersOf returns those of the members that belong to the cluster.
func membersOf(cluster *observed.DiscoveredCluster, members []model.Member) []model.Member {
	return lists.Filter(members, func(m model.Member) bool { return m.Cluster.Is(cluster.Ref) })
}

// stepsOf lists the steps that the plan shows for a node.
func stepsOf(decision *model.NodeDecision, request upgrade.Request) []upgrade.Step {
	movesReplicas := len(decision.MovingBrokers()) > 0
	steps := []upgrade.Step{upgrade.StepInspect}
	add := func(applies bool, more ...upgrade.Step) {
		if applies {
			steps = append(steps, more...)
		}
	}
	if decision.NodeDeleted {
		add(len(decision.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy)
		return steps
	}
	add(decision.GetsNewMachine && request.Strategy == upgrade.StrategyEager, upgrade.StepAddMachine)
	add(true, upgrade.StepCordon)
	add(movesReplicas, upgrade.StepMakeRoom, upgrade.StepDecommission, upgrade.StepMove)
	add(decision.DrainsFirst, upgrade.StepDrain)
	add(movesReplicas || len(decision.MembersWith(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims)
	add(true, upgrade.StepDrain)
	add(len(decision.MembersWith(upgrade.FateKeep)) > 0, upgrade.StepStop)
	add(true, upgrade.StepUpgradeMachine)
	add(decision.Action != model.MachineReplace, upgrade.StepUncordon)
	add(len(decision.Clusters) > 0, upgrade.StepWaitHealthy)
	return steps
}
