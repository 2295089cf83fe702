package lab

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/zookeeper"
)

// System is a kind of broker.
type System string

// The systems.
const (
	Kafka    System = "kafka"
	Redpanda System = "redpanda"
	None     System = "none" // no brokers at all
)

// MaxUnavailable is the maxUnavailable of a disruption budget, such as "1" or "10%".
type MaxUnavailable string

// NoPDB asks for no disruption budget at all.
const NoPDB MaxUnavailable = "none"

var maxUnavailablePattern = regexp.MustCompile(`^(none|\d+%?)$`)

// maxSmallLabNodes is the most nodes that a lab runs with short leases and a DaemonSet.
const maxSmallLabNodes = 50

// VolumeKind is where brokers keep their data.
type VolumeKind string

// The kinds of data volume.
const (
	LocalPVC   VolumeKind = "local"
	NetworkPVC VolumeKind = "network"
	EmptyDir   VolumeKind = "emptyDir"
	HostPath   VolumeKind = "hostPath"
)

// Options shape a lab. A zero field takes the default that its comment names, or else means none.
type Options struct {
	Dir    string // for the lab's files; by default a temporary folder that Down removes
	System System // Kafka, or that of the Shape
	// Shape gives the brokers the objects, listeners, logins and start-up rules of a real installation.
	Shape Shape
	// KubernetesVersion is that of the control plane: 1.34. Others come with `make soak-tools`.
	KubernetesVersion string
	// OutsideRetries is how long the auditor's outside clients retry a write: 30s.
	OutsideRetries time.Duration

	Brokers           int           // 3
	BrokersPerNode    int           // 1; with more, brokers have no anti-affinity and broker-i starts on old-(i/BrokersPerNode)
	Racks             int           // 1
	ReplicationFactor int           // 3, or Brokers if that is less
	SpareNodes        int           // none, although `lab up` asks for one
	PlainNodes        int           // none
	MoveTime          time.Duration // 5s: about how long one broker takes to empty

	PlainWorkloads      int            // 1: the Deployments among which the plain nodes' pods are divided
	PlainMaxUnavailable MaxUnavailable // "1", for each of them
	PodStartTime        time.Duration  // how long a pod that runs nothing takes to become ready
	PodStopTime         time.Duration  // and to terminate

	DataVolume    VolumeKind                           // LocalPVC
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy // Delete
	CachePVC      bool                                 // gives each broker a second claim

	// Decant is the absolute path of the program that pods of the image decant run. Without it they idle.
	Decant string
	// Traces starts a receiver of traces, and points the lab's environment and values at it.
	Traces bool
	// Guard is the address, as host:port, at which a worker will serve the eviction webhook.
	Guard string
	// Vendor makes the machines look like those of a real cloud.
	Vendor cloud.Vendor `json:"-"`

	// Shared saves the lab from starting Temporal and, unless the lab is large, an API server.
	Shared *Shared `json:"-"`
	// TemporalOnDisk gives the lab a Temporal of its own with its state in a file, as RestartTemporal needs.
	TemporalOnDisk bool

	// ZooKeeper adds an ensemble on old-0 to old-2. Kafka is then 3.9 in ZooKeeper mode; with None the ensemble runs alone.
	ZooKeeper bool

	// KafkaVersion is 4.1, or 3.9 on ZooKeeper. Others come with `make soak-tools`.
	KafkaVersion string
	// MetadataVersion is the release, such as 4.2, whose metadata.version a KRaft cluster starts with: KafkaVersion.
	MetadataVersion string

	// For Kafka only.
	Colocate        bool  // runs a KRaft controller pod beside each of the first three brokers
	DynamicQuorum   bool  // with Colocate: kraft.version 1, under which a blank controller returns as an observer
	Combined        bool  // makes the first three brokers the controllers too
	SharedPDB       bool  // puts brokers and voters under one disruption budget
	SecondSet       int   // empty brokers in StatefulSet broker-next, with ids from 100, on the nodes new-i after the spare ones
	BytesPerBroker  int64 // 12 MiB of seeded replicas
	NoThrottle      bool  // leaves replication unthrottled, so that MoveTime sets only Kafka.ThrottleRate
	FirstBrokerID   int   // is added to a pod's ordinal to give its broker id
	SecureListeners bool  // adds listeners with TLS, mutual TLS and SCRAM, and their Secrets
	// ACLs adds an authorizer to SecureListeners, and listeners with PLAIN, with OAUTHBEARER and behind a gateway.
	ACLs bool
	// OutsideServices has broker-i advertise a listener through Service outside-i, which only the first Brokers have.
	OutsideServices bool
	// Strimzi has a stand-in for that operator run the Kafka, in node pools with JBOD claims and behind Drain Cleaner.
	Strimzi bool

	// SecondCluster adds a like Redpanda cluster on the same nodes, in namespace streaming-b.
	SecondCluster bool

	// For Redpanda only. Where a field above says the same, that one wins if it is set.
	Redpanda redpanda.Options
}

