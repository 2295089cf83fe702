package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Ending is what the upgrade says of itself, once the faults have stopped and people have done all that it asked.
type Ending struct {
	// Phase is as in the status.
	Phase, Message string
	// Aborted is true if a person asked for that, Rival if another upgrade held the cluster, and Void if a named node went before the plan was made.
	Aborted, LockedByOther, NodeGoneBeforePlan bool
	Notes                                      []string
	// Proofs are those in the workflows' histories.
	Proofs []Proof
	// Blockers are all that it has ever reported.
	Blockers []Blocker
	// FinalBlockerReasons are the reasons for which it is blocked at the end.
	FinalBlockerReasons []string
	// ExtraMachines is how many more there are than at first, beside those that people added or faults took.
	ExtraMachines int
	// LostPartitions are the partitions that have lost acknowledged data. No fault does that alone.
	LostPartitions []string
}

// Proof is a recorded reason for which a disk could go.
type Proof struct {
	Subject, Evidence string
	ReadAt            time.Time
}

// Blocker is something that the upgrade said was in its way.
type Blocker struct{ Reason, Subject, Message, Fix string }

// CheckEnd checks the end of the run.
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
			c.addViolation(ProofBeforeLoss, "no history has a proof for the deletion of claim %s", deleted.Name)
		}
	}
	switch {
	case end.Phase == "succeeded" && end.LockedByOther:
		c.addViolation(OneOperation, "it succeeded while another upgrade held the cluster")
	case end.Phase == "succeeded":
		c.checkSuccess(final, end)
	case end.Phase == "aborted" && end.Aborted, end.Phase == "failed" && (end.LockedByOther || end.NodeGoneBeforePlan):
	case end.Phase == "aborted", end.Phase == "failed":
		c.addViolation(BlockedIsAState, "it ended as %s where it should have waited: %s", end.Phase, end.Message)
		return
	case slices.Contains(end.FinalBlockerReasons, "brokers-down") && len(final.lostBrokers()) > 1, slices.Contains(end.FinalBlockerReasons, "only-copy") && final.hasPartitionOnlyOnLostBrokers():
		return // it must stop there, and has said why
	default:
		c.addViolation(BlockedIsAState, "it hangs, though the world is mended and every fix is carried out: %s: %s", end.Phase, end.Message)
		return
	}
	c.checkLeftovers(final, end)
	c.checkLostPVCs(final, end)
}

// hasPartitionOnlyOnLostBrokers reports whether some partition has nobody in sync but brokers that are gone for good.
func (w World) hasPartitionOnlyOnLostBrokers() bool {
	gone := w.lostBrokers()
	return len(gone) > 0 && slices.ContainsFunc(w.Partitions, func(partition Partition) bool {
		return !slices.ContainsFunc(partition.InSync, func(id int32) bool { return !slices.Contains(gone, id) })
	})
}

// lostBrokers lists the brokers that are down, and have no disk or none on a machine that runs.
func (w World) lostBrokers() (gone []int32) {
	for _, member := range w.Members {
		mayReturn := slices.ContainsFunc(w.PVCs, func(pvc PVC) bool {
			node, _ := w.node(pvc.Node)
			return pvc.UID == member.PVCUID && node.Running
		})
		if member.Broker && !member.Up && !mayReturn {
			gone = append(gone, member.ID)
		}
	}
	return gone
}

// isProvenBy also accepts the proof read when the member stopped, which is all that is left if the report of the deletion is lost.
func (deleted deletedPVC) isProvenBy(proof Proof) bool {
	isOfPod := strings.HasSuffix(proof.Subject, "/"+deleted.Pod) && proof.ReadAt.After(deleted.CreatedAt) && !proof.ReadAt.After(deleted.at)
	return proof.Evidence != "" && (strings.Contains(proof.Subject, deleted.UID) || isOfPod)
}

func (c *Checker) checkSuccess(final World, end Ending) {
	for _, name := range c.request.Nodes {
		if node, exists := final.node(name); exists && !node.Upgraded && node.Running {
			c.addViolation(UnknownIsNotGone, "it succeeded, and node %s is as it was", name)
		}
	}
	for _, member := range final.Members {
		if member.PVCUID == "" && slices.ContainsFunc(c.deletedPVCs, func(deleted deletedPVC) bool { return deleted.member == member.ID }) && !c.isDownByFault(member) {
			c.addViolation(UnknownIsNotGone, "it succeeded, and member %d, whose disk it deleted, has no other", member.ID)
		}
	}
	for _, initial := range c.initial.Partitions {
		if partition, _ := final.partition(initial.Name); len(partition.Target) != len(initial.Target) {
			c.addViolation(QuorumsHold, "it succeeded, and %s has %d replicas where it had %d", initial.Name, len(partition.Target), len(initial.Target))
		}
	}
}

