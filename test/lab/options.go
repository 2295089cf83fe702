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

// MaxUnavailable is the maxUnavailable of a PodDisruptionBudget, such as "1" or "10%".
type MaxUnavailable string

// NoPDB means that no PodDisruptionBudget is created.
const NoPDB MaxUnavailable = "none"

var maxUnavailablePattern = regexp.MustCompile(`^(none|\d+%?)$`)

// maxSmallLabNodes is the number of nodes above which a lab counts as large. To save CPU, a large lab has no DaemonSet,
// and its nodes renew their leases less often.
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

// Options configure a lab. The comment of a field gives its default, if the default is not the zero value.
//
// The lab has three series of nodes, in whose names i counts from 0. The brokers start on the nodes old-i. The nodes
// new-i already have the new version. The "plain" nodes plain-i never run a broker.
type Options struct {
	Dir    string // the folder for the lab's files; default: a temporary folder that Down removes
	System System // default: the Shape's system, or else Kafka
	// Shape gives the brokers the objects, listeners, logins and start-up rules of a real installation.
	Shape Shape
	// KubernetesVersion is the control plane's version, by default 1.34. `make soak-tools` installs others.
	KubernetesVersion string
	// OutsideRetries is how long the auditor's outside clients retry a write. The default is 30s.
	OutsideRetries time.Duration

	Brokers           int           // default 3
	BrokersPerNode    int           // default 1; with more, brokers have no anti-affinity and broker-i starts on old-(i/BrokersPerNode)
	Racks             int           // default 1
	ReplicationFactor int           // default 3, or Brokers if that is less
	SpareNodes        int           // the number of free nodes new-i, which can run a broker; `lab up` defaults to 1
	PlainNodes        int           // the number of nodes plain-i, which run Deployments
	MoveTime          time.Duration // about how long it takes to empty one broker; default 5s

	PlainWorkloads      int            // the number of Deployments that share the nodes without brokers; default 1
	PlainMaxUnavailable MaxUnavailable // for the PodDisruptionBudget of each of those Deployments; default "1"
	PodStartTime        time.Duration  // how long a pod that runs no program takes to become ready
	PodStopTime         time.Duration  // how long a pod that runs no program takes to terminate

	DataVolume    VolumeKind                           // default LocalPVC
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy // default Delete
	CachePVC      bool                                 // gives each broker a second PVC

	// Decant is the absolute path of the program that runs in pods whose image is named decant. If it is empty, those
	// pods idle.
	Decant string
	// Traces starts an OTLP receiver, and points the lab's environment variables and Helm values at it.
	Traces bool
	// Guard is the address, as host:port, at which a worker will serve the eviction webhook.
	Guard string
	// Vendor gives the machines the provider ids and labels of a real cloud.
	Vendor cloud.Vendor `json:"-"`

	// Shared has a Temporal and API servers that the lab uses instead of starting its own. The lab still starts its own
	// API server if it has more than maxSmallLabNodes nodes, or needs another KubernetesVersion.
	Shared *Shared `json:"-"`
	// TemporalOnDisk gives the lab its own Temporal, which keeps its state in a file. RestartTemporal requires it.
	TemporalOnDisk bool

	// ZooKeeper adds an ensemble on old-0 to old-2. Kafka then runs in ZooKeeper mode. With the system None, the
	// ensemble runs alone.
	ZooKeeper bool

	// KafkaVersion defaults to 4.1, or to 3.9 with ZooKeeper. `make soak-tools` installs other versions.
	KafkaVersion string
	// MetadataVersion is the release, such as 4.2, whose metadata.version a KRaft cluster starts with. The default is
	// KafkaVersion.
	MetadataVersion string

	// The options from here to Strimzi apply only to Kafka.
	Colocate        bool  // runs a KRaft controller pod beside each of the first three brokers
	DynamicQuorum   bool  // requires Colocate; uses kraft.version 1, in which a controller on an empty disk rejoins as an observer
	Combined        bool  // makes the first three brokers the controllers too
	SharedPDB       bool  // puts brokers and voters under one PodDisruptionBudget
	SecondSet       int   // the number of empty brokers in a second StatefulSet, broker-next; each has an id from 100 and an extra node new-i
	BytesPerBroker  int64 // the size of the replicas that each broker starts with; default 12 MiB
	NoThrottle      bool  // leaves replication unthrottled; MoveTime then affects only what Lab.Kafka.ThrottleRate returns
	FirstBrokerID   int   // is added to a pod's ordinal to give its broker id
	SecureListeners bool  // adds listeners with TLS, mutual TLS and SCRAM, and their Secrets
	// ACLs requires SecureListeners. It adds an authorizer, listeners with PLAIN and OAUTHBEARER, and a listener behind
	// a gateway.
	ACLs bool
	// OutsideServices makes broker-i advertise a listener through Service outside-i. A broker that is added later has
	// no such Service.
	OutsideServices bool
	// Strimzi runs Kafka under a fake Strimzi operator, with node pools, JBOD PVCs and Drain Cleaner.
	Strimzi bool

	// Link gives each Kafka pod a network card of this rate in each direction, which all of its traffic shares. It
	// implies NoThrottle, leaves Kafka's fetch settings at their defaults, and makes the default BytesPerBroker what the
	// link carries in a minute, up to 1 GiB.
	Link Rate
	// Traffic adds Kafka clients that write this much to the lab's topics, and read it. Their writes then replace the
	// auditor's own in every latency.
	Traffic Rate

	// SecondCluster adds a second Redpanda cluster with the same options on the same nodes, in namespace streaming-b.
	SecondCluster bool

	// Redpanda configures the Redpanda simulator. Where Options has a field for the same setting, such as Brokers, that
	// field takes precedence if it is set.
	Redpanda redpanda.Options
}

