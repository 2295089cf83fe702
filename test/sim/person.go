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
	// maxStall is how long a run may go without progress while no fault is active. After that time no more faults are
	// injected, and after 2.5 times as long the run counts as hung.
	maxStall = 8 * time.Minute
	// Once person.idleTime exceeds maxIdleUnderFaults, no more faults are injected. Once it exceeds maxIdle, the run
	// counts as hung. These limits catch a run that keeps repeating its steps.
	maxIdleUnderFaults, maxIdle = time.Hour, 3 * time.Hour
	// A run also counts as hung once it has moved maxCopyFactor times as many bytes as the cluster stores.
	maxCopyFactor = 30
	// maxRebuildRequests is the greatest number of times that the person sends the same rebuild request.
	maxRebuildRequests = 3
	statusPollInterval = 10 * time.Second
)

// person is the simulated person on call, who watches the upgrade's status and does what the status asks for.
type person struct {
	*run
	status upgrade.Status
	// lastEventAt is the last time at which an activity finished its work, a fault ended, or the person acted.
	lastEventAt time.Time
	// lastBusyAt is the last time at which replicas were moving or a fault was active. bytesMoved is the total that had
	// been moved by then.
	lastBusyAt time.Time
	bytesMoved int64
	// idleTime is the total time in which no replica moved and no fault was active.
	idleTime time.Duration
	// cordonedNodes are the nodes that the person has cordoned. upgradedNodes are the nodes that the person has
	// upgraded, but that the status still lists under awaitingNodes.
	cordonedNodes, upgradedNodes []string
	// hasUncordoned is true once the person has lifted one of their own cordons so that a Pending pod could be
	// scheduled.
	hasUncordoned bool
	// machinesAdded counts the machines that the person has added. netMachinesAdded subtracts the machines that the
	// person has removed, other than the dead one.
	netMachinesAdded, machinesAdded int
	netAddedByZone                  map[string]int
	// terminated is set once the person has terminated the upgrade.
	terminated *upgrade.Run
	// ghosts are the ids of the ghost brokers that the person has created by deleting disks, and has yet to
	// decommission.
	ghosts []int32
	// deadNode is the node that has died permanently, if any.
	deadNode string
	// zonesOfDeadPods maps each pod that ran on the dead node to that node's zone.
	// rebuiltInOtherZone is true once such a pod has restarted in another zone.
	zonesOfDeadPods    map[string]string
	rebuiltInOtherZone bool
	rebuildRequests    map[upgrade.Rebuild]int
}

func newPerson(r *run) *person {
	return &person{run: r, lastEventAt: time.Now(), rebuildRequests: map[upgrade.Rebuild]int{}, netAddedByZone: map[string]int{}}
}

// respondToStatus reads the upgrade's status, and does what the status asks for.
func (p *person) respondToStatus() {
	status, running := temporal.Query[upgrade.Status](p.server, upgradeID, upgrade.QueryStatus)
	if !running {
		return
	}
	p.status = status
	p.watchDeadPods()
	if status.AwaitingApproval {
		p.server.Signal(upgradeID, upgrade.SignalApprove, nil)
		p.trace("person", "approves")
	}
	p.upgradedNodes = slices.DeleteFunc(p.upgradedNodes, func(node string) bool { return !slices.Contains(status.AwaitingNodes, node) })
	for _, node := range status.AwaitingNodes {
		if !slices.Contains(p.upgradedNodes, node) && !p.ending.Aborted {
			p.upgradeMachine(node)
		}
	}
	// The person lets each action take effect before trying the next.
	if time.Since(p.lastEventAt) >= time.Minute {
		for _, blocker := range status.Blockers {
			if p.fixBlocker(blocker) {
				break
			}
		}
	}
	p.stopIfStalled()
}

