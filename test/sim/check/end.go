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
	Aborted, Rival, Void bool
	Notes                []string
	// Proofs are those in the workflows' histories.
	Proofs []Proof
	// Blockers are all that it has ever reported.
	Blockers []Blocker
	// Standing are the reasons for which it is blocked at the end.
	Standing []string
	// Machines is how many more there are than at first, beside those that people added or faults took.
	Machines int
	// Lost are the partitions that have lost acknowledged data. No fault does that alone.
	Lost []string
}

// Proof is a recorded reason for which a disk could go.
type Proof struct {
	Subject, Evidence string
	ReadAt            time.Time
}

// Blocker is something that the upgrade said was in its way.
type Blocker struct{ Reason, Subject, Message, Fix string }

// Finish checks the end of the run.
func (c *Checker) Finish(last World, end Ending) {
	for _, blocker := range end.Blockers {
		if blocker.Reason == "" || blocker.Subject == "" || blocker.Message == "" || blocker.Fix == "" {
			c.breach(BlockedIsAState, "a blocker lacks its reason, subject, cause or fix: %+v", blocker)
		}
	}
	c.judgeCrowding(last)
	if len(end.Lost) > 0 {
		c.breach(ProofBeforeLoss, "data was lost: %v", end.Lost)
	}
	for _, lost := range c.losses {
		if !slices.ContainsFunc(end.Proofs, lost.provenBy) {
			c.breach(ProofBeforeLoss, "no history has a proof for the deletion of claim %s", lost.Name)
		}
	}
	switch {
	case end.Phase == "succeeded" && end.Rival:
		c.breach(OneOperation, "it succeeded while another upgrade held the cluster")
	case end.Phase == "succeeded":
		c.judgeSuccess(last, end)
	case end.Phase == "aborted" && end.Aborted, end.Phase == "failed" && (end.Rival || end.Void):
	case end.Phase == "aborted", end.Phase == "failed":
		c.breach(BlockedIsAState, "it ended as %s where it should have waited: %s", end.Phase, end.Message)
		return
	case slices.Contains(end.Standing, "brokers-down") && len(last.goneForGood()) > 1, slices.Contains(end.Standing, "only-copy") && last.hasOrphan():
		return // it must stop there, and has said why
	default:
		c.breach(BlockedIsAState, "it hangs, though the world is mended and every fix is carried out: %s: %s", end.Phase, end.Message)
		return
	}
	c.judgeLeftovers(last, end)
	c.judgeLostPVCs(last, end)
}

// hasOrphan reports whether some partition has nobody in sync but brokers that are gone for good.
func (w World) hasOrphan() bool {
	gone := w.goneForGood()
	return len(gone) > 0 && slices.ContainsFunc(w.Partitions, func(partition Partition) bool {
		return !slices.ContainsFunc(partition.InSync, func(id int32) bool { return !slices.Contains(gone, id) })
	})
}

// goneForGood lists the brokers that are down, and have no disk or none on a machine that runs.
func (w World) goneForGood() (gone []int32) {
	for _, member := range w.Members {
		mayReturn := slices.ContainsFunc(w.Claims, func(claim Claim) bool {
			node, _ := w.node(claim.Node)
			return claim.UID == member.Claim && node.Running
		})
		if member.Broker && !member.Up && !mayReturn {
			gone = append(gone, member.ID)
		}
	}
	return gone
}

// provenBy also accepts the proof read when the member stopped, which is all that is left if the report of the deletion is lost.
func (l loss) provenBy(proof Proof) bool {
	ofPod := strings.HasSuffix(proof.Subject, "/"+l.Pod) && proof.ReadAt.After(l.Born) && !proof.ReadAt.After(l.at)
	return proof.Evidence != "" && (strings.Contains(proof.Subject, l.UID) || ofPod)
}

