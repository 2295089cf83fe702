package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Ending describes how the upgrade ended, after the faults had stopped and the simulated person had done all that the
// status asked for.
type Ending struct {
	// Phase and Message are those of the final status.
	Phase, Message string
	// Aborted is true if a person asked for an abort. LockedByOther is true if another upgrade had the cluster's lock.
	// NodeGoneBeforePlan is true if a requested node was deleted before the plan was made.
	Aborted, LockedByOther, NodeGoneBeforePlan bool
	Notes                                      []string
	// Proofs are the proofs that the workflows' histories record.
	Proofs []Proof
	// Blockers are all the blockers that the upgrade ever reported.
	Blockers []Blocker
	// FinalBlockerReasons are the reasons for which the upgrade is still blocked at the end.
	FinalBlockerReasons []string
	// ExtraMachines is the growth in the number of machines since the start, not counting the machines that the person
	// added.
	ExtraMachines int
	// ExtraMachinesByZone is the same for each zone. It is nil if a machine has died.
	ExtraMachinesByZone map[string]int
	// CleanedUp is true if the upgrade was terminated, and Phase and Notes are those of the cleanup.
	CleanedUp bool
	// RebuiltInOtherZone is true if the broker of a dead node was rebuilt outside its zone, which Decant allows if that
	// zone has no free node.
	RebuiltInOtherZone bool
	// LostPartitions are the partitions that have lost acknowledged data. Decant is always to blame, because no
	// injected fault loses data by itself.
	LostPartitions []string
}

// Proof is the recorded evidence that a disk could be deleted. It is decoded from the JSON of an activity's result.
type Proof struct {
	Subject, Evidence string
	ReadAt            time.Time
}

// Blocker is a blocker that the upgrade reported. It is decoded from the JSON of an activity's result.
type Blocker struct{ Reason, Subject, Message, Fix string }

// CheckEnd checks how the run ended, and what it left behind.
func (c *Checker) CheckEnd(final World, end Ending) {
	for _, blocker := range end.Blockers {
		if blocker.Reason == "" || blocker.Subject == "" || blocker.Message == "" || blocker.Fix == "" {
			c.addViolation(BlockedIsAState, "a blocker lacks its reason, subject, cause or fix: %+v", blocker)
		}
	}
	c.checkSharedMachines(final)
	if len(end.LostPartitions) > 0 {
		c.addViolation(ProofBeforeLoss, "data was lost: %v", end.LostPartitions)
	}
	for _, deleted := range c.deletedPVCs {
		if !slices.ContainsFunc(end.Proofs, deleted.isProvenBy) {
			c.addViolation(ProofBeforeLoss, "no history has a proof for the deletion of PVC %s", deleted.Name)
		}
	}
	switch {
	case end.Phase == "succeeded" && end.LockedByOther:
		c.addViolation(OneUpgradeAtATime, "the upgrade succeeded while another upgrade had the cluster's lock")
	case end.Phase == "succeeded":
		c.checkSuccess(final, end)
	case end.Phase == "aborted" && end.Aborted, end.Phase == "failed" && (end.LockedByOther || end.NodeGoneBeforePlan):
	case end.Phase == "aborted", end.Phase == "failed":
		c.addViolation(BlockedIsAState, "the upgrade ended as %s where it should have waited: %s", end.Phase, end.Message)
		return
	case slices.Contains(end.FinalBlockerReasons, "brokers-down") && len(final.lostBrokers()) > 1,
		slices.Contains(end.FinalBlockerReasons, "only-copy") && final.hasPartitionOnlyOnLostBrokers():
		return // the upgrade cannot safely go on, and has said why
	default:
		c.addViolation(BlockedIsAState, "the upgrade hangs, although the faults have ended and every fix was applied: %s: %s", end.Phase, end.Message)
		return
	}
	c.checkLeftovers(final, end)
	c.checkLostPVCs(final, end)
	c.checkZones(final, end)
}

// hasPartitionOnlyOnLostBrokers reports whether there are lost brokers, and some partition has in-sync replicas on none
// of the remaining brokers.
func (w World) hasPartitionOnlyOnLostBrokers() bool {
	lost := w.lostBrokers()
	return len(lost) > 0 && slices.ContainsFunc(w.Partitions, func(partition Partition) bool {
		return !slices.ContainsFunc(partition.InSync, func(id int32) bool { return !slices.Contains(lost, id) })
	})
}

// lostBrokers lists the brokers that are down and cannot return, because they have no disk on a running machine.
func (w World) lostBrokers() (lost []int32) {
	for _, member := range w.Members {
		mayReturn := slices.ContainsFunc(w.PVCs, func(pvc PVC) bool {
			node, _ := w.node(pvc.Node)
			return pvc.UID == member.PVCUID && node.Running
		})
		if member.Broker && !member.Up && !mayReturn {
			lost = append(lost, member.ID)
		}
	}
	return lost
}

// isProvenBy reports whether a proof justifies the deletion. The proof must name the PVC's UID, or else be the proof
// that was read to stop the PVC's pod. The latter is the only proof in the history if the result of the deleting
// activity was lost.
func (deleted deletedPVC) isProvenBy(proof Proof) bool {
	isOfPod := strings.HasSuffix(proof.Subject, "/"+deleted.Pod) && proof.ReadAt.After(deleted.CreatedAt) && !proof.ReadAt.After(deleted.deletedAt)
	return proof.Evidence != "" && (strings.Contains(proof.Subject, deleted.UID) || isOfPod)
}

