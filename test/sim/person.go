package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

const (
	// stillFor is how long a run may get nowhere, with nothing left to mend, before the faults stop. After as long again and a half, it hangs.
	stillFor = 8 * time.Minute
	// stormFor ends the faults in any case. longestRun and mostCopies end a run that goes round in circles.
	stormFor, longestRun = time.Hour, 3 * time.Hour
	mostCopies           = 30
	// mostRebuilds is how often they ask for the same one.
	mostRebuilds = 3
	lookEvery    = 10 * time.Second
)

// person watches the status, and does what it asks and no more.
type person struct {
	*run
	seen upgrade.Status
	// stirredAt is when a step last ended, a fault was mended, or the person acted.
	stirredAt time.Time
	// movedAt is when they last saw replicas move, or a fault last, and copied is how far that had come.
	movedAt time.Time
	copied  int64
	// idle is all the time in which they saw neither.
	idle time.Duration
	// cordons are their own, and handled the awaited machines that they have upgraded.
	cordons, handled []string
	// lifted is true once they have lifted a cordon of their own.
	lifted bool
	// machines is how many more they have added than removed.
	machines, bought int
	// ghosts are the ids that their own deletions of disks have left.
	ghosts []int32
	// dead is the node that has died for good. rebuilds counts how often they have asked for its rebuild.
	dead     string
	rebuilds map[upgrade.Rebuild]int
}

func newPerson(r *run) *person {
	return &person{run: r, stirredAt: time.Now(), rebuilds: map[upgrade.Rebuild]int{}}
}

func (p *person) look() {
	status, running := temporal.Query[upgrade.Status](p.server, upgradeID, upgrade.QueryStatus)
	if !running {
		return
	}
	p.seen = status
	if status.AwaitingApproval {
		p.server.Signal(upgradeID, upgrade.SignalApprove, nil)
		p.note("person", "approves")
	}
	p.handled = slices.DeleteFunc(p.handled, func(node string) bool { return !slices.Contains(status.AwaitingNodes, node) })
	for _, node := range status.AwaitingNodes {
		if !slices.Contains(p.handled, node) && !p.ending.Aborted {
			p.upgradeMachine(node)
		}
	}
	// They let what they have done take effect before they do more.
	if time.Since(p.stirredAt) >= time.Minute {
		for _, blocker := range status.Blockers {
			if p.fix(blocker) {
				break
			}
		}
	}
	p.judgeProgress()
}

func (p *person) judgeProgress() {
	if copied := p.cluster.BytesMoved(); copied > p.copied || p.mending > 0 {
		p.copied, p.movedAt = copied, time.Now()
	} else {
		p.idle += lookEvery
	}
	still := min(time.Since(p.stirredAt), time.Since(p.movedAt)) / time.Duration(p.Slowness)
	switch {
	case !p.calm && (still > stillFor || p.idle > stormFor):
		p.calm = true
		p.note("calm", "the faults stop")
	case still > stillFor*5/2 || p.idle > longestRun || p.copied > mostCopies*p.cluster.BytesStored():
		p.server.GiveUp()
	}
}

func (p *person) did(format string, args ...any) bool {
	p.stirredAt = time.Now()
	p.note("person", format, args...)
	return true
}

// own tells the checker of a change that is the person's to keep.
func (p *person) own(change func()) {
	before := p.truth()
	if change(); p.checker != nil {
		p.checker.PersonChanged(time.Now(), before, p.truth())
	}
}

func (p *person) abort() {
	p.ending.Aborted = true
	p.server.Signal(upgradeID, upgrade.SignalAbort, nil)
}