func (c *Checker) judgeSuccess(last World, end Ending) {
	for _, name := range c.request.Nodes {
		if node, exists := last.node(name); exists && !node.Upgraded && node.Running {
			c.breach(UnknownIsNotGone, "it succeeded, and node %s is as it was", name)
		}
	}
	for _, member := range last.Members {
		if member.Claim == "" && slices.ContainsFunc(c.losses, func(l loss) bool { return l.member == member.ID }) && !c.isDownByFault(member) {
			c.breach(UnknownIsNotGone, "it succeeded, and member %d, whose disk it deleted, has no other", member.ID)
		}
	}
	for _, first := range c.first.Partitions {
		if partition, _ := last.partition(first.Name); len(partition.Target) != len(first.Target) {
			c.breach(QuorumsHold, "it succeeded, and %s has %d replicas where it had %d", first.Name, len(partition.Target), len(first.Target))
		}
	}
}

// isDownByFault reports whether a member is down, and a fault struck it after Decant had last stopped it.
func (c *Checker) isDownByFault(member Member) bool {
	return !member.Up && slices.ContainsFunc(c.blows, func(b blow) bool { return b.member == member.ID && b.at.After(c.stoppedAt[member.ID]) })
}

// explains reports whether a note mentions any of the subjects.
func (e Ending) explains(subjects ...string) bool {
	return slices.ContainsFunc(e.Notes, func(note string) bool {
		return slices.ContainsFunc(subjects, func(subject string) bool { return strings.Contains(note, subject) })
	})
}

func keysOf(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (c *Checker) judgeLeftovers(last World, end Ending) {
	for _, partition := range last.Partitions {
		if _, wasThere := c.first.partition(partition.Name); !wasThere && partition.Factor > 0 && len(partition.Target) != partition.Factor {
			c.breach(QuorumsHold, "%s was left with %d replicas, and its topic has %d", partition.Name, len(partition.Target), partition.Factor)
		}
	}
	for _, mark := range last.Marks {
		if strings.HasPrefix(mark, "decommission broker") && end.explains(mark+", its old id") {
			continue
		}
		c.left(slices.Contains(c.strayMarks, mark), "a mark was left: %s", mark)
	}
	if last.Lock == c.request.Upgrade {
		c.left(c.strayLock, "the lock was left")
	}
	for _, node := range last.Nodes {
		if node.Cordoned && !slices.Contains(c.cordons, node.UID) && !end.explains(node.Name+" stays cordoned") {
			c.breach(UndoOursOnly, "node %s was left cordoned", node.Name)
		}
	}
	for _, member := range last.Members {
		superseded := end.explains(fmt.Sprintf("decommission broker %d, its old id", member.ID))
		if was, _ := c.first.member(member.ID); member.InMaintenance != was.InMaintenance && !c.isDownByFault(member) || member.Leaving != was.Leaving && !superseded {
			c.left(c.Strayed(member.ID), "broker %d was left in maintenance or leaving", member.ID)
		}
	}
	for _, was := range c.first.Members {
		_, counted := find(last.Members, func(member Member) bool { return member.Pod == was.Pod })
		if _, hasDisk := find(last.Claims, func(claim Claim) bool { return claim.UID == was.Claim && !claim.Deleted }); hasDisk && !counted {
			c.left(c.Strayed(was.ID), "broker %d was left out of its cluster, on its old disk", was.ID)
		}
	}
	for _, key := range keysOf(last.Throttles, c.throttles) {
		if last.Throttles[key] != c.throttles[key] && !slices.Contains(c.raced, key) {
			c.left(slices.Contains(c.strayThrottles, key), "the throttle of %s was left at %q, and people had set %q", key, last.Throttles[key], c.throttles[key])
		}
	}
	unexplained := end.Machines
	for _, words := range []string{"Machine ", "stays cordoned", "If a machine arrives"} {
		unexplained -= strings.Count(strings.Join(end.Notes, " "), words)
	}
	if unexplained > 0 {
		c.breach(UndoOursOnly, "%d added machines were left", unexplained)
	}
	if end.explains("surge broker stays") {
		return
	}
	if last.Brokers != c.first.Brokers {
		c.breach(UndoOursOnly, "the StatefulSet was left at %d replicas, and had %d", last.Brokers, c.first.Brokers)
	}
	for _, claim := range last.Claims {
		if c.isSurge(claim.Pod) && !claim.Deleted {
			c.breach(UndoOursOnly, "the surge broker's claim %s was left", claim.Name)
		}
	}
	for _, member := range last.Members {
		if c.isSurge(member.Pod) {
			c.breach(UndoOursOnly, "surge broker %d was left a member", member.ID)
		}
	}
}
