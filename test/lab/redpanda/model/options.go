package model

import (
	"fmt"
	"time"
)

const (
	// RPCPort is where brokers reach one another.
	RPCPort = 33145

	cores    = 1
	mebibyte = 1 << 20
)

// Version selects the shape of the Admin API's replies.
type Version int

const (
	Version23_2 Version = iota - 1 // lacks the list of partitions
	Version24_3                    // the development branch of December 2024
	Version26_2                    // adds the restart probes and several fields, and has a licence for continuous balancing
)

// String is the release that a broker reports.
func (v Version) String() string {
	return map[Version]string{Version23_2: "v23.2.21", Version24_3: "v24.3.1", Version26_2: "v26.2.1"}[v]
}

// Options describe an installation.
type Options struct {
	// Pods found the cluster together, and are every broker's seed servers. IDs has their ids by position, where the two differ.
	Pods []string
	IDs  map[int]int
	// Host gives the DNS name that the broker in a pod advertises.
	Host func(pod string) string
	// NewUUID makes the id of a cluster or a disk.
	NewUUID func() string
	// Topics are created when the cluster is founded.
	Topics  []Topic
	Version Version

	DataPath string
	// CachePath and CacheBytes describe a separate disk for the cache of tiered storage, if there is one.
	CachePath  string
	CacheBytes int64

	// ReceiveRate is the bytes per second that a broker can receive for new replicas. Zero is no limit.
	ReceiveRate int64
	// MoveTime, if set, replaces the default of raft_learner_recovery_rate by one at which a broker empties in about that time.
	MoveTime time.Duration

	// SlowHealthRefresh has a dead machine hold up each refresh of the health report. It is for a driver that
	// does not shorten Redpanda's periods, since a client's retries are timed to outlast one refresh.
	SlowHealthRefresh bool

	SASL, RequireAuth bool
	Password          string
	// OldHooks gives the hooks of charts before July 2026: preStop does not
	// give up on a removed broker, and postStart leaves a ghost in maintenance.
	OldHooks bool
}

// InitialID is the id of the founder at a position in Pods.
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

// Validate refuses a topic that so many brokers cannot hold.
func (t Topic) Validate(brokers int) error {
	if t.Name == "" || t.Partitions < 1 || t.PartitionBytes < 0 {
		return fmt.Errorf("topic %q needs a name, a partition and a size that is not negative", t.Name)
	}
	if t.ReplicationFactor < 1 || t.ReplicationFactor > brokers {
		return fmt.Errorf("topic %s cannot have %d replicas on %d brokers", t.Name, t.ReplicationFactor, brokers)
	}
	return nil
}

// Seeds are the settings by which a blank broker finds its cluster. The chart
// lists the initial pods, and sets EmptyStartsCluster to false.
type Seeds struct {
	Pods               []string
	EmptyStartsCluster bool
}