// upgradeMachine is what the provider external leaves to them.
func (p *person) upgradeMachine(name string) {
	p.handled = append(p.handled, name)
	node, how := p.kube.Node(name), "reboots"
	if !p.Request.DiskSurvives && node != nil && node.Spec.Unschedulable {
		how = timeline.Pick(p.dice.For("upgrade a machine"), "reboots", "reimages", "replaces")
	}
	if name == p.dead {
		how = "replaces"
	}
	if p.did("%s machine %s", how, name); node != nil && node.Spec.Unschedulable && name != p.dead {
		p.judgeMachine(name, how != "reboots", time.Now().Add(-10*time.Second))
	} else {
		p.checker.Fault(time.Now(), p.truth(), p.podsOn(name)...)
	}
	if how == "replaces" {
		p.replaceMachine(name)
	} else {
		p.kube.Reboot(name, kubernetes.Boot{Takes: 20 * time.Second, Version: NewVersion, WipesDisks: how == "reimages"})
	}
}

func (p *person) replaceMachine(name string) {
	p.addMachine(p.kube.Machine(name).Zone)
	p.kube.Destroy(name)
	// Decant may be replacing a dead machine too, and cannot know that they have.
	if p.kube.DeleteNode(name); name != p.dead {
		p.machines--
	}
}

func (p *person) addMachine(zone string) {
	p.machines, p.bought = p.machines+1, p.bought+1
	p.kube.AddMachine(kubernetes.MachineSpec{Name: fmt.Sprint("bought-", p.bought), Zone: zone, Labels: map[string]string{"pool": "new", "role": "broker"}, Version: NewVersion, BootsIn: 20 * time.Second})
}

