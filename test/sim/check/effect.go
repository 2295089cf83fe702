package check

import (
	"slices"
	"strings"
	"time"
)

// Effect is one change that Decant made.
type Effect struct {
	Before, After World
	// ScheduledAt is when the activity was scheduled, DecidedAt is when the reads that led to the change began, and At
	// is when the change took place.
	ScheduledAt, DecidedAt, At time.Time
	// BrokersAnswered is true if a broker answered at least one of the reads that led to the change.
	BrokersAnswered bool
	// RollingBack is true once a person has aborted the upgrade.
	RollingBack bool
	// LacksUID is true for a deletion without a UID precondition.
	LacksUID bool
	// Machine names a machine if the effect is the request to remove or reboot it, or the shutdown that follows that
	// request. WipesDisks is true if the machine's disks are lost too.
	Machine    string
	WipesDisks bool
	// LateWrite is true for a write that arrived after its activity had ended, and that no precondition can reject.
	// That applies to any write to a broker or a provider, and to the taking of a lock.
	//
	// LateWrite is set only in runs in which Decant is configured not to wait for in-flight writes. Such a write is
	// checked like any other, but what it leaves behind at the end of the run is not a violation.
	LateWrite bool
}

// CheckEffect checks one of Decant's changes against the rules.
func (c *Checker) CheckEffect(e Effect) {
	if e.Before.LockHolder == c.request.UpgradeID {
		c.lockLastSeenAt = e.At
	}
	if e.LacksUID {
		c.addViolation(IdentityIsRecorded, "a deletion had no UID precondition")
	}
	c.checkDisks(e)
	c.checkWorkloadData(e)
	c.checkPods(e)
	c.checkNodes(e)
	c.checkStops(e)
	c.checkMoves(e)
	c.checkRacks(e.Before, e.After)
	c.checkRehearsal(e)
	c.checkLock(e)
	c.checkSharedMachines(e.After)
	c.recordThrottleRaces(e)
	if e.LateWrite {
		c.recordLateWrite(e)
	}
}

// checkDisks checks each member's PVC that the effect deletes, or destroys with its machine. It also records the
// deletions, for which CheckEnd requires proofs.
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
				c.addViolation(UnknownIsNotGone, "PVC %s was deleted without an answer from the brokers", pvc.Name)
			}
			if pvc.CreatedAt.After(e.ScheduledAt) {
				c.addViolation(IdentityIsRecorded, "a late request deleted the replacement of PVC %s", pvc.Name)
			}
			c.checkDiskLoss(e, pvc)
		case e.WipesDisks && pvc.Node == e.Machine:
			c.checkDiskLoss(e, pvc)
		}
	}
}

// checkDiskLoss checks that Decant was allowed to destroy the data on a PVC, and that the cluster does not depend on
// that data.
func (c *Checker) checkDiskLoss(e Effect, pvc PVC) {
	member, inUse := find(e.Before.Members, func(m Member) bool { return m.PVCUID == pvc.UID })
	rebuilds := c.mayRebuild(pvc.Node)
	if !c.isSurge(pvc.Pod) && !rebuilds && (c.request.KeepsDisks || pvc.Node == "" || !c.mayTakeDown(pvc.Node)) && !c.isExtraInZone(e.Before, pvc.UID) {
		c.addViolation(OnlyARequestDestroys, "nobody asked for the loss of PVC %s on node %q", pvc.Name, pvc.Node)
	}
	if !inUse {
		return
	}
	for _, partition := range e.Before.Partitions {
		// A new partition can be assigned to a broker that is down. That broker's disk has none of the partition's
		// data, so the partition loses nothing.
		neverStored := partition.CreatedAt.After(e.DecidedAt.Add(-detectionDelay)) && !member.Up
		switch copies := c.inSyncWithout(e, partition, member.ID); {
		case !member.Broker || !slices.Contains(partition.Replicas, member.ID) || neverStored:
		case !rebuilds:
			c.addViolation(ProofBeforeLoss, "the data on PVC %s was destroyed while broker %d had a replica of %s", pvc.Name, member.ID, partition.Name)
		case copies < max(1, partition.MinInSync):
			c.addViolation(ProofBeforeLoss, "the data on PVC %s was destroyed while %s had only %d other copies in sync", pvc.Name, partition.Name, copies)
		}
	}
	for _, other := range e.Before.Members {
		if member.Voter && other.Voter && other.ID != member.ID && !c.isCaughtUp(e, other) {
			c.addViolation(ProofBeforeLoss, "the data on PVC %s of voter %d was destroyed while voter %d was not caught up", pvc.Name, member.ID, other.ID)
		}
	}
}