func (o Options) withDefaults() Options {
	o.System = cmp.Or(o.System, shapes[o.Shape].system, Kafka)
	o.OutsideRetries = cmp.Or(o.OutsideRetries, audit.DefaultRetries)
	if o.System != None {
		o.Brokers = cmp.Or(o.Brokers, o.Redpanda.Brokers, 3)
	}
	o.PlainWorkloads = cmp.Or(o.PlainWorkloads, 1)
	o.PlainMaxUnavailable = cmp.Or(o.PlainMaxUnavailable, "1")
	o.BrokersPerNode = cmp.Or(o.BrokersPerNode, 1)
	if o.System == Kafka {
		o.BytesPerBroker = cmp.Or(o.BytesPerBroker, kafka.DefaultBytesPerBroker)
	}
	o.Racks = cmp.Or(o.Racks, 1)
	o.ReplicationFactor = cmp.Or(o.ReplicationFactor, o.Redpanda.ReplicationFactor, min(3, o.Brokers))
	o.MoveTime = cmp.Or(o.MoveTime, o.Redpanda.MoveTime, 5*time.Second)
	o.DataVolume = cmp.Or(o.DataVolume, LocalPVC)
	o.ReclaimPolicy = cmp.Or(o.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
	return o
}

// Validate reports what is wrong with the options, once defaults are applied.
func (o Options) Validate() error {
	switch o = o.withDefaults(); {
	case o.System != Kafka && o.System != Redpanda && o.System != None:
		return fmt.Errorf("unknown system %q: choose %s, %s or %s", o.System, Kafka, Redpanda, None)
	case min(o.Brokers, o.Racks, o.ReplicationFactor, o.SpareNodes, o.PlainNodes, o.PlainWorkloads, o.FirstBrokerID, o.BrokersPerNode, o.SecondSet) < 0,
		o.BytesPerBroker < 0, min(o.MoveTime, o.PodStartTime, o.PodStopTime) < 0:
		return errors.New("counts, sizes, ids and times cannot be negative")
	case o.System == None && o.Brokers > 0:
		return fmt.Errorf("system %s has no brokers", None)
	case o.PlainWorkloads > max(1, o.PlainNodes):
		return fmt.Errorf("%d plain nodes cannot fill %d workloads", o.PlainNodes, o.PlainWorkloads)
	case !maxUnavailablePattern.MatchString(string(o.PlainMaxUnavailable)):
		return fmt.Errorf("the plain budget is %q: give a count, a percentage or %s", o.PlainMaxUnavailable, NoPDB)
	case o.ReplicationFactor > o.Brokers:
		return fmt.Errorf("replication factor %d needs as many brokers, and there are %d", o.ReplicationFactor, o.Brokers)
	case o.System != None && o.Racks > o.brokerNodeCount():
		return fmt.Errorf("%d brokers on %d nodes cannot fill %d racks", o.Brokers, o.brokerNodeCount(), o.Racks)
	case o.DataVolume != LocalPVC && o.DataVolume != NetworkPVC && o.DataVolume != EmptyDir && o.DataVolume != HostPath:
		return fmt.Errorf("unknown kind of data volume %q", o.DataVolume)
	}
	return cmp.Or(validateGuard(o.Guard), o.validateShape(), o.validateTopology())
}

func (o Options) validateTopology() error {
	switch {
	case o.System != Kafka && (o.Colocate || o.FirstBrokerID != 0 || o.SecureListeners):
		return errors.New("colocated controllers, a first broker id and secure listeners are options of Kafka only")
	case o.System != Kafka && (o.Combined || o.SharedPDB || o.SecondSet != 0 || o.BytesPerBroker != 0 || o.NoThrottle):
		return errors.New("combined nodes, a shared budget, a second set, the bytes per broker and no throttle are options of Kafka only")
	case o.System != Kafka && o.KafkaVersion+o.MetadataVersion != "":
		return errors.New("a Kafka version and a metadata version are options of Kafka only")
	case (o.ZooKeeper || o.Shape == CPHelm) && o.KafkaVersion >= "4":
		return fmt.Errorf("version %s of Kafka cannot use ZooKeeper", o.KafkaVersion)
	case o.System != Redpanda && o.SecondCluster:
		return errors.New("a second cluster is an option of Redpanda only")
	case o.System == Redpanda && o.ZooKeeper:
		return errors.New("only Kafka can use ZooKeeper")
	case o.Colocate && o.Combined, o.ZooKeeper && (o.Colocate || o.Combined):
		return errors.New("choose one of colocated controllers, combined nodes and ZooKeeper")
	case o.Strimzi && (o.System != Kafka || o.ZooKeeper || o.Combined || o.DynamicQuorum || o.SharedPDB || o.SecondSet+o.FirstBrokerID > 0):
		return errors.New("the stand-in for Strimzi runs only Kafka, with ids and a budget of its own, and controllers that are apart from the brokers and static")
	case o.Strimzi && (o.DataVolume != LocalPVC || o.CachePVC || o.BrokersPerNode > 1):
		return errors.New("the stand-in for Strimzi puts each broker on a node of its own, and on local claims")
	case o.OutsideServices && (o.System != Kafka || o.SecureListeners || o.Strimzi || o.Combined || o.SecondSet > 0):
		return errors.New("outside Services are for one StatefulSet of Kafka brokers that have no other listener")
	case o.ACLs && (!o.SecureListeners || o.ZooKeeper):
		return errors.New("ACLs are for Kafka on KRaft with secure listeners")
	case o.DynamicQuorum && !o.Colocate:
		return errors.New("a dynamic quorum needs colocated controllers")
	}
	return nil
}

func (o Options) brokerNodeCount() int { return (o.Brokers + o.BrokersPerNode - 1) / o.BrokersPerNode }

// oldNodeCount counts the nodes old-i. Each voter that has a pod to itself needs a node.
func (o Options) oldNodeCount() int {
	switch {
	case o.ZooKeeper:
		return max(o.brokerNodeCount(), zookeeper.Members)
	case o.Colocate:
		return max(o.brokerNodeCount(), min(3, o.Brokers))
	}
	return o.brokerNodeCount()
}

func (o Options) nodeCount() int { return o.oldNodeCount() + o.PlainNodes + o.SpareNodes + o.SecondSet }
func (o Options) isLarge() bool  { return o.nodeCount() > maxSmallLabNodes }

// Zone is the zone of the nodes in a rack. Node i of each kind is in rack i % Racks.
func Zone(rack int) string { return fmt.Sprintf("zone-%d", rack) }
