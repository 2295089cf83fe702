package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// NodeDecision is what happens to one node, with every identity pinned.
type NodeDecision struct {
	Plan    upgrade.NodePlan `json:"plan"`
	Machine Machine          `json:"machine"`
	Rack    string           `json:"rack,omitempty"`
	// Members are its brokers, then its voters. A plain node has none.
	Members []Member      `json:"members,omitempty"`
	Action  MachineAction `json:"action"`
	// Replaced is true if the provider adds a machine in its place.
	Replaced bool `json:"replaced,omitempty"`
	// Down is true of a node that is rebuilt although it is not Ready, and Lost if its Node is gone as well.
	Down bool `json:"down,omitempty"`
	Lost bool `json:"lost,omitempty"`
	// DrainsFirst is true if the other pods are evicted before the members lose their disks.
	DrainsFirst bool `json:"drainsFirst,omitempty"`
	// Unguarded is as in Target.
	Unguarded []string `json:"unguarded,omitempty"`
	// Skip says why nothing is to be done to it.
	Skip     string            `json:"skip,omitempty"`
	Blockers []upgrade.Blocker `json:"blockers,omitempty"`
	Notes    []string          `json:"notes,omitempty"`

	// clusters are those with a member on the node, pinned or not.
	clusters []*Found
	// retiresAt is its StatefulSet's replicas when its last retiring broker goes, pinned or not. It is zero if none retires.
	retiresAt int32
	// losses are other workloads' volumes on the node.
	losses []loss
}

// Why a node is skipped.
const (
	SkipVanished = "it left the pool"
	SkipUpgraded = "it matches expect already"
)

// Target is the node as the budget counts it.
func (d NodeDecision) Target() Target {
	return Target{Name: d.Plan.Name, Rack: d.Rack, Unguarded: d.Unguarded}
}

// Having lists the members with one of the given fates.
func (d NodeDecision) Having(fates ...upgrade.Fate) []Member {
	return slices.DeleteFunc(slices.Clone(d.Members), func(m Member) bool { return !slices.Contains(fates, m.Fate) })
}

// Moving lists the brokers whose replicas are moved off.
func (d NodeDecision) Moving() []Member {
	return d.Having(upgrade.FateMove, upgrade.FateRetire, upgrade.FateReplace)
}

// Mates lists the members as the others of the wave know them.
func (d NodeDecision) Mates() []Mate {
	mates := make([]Mate, len(d.Members))
	for i, member := range d.Members {
		mates[i] = member.AsMate()
	}
	return mates
}

// DecideNode makes one decision over a node and all the members on it. Where their replicas go is the wave's to decide.
// A live node that a person has named for a rebuild, and that cannot have one, goes as the request says: a signal cannot be taken back.
func DecideNode(request upgrade.Request, name string, s Snapshot) NodeDecision {
	d := decideNode(request, name, s)
	namedForItsTurn := !s.Rebuilds.All && s.Interrupted == nil && s.Rebuilds.Count(name) > 0
	if namedForItsTurn && !d.Down && len(d.Blockers) > 0 {
		s.Rebuilds = Rebuilds{}
		return decideNode(request, name, s)
	}
	return d
}

