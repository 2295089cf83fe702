package brokers

import (
	"fmt"
	"slices"

	"github.com/decant/decant/test/sim/wire"
)

// What follows is for a checker: it is how things are, whatever any broker would say.

// Holding is what is on a disk.
type Holding struct {
	// Broker is Nobody unless this is the disk with which a broker last joined.
	Broker int32
	// Member is true until that broker is removed or unregistered, and Alive while the controller believes that it runs.
	Member, Alive bool
	Voter         bool
	// Assigned are the broker's partitions, with those that a move is adding or taking away.
	Assigned []PartitionID
	// Complete and Partial are the logs on the disk, assigned or left over.
	Complete, Partial []PartitionID
}

// Holding says what this cluster has on a disk.
func (c *Cluster) Holding(disk *wire.Disk) Holding {
	holding, s := Holding{Broker: Nobody}, c.storeOn(disk)
	if s == nil {
		return holding
	}
	if m := s.member; m != nil && m.store == s {
		holding.Broker, holding.Member, holding.Alive = m.ID, !m.Removed, m.Alive
	}
	holding.Voter = slices.ContainsFunc(c.voters, func(v *voter) bool { return v.process != nil && v.process.store == s })
	for _, p := range c.partitions {
		if slices.Contains(p.Replicas, holding.Broker) {
			holding.Assigned = append(holding.Assigned, p.PartitionID)
		}
		if s.complete(p) {
			holding.Complete = append(holding.Complete, p.PartitionID)
		} else if s.log(p).exists {
			holding.Partial = append(holding.Partial, p.PartitionID)
		}
	}
	return holding
}

// Loss is what the loss of some disks would do to the partitions assigned to them, and to MetadataLog.
type Loss struct {
	// LastCopy would have no complete copy left. BelowMinimum would have some, but fewer than they need to take writes.
	LastCopy, BelowMinimum []PartitionID
}

// IfLost counts the complete copies on all other disks, whether or not their brokers run.
func (c *Cluster) IfLost(disks ...*wire.Disk) Loss {
	var loss Loss
	goes := func(s *store) bool { return s.intact() && slices.Contains(disks, s.disk) }
	judge := func(id PartitionID, hadOne bool, left, minimum int) {
		if left == 0 && hadOne {
			loss.LastCopy = append(loss.LastCopy, id)
		} else if left > 0 && left < minimum {
			loss.BelowMinimum = append(loss.BelowMinimum, id)
		}
	}
	for _, p := range c.partitions {
		if p.size > 0 && slices.ContainsFunc(p.Replicas, func(id int32) bool { return goes(c.member(id).store) }) {
			judge(p.PartitionID, c.completeCopies(p, nil) > 0, c.completeCopies(p, disks), p.MinInSync)
		}
	}
	if slices.ContainsFunc(c.voters, func(v *voter) bool { return v.process != nil && goes(v.process.store) }) {
		judge(MetadataLog, c.metadataCopies(nil) > 0, c.metadataCopies(disks), voterCount/2+1)
	}
	return loss
}

func (c *Cluster) completeCopies(p *partition, except []*wire.Disk) (copies int) {
	for _, id := range p.Replicas {
		if s := c.member(id).store; s.complete(p) && !slices.Contains(except, s.disk) {
			copies++
		}
	}
	return copies
}

func (c *Cluster) metadataCopies(except []*wire.Disk) (copies int) {
	for _, v := range c.voters {
		if p := v.process; p != nil && p.store.intact() && p.store.hasMetadata && !slices.Contains(except, p.store.disk) {
			copies++
		}
	}
	return copies
}

// Outage is what the stopping of some pods would do. It leaves out what they are of no use to anyway.
type Outage struct {
	// BelowMinimum would have too few running replicas in sync to take writes.
	BelowMinimum []PartitionID
	// Foreseeable are those of them of which the controller could tell, since it takes no unnoticed crash to bring them there.
	Foreseeable []PartitionID
	// LosesMajority is true if the metadata quorum has its majority, and would not.
	LosesMajority bool
}