// fix carries out what a blocker asks for, and reports whether there was anything to do.
func (p *person) fix(blocker upgrade.Blocker) bool {
	switch {
	case blocker.Reason == upgrade.ReasonInterference && strings.HasPrefix(blocker.Fix, "Cordon it again"):
		if node := p.kube.Node(blocker.Subject); node != nil && !node.Spec.Unschedulable {
			if node.Annotations["decant/cordoned"] == "" {
				p.own(func() { p.kube.Cordon(node.Name, true) })
				p.cordons = append(p.cordons, node.Name)
			}
			p.kube.Cordon(node.Name, true)
			return p.did("cordons %s again", node.Name)
		}
	case blocker.Reason == upgrade.ReasonInterference && strings.Contains(strings.ToLower(blocker.Fix), "delete the pod"):
		space, name, _ := strings.Cut(blocker.Subject, "/")
		if outage := p.cluster.IfStopped(name); len(outage.BelowMinimum) == 0 && !outage.LosesMajority || len(p.Request.AllowOutage) > 0 {
			p.checker.Fault(time.Now(), p.truth(), name)
			p.kube.DeletePod(space, name)
			return p.did("deletes pod %s", name)
		} else if p.calm && !p.ending.Aborted && strings.HasSuffix(blocker.Fix, "or abort.") {
			p.abort()
			p.outcome.GivenUp = blocker.Reason
			return p.did("aborts, as the cluster cannot do without %s", name)
		}
	case strings.Contains(blocker.Message, missingLabel): // whoever changed the template takes that back
	case strings.Contains(blocker.Fix, "kubectl uncordon "+blocker.Subject) && slices.Contains(p.cordons, blocker.Subject):
		p.cordons = slices.DeleteFunc(p.cordons, func(name string) bool { return name == blocker.Subject })
		p.own(func() { p.kube.Cordon(blocker.Subject, false) })
		return p.did("lifts their cordon from %s, as they are asked to", blocker.Subject)
	case blocker.Reason == upgrade.ReasonNowhereToSchedule && p.bought < 18:
		for rack := range max(1, p.Racks) {
			p.addMachine(fmt.Sprint("rack-", rack))
		}
		return p.did("adds a machine to each rack")
	case blocker.Reason == upgrade.ReasonMachine && strings.HasPrefix(blocker.Fix, "Finish upgrading it") && p.kube.Machine(blocker.Subject).Version != NewVersion:
		p.checker.Fault(time.Now(), p.truth(), p.podsOn(blocker.Subject)...)
		p.kube.Reboot(blocker.Subject, kubernetes.Boot{Takes: 20 * time.Second, Version: NewVersion})
		return p.did("finishes upgrading %s", blocker.Subject)
	case blocker.Reason == upgrade.ReasonNodeDown && blocker.Subject == p.dead && !p.cannotBegin():
		// They give their word only if they are asked for it.
		asked := slices.ContainsFunc(p.seen.Blockers, func(b upgrade.Blocker) bool { return strings.Contains(b.Fix, p.dead+" --dead") })
		rebuild := upgrade.Rebuild{Node: p.dead, Dead: asked}
		if p.rebuilds[rebuild]++; p.rebuilds[rebuild] > mostRebuilds {
			break
		}
		p.checker.AskedToRebuild(rebuild.Node, rebuild.Dead)
		p.server.Signal(upgradeID, upgrade.SignalRebuild, rebuild)
		return p.did("asks for a rebuild: %+v", rebuild)
	case blocker.Reason == upgrade.ReasonBudget && blocker.Subject == p.dead && p.kube.Node(p.dead) != nil:
		p.replaceMachine(p.dead)
		return p.did("deletes the dead node %s, and adds a machine", p.dead)
	case blocker.Reason == upgrade.ReasonStalled && (p.recommission(blocker) || p.restartUnregistered(blocker)),
		(blocker.Reason == upgrade.ReasonBrokersDown || blocker.Reason == upgrade.ReasonUnhealthy) && p.restartUnregistered(blocker):
		return true
	case blocker.Reason == upgrade.ReasonLocalData && blocker.Subject == NeighbourName && len(p.Request.AllowDataLossOf) == 0:
		return p.removeNeighbour()
	case blocker.Reason == upgrade.ReasonDisplaced:
		return p.oust(strings.TrimPrefix(blocker.Subject, namespace+"/"))
	case blocker.Reason == upgrade.ReasonMaintenance:
		// They leave any flag of Decant's, or of a ghost, to Decant.
		for _, member := range p.cluster.Metadata().Members {
			if member.InMaintenance && p.checker.Strayed(member.ID) && p.cluster.Redpanda.Order(brokers.Person, brokers.LeaveMaintenance, member.ID) == nil {
				p.outcome.Strays = append(p.outcome.Strays, fmt.Sprintf("broker %d had to be taken out of maintenance", member.ID))
				return p.did("takes broker %d out of maintenance", member.ID)
			}
			byHook := slices.Contains(p.cluster.Marks(), brokers.Mark{Verb: brokers.EnterMaintenance, Subject: fmt.Sprint("broker ", member.ID), By: brokers.Hook})
			if byHook && strings.Contains(blocker.Fix, fmt.Sprintf("maintenance disable %d`", member.ID)) && p.cluster.Redpanda.Order(brokers.Person, brokers.LeaveMaintenance, member.ID) == nil {
				return p.did("takes broker %d out of the maintenance that its hook began", member.ID)
			}
		}
	case p.calm && !p.ending.Aborted && p.impossible(blocker):
		p.abort()
		p.outcome.GivenUp = blocker.Reason
		return p.did("aborts, as the request cannot be met")
	}
	return p.removeGhosts() || p.liftCordons() || p.replaceDead()
}

// recommission undoes a stray decommission that the blocker names.
func (p *person) recommission(blocker upgrade.Blocker) bool {
	for _, member := range p.cluster.Metadata().Members {
		named := strings.Contains(blocker.Message, fmt.Sprintf("broker %d is being decommissioned", member.ID))
		if named && p.checker.Strayed(member.ID) && p.cluster.Redpanda.Order(brokers.Person, brokers.Recommission, member.ID) == nil {
			p.outcome.Strays = append(p.outcome.Strays, fmt.Sprintf("broker %d had to be recommissioned", member.ID))
			return p.did("recommissions broker %d", member.ID)
		}
	}
	// One that the cluster has removed meanwhile can be brought up only on a blank disk.
	for _, member := range p.outcome.First.Members {
		if p.checker.Strayed(member.ID) && p.cluster.BrokerIn(member.Pod) == brokers.Nobody {
			p.outcome.Strays = append(p.outcome.Strays, fmt.Sprintf("broker %d had to be given a blank disk", member.ID))
			return p.oust(member.Pod)
		}
	}
	return false
}