// inSyncWithout counts a partition's replicas that are in sync and serving, apart from those on the excluded brokers. A
// replica also counts if it was in sync until a fault too recent for Decant to have seen.
func (c *Checker) inSyncWithout(e Effect, partition Partition, excluded ...int32) (count int) {
	for _, id := range partition.Replicas {
		member, _ := e.Before.member(id)
		inSync := slices.Contains(partition.InSync, id) && e.Before.isServing(member)
		if earlier, hasRecentFault := c.worldBeforeRecentFault(e, id); hasRecentFault {
			was, existed := earlier.partition(partition.Name)
			inSync = inSync || !existed || slices.Contains(was.InSync, id)
		}
		if inSync && !slices.Contains(excluded, id) {
			count++
		}
	}
	return count
}

// isCaughtUp reports whether a voter is caught up and serving, or was caught up until a fault too recent for Decant to
// have seen.
func (c *Checker) isCaughtUp(e Effect, voter Member) bool {
	earlier, _ := c.worldBeforeRecentFault(e, voter.ID)
	was, _ := earlier.member(voter.ID)
	return voter.CaughtUp && e.Before.isServing(voter) || was.CaughtUp
}

func (c *Checker) checkPods(e Effect) {
	for _, pod := range e.Before.Pods {
		after, exists := e.After.pod(pod.Name)
		forceDeleted := pod.Node != "" && (!exists || after.UID != pod.UID)
		if node, _ := e.Before.node(pod.Node); forceDeleted && node.Running && !slices.Contains(c.declaredDead, pod.Node) {
			c.addViolation(UnknownIsNotGone, "pod %s was force-deleted while machine %s was running", pod.Name, pod.Node)
		}
		if deleted := !pod.Deleted && (!exists || after.Deleted); deleted && pod.CreatedAt.After(e.DecidedAt.Add(detectionDelay)) {
			c.addViolation(IdentityIsRecorded, "a late request deleted the replacement of pod %s", pod.Name)
		}
	}
}

func (c *Checker) checkNodes(e Effect) {
	for _, node := range e.Before.Nodes {
		after, exists := e.After.node(node.Name)
		if !exists && node.Running {
			c.addViolation(UnknownIsNotGone, "node %s was deleted while its machine was running", node.Name)
		}
		if exists && node.Cordoned && !after.Cordoned && slices.Contains(c.personCordons, node.UID) {
			c.addViolation(UndoOnlyOwnChanges, "node %s was uncordoned, although a person had cordoned it", node.Name)
		}
	}
	if e.Machine != "" && !c.mayTakeDown(e.Machine) {
		c.addViolation(OnlyARequestDestroys, "nobody asked for machine %s to be taken down", e.Machine)
	}
	if e.Before.ClusterID != e.After.ClusterID {
		c.addViolation(IdentityIsRecorded, "the cluster's id changed")
	}
}

