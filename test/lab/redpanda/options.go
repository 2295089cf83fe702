package redpanda

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/lab/statefulset"
)

// The names, ports and paths of the chart's default installation.
const (
	Namespace      = "streaming"
	Release        = "broker" // the default release name, which also names the StatefulSet and the Service
	AdminPort      = 9644
	DataVolumeName = "datadir"
	DataPath       = "/var/lib/redpanda/data"

	rpcPort = model.RPCPort
)

// The users that exist when authentication is on. The password of both is [Simulator.Password].
const (
	Superuser    = model.Superuser
	OrdinaryUser = model.OrdinaryUser
)

// object is a JSON or YAML object.
type object = map[string]any

// PodName returns the name of the StatefulSet's pod with the given ordinal, under the default release name.
func PodName(ordinal int) string { return statefulset.PodName(Release, ordinal) }

// PodHost returns a pod's DNS name as Redpanda advertises it, with a trailing dot. It assumes the default namespace and
// release name.
func PodHost(pod string) string { return Options{Namespace: Namespace, Release: Release}.podHost(pod) }

func (o Options) podHost(pod string) string {
	return pod + "." + o.Release + "." + o.Namespace + ".svc.cluster.local."
}

// Version selects the Redpanda release whose Admin API the simulator imitates.
type Version = model.Version

// The Redpanda releases that the simulator can imitate.
const (
	Version23_2 = model.Version23_2
	Version24_3 = model.Version24_3
	Version26_2 = model.Version26_2
)

// TLSMode says how the admin port is secured.
type TLSMode int

const (
	TLSServer TLSMode = iota // the chart's default: no client certificate
	TLSOff
	TLSMutual
)

// DataVolume is the kind of volume behind a broker's data directory.
type DataVolume int

const (
	DataOnPVC DataVolume = iota
	DataOnEmptyDir
	DataOnHostPath
)

// Topic describes a topic to create. By default it is in the namespace "kafka", has one partition, and uses
// Options.ReplicationFactor.
type Topic = model.Topic

// Options describes an installation. The zero value is the chart's default.
type Options struct {
	Namespace         string      // default: the constant Namespace
	Release           string      // the Helm release's name; default: the constant Release
	Brokers           int         // initial pods; default 3
	IDs               map[int]int // broker id by pod ordinal; a pod that is not listed has its ordinal as its id
	ReplicationFactor int         // default 3, or Brokers if that is less
	Topics            []Topic     // default: about 200 MiB before replication, including internal topics
	DiskBytes         int64       // default 20 GiB

	MoveTime        time.Duration // about how long a broker takes to empty; default 5s
	SimulatedSecond time.Duration // the real time that one simulated second takes; default 20ms

	Version     Version
	TLS         TLSMode
	SASL        bool // enables SASL and creates the bootstrap user, but leaves the Admin API open
	RequireAuth bool // sets admin_api_require_auth; implies SASL

	// OldHooks selects the postStart and preStop hooks of charts from before July 2026. See [model.Options].
	OldHooks bool

	// LoadBalancerDomain, if set, gives each initial pod a load balancer, and external-dns gives the load balancer a
	// name in this domain. If it is empty, brokers advertise their bare pod names and a node port.
	LoadBalancerDomain string

	StorageClass   string // empty means the default class
	DataVolume     DataVolume
	HostPath       string // for DataOnHostPath; default /mnt/redpanda
	TieredCachePVC bool   // adds the PVC template tiered-storage-dir
}

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

func (o Options) withDefaults() Options {
	o.Namespace = cmp.Or(o.Namespace, Namespace)
	o.Release = cmp.Or(o.Release, Release)
	o.Brokers = cmp.Or(o.Brokers, 3)
	o.ReplicationFactor = cmp.Or(o.ReplicationFactor, min(3, o.Brokers))
	o.DiskBytes = cmp.Or(o.DiskBytes, 20*gibibyte)
	o.MoveTime = cmp.Or(o.MoveTime, 5*time.Second)
	o.SimulatedSecond = cmp.Or(o.SimulatedSecond, 20*time.Millisecond)
	o.HostPath = cmp.Or(o.HostPath, "/mnt/redpanda")
	o.SASL = o.SASL || o.RequireAuth
	if o.Topics == nil {
		o.Topics = []Topic{
			{Name: "orders", Partitions: 12, PartitionBytes: 8 * mebibyte},
			{Name: "payments", Partitions: 6, PartitionBytes: 16 * mebibyte},
			{Name: "__consumer_offsets", Partitions: 3, PartitionBytes: mebibyte, Internal: true},
			{Name: "id_allocator", Namespace: "kafka_internal", PartitionBytes: mebibyte, Internal: true},
		}
	}
	return o
}

func (o Options) validate() error {
	if o.Brokers < 0 || o.DiskBytes < 0 || o.MoveTime < 0 || o.SimulatedSecond < 0 {
		return errors.New("counts, sizes and times must not be negative")
	}
	modelOptions, taken := o.modelOptions(), map[int]bool{}
	for ordinal := range o.Brokers {
		id := modelOptions.InitialID(ordinal)
		if id < 0 || taken[id] {
			return fmt.Errorf("%s cannot have broker id %d: ids must be distinct and not negative", o.initialPods()[ordinal], id)
		}
		taken[id] = true
	}
	for _, topic := range modelOptions.Topics {
		if err := topic.Validate(o.Brokers); err != nil {
			return err
		}
	}
	return nil
}

func (o Options) modelOptions() model.Options {
	options := model.Options{
		Pods: o.initialPods(), IDs: o.IDs, Host: o.podHost, NewUUID: uuid.NewString, Version: o.Version, DataPath: DataPath,
		MoveTime: o.MoveTime, SASL: o.SASL, RequireAuth: o.RequireAuth, OldHooks: o.OldHooks,
	}
	for _, topic := range o.Topics {
		options.Topics = append(options.Topics, o.topicWithDefaults(topic))
	}
	if o.TieredCachePVC {
		options.CachePath, options.CacheBytes = cachePath, cacheBytes
	}
	return options
}

// SeedServers returns the value of the seed_servers setting, which lists the initial pods.
func (o Options) SeedServers() []any { return o.modelOptions().SeedServers(o.initialPods()) }

func (o Options) initialPods() []string {
	pods := make([]string, o.Brokers)
	for ordinal := range pods {
		pods[ordinal] = statefulset.PodName(o.Release, ordinal)
	}
	return pods
}

func (o Options) topicWithDefaults(t Topic) Topic {
	t.Namespace = cmp.Or(t.Namespace, "kafka")
	t.Partitions = cmp.Or(t.Partitions, 1)
	t.ReplicationFactor = cmp.Or(t.ReplicationFactor, o.ReplicationFactor)
	return t
}
