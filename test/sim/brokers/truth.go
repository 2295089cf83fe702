package brokers

import (
	"slices"

	"github.com/decant/decant/test/sim/wire"
)

// GroundTruth is for a checker: it is how things are, whatever any broker would say.
type GroundTruth interface {
	// ID is the cluster's own id.
	ID() string
	// Metadata is the controller's own, which never lags.
	Metadata() *Metadata
	// Voters describes a Kafka quorum that runs in pods, and is empty for any other.
	Voters() []Voter
	// HasMajority reports whether the metadata quorum can commit a change.
	HasMajority() bool
	// Healthy reports whether there are members, all of them and all voters run, and every partition is led and in sync.
	Healthy() bool
	// Down lists the members that do not run or are cut off, ghosts included.
	Down() []int32
	// Owner is the broker that last joined with a disk, or Nobody, and whether a Kafka voter last ran on it.
	Owner(*wire.Disk) (broker int32, voter bool)
	// IfLost counts the complete copies on all other disks, whether or not their brokers run.
	IfLost(...*wire.Disk) Loss
	// IfStopped judges the stopping of all the pods at once.
	IfStopped(pods ...string) Outage
	// Lost lists the partitions that have lost acknowledged data, or have no complete copy left.
	Lost() []PartitionID
	// ActiveChanges lists the throttles, flags, decommissions and moves that stand. A throttle
	// that is not as a person last left it is Decant's mark, even if Decant has lifted it.
	ActiveChanges() []ActiveChange
	// BytesMoved is what moves have copied, which leaves out catching up and the refill of a blank disk.
	BytesMoved() int64
	// BytesStored is the size of all replicas, once any moves have ended.
	BytesStored() int64
}

// BrokerIn is the id of the member that last joined from a pod, or Nobody.
func (c *Cluster) BrokerIn(pod string) int32 {
	for _, m := range slices.Backward(c.Metadata().Members) {
		if m.Pod == pod && !m.Removed {
			return m.ID
		}
	}
	return NoBroker
}

// Voter is a member of Kafka's quorum as its leader sees it. Pod is empty if it has never run.
type Voter struct {
	ID               int32
	Pod              string
	Leader, CaughtUp bool
}

// Loss is what the loss of some disks would do to the partitions assigned to them, and to MetadataLog.
type Loss struct {
	// LastCopy would have no complete copy left. BelowMinimum would have some, but fewer than they need to take writes.
	LastCopy, BelowMinimum []PartitionID
}

func (l *Loss) add(id PartitionID, hadCopy bool, left, minimum int) {
	if left == 0 && hadCopy {
		l.LastCopy = append(l.LastCopy, id)
	} else if left > 0 && left < minimum {
		l.BelowMinimum = append(l.BelowMinimum, id)
	}
}

// Outage is what the stopping of some pods would do. It leaves out what they are of no use to anyway.
type Outage struct {
	// BelowMinimum would have too few running replicas in sync to take writes.
	BelowMinimum []PartitionID
	// KnownToController are those of them of which the controller could tell, since it takes no unnoticed crash to bring them there.
	KnownToController []PartitionID
	// LosesMajority is true if the metadata quorum has its majority, and would not.
	LosesMajority bool
}

// ActiveChange is something that stands until it is undone or has run its course.
type ActiveChange struct {
	// Verb is the write that made it: Throttle, ListThrottled, Cordon, EnterMaintenance, Decommission or Reassign.
	Verb    Verb
	Subject string
	By      Actor
}
