package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/upgrade"
)

// This file decides what the simulated person does about a blocker.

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