// stopIfStalled stops the injection of faults if the run makes no progress, and ends the run if it still makes none.
func (p *person) stopIfStalled() {
	if moved := p.cluster.BytesMoved(); moved > p.bytesMoved || p.activeFaults > 0 {
		p.bytesMoved, p.lastBusyAt = moved, time.Now()
	} else {
		p.idleTime += statusPollInterval
	}
	stalled := min(time.Since(p.lastEventAt), time.Since(p.lastBusyAt)) / time.Duration(p.TimeScale)
	switch {
	case !p.faultsStopped && (stalled > maxStall || p.idleTime > maxIdleUnderFaults):
		p.faultsStopped = true
		p.trace("stalled", "no more faults are injected")
	case stalled > maxStall*5/2 || p.idleTime > maxIdle || p.bytesMoved > maxCopyFactor*p.cluster.BytesStored():
		p.server.Stop()
	}
}

// recordAction adds an action to the trace, and sets lastEventAt. It always returns true, so that a function that
// reports whether the person acted can return its result.
func (p *person) recordAction(format string, args ...any) bool {
	p.lastEventAt = time.Now()
	p.trace("person", format, args...)
	return true
}

// makeOwnChange makes a change for the person's own reasons, and tells the checker that Decant must not undo the
// change.
func (p *person) makeOwnChange(change func()) {
	before := p.snapshot()
	change()
	if p.checker != nil {
		p.checker.RecordPersonChange(time.Now(), before, p.snapshot())
	}
}

func (p *person) abort() {
	p.ending.Aborted = true
	clear(p.rebuildRequests) // an abort cancels a rebuild that is in progress, so the person may have to ask again
	p.server.Signal(upgradeID, upgrade.SignalAbort, nil)
}

// upgradeMachine upgrades a machine by hand, as the provider "external" requires.
func (p *person) upgradeMachine(name string) {
	p.upgradedNodes = append(p.upgradedNodes, name)
	node, action := p.kube.Node(name), "reboots"
	if !p.Request.DiskSurvives && node != nil && node.Spec.Unschedulable {
		action = timeline.Pick(p.random.For("upgrade a machine"), "reboots", "reimages", "replaces")
	}
	if name == p.deadNode {
		action = "replaces"
	}
	p.recordAction("%s machine %s", action, name)
	if node != nil && node.Spec.Unschedulable && name != p.deadNode {
		p.checkMachineShutdown(name, action != "reboots", time.Now().Add(-10*time.Second))
	} else {
		p.checker.RecordFault(time.Now(), p.snapshot(), p.podsOn(name)...)
	}
	if action == "replaces" {
		p.replaceMachine(name)
	} else {
		p.kube.Reboot(name, kubernetes.RebootOptions{Duration: 20 * time.Second, Version: NewVersion, WipesDisks: action == "reimages"})
	}
}

func (p *person) replaceMachine(name string) {
	p.addMachine(p.kube.Machine(name).Zone)
	p.kube.Destroy(name)
	// A dead machine is not subtracted, which allows Decant one extra machine. Decant cannot know that the person has
	// replaced the dead machine, and may add a second replacement.
	p.kube.DeleteNode(name)
	if name != p.deadNode {
		p.netMachinesAdded--
		p.netAddedByZone[p.kube.Machine(name).Zone]--
	}
}

func (p *person) addMachine(zone string) {
	p.netMachinesAdded, p.machinesAdded = p.netMachinesAdded+1, p.machinesAdded+1
	p.netAddedByZone[zone]++
	// The machine's name appears in the subjects of requests, which seed random streams. Rewording the name therefore
	// changes what each seed does.
	p.kube.AddMachine(kubernetes.MachineSpec{
		Name: fmt.Sprint("bought-", p.machinesAdded), Zone: zone, Labels: map[string]string{"pool": "new", "role": "broker"},
		Version: NewVersion, BootsIn: 20 * time.Second,
	})
}

