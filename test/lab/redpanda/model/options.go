package model

import (
	"fmt"
	"time"
)

const (
	// RPCPort is the port on which brokers connect to each other.
	RPCPort = 33145

	cores    = 1
	mebibyte = 1 << 20
)

// Version selects the Redpanda release whose Admin API the model imitates.
type Version int

const (
	Version23_2 Version = iota - 1 // lacks GET /v1/cluster/partitions
	Version24_3                    // imitates Redpanda's development branch as of December 2024
	Version26_2                    // adds the restart probes and several fields, and has a licence for continuous balancing
)

// String is the release that a broker reports.
func (v Version) String() string {
	return map[Version]string{Version23_2: "v23.2.21", Version24_3: "v24.3.1", Version26_2: "v26.2.1"}[v]
}

// Options describe an installation.
type Options struct {
	// Pods form the initial cluster, and are every broker's seed servers. A pod's broker id is its index in Pods,
	// unless IDs maps that index to another id.
	Pods []string
	IDs  map[int]int
	// Host returns the DNS name that the broker in a pod advertises.
	Host func(pod string) string
	// NewUUID generates the UUID of a cluster or a disk.
	NewUUID func() string
	// Topics are created when the cluster is formed.
	Topics  []Topic
	Version Version
	// Seed determines the allocator's random choices.
	Seed uint64

	DataPath string
	// CachePath and CacheBytes describe a separate disk for the cache of tiered storage, if there is one.
	CachePath  string
	CacheBytes int64

	// ReceiveRate is the bytes per second that a broker can receive for new replicas. Zero means no limit.
	ReceiveRate int64
	// MoveTime, if set, is about how long it takes to empty a broker. The model derives a rate from it, and uses that
	// rate in place of the default of raft_learner_recovery_rate.
	MoveTime time.Duration

	// SlowHealthRefresh makes a dead machine delay each refresh of the health report. Do not set it if the model's time
	// runs faster than the client's time, because a client's retries are timed to outlast one refresh at its real
	// speed.
	SlowHealthRefresh bool

	SASL, RequireAuth bool
	Password          string
	// OldHooks selects the preStop and postStart hooks of charts from before July 2026. The old preStop hook keeps
	// retrying on a broker that the cluster has removed, and the old postStart hook lets a ghost broker stay in
	// maintenance mode.
	OldHooks bool
}

// InitialID returns the broker id of the pod at this index in Pods.
func (o Options) InitialID(index int) int {
	if id, ok := o.IDs[index]; ok {
		return id
	}
	return index
}

// Topic describes a topic to create.
type Topic struct {
	Name              string
	Namespace         string // Redpanda's namespace, which is "kafka" for every topic that Kafka clients can see
	Partitions        int
	ReplicationFactor int
	PartitionBytes    int64
	// UploadedBytes is how much of each partition is also in tiered storage.
	UploadedBytes int64
	Internal      bool // the Admin API lists the topic only with with_internal=true, and maxReplicasPerBroker does not apply
}

// Validate returns an error if the topic is malformed, or needs more brokers than the cluster has.
func (t Topic) Validate(brokers int) error {
	if t.Name == "" || t.Partitions < 1 || t.PartitionBytes < 0 {
		return fmt.Errorf("topic %q needs a name, at least one partition and a size that is not negative", t.Name)
	}
	if t.ReplicationFactor < 1 || t.ReplicationFactor > brokers {
		return fmt.Errorf("topic %s cannot have %d replicas on %d brokers", t.Name, t.ReplicationFactor, brokers)
	}
	return nil
}

// Seeds are the settings for seed servers, through which a broker on an empty disk finds its cluster. The chart sets
// Pods to the initial pods, and EmptyStartsCluster to false.
type Seeds struct {
	Pods               []string
	EmptyStartsCluster bool
}