// IfStopped judges the stopping of all the pods at once.
func (c *Cluster) IfStopped(pods ...string) Outage {
	stops := func(p *Process) bool { return p.up() && slices.Contains(pods, p.pod) }
	outage := Outage{LosesMajority: c.HasMajority() && !c.majorityWithout(stops)}
	for _, p := range c.partitions {
		needed, running, listed := false, 0, 0
		for _, id := range p.InSync {
			switch m := c.member(id); {
			case !c.counts(p, id):
			case stops(m.process):
				needed = true
			case m.up():
				running, listed = running+1, listed+1
			default:
				listed++
			}
		}
		if needed && running < p.MinInSync {
			outage.BelowMinimum = append(outage.BelowMinimum, p.PartitionID)
		}
		if needed && listed < p.MinInSync {
			outage.Foreseeable = append(outage.Foreseeable, p.PartitionID)
		}
	}
	return outage
}

// Unavailable lists the partitions that take no writes now.
func (c *Cluster) Unavailable() []PartitionID {
	var ids []PartitionID
	for _, p := range c.partitions {
		if !c.takesWrites(p) {
			ids = append(ids, p.PartitionID)
		}
	}
	return ids
}

func (c *Cluster) lose(id PartitionID) {
	if !slices.Contains(c.lost, id) {
		c.lost = append(c.lost, id)
	}
}

// Lost lists the partitions that have lost acknowledged data, or have no complete copy left.
func (c *Cluster) Lost() []PartitionID {
	lost := slices.Clone(c.lost)
	for _, p := range c.partitions {
		if p.size > 0 && c.completeCopies(p, nil) == 0 && !slices.Contains(lost, p.PartitionID) {
			lost = append(lost, p.PartitionID)
		}
	}
	if c.metadataEverStored && c.metadataCopies(nil) == 0 && !slices.Contains(lost, MetadataLog) {
		lost = append(lost, MetadataLog)
	}
	return lost
}

// Down lists the members that do not run or are cut off, ghosts included.
func (c *Cluster) Down() []int32 {
	var ids []int32
	for _, m := range c.members {
		if !m.Removed && !m.up() {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// BrokerIn is the id of the member that last joined from a pod, or Nobody.
func (c *Cluster) BrokerIn(pod string) int32 {
	for _, m := range slices.Backward(c.members) {
		if m.Pod == pod && !m.Removed {
			return m.ID
		}
	}
	return Nobody
}

// Healthy reports whether there are members, all of them and all voters run, and every partition is led and in sync.
func (c *Cluster) Healthy() bool {
	return len(c.members) > 0 &&
		!slices.ContainsFunc(c.members, func(m *member) bool { return !m.Removed && (!m.Alive || !m.up()) }) &&
		!slices.ContainsFunc(c.voters, func(v *voter) bool { return !v.caughtUp() }) &&
		!slices.ContainsFunc(c.partitions, func(p *partition) bool { return p.Leader == Nobody || !c.allInSync(p) })
}

// Mark is something that stands until it is undone or has run its course.
type Mark struct {
	// Verb is the write that made it: Throttle, ListThrottled, EnterMaintenance, Decommission or Reassign.
	Verb    Verb
	Subject string
	By      Actor
}

// Marks lists the throttles, flags, decommissions and moves that stand. A throttle
// that is not as a person last left it is Decant's mark, even if Decant has lifted it.
func (c *Cluster) Marks() []Mark {
	var marks []Mark
	throttle := func(l limit, subject string) {
		if l.rate != l.theirs {
			marks = append(marks, Mark{Throttle, subject, Decant})
		} else if l.rate > 0 {
			marks = append(marks, Mark{Throttle, subject, Person})
		}
	}
	throttle(c.limit, "cluster")
	for _, m := range c.members {
		subject := fmt.Sprint("broker ", m.ID)
		throttle(m.limit, subject)
		if m.InMaintenance {
			marks = append(marks, Mark{EnterMaintenance, subject, m.flaggedBy})
		}
		if m.Draining {
			marks = append(marks, Mark{Decommission, subject, m.drainedBy})
		}
	}
	for _, p := range c.partitions {
		if p.listed {
			marks = append(marks, Mark{ListThrottled, p.String(), Decant})
		}
		if p.Moving() {
			marks = append(marks, Mark{Reassign, p.String(), p.movedBy})
		}
	}
	return marks
}

// BytesCopied is all that brokers have copied from one another.
func (c *Cluster) BytesCopied() int64 { return c.copied }

// BytesMoved is what moves have copied, which leaves out catching up and the refill of a blank disk.
func (c *Cluster) BytesMoved() int64 { return c.moved }

// BytesStored is the size of all replicas, once any moves have ended.
func (c *Cluster) BytesStored() (bytes int64) {
	for _, p := range c.partitions {
		bytes += p.size * int64(len(p.Replicas)-len(p.Removing))
	}
	return bytes
}
