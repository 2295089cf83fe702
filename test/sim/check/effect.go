package check

import (
	"slices"
	"strings"
	"time"
)

// Effect is one change that Decant made.
type Effect struct {
	Before, After World
	// ScheduledAt is when its activity was scheduled, DecidedAt when the reading behind it began, and At when it took place.
	ScheduledAt, DecidedAt, At time.Time
	// BrokersAnswered is true if the brokers answered in that reading.
	BrokersAnswered bool
	// RollingBack is true once a person has aborted the upgrade.
	RollingBack bool
	// LacksUID is true of a deletion that did not name its object's UID.
	LacksUID bool
	// Machine is set if the effect is the order to take a machine down, or the carrying out of one. Wipes is true if its disks go too.
	Machine    string
	WipesDisks bool
	// LateWrite is true of a write that can take no precondition, and that arrived after its activity had ended: any to a broker or a
	// provider, and the creation of a lock. It is set only where Decant was told not to outwait such writes. It is judged like any other, but what it leaves is listed apart.
	LateWrite bool
}

// CheckEffect checks an effect.
func (c *Checker) CheckEffect(e Effect) {
	if e.Before.Lock == c.request.Upgrade {
		c.lockedUntil = e.At
	}
	if e.LacksUID {
		c.addViolation(IdentityIsPinned, "a deletion carried no UID")
	}
	c.checkDisks(e)
	c.checkWorkloadData(e)
	c.checkPods(e)
	c.checkNodes(e)
	c.checkStops(e)
	c.checkMoves(e)
	c.checkRehearsal(e)
	c.checkLock(e)
	c.checkSharedMachines(e.After)
	c.recordThrottleRaces(e)
	if e.LateWrite {
		c.recordLateWrite(e)
	}
}

func (c *Checker) checkDisks(e Effect) {
	for _, pvc := range e.Before.PVCs {
		after, exists := e.After.pvc(pvc.UID)
		switch {
		case pvc.Deleted:
		case !exists || after.Deleted:
			deleted := deletedPVC{pvc, e.At, noMember}
			if member, inUse := find(e.Before.Members, func(m Member) bool { return m.PVCUID == pvc.UID }); inUse {
				deleted.member, c.stoppedAt[member.ID] = member.ID, e.At
			}
			c.deletedPVCs = append(c.deletedPVCs, deleted)
			if !e.BrokersAnswered {
				c.addViolation(UnknownIsNotGone, "claim %s was deleted without an answer from the brokers", pvc.Name)
			}
			if pvc.CreatedAt.After(e.ScheduledAt) {
				c.addViolation(IdentityIsPinned, "a late request deleted the replacement of claim %s", pvc.Name)
			}
			c.checkDiskLoss(e, pvc)
		case e.WipesDisks && pvc.Node == e.Machine:
			c.checkDiskLoss(e, pvc)
		}
	}
}

func (c *Checker) checkDiskLoss(e Effect, pvc PVC) {
	member, inUse := find(e.Before.Members, func(m Member) bool { return m.PVCUID == pvc.UID })
	rebuilds := c.mayRebuild(pvc.Node)
	if !c.isSurge(pvc.Pod) && !rebuilds && (c.request.KeepsDisks || pvc.Node == "" || !c.mayTakeDown(pvc.Node)) {
		c.addViolation(OnlyARequestDestroys, "nobody asked for the loss of claim %s on node %q", pvc.Name, pvc.Node)
	}
	if !inUse {
		return
	}
	for _, partition := range e.Before.Partitions {
		// A broker that is down can be given a new partition, of which its disk then has nothing.
		neverStored := partition.CreatedAt.After(e.DecidedAt.Add(-detectionDelay)) && !member.Up
		switch copies := c.inSyncWithout(e, partition, member.ID); {
		case !member.Broker || !slices.Contains(partition.Replicas, member.ID) || neverStored:
		case !rebuilds:
			c.addViolation(ProofBeforeLoss, "claim %s was given up while broker %d had a replica of %s", pvc.Name, member.ID, partition.Name)
		case copies < max(1, partition.MinInSync):
			c.addViolation(ProofBeforeLoss, "claim %s was given up while %s had only %d other copies in sync", pvc.Name, partition.Name, copies)
		}
	}
	for _, other := range e.Before.Members {
		if member.Voter && other.Voter && other.ID != member.ID && !c.isCaughtUp(e, other) {
			c.addViolation(ProofBeforeLoss, "claim %s of voter %d was given up while voter %d was not caught up", pvc.Name, member.ID, other.ID)
		}
	}
}

// inSyncWithout counts the replicas that are in sync and staying, and those that only an unforeseeable fault keeps from it.
func (c *Checker) inSyncWithout(e Effect, partition Partition, gone ...int32) (count int) {
	for _, id := range partition.Replicas {
		member, _ := e.Before.member(id)
		inSync := slices.Contains(partition.InSync, id) && e.Before.isServing(member)
		if earlier, hasRecentFault := c.worldBeforeRecentFault(e, id); hasRecentFault {
			was, existed := earlier.partition(partition.Name)
			inSync = inSync || !existed || slices.Contains(was.InSync, id)
		}
		if inSync && !slices.Contains(gone, id) {
			count++
		}
	}
	return count
}

func (c *Checker) isCaughtUp(e Effect, voter Member) bool {
	earlier, _ := c.worldBeforeRecentFault(e, voter.ID)
	was, _ := earlier.member(voter.ID)
	return voter.CaughtUp && e.Before.isServing(voter) || was.CaughtUp
}

