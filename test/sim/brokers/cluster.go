// Package brokers simulates Kafka and Redpanda clusters: their members, the contents of each disk, and their answers to
// clients. Kafka is modelled here, and Redpanda by the lab's model. The package shares no code with Decant.
//
// A Cluster has no goroutines, and is not safe for concurrent use. Producers are assumed to write to every partition
// all the time, so a replica whose broker is down even briefly misses data.
package brokers

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Kind is the system that a cluster behaves like.
type Kind string

// The kinds. Their values are Decant's names for the systems.
const (
	Kafka    Kind = "kafka"
	Redpanda Kind = "redpanda"
)

// The labels that identify a cluster's pods. A broker has KindLabel and ClusterLabel, and a voter that is not a broker
// has ControllerLabel.
const (
	KindLabel       = "sim.test/kind"
	ClusterLabel    = "sim.test/cluster"
	ControllerLabel = "sim.test/controller"
)

// ControllerSet is the name of the StatefulSet that runs SeparateVoters.
const ControllerSet = "controller"

// DataDir is where a pod must mount its disk.
const DataDir = "/var/lib/data"

// VoterPlacement says where the three voters of a Kafka cluster run.
type VoterPlacement int

const (
	// ExternalVoters run outside Kubernetes, and never fail.
	ExternalVoters VoterPlacement = iota
	// SeparateVoters are the first three pods of the StatefulSet ControllerSet. The pods must have the labels that
	// ControllerLabels returns.
	SeparateVoters
	// CombinedVoters are the brokers with the ordinals 0 to 2.
	CombinedVoters
)

// Options describe a cluster. Only Kind, Namespace, Name and Brokers are required.
type Options struct {
	Kind            Kind
	Namespace, Name string
	// Brokers is the initial number of brokers, in the pods <Name>-0 and up.
	Brokers int
	// Racks makes each broker's zone its rack.
	Racks bool
	// CopyRate is the number of bytes per second that a broker can receive. The default is 100 MiB.
	CopyRate int64
	// FirstID is the id of the Kafka broker with ordinal 0.
	FirstID        int32
	VoterPlacement VoterPlacement
	// NewKafka simulates Kafka 4.4 instead of 4.0. Kafka 4.4 can cordon log directories, unless OldMetadata keeps its
	// metadata.version at 4.2.
	NewKafka, OldMetadata bool
	// OldChart gives Redpanda's pods the hooks of an older Helm chart. The postStart hook leaves a ghost broker in
	// maintenance mode, and the preStop hook keeps retrying on a broker that has been removed.
	OldChart bool
	// OldRedpanda simulates Redpanda 24.3, which has no restart probes.
	OldRedpanda bool
	// FrozenClock makes Redpanda refresh its health report at once, even while a machine is dead. Set it in a test that
	// does not call Step while Decant waits, because a slow refresh would never finish there.
	FrozenClock bool
}

// NoBroker stands for a missing broker id.
const NoBroker int32 = -1

// Cluster is one broker cluster.
type Cluster struct {
	Options
	// BeforeWrite, if set, is called just before each of Decant's writes takes effect. It may read the cluster, and
	// must not change it.
	BeforeWrite func(Write)

	System
	// For a Kafka cluster, Kafka is the same value as System, and Redpanda is nil. For a Redpanda cluster it is the
	// other way round. They give access to the methods that only one of the systems has.
	Kafka    *KafkaCluster
	Redpanda *RedpandaCluster
}

// System has the methods that both kinds of cluster share.
type System interface {
	GroundTruth
	// Step advances the cluster by the time since the last call. A change that causes further changes may need several
	// calls to take full effect.
	Step()

	// CreateTopic creates a topic, and spreads its replicas over the racks. It uses any broker that is not being
	// decommissioned, and prefers live brokers.
	CreateTopic(Topic) error
	// Reassign moves a partition. It does not check racks, disk space or liveness.
	Reassign(by Actor, id PartitionID, target []int32) error
	// Throttle limits the replication rate of one Kafka broker. On Redpanda it ignores the id, and limits every broker.
	Throttle(by Actor, id int32, rate int64) error

	// SetLagging makes the broker or voter in a pod stop fetching, or resume fetching. The process stays alive.
	SetLagging(pod string, lagging bool)
	// FillDisk adds unrelated files to a pod's disk until the given percentage of the disk is used. A percentage of
	// zero removes those files.
	FillDisk(pod string, percent int)
	// ClearFaults undoes every SetLagging and FillDisk.
	ClearFaults()

	start(pod, rack string, isBroker bool, disk *wire.Disk) wire.Process
}

// New returns a cluster that has no member until its pods start.
func New(options Options) *Cluster {
	options.CopyRate = cmp.Or(options.CopyRate, 100<<20)
	c := &Cluster{Options: options}
	if c.Kind == Kafka {
		c.Kafka = newKafka(&c.Options, c.announce)
		c.System = c.Kafka
	} else {
		c.Redpanda = newRedpanda(&c.Options, c.announce)
		c.System = c.Redpanda
	}
	return c
}

// announce calls BeforeWrite if the write is Decant's.
func (c *Cluster) announce(by Actor, w Write) {
	if by == Decant && c.BeforeWrite != nil {
		c.BeforeWrite(w)
	}
}

// Labels returns the labels that the cluster's broker pods must have.
func (o *Options) Labels() map[string]string {
	return map[string]string{KindLabel: string(o.Kind), ClusterLabel: o.Name}
}

// ControllerLabels returns the labels that the pods of SeparateVoters must have.
func (o *Options) ControllerLabels() map[string]string {
	return map[string]string{ControllerLabel: o.Name}
}

// host returns the DNS name that the process in a pod advertises.
func (o *Options) host(pod string) string {
	return pod + "." + o.Name + "." + o.Namespace + ".svc.cluster.local"
}

// Start implements wire.Runtime. It starts a broker or a voter in a pod of this cluster, and returns nil for any other
// pod. The pod's name must end in its ordinal.
func (c *Cluster) Start(pod *corev1.Pod, zone string, disk *wire.Disk) wire.Process {
	isBroker := pod.Labels[ClusterLabel] == c.Name && pod.Labels[KindLabel] == string(c.Kind)
	if pod.Namespace != c.Namespace || !isBroker && pod.Labels[ControllerLabel] != c.Name {
		return nil
	}
	if disk == nil {
		panic(fmt.Sprintf("pod %s of cluster %s needs a disk", pod.Name, c.Name))
	}
	if !c.Racks {
		zone = ""
	}
	return c.start(pod.Name, zone, isBroker, disk)
}