// isDownByFault reports whether a member is down, and a fault struck it after Decant had last stopped it.
func (c *Checker) isDownByFault(member Member) bool {
	return !member.Up && slices.ContainsFunc(c.faults, func(fault memberFault) bool {
		return fault.member == member.ID && fault.at.After(c.stoppedAt[member.ID])
	})
}

// hasNoteAbout reports whether a note mentions any of the subjects.
func (e Ending) hasNoteAbout(subjects ...string) bool {
	return slices.ContainsFunc(e.Notes, func(note string) bool {
		return slices.ContainsFunc(subjects, func(subject string) bool { return strings.Contains(note, subject) })
	})
}

func keysOf(a, fault map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(fault))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (c *Checker) checkLeftovers(final World, end Ending) {
	for _, partition := range final.Partitions {
		if _, wasThere := c.initial.partition(partition.Name); !wasThere && partition.ReplicationFactor > 0 && len(partition.Target) != partition.ReplicationFactor {
			c.addViolation(QuorumsHold, "%s was left with %d replicas, and its topic has %d", partition.Name, len(partition.Target), partition.ReplicationFactor)
		}
	}
	for _, change := range final.ActiveChanges {
		if strings.HasPrefix(change, "decommission broker") && end.hasNoteAbout(change+", its old id") {
			continue
		}
		c.addLeftover(slices.Contains(c.lateChanges, change), "a mark was left: %s", change)
	}
	if final.Lock == c.request.Upgrade {
		c.addLeftover(c.lateLock, "the lock was left")
	}
	for _, node := range final.Nodes {
		if node.Cordoned && !slices.Contains(c.personCordons, node.UID) && !end.hasNoteAbout(node.Name+" stays cordoned") {
			c.addViolation(UndoOursOnly, "node %s was left cordoned", node.Name)
		}
	}
	for _, member := range final.Members {
		superseded := end.hasNoteAbout(fmt.Sprintf("decommission broker %d, its old id", member.ID))
		if was, _ := c.initial.member(member.ID); member.InMaintenance != was.InMaintenance && !c.isDownByFault(member) || member.Decommissioning != was.Decommissioning && !superseded {
			c.addLeftover(c.IsChangedByLateWrite(member.ID), "broker %d was left in maintenance or leaving", member.ID)
		}
	}
	for _, was := range c.initial.Members {
		_, isMember := find(final.Members, func(member Member) bool { return member.Pod == was.Pod })
		if _, hasDisk := find(final.PVCs, func(pvc PVC) bool { return pvc.UID == was.PVCUID && !pvc.Deleted }); hasDisk && !isMember {
			c.addLeftover(c.IsChangedByLateWrite(was.ID), "broker %d was left out of its cluster, on its old disk", was.ID)
		}
	}
	for _, key := range keysOf(final.Throttles, c.personThrottles) {
		if final.Throttles[key] != c.personThrottles[key] && !slices.Contains(c.racedThrottles, key) {
			c.addLeftover(slices.Contains(c.lateThrottles, key), "the throttle of %s was left at %q, and people had set %q", key, final.Throttles[key], c.personThrottles[key])
		}
	}
	unexplained := end.ExtraMachines
	for _, phrase := range []string{"Machine ", "stays cordoned", "If a machine arrives"} {
		unexplained -= strings.Count(strings.Join(end.Notes, " "), phrase)
	}
	if unexplained > 0 {
		c.addViolation(UndoOursOnly, "%d added machines were left", unexplained)
	}
	if end.hasNoteAbout("surge broker stays") {
		return
	}
	if final.Brokers != c.initial.Brokers {
		c.addViolation(UndoOursOnly, "the StatefulSet was left at %d replicas, and had %d", final.Brokers, c.initial.Brokers)
	}
	for _, pvc := range final.PVCs {
		if c.isSurge(pvc.Pod) && !pvc.Deleted {
			c.addViolation(UndoOursOnly, "the surge broker's claim %s was left", pvc.Name)
		}
	}
	for _, member := range final.Members {
		if c.isSurge(member.Pod) {
			c.addViolation(UndoOursOnly, "surge broker %d was left a member", member.ID)
		}
	}
}