func (c *Checker) checkSuccess(final World, end Ending) {
	for _, name := range c.request.Nodes {
		if node, exists := final.node(name); exists && !node.Upgraded && node.Running {
			c.addViolation(UnknownIsNotGone, "the upgrade succeeded, but node %s was not upgraded", name)
		}
	}
	for _, member := range final.Members {
		if member.PVCUID == "" && slices.ContainsFunc(c.deletedPVCs, func(deleted deletedPVC) bool { return deleted.member == member.ID }) &&
			!c.isDownByFault(member) {
			c.addViolation(UnknownIsNotGone, "the upgrade succeeded, but member %d has no disk in place of the deleted one", member.ID)
		}
	}
	for _, initial := range c.initial.Partitions {
		if partition, _ := final.partition(initial.Name); len(partition.Target) != len(initial.Target) {
			c.addViolation(QuorumsArePreserved, "the upgrade succeeded, but %s has %d replicas instead of %d", initial.Name, len(partition.Target), len(initial.Target))
		}
	}
}

// isDownByFault reports whether a member is down, and a fault hit the member after Decant had last stopped it.
func (c *Checker) isDownByFault(member Member) bool {
	return !member.Up && slices.ContainsFunc(c.faults, func(fault memberFault) bool {
		return fault.member == member.ID && fault.at.After(c.stoppedAt[member.ID])
	})
}

// hasNoteAbout reports whether a note in the status mentions any of the subjects.
func (e Ending) hasNoteAbout(subjects ...string) bool {
	return slices.ContainsFunc(e.Notes, func(note string) bool {
		return slices.ContainsFunc(subjects, func(subject string) bool { return strings.Contains(note, subject) })
	})
}

func unionOfKeys(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// checkLeftovers checks that the upgrade undid its temporary changes, or explained in a note why it did not.
func (c *Checker) checkLeftovers(final World, end Ending) {
	for _, partition := range final.Partitions {
		_, wasThere := c.initial.partition(partition.Name)
		if !wasThere && partition.ReplicationFactor > 0 && len(partition.Target) != partition.ReplicationFactor {
			c.addViolation(QuorumsArePreserved, "%s was left with %d replicas, but its topic's replication factor is %d",
				partition.Name, len(partition.Target), partition.ReplicationFactor)
		}
	}
	for _, change := range final.ActiveChanges {
		if id, isDecommission := strings.CutPrefix(change, "decommission broker "); isDecommission && end.hasNoteAboutOldID(id) {
			continue
		}
		c.addLeftover(slices.Contains(c.lateChanges, change), "a temporary change was not undone: %s", change)
	}
	if final.LockHolder == c.request.UpgradeID {
		c.addLeftover(c.lateLock, "the cluster's lock was not released")
	}
	for _, node := range final.Nodes {
		if node.Cordoned && !slices.Contains(c.personCordons, node.UID) && !end.hasNoteAbout(node.Name+" stays cordoned") {
			c.addViolation(UndoOnlyOwnChanges, "node %s was left cordoned", node.Name)
		}
	}
	for _, member := range final.Members {
		oldIDHasNote := end.hasNoteAboutOldID(fmt.Sprint(member.ID))
		was, _ := c.initial.member(member.ID)
		if member.InMaintenance != was.InMaintenance && !c.isDownByFault(member) || member.Decommissioning != was.Decommissioning && !oldIDHasNote {
			c.addLeftover(c.IsChangedByLateWrite(member.ID), "broker %d was left in maintenance or decommissioning", member.ID)
		}
	}
	for _, was := range c.initial.Members {
		_, isMember := find(final.Members, func(member Member) bool { return member.Pod == was.Pod })
		if _, hasDisk := find(final.PVCs, func(pvc PVC) bool { return pvc.UID == was.PVCUID && !pvc.Deleted }); hasDisk && !isMember {
			c.addLeftover(c.IsChangedByLateWrite(was.ID), "broker %d was left out of its cluster, on its old disk", was.ID)
		}
	}
	for _, key := range unionOfKeys(final.Throttles, c.personThrottles) {
		if final.Throttles[key] != c.personThrottles[key] && !slices.Contains(c.racedThrottles, key) {
			c.addLeftover(slices.Contains(c.lateThrottles, key), "the throttle of %s was left at %q instead of %q",
				key, final.Throttles[key], c.personThrottles[key])
		}
	}
	// Each of these phrases, in a note of the status, accounts for one extra machine.
	machinesWithoutNote := end.ExtraMachines
	for _, phrase := range []string{"Machine ", "stays cordoned", "If a machine arrives"} {
		machinesWithoutNote -= strings.Count(strings.Join(end.Notes, " "), phrase)
	}
	if machinesWithoutNote > 0 && !end.CleanedUp { // a cleanup removes no machine
		c.addViolation(UndoOnlyOwnChanges, "%d surplus machines were not removed", machinesWithoutNote)
	}
	if end.hasNoteAbout("surge broker stays") {
		return
	}
	if final.Brokers != c.initial.Brokers {
		c.addViolation(UndoOnlyOwnChanges, "the StatefulSet was left at %d replicas instead of %d", final.Brokers, c.initial.Brokers)
	}
	for _, pvc := range final.PVCs {
		if c.isSurge(pvc.Pod) && !pvc.Deleted {
			c.addViolation(UndoOnlyOwnChanges, "PVC %s of a surge broker was not deleted", pvc.Name)
		}
	}
	for _, member := range final.Members {
		if c.isSurge(member.Pod) {
			c.addViolation(UndoOnlyOwnChanges, "surge broker %d is still a member", member.ID)
		}
	}
}

// hasNoteAboutOldID reports whether a note says that the decommission of a rebuilt broker's old id is unfinished.
func (e Ending) hasNoteAboutOldID(id string) bool {
	return e.hasNoteAbout("The decommission of its old id, broker " + id + ", has begun but has not finished")
}
