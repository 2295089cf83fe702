// Package brokers is the truth about simulated Kafka and Redpanda clusters: who is a member, what each disk
// holds, and what a client is told. Kafka is modelled here, and Redpanda by the lab's model. It shares no code with the product.
//
// A Cluster is plain data, as package wire demands. Producers are taken to write to every
// partition all the time, so a copy that misses a moment is no longer complete.
package brokers

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/sim/wire"
)

// Kind is the system that a cluster behaves like.
type Kind string

// The kinds, by the names that Decant knows them by.
const (
	Kafka    Kind = "kafka"
	Redpanda Kind = "redpanda"
)

// The labels by which a pod is known as a cluster's. ControllerLabel marks a pod that is a voter and no broker.
const (
	KindLabel       = "sim.test/kind"
	ClusterLabel    = "sim.test/cluster"
	ControllerLabel = "sim.test/controller"
)

// ControllerSet names the StatefulSet of Separate voters.
const ControllerSet = "controller"

// DataDir is where a pod must mount its disk.
const DataDir = "/var/lib/data"

// VoterPlacement says where the three voters of a Kafka cluster run.
type VoterPlacement int

const (
	// ExternalVoters is a quorum beyond Kubernetes, which never fails.
	ExternalVoters VoterPlacement = iota
	// SeparateVoters voters are the first three pods of ControllerSet, which must have ControllerLabels.
	SeparateVoters
	// CombinedVoters voters are the brokers with the ordinals 0 to 2.
	CombinedVoters
)

// Options describe a cluster. Only the first four are required.
type Options struct {
	Kind            Kind
	Namespace, Name string
	// Brokers is how many there are at first, in the pods <Name>-0 and up.
	Brokers int
	// Racks makes each broker's zone its rack.
	Racks bool
	// CopyRate is the bytes per second that a broker can take in. The default is 100 MiB.
	CopyRate int64
	// FirstID is the id of the Kafka broker with ordinal 0.
	FirstID        int32
	VoterPlacement VoterPlacement
	// NewKafka answers as 4.4 does, with cordons. OldMetadata leaves its metadata.version at 4.2, which has none.
	NewKafka, OldMetadata bool
	// OldChart gives Redpanda the hooks that leave a ghost in maintenance, and that wait in vain on a removed broker.
	OldChart bool
	// OldRedpanda answers as 24.3 does, without the restart probes.
	OldRedpanda bool
	// FrozenClock is for a test in which no time passes for the cluster while Decant waits. No answer then waits for it either.
	FrozenClock bool
}

// NoBroker is the id of no broker.
const NoBroker int32 = -1

// Cluster is one broker cluster.
type Cluster struct {
	Options
	// BeforeWrite, if set, is called just before a write of Decant's takes effect. It may ask, but not change, anything.
	BeforeWrite func(Write)

	System
	// Kafka or Redpanda is the System, for what only one of them has. The other is nil.
	Kafka    *KafkaCluster
	Redpanda *RedpandaCluster
}

// System is what both kinds of cluster do.
type System interface {
	GroundTruth
	// Step lets the time pass that has passed since the last one. A chain of events takes a step for each link.
	Step()

	// CreateTopic spreads a topic over the racks, on any member that is not draining: live ones first, and then the others.
	CreateTopic(Topic) error
	// Reassign moves a partition. It checks neither racks, room nor liveness.
	Reassign(by Actor, id PartitionID, target []int32) error
	// Throttle limits what a Kafka broker copies, or what any Redpanda broker does whatever the id.
	Throttle(by Actor, id int32, rate int64) error

	// SetLagging has the broker or voter in a pod fetch nothing while it stays alive, or fetch again.
	SetLagging(pod string, lagging bool)
	// FillDisk clutters the disk that a pod runs on until so much of it is used. Zero frees it again.
	FillDisk(pod string, percent int)
	// ClearFaults ends every Lag and Fill.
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

func (c *Cluster) announce(by Actor, w Write) {
	if by == Decant && c.BeforeWrite != nil {
		c.BeforeWrite(w)
	}
}

// Labels are those that its broker pods must have.
func (o *Options) Labels() map[string]string {
	return map[string]string{KindLabel: string(o.Kind), ClusterLabel: o.Name}
}

// ControllerLabels are those that the pods of Separate voters must have.
func (o *Options) ControllerLabels() map[string]string {
	return map[string]string{ControllerLabel: o.Name}
}

// host is the DNS name that whatever runs in a pod advertises.
func (o *Options) host(pod string) string {
	return pod + "." + o.Name + "." + o.Namespace + ".svc.cluster.local"
}

// Start is the cluster's wire.Runtime. A pod's name must end in its ordinal.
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
