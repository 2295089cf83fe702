package observed

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// Load is one reading of the copying in a cluster, from which `throttle: auto` chooses a rate.
type Load struct {
	// Throttled are the replicas whose bytes count against a broker's limit.
	Throttled []ThrottledReplica
	// SizesCachedFor is for how long the cluster may keep reporting the same sizes in Throttled.
	SizesCachedFor time.Duration
	// Probes has an entry for each live broker that sends or receives a copy.
	Probes []Probe
	// DownBrokers are the brokers that have replicas and are not running.
	DownBrokers []int32
	// UnderReplicated counts the partitions that have a replica out of sync, apart from replicas that are being added.
	UnderReplicated int
	// LimitDelaysRecovery is true if Decant's limit slows a copy that an under-replicated partition needs.
	LimitDelaysRecovery bool
	ThrottleLimits
	// CeilingAlwaysApplies is true if the ceiling limits Decant's moves even while Decant sets no limit of its own.
	CeilingAlwaysApplies bool
}

// ThrottleLimits are the throttles in a cluster that Decant did not set.
type ThrottleLimits struct {
	// Ceiling is the lowest throttle that the cluster had before Decant set its own, or zero if it had none.
	Ceiling upgrade.Rate
	// LeftAlone, unless empty, is a sentence that says why Decant does not change a broker's throttle. LeftAloneRate is
	// that throttle, or zero if the broker hides it.
	LeftAlone     string
	LeftAloneRate upgrade.Rate
}

// ThrottledReplica is a replica that is being copied under a throttle.
type ThrottledReplica struct {
	PartitionID
	// LimitedBy is the broker whose limit the bytes count against: the receiver on Kafka, and the sender on Redpanda.
	LimitedBy int32
	// LeaderBytes is the size of the leader's log, and Bytes is how much of that log the replica has.
	LeaderBytes, Bytes int64
}

// Probe says how to measure one broker's latency.
type Probe struct {
	Broker int32
	// Pod is the broker's pod, for a system that addresses brokers by their pods.
	Pod *corev1.Pod
	// Partitions are some of the partitions that the broker leads, sorted by topic.
	Partitions []PartitionID
}

// Latency is the result of one Probe. The sum of its parts is close to what a write with acks=all would have waited.
type Latency struct {
	// Response is how long the broker took to answer a small request.
	Response time.Duration
	// Followers is how much longer the in-sync followers took to copy what the broker had when it answered.
	Followers time.Duration
}

// Total returns the sum of both parts.
func (l Latency) Total() time.Duration { return l.Response + l.Followers }

// ConsumerGroup is the position of a consumer group that has members. Each offset is a sum over the group's partitions.
type ConsumerGroup struct {
	Name string
	// Partitions counts the partitions in the sums. Two readings can be compared only if it is the same in both.
	Partitions     int
	Committed, End int64
}