// restartUnregistered brings back a broker that the blocker names, and that a stray write has unregistered while it ran.
func (p *person) restartUnregistered(blocker upgrade.Blocker) bool {
	for _, member := range p.cluster.Metadata().Members {
		id, pod := member.ID, p.kube.Pod(namespace, member.Pod)
		stray := fmt.Sprintf("unregister broker %d of", id)
		struck := slices.ContainsFunc(p.outcome.Trace, func(line string) bool {
			return strings.Contains(line, stray) && strings.Contains(line, "after its activity has ended")
		})
		named := strings.Contains(blocker.Message, fmt.Sprint("broker ", id)) || strings.Contains(blocker.Message, fmt.Sprint("brokers down: ", id)) ||
			strings.Contains(blocker.Fix, "delete pod "+member.Pod)
		if struck && named && member.Removed && pod != nil && pod.DeletionTimestamp == nil {
			p.outcome.Strays = append(p.outcome.Strays, fmt.Sprintf("broker %d had to be restarted", id))
			p.checker.Fault(time.Now(), p.truth(), pod.Name)
			p.kube.DeletePod(namespace, pod.Name)
			return p.did("restarts %s", pod.Name)
		}
	}
	return false
}

// oust sends a newcomer away from another member's node.
func (p *person) oust(pod string) bool {
	if p.kube.Pod(namespace, pod) == nil || p.kube.Pod(namespace, pod).Spec.NodeName == "" {
		return false
	}
	id := p.cluster.BrokerIn(pod)
	disks := slices.DeleteFunc(p.kube.Disks(), func(disk *wire.Disk) bool {
		return disk.Name != p.kube.Claim(namespace, "datadir-"+pod).Spec.VolumeName
	})
	loss := p.cluster.IfLost(disks...)
	needing := loss.LastCopy
	if p.System == brokers.Redpanda {
		needing = append(needing, loss.BelowMinimum...)
	}
	if len(needing) > 0 {
		p.setBalancing("off")
		return slices.ContainsFunc(needing, func(partition brokers.PartitionID) bool { return p.moveOff(partition, id) })
	}
	p.checker.Fault(time.Now(), p.truth(), pod)
	if _, listed := p.cluster.Metadata().Member(id); listed && p.System == brokers.Redpanda {
		p.ghosts = append(p.ghosts, id)
	}
	p.kube.DeleteClaim(namespace, "datadir-"+pod)
	p.kube.DeletePod(namespace, pod)
	p.setBalancing(cmp.Or(p.Properties[balancingMode], "node_add"))
	return p.did("deletes the claim and the pod of %s", pod)
}

func (p *person) setBalancing(mode string) {
	if p.System == brokers.Redpanda {
		_ = p.cluster.Redpanda.Set(balancingMode, mode) // without a controller, nothing happens
	}
}

// moveOff gives a broker's replica of a partition to another that runs.
func (p *person) moveOff(id brokers.PartitionID, from int32) bool {
	for _, partition := range p.cluster.Metadata().Partitions {
		place := slices.Index(partition.Replicas, from)
		if partition.PartitionID != id || place < 0 {
			continue
		}
		for _, other := range p.truth().Members {
			target := slices.Replace(slices.Clone(partition.Replicas), place, place+1, other.ID)
			if other.Broker && other.Up && other.ID != from && p.cluster.Reassign(brokers.Person, id, target) == nil {
				return p.did("moves %s off broker %d", id, from)
			}
		}
	}
	return false
}