func decideNode(request upgrade.Request, name string, s Snapshot) NodeDecision {
	d := NodeDecision{Plan: upgrade.NodePlan{Name: name}, Action: s.MachineAction}
	node := s.Node(name)
	// A node that no upgrade holds may be another machine of the same name.
	if node == nil || !s.Waiting[name] && s.Locks[name] == "" && !slices.Contains(s.Lost, name) {
		d.Skip = SkipVanished
		return d
	}
	d.Machine = MachineOf(node)
	d.Rack = d.Machine.Zone
	if holder, held := s.Locks[name]; held {
		d.Blockers = append(d.Blockers, InProgress(name, holder))
	} else if request.Expect != nil && Mismatch(node, request.Expect) == "" {
		d.Skip = SkipUpgraded
		return d
	}
	allow := AllowancesOf(request, s.MachineAction)
	if s.Rebuilds.Cover(node) {
		request.Disk = upgrade.DiskRebuild
	}
	residents := s.ResidentsOn(node)
	d.decideDeath(node, len(residents) > 0, s)
	d.Blockers = appendNew(d.Blockers, s.unreadable(name)...)
	slices.SortStableFunc(residents, func(a, b Resident) int {
		return falseFirst(!a.Cluster.IsBroker(a.Pod.Name), !b.Cluster.IsBroker(b.Pod.Name))
	})
	var apart []*corev1.Pod
	for _, resident := range residents {
		apart = append(apart, resident.Pod)
		d.decideMember(request, resident, s)
	}
	d.checkTogether(request, s)

	drain := s.DrainOf(node, apart, allow)
	d.Plan.Evictions, d.losses = len(drain.Evict), drain.losses
	d.Notes = append(d.Notes, s.liftedNotes(drain.Evict)...)
	// A machine that is going in any case, or is gone, has its brokers seen to first, whatever may hold up its drain.
	going := request.Trigger == upgrade.TriggerHold
	if !going && !d.Lost && s.Interrupted == nil {
		d.Blockers = appendNew(d.Blockers, drain.Blockers...)
		for _, pod := range drain.Evict {
			d.Blockers = append(d.Blockers, s.neverEvictable(pod)...)
		}
	}
	d.Blockers = appendNew(d.Blockers, s.betweenPods(node)...)
	d.noteStrangers(request, node, drain.Evict, s)
	allRetire := len(d.Members) > 0 && len(d.Having(upgrade.FateRetire)) == len(d.Members)
	d.Replaced = d.Action == MachineReplace && !going && !d.Lost && !allRetire
	wiped := d.Having(upgrade.FateMove, upgrade.FateRebuild)
	for i, member := range d.Members {
		mayWait := !d.Replaced || request.Strategy == upgrade.StrategyLazy
		d.Members[i].MayDisplace = mayWait && !member.MayCrowd && member.Storage == StorageLocalClaim && member.ChangesMachine()
	}
	d.DrainsFirst = len(Separations(wiped, d.Members)) > 0 && d.Plan.Evictions > 0 && !going && !d.Down
	d.Plan.Steps = d.steps(request)
	return d
}