// fixBlocker does what a blocker asks for, and reports whether the person acted. If the blocker asks for nothing that
// the person can do, the person tidies up after earlier actions and faults instead.
func (p *person) fixBlocker(blocker upgrade.Blocker) bool {
	switch {
	case blocker.Reason == upgrade.ReasonInterference && strings.HasPrefix(blocker.Fix, "Cordon it again"):
		if node := p.kube.Node(blocker.Subject); node != nil && !node.Spec.Unschedulable {
			if node.Annotations["decant/cordoned"] == "" {
				p.makeOwnChange(func() { p.kube.Cordon(node.Name, true) })
				p.cordonedNodes = append(p.cordonedNodes, node.Name)
			}
			p.kube.Cordon(node.Name, true)
			return p.recordAction("cordons %s again", node.Name)
		}
	case blocker.Reason == upgrade.ReasonInterference && strings.Contains(strings.ToLower(blocker.Fix), "delete the pod"):
		podNamespace, name, _ := strings.Cut(blocker.Subject, "/")
		if outage := p.cluster.IfStopped(name); len(outage.BelowMinimum) == 0 && !outage.LosesMajority || len(p.Request.AllowOutage) > 0 {
			p.checker.RecordFault(time.Now(), p.snapshot(), name)
			p.kube.DeletePod(podNamespace, name)
			return p.recordAction("deletes pod %s", name)
		} else if p.faultsStopped && !p.ending.Aborted && strings.HasSuffix(blocker.Fix, "or abort.") {
			p.abort()
			p.outcome.AbortedFor = blocker.Reason
			return p.recordAction("aborts, because the cluster cannot do without %s", name)
		}
	case strings.Contains(blocker.Message, missingLabel): // this blocker clears when FaultUnschedulableTemplate ends
	case strings.Contains(blocker.Fix, "kubectl uncordon "+blocker.Subject) && slices.Contains(p.cordonedNodes, blocker.Subject):
		p.cordonedNodes = slices.DeleteFunc(p.cordonedNodes, func(name string) bool { return name == blocker.Subject })
		p.makeOwnChange(func() { p.kube.Cordon(blocker.Subject, false) })
		return p.recordAction("uncordons %s, as the blocker asks", blocker.Subject)
	case blocker.Reason == upgrade.ReasonNowhereToSchedule && p.machinesAdded < 18:
		for rack := range max(1, p.Racks) {
			p.addMachine(fmt.Sprint("rack-", rack))
		}
		return p.recordAction("adds a machine to each rack")
	case blocker.Reason == upgrade.ReasonMachine && strings.HasPrefix(blocker.Fix, "Finish upgrading the node") &&
		p.kube.Machine(blocker.Subject).Version != NewVersion:
		p.checker.RecordFault(time.Now(), p.snapshot(), p.podsOn(blocker.Subject)...)
		p.kube.Reboot(blocker.Subject, kubernetes.RebootOptions{Duration: 20 * time.Second, Version: NewVersion})
		return p.recordAction("finishes upgrading %s", blocker.Subject)
	case blocker.Reason == upgrade.ReasonNodeDown && blocker.Subject == p.deadNode && !p.needsSeparateRebuild():
		// The person declares the node dead only if a blocker asks for that.
		blockerAsksForDead := slices.ContainsFunc(p.status.Blockers, func(b upgrade.Blocker) bool { return strings.Contains(b.Fix, p.deadNode+" --dead") })
		rebuild := upgrade.Rebuild{Node: p.deadNode, Dead: blockerAsksForDead}
		p.rebuildRequests[rebuild]++
		if p.rebuildRequests[rebuild] > maxRebuildRequests {
			break
		}
		p.checker.RecordRebuildRequest(rebuild.Node, rebuild.Dead)
		p.server.Signal(upgradeID, upgrade.SignalRebuild, rebuild)
		return p.recordAction("asks for a rebuild: %+v", rebuild)
	case blocker.Reason == upgrade.ReasonBudget && blocker.Subject == p.deadNode && p.kube.Node(p.deadNode) != nil:
		p.replaceMachine(p.deadNode)
		return p.recordAction("deletes the dead node %s, and adds a machine", p.deadNode)
	case blocker.Reason == upgrade.ReasonStalled && (p.undoLateDecommission(blocker) || p.restartUnregistered(blocker)),
		(blocker.Reason == upgrade.ReasonBrokersDown || blocker.Reason == upgrade.ReasonUnhealthy) && p.restartUnregistered(blocker):
		return true
	case blocker.Reason == upgrade.ReasonLocalData && blocker.Subject == databaseName && len(p.Request.AllowDataLossOf) == 0:
		return p.removeDatabase()
	case blocker.Reason == upgrade.ReasonDisplaced:
		return p.wipeBroker(strings.TrimPrefix(blocker.Subject, namespace+"/"))
	case blocker.Reason == upgrade.ReasonMaintenance:
		// The person takes a broker out of maintenance mode only if a late write or a pod hook of Redpanda's chart put
		// it there. In every other case Decant must do that.
		for _, member := range p.cluster.Metadata().Members {
			if member.InMaintenance && p.checker.IsChangedByLateWrite(member.ID) &&
				p.cluster.Redpanda.Execute(brokers.Person, brokers.LeaveMaintenance, member.ID) == nil {
				p.outcome.LateWriteLeftovers = append(p.outcome.LateWriteLeftovers, fmt.Sprintf("broker %d had to be taken out of maintenance", member.ID))
				return p.recordAction("takes broker %d out of maintenance", member.ID)
			}
			byChartHook := slices.Contains(p.cluster.ActiveChanges(), brokers.ActiveChange{
				Verb: brokers.EnterMaintenance, Subject: fmt.Sprint("broker ", member.ID), By: brokers.ChartHook,
			})
			if byChartHook && strings.Contains(blocker.Fix, fmt.Sprintf("maintenance disable %d`", member.ID)) &&
				p.cluster.Redpanda.Execute(brokers.Person, brokers.LeaveMaintenance, member.ID) == nil {
				return p.recordAction("ends the maintenance of broker %d, which the chart's hook began", member.ID)
			}
		}
	case p.faultsStopped && !p.ending.Aborted && p.isUnfixable(blocker):
		p.abort()
		p.outcome.AbortedFor = blocker.Reason
		return p.recordAction("aborts, because the request cannot be met")
	}
	return p.removeOneGhost() || p.uncordonForPendingPod() || p.replaceDeadMachine()
}

