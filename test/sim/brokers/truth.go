package brokers

import (
	"slices"

	"github.com/decant/decant/test/sim/wire"
)

// GroundTruth gives a checker the true state of a cluster, which may differ from what its brokers would answer.
type GroundTruth interface {
	// ID returns the cluster id.
	ID() string
	// Metadata returns the controller's metadata, which is never stale.
	Metadata() *Metadata
	// Voters describes a Kafka quorum that runs in pods. It is empty for external voters and for Redpanda.
	Voters() []Voter
	// HasMajority reports whether the metadata quorum can commit a change.
	HasMajority() bool
	// Healthy reports whether the cluster has members, all members and voters are running, and every partition has a
	// leader and is in sync.
	Healthy() bool
	// Down lists the members that are stopped or isolated, including ghost brokers.
	Down() []int32
	// Owner returns the broker that last joined the cluster with a disk, or NoBroker if there is none. It also reports
	// whether the disk is the one on which a Kafka voter last ran.
	Owner(*wire.Disk) (broker int32, voter bool)
	// IfLost predicts the effect of losing the disks. It counts the complete copies on all other disks, whether or not
	// their brokers are running.
	IfLost(...*wire.Disk) Loss
	// IfStopped predicts the effect of stopping all the pods at once.
	IfStopped(pods ...string) Outage
	// Lost lists the partitions that have lost acknowledged data, or have no complete copy left.
	Lost() []PartitionID
	// ActiveChanges lists the throttles, cordons, maintenance flags, decommissions and moves that are in effect. A
	// throttle that differs from what a person last set is attributed to Decant. If Decant has removed a person's
	// throttle, that removal is listed too.
	ActiveChanges() []ActiveChange
	// BytesMoved returns the number of bytes that moves have copied. It excludes catching up and re-replication to an
	// empty disk.
	BytesMoved() int64
	// BytesStored returns the size that all replicas will have after any moves.
	BytesStored() int64
}

// BrokerIn returns the id of the member that last joined from a pod, or NoBroker.
func (c *Cluster) BrokerIn(pod string) int32 {
	for _, m := range slices.Backward(c.Metadata().Members) {
		if m.Pod == pod && !m.Removed {
			return m.ID
		}
	}
	return NoBroker
}

// Voter is a member of Kafka's quorum, as the quorum's leader sees it. Pod is empty if the voter has never run.
type Voter struct {
	ID               int32
	Pod              string
	Leader, CaughtUp bool
}

// Loss is the effect that losing some disks would have on their partitions, and on MetadataLog.
type Loss struct {
	// The partitions in LastCopy would have no complete copy left. Those in BelowMinimum would have too few to accept
	// writes.
	LastCopy, BelowMinimum []PartitionID
}

func (l *Loss) add(id PartitionID, hadCopy bool, copiesLeft, minimum int) {
	if copiesLeft == 0 && hadCopy {
		l.LastCopy = append(l.LastCopy, id)
	} else if copiesLeft > 0 && copiesLeft < minimum {
		l.BelowMinimum = append(l.BelowMinimum, id)
	}
}

// Outage is the effect of stopping some pods. It covers only the partitions that have a running in-sync replica in one
// of those pods.
type Outage struct {
	// The partitions in BelowMinimum would have too few running in-sync replicas to accept writes.
	BelowMinimum []PartitionID
	// KnownToController are the partitions of BelowMinimum whose outage the controller could predict. The others fall
	// below the minimum only because of a crash that the controller has yet to detect.
	KnownToController []PartitionID
	// LosesMajority is true if the metadata quorum has a majority now, and would lose it.
	LosesMajority bool
}

// ActiveChange is a change that stays in effect until it is undone or has finished.
type ActiveChange struct {
	// Verb is the write that made the change: Throttle, SetThrottledReplicas, Cordon, EnterMaintenance, Decommission or
	// Reassign.
	Verb    Verb
	Subject string
	By      Actor
}