func (d *NodeDecision) decideMember(request upgrade.Request, resident Resident, s Snapshot) {
	found, pod := resident.Cluster, resident.Pod
	d.clusters = appendNew(d.clusters, found)
	if set := s.statefulSetOf(pod); set != nil && slices.Contains(s.Retiring, NameOf(set)) {
		d.retiresAt = max(d.retiresAt, positionOf(set, pod.Name)+1)
	}
	planned := upgrade.BrokerPlan{Cluster: found.Ref.String(), System: found.Ref.System, Pod: pod.Name, Voter: found.State.VoterIn(pod.Name) != nil}
	if member, pinned := d.pin(resident, s); pinned {
		member.Fate = s.fateOf(request, member)
		if member.Refills() && !found.State.BrokersVote {
			// A partition without its majority has no leader, and so nobody to give the proof.
			member.AllowOutage = request.AllowOutage
		}
		if member.ScalesAway() {
			member.Claims = s.claimsMadeFor(s.setBehind(pod), pod.Name)
		}
		d.checkMember(request, resident, member, s)
		// No room is planned for one whose workload Decant cannot scale: it has its blocker.
		if member.Fate != upgrade.FateMove || member.StatefulSet != "" || member.Pool != "" {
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

func (d *NodeDecision) pin(resident Resident, s Snapshot) (Member, bool) {
	found := resident.Cluster
	if holder, held := s.Locks[found.Ref.String()]; held {
		// The other upgrade explains whatever else looks wrong with the cluster.
		d.Blockers = appendNew(d.Blockers, InProgress(found.Ref.String(), holder))
		return Member{}, false
	}
	// A cluster is not healthy with a node down or a move under way. A rebuild then has checks of its own.
	ailing := d.Down || s.Interrupted != nil
	if !ailing {
		d.Blockers = appendNew(d.Blockers, s.Health(found)...)
	}
	if found.Err != nil {
		return Member{}, false
	}
	member, blockers := s.Pin(found, resident.Pod)
	if ailing {
		member, blockers = s.pinSilent(found, resident.Pod, s.Node(d.Plan.Name))
	}
	d.Blockers = append(d.Blockers, blockers...)
	return member, len(blockers) == 0
}

func (s Snapshot) fateOf(request upgrade.Request, member Member) upgrade.Fate {
	switch {
	case request.Disk == upgrade.DiskKeep || member.Storage == StorageNetwork:
		return upgrade.FateKeep
	case member.NoBroker || request.Disk == upgrade.DiskRebuild:
		return upgrade.FateRebuild
	case member.Pool != "" && member.Voter == nil:
		return upgrade.FateReplace
	case slices.Contains(s.Retiring, member.Cluster.Namespace+"/"+member.StatefulSet):
		return upgrade.FateRetire
	}
	return upgrade.FateMove
}

func describe(planned *upgrade.BrokerPlan, member Member, cluster Cluster) {
	planned.Fate, planned.KeepsDisk = member.Fate, member.Fate == upgrade.FateKeep
	if member.HasID() {
		broker, _ := cluster.Broker(member.ID)
		planned.ID, planned.Rack = &member.ID, broker.Rack
	}
	if member.Moves() || member.Refills() && !member.Unjoined {
		replicas, bytes := cluster.Load(member.ID)
		planned.Replicas, planned.Bytes = replicas, upgrade.Bytes(bytes)
	}
	for _, claim := range member.Claims {
		if !planned.KeepsDisk {
			planned.DeletesClaims = append(planned.DeletesClaims, claim.Name)
		}
	}
}

func (d *NodeDecision) steps(request upgrade.Request) []upgrade.Step {
	moves := len(d.Moving()) > 0
	steps := []upgrade.Step{upgrade.StepInspect}
	add := func(due bool, more ...upgrade.Step) {
		if due {
			steps = append(steps, more...)
		}
	}
	if d.Lost {
		add(len(d.Having(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims, upgrade.StepWaitHealthy)
		return steps
	}
	add(d.Replaced && request.Strategy == upgrade.StrategyEager, upgrade.StepAddMachine)
	add(true, upgrade.StepCordon)
	add(moves, upgrade.StepMakeRoom, upgrade.StepDecommission, upgrade.StepMove)
	add(d.DrainsFirst, upgrade.StepDrain)
	add(moves || len(d.Having(upgrade.FateRebuild)) > 0, upgrade.StepDeleteClaims)
	add(true, upgrade.StepDrain)
	add(len(d.Having(upgrade.FateKeep)) > 0, upgrade.StepStop)
	add(true, upgrade.StepUpgradeMachine)
	add(d.Action != MachineReplace, upgrade.StepUncordon)
	add(len(d.clusters) > 0, upgrade.StepWaitHealthy)
	return steps
}

// DeletesPVCs lists the members' and the other workloads' PVCs that the node's upgrade deletes, as far as they exist.
func (d NodeDecision) DeletesPVCs(o Objects) (pvcs []*corev1.PersistentVolumeClaim) {
	for _, member := range d.Members {
		for _, pinned := range o.Undeleted(member) {
			if member.Fate != upgrade.FateKeep {
				pvcs = append(pvcs, o.Claim(member.Cluster.Namespace, pinned.Name))
			}
		}
	}
	for _, lost := range d.losses {
		if lost.Deleted && lost.claim != nil {
			pvcs = append(pvcs, lost.claim)
		}
	}
	return pvcs
}
