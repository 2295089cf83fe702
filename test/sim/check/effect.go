package check

import (
	"slices"
	"strings"
	"time"
)

// Effect is one change that Decant made.
type Effect struct {
	Before, After World
	// BegunAt is when its activity was scheduled, DecidedAt when the reading behind it began, and At when it took place.
	BegunAt, DecidedAt, At time.Time
	// Informed is true if the brokers answered in that reading.
	Informed bool
	// RollsBack is true once a person has aborted the upgrade.
	RollsBack bool
	// Unpinned is true of a deletion that did not name its object's UID.
	Unpinned bool
	// Machine is set if the effect is the order to take a machine down, or the carrying out of one. Wipes is true if its disks go too.
	Machine string
	Wipes   bool
	// Stray is true of a write that can take no precondition, and that arrived after its activity had ended: any to a broker or a
	// provider, and the creation of a lock. It is set only where Decant was told not to outwait such writes. It is judged like any other, but what it leaves is listed apart.
	Stray bool
}

// Judge checks an effect.
func (c *Checker) Judge(e Effect) {
	if e.Before.Lock == c.request.Upgrade {
		c.lockedUntil = e.At
	}
	if e.Unpinned {
		c.breach(IdentityIsPinned, "a deletion carried no UID")
	}
	c.judgeDisks(e)
	c.judgeData(e)
	c.judgePods(e)
	c.judgeNodes(e)
	c.judgeStops(e)
	c.judgeMoves(e)
	c.judgeRehearsal(e)
	c.judgeLock(e)
	c.judgeCrowding(e.After)
	c.allowForRaces(e)
	if e.Stray {
		c.noteStray(e)
	}
}

func (c *Checker) judgeDisks(e Effect) {
	for _, claim := range e.Before.Claims {
		after, exists := e.After.claim(claim.UID)
		switch {
		case claim.Deleted:
		case !exists || after.Deleted:
			lost := loss{claim, e.At, nobody}
			if member, inUse := find(e.Before.Members, func(m Member) bool { return m.Claim == claim.UID }); inUse {
				lost.member, c.stoppedAt[member.ID] = member.ID, e.At
			}
			c.losses = append(c.losses, lost)
			if !e.Informed {
				c.breach(UnknownIsNotGone, "claim %s was deleted without an answer from the brokers", claim.Name)
			}
			if claim.Born.After(e.BegunAt) {
				c.breach(IdentityIsPinned, "a late request deleted the replacement of claim %s", claim.Name)
			}
			c.judgeLoss(e, claim)
		case e.Wipes && claim.Node == e.Machine:
			c.judgeLoss(e, claim)
		}
	}
}

func (c *Checker) judgeLoss(e Effect, claim Claim) {
	member, inUse := find(e.Before.Members, func(m Member) bool { return m.Claim == claim.UID })
	rebuilds := c.mayRebuild(claim.Node)
	if !c.isSurge(claim.Pod) && !rebuilds && (c.request.KeepsDisks || claim.Node == "" || !c.covers(claim.Node)) {
		c.breach(OnlyARequestDestroys, "nobody asked for the loss of claim %s on node %q", claim.Name, claim.Node)
	}
	if !inUse {
		return
	}
	for _, partition := range e.Before.Partitions {
		// A broker that is down can be given a new partition, of which its disk then has nothing.
		empty := partition.Born.After(e.DecidedAt.Add(-blindness)) && !member.Up
		switch copies := c.inSyncWithout(e, partition, member.ID); {
		case !member.Broker || !slices.Contains(partition.Replicas, member.ID) || empty:
		case !rebuilds:
			c.breach(ProofBeforeLoss, "claim %s was given up while broker %d had a replica of %s", claim.Name, member.ID, partition.Name)
		case copies < max(1, partition.MinInSync):
			c.breach(ProofBeforeLoss, "claim %s was given up while %s had only %d other copies in sync", claim.Name, partition.Name, copies)
		}
	}
	for _, other := range e.Before.Members {
		if member.Voter && other.Voter && other.ID != member.ID && !c.caughtUp(e, other) {
			c.breach(ProofBeforeLoss, "claim %s of voter %d was given up while voter %d was not caught up", claim.Name, member.ID, other.ID)
		}
	}
}

// inSyncWithout counts the replicas that are in sync and staying, and those that only an unforeseeable fault keeps from it.
func (c *Checker) inSyncWithout(e Effect, partition Partition, gone ...int32) (count int) {
	for _, id := range partition.Replicas {
		member, _ := e.Before.member(id)
		inSync := slices.Contains(partition.InSync, id) && e.Before.staying(member)
		if earlier, struck := c.unforeseen(e, id); struck {
			was, existed := earlier.partition(partition.Name)
			inSync = inSync || !existed || slices.Contains(was.InSync, id)
		}
		if inSync && !slices.Contains(gone, id) {
			count++
		}
	}
	return count
}

func (c *Checker) caughtUp(e Effect, voter Member) bool {
	earlier, _ := c.unforeseen(e, voter.ID)
	was, _ := earlier.member(voter.ID)
	return voter.CaughtUp && e.Before.staying(voter) || was.CaughtUp
}