// undoLateDecommission undoes a decommission that a late write started, if the blocker names the broker.
func (p *person) undoLateDecommission(blocker upgrade.Blocker) bool {
	for _, member := range p.cluster.Metadata().Members {
		blockerNamesBroker := strings.Contains(blocker.Message, fmt.Sprintf("broker %d is being decommissioned", member.ID))
		if blockerNamesBroker && p.checker.IsChangedByLateWrite(member.ID) && p.cluster.Redpanda.Execute(brokers.Person, brokers.Recommission, member.ID) == nil {
			p.outcome.LateWriteLeftovers = append(p.outcome.LateWriteLeftovers, fmt.Sprintf("broker %d had to be recommissioned", member.ID))
			return p.recordAction("recommissions broker %d", member.ID)
		}
	}
	// If the decommission has already finished, the broker can rejoin only with an empty disk.
	for _, member := range p.outcome.Initial.Members {
		if p.checker.IsChangedByLateWrite(member.ID) && p.cluster.BrokerIn(member.Pod) == brokers.NoBroker {
			p.outcome.LateWriteLeftovers = append(p.outcome.LateWriteLeftovers, fmt.Sprintf("broker %d had to be given an empty disk", member.ID))
			return p.wipeBroker(member.Pod)
		}
	}
	return false
}

// restartUnregistered restarts a running broker that a late write has unregistered, if the blocker names the broker. It
// reports whether it restarted one.
func (p *person) restartUnregistered(blocker upgrade.Blocker) bool {
	for _, member := range p.cluster.Metadata().Members {
		id, pod := member.ID, p.kube.Pod(namespace, member.Pod)
		unregistration := fmt.Sprintf("unregister broker %d of", id)
		arrivedLate := slices.ContainsFunc(p.outcome.Trace, func(line string) bool {
			return strings.Contains(line, unregistration) && strings.Contains(line, lateWriteText)
		})
		blockerNamesBroker := strings.Contains(blocker.Message, fmt.Sprint("broker ", id)) || strings.Contains(blocker.Message, fmt.Sprint("brokers down: ", id)) ||
			strings.Contains(blocker.Fix, "delete pod "+member.Pod)
		if arrivedLate && blockerNamesBroker && member.Removed && pod != nil && pod.DeletionTimestamp == nil {
			p.outcome.LateWriteLeftovers = append(p.outcome.LateWriteLeftovers, fmt.Sprintf("broker %d had to be restarted", id))
			p.checker.RecordFault(time.Now(), p.snapshot(), pod.Name)
			p.kube.DeletePod(namespace, pod.Name)
			return p.recordAction("restarts %s", pod.Name)
		}
	}
	return false
}