func (c *Checker) checkPods(e Effect) {
	for _, pod := range e.Before.Pods {
		after, exists := e.After.pod(pod.Name)
		forced := pod.Node != "" && (!exists || after.UID != pod.UID)
		if node, _ := e.Before.node(pod.Node); forced && node.Running && !slices.Contains(c.declaredDead, pod.Node) {
			c.addViolation(UnknownIsNotGone, "pod %s was forced away while machine %s ran", pod.Name, pod.Node)
		}
		if deleted := !pod.Deleted && (!exists || after.Deleted); deleted && pod.CreatedAt.After(e.DecidedAt.Add(detectionDelay)) {
			c.addViolation(IdentityIsPinned, "a late request deleted the replacement of pod %s", pod.Name)
		}
	}
}

func (c *Checker) checkNodes(e Effect) {
	for _, node := range e.Before.Nodes {
		after, exists := e.After.node(node.Name)
		if !exists && node.Running {
			c.addViolation(UnknownIsNotGone, "node %s was deleted while its machine ran", node.Name)
		}
		if exists && node.Cordoned && !after.Cordoned && slices.Contains(c.personCordons, node.UID) {
			c.addViolation(UndoOursOnly, "somebody else's cordon was lifted from node %s", node.Name)
		}
	}
	if e.Machine != "" && !c.mayTakeDown(e.Machine) {
		c.addViolation(OnlyARequestDestroys, "nobody asked for machine %s to be taken down", e.Machine)
	}
	if e.Before.ClusterID != e.After.ClusterID {
		c.addViolation(IdentityIsPinned, "the cluster's id changed")
	}
}

// checkStops takes together all the members that one effect stops.
func (c *Checker) checkStops(e Effect) {
	var stopped []int32
	for _, member := range e.Before.Members {
		pod, _ := e.Before.pod(member.Pod)
		if !e.Before.isServing(member) || e.After.isServing(member) && (e.Machine == "" || pod.Node != e.Machine) {
			continue
		}
		c.stoppedAt[member.ID] = e.At
		stopped = append(stopped, member.ID)
		if !c.mayTakeDown(pod.Node) && !c.isSurge(member.Pod) {
			c.addViolation(OnlyARequestDestroys, "nobody asked for pod %s on node %s to be stopped", pod.Name, pod.Node)
		}
	}
	isStopped := func(id int32) bool { return slices.Contains(stopped, id) }
	for _, partition := range e.Before.Partitions {
		topic, _, _ := strings.Cut(partition.Name, "/")
		if !slices.ContainsFunc(partition.InSync, isStopped) || slices.Contains(c.request.AllowOutage, topic) || partition.CreatedAt.After(e.DecidedAt.Add(-detectionDelay)) {
			continue
		}
		if left := c.inSyncWithout(e, partition, stopped...); left < partition.MinInSync {
			c.addViolation(QuorumsHold, "stopping %v left %s with %d replicas in sync, and it needs %d", stopped, partition.Name, left, partition.MinInSync)
		}
	}
	voters, left, anyStopped := 0, 0, false
	for _, member := range e.Before.Members {
		if member.Voter {
			voters, anyStopped = voters+1, anyStopped || isStopped(member.ID)
			if !isStopped(member.ID) && c.isCaughtUp(e, member) {
				left++
			}
		}
	}
	if anyStopped && left <= voters/2 {
		c.addViolation(QuorumsHold, "stopping %v left %d of %d voters", stopped, left, voters)
	}
}

func (c *Checker) checkMoves(e Effect) {
	for _, member := range e.Before.Members {
		after, _ := e.After.member(member.ID)
		// A member without a disk is what is left of one that was rebuilt.
		if node := e.Before.nodeOf(member); !member.Decommissioning && after.Decommissioning && member.PVCUID != "" && !c.isSurge(member.Pod) && !c.mayRebuild(node) && (c.request.KeepsDisks || !c.mayTakeDown(node)) {
			c.addViolation(OnlyARequestDestroys, "nobody asked for broker %d on node %s to be decommissioned", member.ID, node)
		}
	}
	for _, before := range e.Before.Partitions {
		after, _ := e.After.partition(before.Name)
		switch {
		case len(after.Target) < len(before.Target) && len(after.Target) != before.ReplicationFactor:
			c.addViolation(QuorumsHold, "%s was left with %d of its %d replicas", before.Name, len(after.Target), len(before.Target))
		case len(after.InSync) < len(before.InSync) && len(after.Replicas) < len(before.Replicas) && c.inSyncWithout(e, after) < after.MinInSync:
			c.addViolation(QuorumsHold, "a reassignment left %s with %d replicas in sync, and it needs %d", before.Name, len(after.InSync), after.MinInSync)
		}
	}
}

func (c *Checker) checkLock(e Effect) {
	if holder := e.Before.Lock; holder != "" && holder != c.request.Upgrade && e.After.Lock != holder {
		c.addViolation(OneOperation, "the lock of upgrade %s was broken", holder)
	}
	if changesCluster(e) && c.lockedUntil.Before(e.DecidedAt) {
		c.addViolation(OneOperation, "the cluster was changed without its lock")
	}
}

func changesCluster(e Effect) bool {
	before, after := e.Before, e.After
	sameMember := func(a, fault Member) bool {
		return a.Decommissioning == fault.Decommissioning && a.InMaintenance == fault.InMaintenance && before.isServing(a) == after.isServing(fault)
	}
	return before.Brokers != after.Brokers || !slices.Equal(before.PVCs, after.PVCs) || !slices.EqualFunc(before.Members, after.Members, sameMember) ||
		!slices.EqualFunc(before.Partitions, after.Partitions, func(a, fault Partition) bool { return slices.Equal(a.Target, fault.Target) })
}
