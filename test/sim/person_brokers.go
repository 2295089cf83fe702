package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

// This file has what the simulated person does to brokers and their replicas.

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