func (o Options) withDefaults() Options {
	o.System = cmp.Or(o.System, shapes[o.Shape].system, Kafka)
	o.OutsideRetries = cmp.Or(o.OutsideRetries, audit.DefaultRetryTimeout)
	if o.System != None {
		o.Brokers = cmp.Or(o.Brokers, o.Redpanda.Brokers, 3)
	}
	o.PlainWorkloads = cmp.Or(o.PlainWorkloads, 1)
	o.PlainMaxUnavailable = cmp.Or(o.PlainMaxUnavailable, "1")
	o.BrokersPerNode = cmp.Or(o.BrokersPerNode, 1)
	if o.System == Kafka && o.Link > 0 {
		o.NoThrottle, o.BytesPerBroker = true, cmp.Or(o.BytesPerBroker, min(60*int64(o.Link), 1<<30))
	}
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
	o = o.withDefaults()
	switch {
	case o.System != Kafka && o.System != Redpanda && o.System != None:
		return fmt.Errorf("unknown system %q: choose %s, %s or %s", o.System, Kafka, Redpanda, None)
	case min(o.Brokers, o.Racks, o.ReplicationFactor, o.SpareNodes, o.PlainNodes, o.PlainWorkloads, o.FirstBrokerID, o.BrokersPerNode, o.SecondSet) < 0,
		o.BytesPerBroker < 0, min(o.MoveTime, o.PodStartTime, o.PodStopTime) < 0:
		return errors.New("counts, sizes, ids and durations cannot be negative")
	case o.System == None && o.Brokers > 0:
		return fmt.Errorf("system %s cannot have brokers", None)
	case o.PlainWorkloads > max(1, o.PlainNodes):
		return fmt.Errorf("%d plain nodes are too few for %d plain workloads: each workload needs a node", o.PlainNodes, o.PlainWorkloads)
	case !maxUnavailablePattern.MatchString(string(o.PlainMaxUnavailable)):
		return fmt.Errorf("invalid maxUnavailable %q for the plain workloads: give a count, a percentage or %s", o.PlainMaxUnavailable, NoPDB)
	case o.ReplicationFactor > o.Brokers:
		return fmt.Errorf("replication factor %d is more than the %d brokers", o.ReplicationFactor, o.Brokers)
	case o.System != None && o.Racks > o.brokerNodeCount():
		return fmt.Errorf("%d brokers on %d nodes are too few for %d racks: each rack needs a node", o.Brokers, o.brokerNodeCount(), o.Racks)
	case o.DataVolume != LocalPVC && o.DataVolume != NetworkPVC && o.DataVolume != EmptyDir && o.DataVolume != HostPath:
		return fmt.Errorf("unknown kind of data volume %q", o.DataVolume)
	}
	return cmp.Or(validateGuardAddress(o.Guard), o.validateShape(), o.validateTopology(), o.validateLink())
}