// wipeBroker deletes a broker's PVC and pod, so that the broker starts again with an empty disk. If that would endanger
// a partition, it moves one endangered replica to another broker instead. It reports whether it did either.
func (p *person) wipeBroker(pod string) bool {
	if p.kube.Pod(namespace, pod) == nil || p.kube.Pod(namespace, pod).Spec.NodeName == "" {
		return false
	}
	id := p.cluster.BrokerIn(pod)
	disks := slices.DeleteFunc(p.kube.Disks(), func(disk *wire.Disk) bool {
		return disk.Name != p.kube.PVC(namespace, "datadir-"+pod).Spec.VolumeName
	})
	loss := p.cluster.IfLost(disks...)
	atRisk := loss.LastCopy
	if p.System == brokers.Redpanda {
		atRisk = append(atRisk, loss.BelowMinimum...)
	}
	if len(atRisk) > 0 {
		p.setBalancing("off")
		return slices.ContainsFunc(atRisk, func(partition brokers.PartitionID) bool { return p.moveReplicaOff(partition, id) })
	}
	p.checker.RecordFault(time.Now(), p.snapshot(), pod)
	if _, listed := p.cluster.Metadata().Member(id); listed && p.System == brokers.Redpanda {
		p.ghosts = append(p.ghosts, id)
	}
	p.kube.DeletePVC(namespace, "datadir-"+pod)
	p.kube.DeletePod(namespace, pod)
	p.setBalancing(cmp.Or(p.Properties[balancingMode], "node_add"))
	return p.recordAction("deletes pod %s and its PVC", pod)
}

func (p *person) setBalancing(mode string) {
	if p.System == brokers.Redpanda {
		_ = p.cluster.Redpanda.SetProperty(balancingMode, mode) // this fails harmlessly if the cluster has no controller
	}
}

// moveReplicaOff moves a broker's replica of a partition to another running broker.
func (p *person) moveReplicaOff(id brokers.PartitionID, from int32) bool {
	for _, partition := range p.cluster.Metadata().Partitions {
		position := slices.Index(partition.Replicas, from)
		if partition.PartitionID != id || position < 0 {
			continue
		}
		for _, other := range p.snapshot().Members {
			target := slices.Replace(slices.Clone(partition.Replicas), position, position+1, other.ID)
			if other.Broker && other.Up && other.ID != from && p.cluster.Reassign(brokers.Person, id, target) == nil {
				return p.recordAction("moves %s off broker %d", id, from)
			}
		}
	}
	return false
}

func (p *person) removeOneGhost() bool {
	if len(p.ghosts) == 0 || p.cluster.Redpanda.Execute(brokers.Person, brokers.Decommission, p.ghosts[0]) != nil {
		return false
	}
	id := p.ghosts[0]
	p.ghosts = p.ghosts[1:]
	return p.recordAction("decommissions ghost broker %d", id)
}

// replaceDeadMachine replaces the dead machine once no PVC is bound to it, unless Decant has already replaced it.
func (p *person) replaceDeadMachine() bool {
	hasPVCs := slices.ContainsFunc(p.snapshot().PVCs, func(pvc check.PVC) bool { return pvc.Node == p.deadNode && !pvc.Deleted })
	if p.deadNode == "" || hasPVCs || p.kube.Node(p.deadNode) == nil || p.kube.Machine(p.deadNode).Power() == kubernetes.On ||
		time.Since(p.lastEventAt) < 3*time.Minute {
		return false
	}
	p.replaceMachine(p.deadNode)
	return p.recordAction("replaces the dead machine %s", p.deadNode)
}