func (p *person) removeGhosts() bool {
	if len(p.ghosts) == 0 || p.cluster.Redpanda.Order(brokers.Person, brokers.Decommission, p.ghosts[0]) != nil {
		return false
	}
	id := p.ghosts[0]
	p.ghosts = p.ghosts[1:]
	return p.did("decommissions the ghost %d", id)
}

// replaceDead is what they do about a dead machine that no disk is tied to any more, if nobody else has.
func (p *person) replaceDead() bool {
	tied := slices.ContainsFunc(p.truth().Claims, func(claim check.Claim) bool { return claim.Node == p.dead && !claim.Deleted })
	if p.dead == "" || tied || p.kube.Node(p.dead) == nil || p.kube.Machine(p.dead).Power() == kubernetes.On || time.Since(p.stirredAt) < 3*time.Minute {
		return false
	}
	p.replaceMachine(p.dead)
	return p.did("replaces the dead machine %s", p.dead)
}

// liftCordons is what they do on finding that a pod cannot be scheduled, while they keep nodes closed.
func (p *person) liftCordons() bool {
	for _, pod := range p.kube.Pods() {
		if pod.Spec.NodeName == "" && len(p.cordons) > 0 {
			name := p.cordons[0]
			p.cordons, p.lifted = p.cordons[1:], true
			p.own(func() { p.kube.Cordon(name, false) })
			return p.did("lifts their cordon from %s, as %s has no node", name, pod.Name)
		}
	}
	return false
}

// surgeIsOutside reports whether the scheduler has put a surge broker in another rack than a pod's, as it may
// if a fault takes a node away, or a machine joins after the steering.
func (p *person) surgeIsOutside(pod string) bool {
	rackOf := func(pod string) string {
		member, _ := p.cluster.Metadata().Member(p.cluster.BrokerIn(pod))
		return member.Rack
	}
	brokers := p.truth().Brokers
	return (p.bought > 0 || p.struck(FaultKubeletCut, FaultIsolation, FaultPowerCut, FaultDeath, FaultCordon, FaultUncordon)) &&
		brokers > p.Brokers && rackOf(fmt.Sprint(brokerSet, "-", brokers-1)) != rackOf(strings.TrimPrefix(pod, namespace+"/"))
}

func (p *person) struck(faults ...Fault) bool {
	return slices.ContainsFunc(p.outcome.Strikes, func(strike Strike) bool { return slices.Contains(faults, strike.Fault) })
}

// cannotBegin is true where the command line refuses a rebuild, since the dead node needs a request of its own.
func (p *person) cannotBegin() bool {
	return len(p.seen.Nodes) == 0 && !slices.Equal(p.Request.Nodes, []string{p.dead})
}

// impossible reports whether the scenario itself gives cause for a blocker whose only fix is another request.
func (p *person) impossible(blocker upgrade.Blocker) bool {
	switch blocker.Reason {
	case upgrade.ReasonReplicationFactor:
		return p.Request.Surge == upgrade.Never
	case upgrade.ReasonRacks:
		return p.Request.Surge == upgrade.Never || p.surgeIsOutside(blocker.Subject)
	case upgrade.ReasonLayout: // a broker has landed on the node while they had it open, or on its way back from a restart
		return (p.struck(FaultUncordon) || p.lifted || p.NetworkDisks && p.struck(FaultPodDeleted)) && strings.HasPrefix(blocker.Fix, "Abort")
	case upgrade.ReasonNodeDown:
		return blocker.Subject == p.dead && p.cannotBegin()
	case upgrade.ReasonOnlyCopy:
		return p.Request.Disk == upgrade.DiskRebuild && len(p.Request.AllowOutage) > 0
	case upgrade.ReasonVoter: // no surge broker can be added to combined nodes
		return p.Voting == brokers.Combined && p.Request.Disk == upgrade.DiskMove && len(p.outcome.Writes) == 0
	default:
		return false
	}
}