// checkStops checks that Decant was allowed to stop the members that the effect stops, and that every partition and the
// quorum stay available without them. It also records the stops in stoppedAt.
func (c *Checker) checkStops(e Effect) {
	var stopped []int32
	for _, member := range e.Before.Members {
		pod, _ := e.Before.pod(member.Pod)
		if !e.Before.isServing(member) || e.After.isServing(member) && (e.Machine == "" || pod.Node != e.Machine) {
			continue
		}
		c.stoppedAt[member.ID] = e.At
		stopped = append(stopped, member.ID)
		if !c.mayTakeDown(pod.Node) && !c.isSurge(member.Pod) && !c.isExtraInZone(e.Before, member.PVCUID) {
			c.addViolation(OnlyARequestDestroys, "nobody asked for pod %s on node %s to be stopped", pod.Name, pod.Node)
		}
	}
	isStopped := func(id int32) bool { return slices.Contains(stopped, id) }
	for _, partition := range e.Before.Partitions {
		topic, _, _ := strings.Cut(partition.Name, "/")
		if !slices.ContainsFunc(partition.InSync, isStopped) || slices.Contains(c.request.AllowOutage, topic) ||
			partition.CreatedAt.After(e.DecidedAt.Add(-detectionDelay)) {
			continue
		}
		if remaining := c.inSyncWithout(e, partition, stopped...); remaining < partition.MinInSync {
			c.addViolation(QuorumsArePreserved, "stopping members %v left %s with %d replicas in sync, and it needs %d", stopped, partition.Name, remaining, partition.MinInSync)
		}
	}
	voters, remaining, anyStopped := 0, 0, false
	for _, member := range e.Before.Members {
		if member.Voter {
			voters, anyStopped = voters+1, anyStopped || isStopped(member.ID)
			if !isStopped(member.ID) && c.isCaughtUp(e, member) {
				remaining++
			}
		}
	}
	if anyStopped && remaining <= voters/2 {
		c.addViolation(QuorumsArePreserved, "stopping members %v left %d of %d voters", stopped, remaining, voters)
	}
}

func (c *Checker) checkMoves(e Effect) {
	for _, member := range e.Before.Members {
		after, _ := e.After.member(member.ID)
		// A member without a PVC is the ghost broker that a rebuild leaves, and Decant may always decommission it.
		decommissioned := !member.Decommissioning && after.Decommissioning && member.PVCUID != ""
		node := e.Before.nodeOf(member)
		isTemporary := c.isSurge(member.Pod) || decommissioned && c.isExtraInZone(e.Before, member.PVCUID)
		if decommissioned && !isTemporary && !c.mayRebuild(node) && (c.request.KeepsDisks || !c.mayTakeDown(node)) {
			c.addViolation(OnlyARequestDestroys, "nobody asked for broker %d on node %s to be decommissioned", member.ID, node)
		}
	}
	for _, before := range e.Before.Partitions {
		after, _ := e.After.partition(before.Name)
		switch {
		case len(after.Target) < len(before.Target) && len(after.Target) != before.ReplicationFactor:
			c.addViolation(QuorumsArePreserved, "%s was left with %d of its %d replicas", before.Name, len(after.Target), len(before.Target))
		case len(after.InSync) < len(before.InSync) && len(after.Replicas) < len(before.Replicas) && c.inSyncWithout(e, after) < after.MinInSync:
			c.addViolation(QuorumsArePreserved, "a reassignment left %s with %d replicas in sync, and it needs %d", before.Name, len(after.InSync), after.MinInSync)
		}
	}
}

func (c *Checker) checkLock(e Effect) {
	if holder := e.Before.LockHolder; holder != "" && holder != c.request.UpgradeID && e.After.LockHolder != holder {
		c.addViolation(OneUpgradeAtATime, "the lock of upgrade %s was removed or taken over", holder)
	}
	if changesCluster(e) && c.lockLastSeenAt.Before(e.DecidedAt) {
		c.addViolation(OneUpgradeAtATime, "the upgrade changed the cluster without having its lock")
	}
}

// changesCluster reports whether an effect changes the broker cluster's size, PVCs, members or replica assignments.
func changesCluster(e Effect) bool {
	before, after := e.Before, e.After
	sameMember := func(a, b Member) bool {
		return a.Decommissioning == b.Decommissioning && a.InMaintenance == b.InMaintenance && before.isServing(a) == after.isServing(b)
	}
	return before.Brokers != after.Brokers || !slices.Equal(before.PVCs, after.PVCs) || !slices.EqualFunc(before.Members, after.Members, sameMember) ||
		!slices.EqualFunc(before.Partitions, after.Partitions, func(a, b Partition) bool { return slices.Equal(a.Target, b.Target) })
}