// uncordonForPendingPod lifts one of the person's own cordons if some pod cannot be scheduled.
func (p *person) uncordonForPendingPod() bool {
	for _, pod := range p.kube.Pods() {
		if pod.Spec.NodeName == "" && len(p.cordonedNodes) > 0 {
			name := p.cordonedNodes[0]
			p.cordonedNodes, p.hasUncordoned = p.cordonedNodes[1:], true
			p.makeOwnChange(func() { p.kube.Cordon(name, false) })
			return p.recordAction("uncordons %s, because pod %s has no node", name, pod.Name)
		}
	}
	return false
}

// isSurgeInOtherRack reports whether the surge broker is in a different rack from the given pod, for a possible cause
// outside Decant's control. The causes are a fault that changed which nodes were available, and a machine that the
// person added after Decant had tainted the unsuitable nodes.
func (p *person) isSurgeInOtherRack(pod string) bool {
	rackOf := func(pod string) string {
		member, _ := p.cluster.Metadata().Member(p.cluster.BrokerIn(pod))
		return member.Rack
	}
	brokers := p.snapshot().Brokers
	return (p.machinesAdded > 0 || p.wasInjected(FaultKubeletDisconnected, FaultNodeIsolated, FaultPowerLoss, FaultNodeDeath, FaultCordon, FaultUncordon)) &&
		brokers > p.Brokers && rackOf(fmt.Sprint(brokerSet, "-", brokers-1)) != rackOf(strings.TrimPrefix(pod, namespace+"/"))
}

// watchDeadPods notes where the brokers of the dead node first run again.
func (p *person) watchDeadPods() {
	for name, zone := range p.zonesOfDeadPods {
		if pod := p.kube.Pod(namespace, name); pod != nil && pod.Spec.NodeName != "" && pod.Spec.NodeName != p.deadNode {
			p.rebuiltInOtherZone = p.rebuiltInOtherZone || p.kube.Machine(pod.Spec.NodeName).Zone != zone
			delete(p.zonesOfDeadPods, name)
		}
	}
}

func (p *person) wasInjected(faults ...Fault) bool {
	return slices.ContainsFunc(p.outcome.Faults, func(injected InjectedFault) bool { return slices.Contains(faults, injected.Fault) })
}

// needsSeparateRebuild reports whether the command line would refuse to rebuild the dead node within this upgrade, so
// that the rebuild needs an upgrade of its own. It refuses while the status lists no tasks, unless the upgrade's
// request names only the dead node.
func (p *person) needsSeparateRebuild() bool {
	return len(p.status.Nodes)+len(p.status.Clusters) == 0 && !slices.Equal(p.Request.Nodes, []string{p.deadNode})
}

// isUnfixable reports whether the person has to abort because of a blocker. That is so if the blocker follows from the
// scenario itself, and only a different request could avoid it.
func (p *person) isUnfixable(blocker upgrade.Blocker) bool {
	switch blocker.Reason {
	case upgrade.ReasonReplicationFactor:
		return p.Request.Surge == upgrade.Never
	case upgrade.ReasonRacks:
		return p.Request.Surge == upgrade.Never || p.RackByOrdinal || p.isSurgeInOtherRack(blocker.Subject)
	case upgrade.ReasonLayout: // a broker was scheduled onto the node after an uncordon or a deletion of its pod
		return (p.wasInjected(FaultUncordon) || p.hasUncordoned || p.NetworkDisks && p.wasInjected(FaultPodDeleted)) && strings.HasPrefix(blocker.Fix, "Abort")
	case upgrade.ReasonNodeDown:
		return blocker.Subject == p.deadNode && p.needsSeparateRebuild()
	case upgrade.ReasonOnlyCopy:
		return p.Request.Disk == upgrade.DiskRebuild && len(p.Request.AllowOutage) > 0
	case upgrade.ReasonVoter: // no surge broker can be added to combined nodes
		return p.VoterPlacement == brokers.CombinedVoters && p.Request.Disk == upgrade.DiskMove && len(p.outcome.Writes) == 0
	default:
		return false
	}
}