func (o Options) validateTopology() error {
	switch {
	case o.System != Kafka && (o.Colocate || o.FirstBrokerID != 0 || o.SecureListeners):
		return errors.New("the options Colocate, FirstBrokerID and SecureListeners require the system kafka")
	case o.System != Kafka && (o.Combined || o.SharedPDB || o.SecondSet != 0 || o.BytesPerBroker != 0 || o.NoThrottle):
		return errors.New("the options Combined, SharedPDB (--shared-budget), SecondSet, BytesPerBroker and NoThrottle require the system kafka")
	case o.System != Kafka && o.KafkaVersion+o.MetadataVersion != "":
		return errors.New("the options KafkaVersion and MetadataVersion require the system kafka")
	case (o.ZooKeeper || o.Shape == CPHelm) && o.KafkaVersion >= "4":
		return fmt.Errorf("version %s of Kafka cannot use ZooKeeper: choose a version before 4.0", o.KafkaVersion)
	case o.System != Redpanda && o.SecondCluster:
		return errors.New("the option SecondCluster requires the system redpanda")
	case o.System == Redpanda && o.ZooKeeper:
		return errors.New("the option ZooKeeper cannot be used with the system redpanda")
	case o.Colocate && o.Combined, o.ZooKeeper && (o.Colocate || o.Combined):
		return errors.New("choose at most one of the options Colocate, Combined and ZooKeeper")
	case o.Strimzi && (o.System != Kafka || o.ZooKeeper || o.Combined || o.DynamicQuorum || o.SharedPDB || o.SecondSet+o.FirstBrokerID > 0):
		return errors.New("the option Strimzi requires the system kafka, and cannot be used with " +
			"ZooKeeper, Combined, DynamicQuorum, SharedPDB (--shared-budget), SecondSet or FirstBrokerID")
	case o.Strimzi && (o.DataVolume != LocalPVC || o.CachePVC || o.BrokersPerNode > 1):
		return errors.New("the option Strimzi requires local PVCs and one broker on each node, and cannot be used with CachePVC")
	case o.OutsideServices && (o.System != Kafka || o.SecureListeners || o.Strimzi || o.Combined || o.SecondSet > 0):
		return errors.New("the option OutsideServices requires the system kafka, and cannot be used with SecureListeners, Strimzi, Combined or SecondSet")
	case o.ACLs && (!o.SecureListeners || o.ZooKeeper):
		return errors.New("the option ACLs requires SecureListeners, and cannot be used with ZooKeeper")
	case o.DynamicQuorum && !o.Colocate:
		return errors.New("the option DynamicQuorum requires Colocate")
	}
	return nil
}

func (o Options) brokerNodeCount() int { return (o.Brokers + o.BrokersPerNode - 1) / o.BrokersPerNode }

// oldNodeCount returns the number of nodes old-i. There can be more of them than the brokers need, because no two
// ZooKeeper or KRaft controller pods may share a node.
func (o Options) oldNodeCount() int {
	switch {
	case o.ZooKeeper:
		return max(o.brokerNodeCount(), zookeeper.MemberCount)
	case o.Colocate:
		return max(o.brokerNodeCount(), min(3, o.Brokers))
	}
	return o.brokerNodeCount()
}

func (o Options) nodeCount() int { return o.oldNodeCount() + o.PlainNodes + o.SpareNodes + o.SecondSet }
func (o Options) isLarge() bool  { return o.nodeCount() > maxSmallLabNodes }

// Zone returns the zone of the nodes in a rack. The nodes old-i, new-i and plain-i are in rack i % Racks.
func Zone(rack int) string { return fmt.Sprintf("zone-%d", rack) }