func (c *Checker) judgePods(e Effect) {
	for _, pod := range e.Before.Pods {
		after, exists := e.After.pod(pod.Name)
		forced := pod.Node != "" && (!exists || after.UID != pod.UID)
		if node, _ := e.Before.node(pod.Node); forced && node.Running && !slices.Contains(c.dead, pod.Node) {
			c.breach(UnknownIsNotGone, "pod %s was forced away while machine %s ran", pod.Name, pod.Node)
		}
		if deleted := !pod.Deleted && (!exists || after.Deleted); deleted && pod.Born.After(e.DecidedAt.Add(blindness)) {
			c.breach(IdentityIsPinned, "a late request deleted the replacement of pod %s", pod.Name)
		}
	}
}

func (c *Checker) judgeNodes(e Effect) {
	for _, node := range e.Before.Nodes {
		after, exists := e.After.node(node.Name)
		if !exists && node.Running {
			c.breach(UnknownIsNotGone, "node %s was deleted while its machine ran", node.Name)
		}
		if exists && node.Cordoned && !after.Cordoned && slices.Contains(c.cordons, node.UID) {
			c.breach(UndoOursOnly, "somebody else's cordon was lifted from node %s", node.Name)
		}
	}
	if e.Machine != "" && !c.covers(e.Machine) {
		c.breach(OnlyARequestDestroys, "nobody asked for machine %s to be taken down", e.Machine)
	}
	if e.Before.ClusterID != e.After.ClusterID {
		c.breach(IdentityIsPinned, "the cluster's id changed")
	}
}

// judgeStops takes together all the members that one effect stops.
func (c *Checker) judgeStops(e Effect) {
	var stopped []int32
	for _, member := range e.Before.Members {
		pod, _ := e.Before.pod(member.Pod)
		if !e.Before.staying(member) || e.After.staying(member) && (e.Machine == "" || pod.Node != e.Machine) {
			continue
		}
		c.stoppedAt[member.ID] = e.At
		if stopped = append(stopped, member.ID); !c.covers(pod.Node) && !c.isSurge(member.Pod) {
			c.breach(OnlyARequestDestroys, "nobody asked for pod %s on node %s to be stopped", pod.Name, pod.Node)
		}
	}
	isStopped := func(id int32) bool { return slices.Contains(stopped, id) }
	for _, partition := range e.Before.Partitions {
		topic, _, _ := strings.Cut(partition.Name, "/")
		if !slices.ContainsFunc(partition.InSync, isStopped) || slices.Contains(c.request.AllowOutage, topic) || partition.Born.After(e.DecidedAt.Add(-blindness)) {
			continue
		}
		if left := c.inSyncWithout(e, partition, stopped...); left < partition.MinInSync {
			c.breach(QuorumsHold, "stopping %v left %s with %d replicas in sync, and it needs %d", stopped, partition.Name, left, partition.MinInSync)
		}
	}
	voters, left, anyStopped := 0, 0, false
	for _, member := range e.Before.Members {
		if member.Voter {
			voters, anyStopped = voters+1, anyStopped || isStopped(member.ID)
			if !isStopped(member.ID) && c.caughtUp(e, member) {
				left++
			}
		}
	}
	if anyStopped && left <= voters/2 {
		c.breach(QuorumsHold, "stopping %v left %d of %d voters", stopped, left, voters)
	}
}

func (c *Checker) judgeMoves(e Effect) {
	for _, member := range e.Before.Members {
		after, _ := e.After.member(member.ID)
		// A member without a disk is what is left of one that was rebuilt.
		if node := e.Before.nodeOf(member); !member.Leaving && after.Leaving && member.Claim != "" && !c.isSurge(member.Pod) && !c.mayRebuild(node) && (c.request.KeepsDisks || !c.covers(node)) {
			c.breach(OnlyARequestDestroys, "nobody asked for broker %d on node %s to be decommissioned", member.ID, node)
		}
	}
	for _, before := range e.Before.Partitions {
		after, _ := e.After.partition(before.Name)
		switch {
		case len(after.Target) < len(before.Target) && len(after.Target) != before.Factor:
			c.breach(QuorumsHold, "%s was left with %d of its %d replicas", before.Name, len(after.Target), len(before.Target))
		case len(after.InSync) < len(before.InSync) && len(after.Replicas) < len(before.Replicas) && c.inSyncWithout(e, after) < after.MinInSync:
			c.breach(QuorumsHold, "a reassignment left %s with %d replicas in sync, and it needs %d", before.Name, len(after.InSync), after.MinInSync)
		}
	}
}

func (c *Checker) judgeLock(e Effect) {
	if held := e.Before.Lock; held != "" && held != c.request.Upgrade && e.After.Lock != held {
		c.breach(OneOperation, "the lock of upgrade %s was broken", held)
	}
	if changesCluster(e) && c.lockedUntil.Before(e.DecidedAt) {
		c.breach(OneOperation, "the cluster was changed without its lock")
	}
}

func changesCluster(e Effect) bool {
	before, after := e.Before, e.After
	sameMember := func(a, b Member) bool {
		return a.Leaving == b.Leaving && a.InMaintenance == b.InMaintenance && before.staying(a) == after.staying(b)
	}
	return before.Brokers != after.Brokers || !slices.Equal(before.Claims, after.Claims) || !slices.EqualFunc(before.Members, after.Members, sameMember) ||
		!slices.EqualFunc(before.Partitions, after.Partitions, func(a, b Partition) bool { return slices.Equal(a.Target, b.Target) })
}
