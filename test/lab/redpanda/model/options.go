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
	Version24_3                    // the development branch of December 2024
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

	DataPath string
	// CachePath and CacheBytes describe a separate disk for the cache of tiered storage, if there is one.
	CachePath  string
	CacheBytes int64

	// ReceiveRate is the bytes per second that a broker can receive for new replicas. Zero means no limit.
	ReceiveRate int64
	// MoveTime, if set, replaces the default of raft_learner_recovery_rate with a rate at which a broker drains in
	// about that time.
	MoveTime time.Duration

	// SlowHealthRefresh makes a dead machine delay each refresh of the health report. Use it only with a driver that
	// does not speed up Redpanda's timers, because a client's retries are timed to outlast one real refresh.
	SlowHealthRefresh bool

	SASL, RequireAuth bool
	Password          string
	// OldHooks selects the lifecycle hooks of charts from before July 2026. Their preStop hook keeps retrying on a
	// removed broker, and their postStart hook leaves a ghost broker in maintenance mode.
	OldHooks bool
}

// InitialID returns the broker id of the pod at this index in Pods.
func (o Options) InitialID(position int) int {
	if id, ok := o.IDs[position]; ok {
		return id
	}
	return position
}

// Topic describes a topic to create.
type Topic struct {
	Name              string
	Namespace         string // "kafka" for all but Redpanda's own
	Partitions        int
	ReplicationFactor int
	PartitionBytes    int64
	// UploadedBytes is how much of each partition is also in tiered storage.
	UploadedBytes int64
	Internal      bool // listed only with with_internal=true, and exempt from the limit on replicas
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

// Seeds are the settings with which a broker on an empty disk finds its cluster. The chart lists the initial pods, and
// sets EmptyStartsCluster to false.
type Seeds struct {
	Pods               []string
	EmptyStartsCluster bool
}
