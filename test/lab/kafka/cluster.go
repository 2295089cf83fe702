// Package kafka runs real Apache Kafka for the lab, in KRaft or ZooKeeper mode. Each broker pod is a JVM.
//
// There are two ways to configure the pods. By default this package creates the Kubernetes objects and generates each
// pod's settings ([Cluster.StartPod]). With an [Installation], the fake of a chart or an operator does both, and this
// package only runs the result ([Cluster.Launch]).
package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/process"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/tools"
)

// The names of the Kubernetes objects. Each StatefulSet has a headless Service of the same name. All brokers share one
// PodDisruptionBudget, and the controllers share another.
const (
	namespace       = statefulset.Namespace
	BrokerSet       = "broker"
	SecondBrokerSet = "broker-next"
	ControllerSet   = "controller"
	DataVolume      = statefulset.DataVolume
)

// The ports of a pod. The last three need Options.SecureListeners.
const (
	ClientPort     = 9092
	ControllerPort = 9093
	TLSPort        = 9094
	MutualTLSPort  = 9095
	SCRAMPort      = 9096
)

// FirstControllerID is the node id of the first, or only, controller.
const FirstControllerID = 9000

// standaloneName names the files and the card of the controller that runs outside Kubernetes.
const standaloneName = "controller"

// secondSetOffset is added to the broker ids of the second StatefulSet.
const secondSetOffset = 100

// Options configure a cluster. Most fields are copied from lab.Options, which explains them.
type Options struct {
	Version           string
	MetadataVersion   string
	Brokers           int
	Racks             int
	ReplicationFactor int
	FirstBrokerID     int
	BrokersPerNode    int
	SecondSet         int
	Colocate          bool
	DynamicQuorum     bool
	Combined          bool
	ZooKeeper         []string // the ensemble's addresses, or none for KRaft
	SecureListeners   bool
	ACLs              bool
	Strimzi           bool
	MoveTime          time.Duration
	BytesPerBroker    int64
	NoThrottle        bool
	OutsideServices   bool
	Link              int64
	// HasTraffic gives the topics a retention that keeps them at their first size while clients write.
	HasTraffic bool
	// Installation, if set, replaces the objects, listeners and quorum that this package would otherwise define.
	Installation *Installation
}

// Host describes the real computer that runs the lab, and the cluster's directories on it.
type Host struct {
	Tools   tools.Dir
	Network *loopback.Network
	Dir     string
	Logs    string
	Log     *slog.Logger
	// DNSRecords returns the Kubernetes cluster's DNS records. Only the pods and clients of an Installation use them.
	DNSRecords func() map[string][]string
}

// Cluster is one Kafka cluster.
type Cluster struct {
	options              Options
	host                 Host
	id                   string
	jvm                  *jvm
	cards                *cards // nil without Options.Link
	authority            *pki.Authority
	password             string
	standaloneController *process.Process // runs outside Kubernetes; nil if the controllers are pods
	voters               []Voter
	formattedControllers sync.Map // keyed by controller id; used only for a dynamic quorum
	idOverrides          sync.Map // broker ids by pod name
	brokerAddresses      sync.Map // by pod name; only for an Installation, once the broker has started

	mu        sync.Mutex
	seeded    bool
	throttled map[int32]bool
}

// Start prepares a cluster. If the KRaft controllers are not pods, it also starts one standalone controller outside
// Kubernetes. The kubelet starts the brokers later, through StartPod or Launch.
func Start(ctx context.Context, options Options, host Host) (*Cluster, error) {
	c := &Cluster{options: options, host: host, id: newUUID(), password: rand.Text(), voters: options.voters(), throttled: map[int32]bool{}}
	err := os.MkdirAll(host.Dir, 0o700)
	if err != nil {
		return nil, err
	}
	if c.authority, err = pki.NewAuthority("lab brokers"); err != nil {
		return nil, err
	}
	if c.onZooKeeper() {
		options.Version = cmp.Or(options.Version, tools.ZooKeeperKafka)
	}
	if c.jvm, err = newJVM(ctx, host, options.Version, options.MetadataVersion); err != nil {
		return nil, err
	}
	if options.Installation != nil {
		c.voters, c.options.FirstBrokerID = options.Installation.Voters, options.Installation.FirstBrokerID
		return c, nil
	}
	if options.Link > 0 {
		c.cards = newCards(c.jvm)
	}
	for _, v := range c.voters {
		if err := c.addHost(v.Pod, PodDNSName(v.Pod), host.Network.PodIP(namespace, v.Pod)); err != nil {
			return nil, err
		}
	}
	if len(c.voters) == 0 && !c.onZooKeeper() {
		if err := c.addHost(standaloneName, c.standaloneHost(), host.Network.Host()); err != nil {
			return nil, err
		}
		c.standaloneController, err = c.startController(ctx, standaloneName, FirstControllerID, c.standaloneHost(), filepath.Join(host.Dir, standaloneName))
	}
	return c, err
}

// standaloneHost returns the host at which brokers reach the standalone controller. With links it is a name, because
// only a name can lead each broker through its own card.
func (c *Cluster) standaloneHost() string {
	if c.cards != nil {
		return "kraft.localhost"
	}
	return c.host.Network.Host()
}

// Stop kills the standalone controller. The pods' processes stop when their machines do.
func (c *Cluster) Stop() {
	if c.standaloneController != nil {
		c.standaloneController.Kill()
	}
}

// ControllerPodCount returns the number of dedicated controller pods.
func (c *Cluster) ControllerPodCount() int {
	if c.options.Colocate {
		return len(c.voters)
	}
	return 0
}

// ClientOptions returns the options that connect a franz-go client to the plaintext listener, or to an Installation's
// client listener.
func (c *Cluster) ClientOptions() []kgo.Opt {
	if installed := c.options.Installation; installed != nil {
		return c.clientOptions(c.Dial, fmt.Sprintf("%s:%d", installed.Service, installed.Port))
	}
	var seeds []string
	for set, size := range map[string]int{c.options.brokerSet(): c.options.Brokers, SecondBrokerSet: c.options.SecondSet} {
		if c.options.Strimzi {
			size *= 2 // include the successors that an upgrade creates, which take the next free ids
		}
		for i := range size {
			seeds = append(seeds, fmt.Sprintf("%s:%d", PodDNSName(statefulset.PodName(set, i)), ClientPort))
		}
	}
	return c.clientOptions(c.Dial, seeds...)
}

// ObserverOptions is like ClientOptions, but the client's connections take nothing from the brokers' links.
func (c *Cluster) ObserverOptions() []kgo.Opt {
	if c.cards == nil {
		return c.ClientOptions()
	}
	return append(c.ClientOptions(), kgo.Dialer(c.dialBehindCard))
}

// Dialer opens a client's connections.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

func (c *Cluster) clientOptions(dial Dialer, seeds ...string) []kgo.Opt {
	options := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.Dialer(dial), kgo.MetadataMinAge(250 * time.Millisecond)}
	if installed := c.options.Installation; installed != nil && installed.Login != nil {
		options = append(options, kgo.SASL(installed.Login))
	}
	return options
}

// Dial connects to an address whose host is a DNS name inside Kubernetes, such as a broker's advertised name.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if c.options.Installation != nil {
		return services.Dial(ctx, func(name string) []string { return c.host.DNSRecords()[name] }, address)
	}
	pod, port, err := splitPodAddress(address)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(c.host.Network.PodIP(namespace, pod), port))
}

func splitPodAddress(address string) (pod, port string, err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", "", err
	}
	if pod, _, _ = strings.Cut(host, "."); host != PodDNSName(pod) {
		return "", "", fmt.Errorf("%s is not a pod of the lab's Kafka", host)
	}
	return pod, port, nil
}

// MinInSync returns the cluster's min.insync.replicas.
func (c *Cluster) MinInSync() int { return c.options.ReplicationFactor/3 + 1 }

// PodDNSName returns the host name that a broker or controller pod advertises.
func PodDNSName(pod string) string {
	if set, _, _ := statefulset.ParsePodName(pod); set == strimzi.BrokerSet || set == strimzi.ControllerSet {
		return pod + "." + strimzi.Service + "." + namespace + ".svc"
	}
	return statefulset.PodDNSName(pod)
}

func (o Options) brokerSet() string {
	if o.Strimzi {
		return strimzi.BrokerSet
	}
	return BrokerSet
}

func (c *Cluster) onZooKeeper() bool {
	return len(c.options.ZooKeeper) > 0 || c.options.Installation != nil && c.options.Installation.OnZooKeeper
}

// newUUID returns an id in Kafka's format that does not begin with a dash.
func newUUID() string {
	id := make([]byte, 16)
	rand.Read(id)
	id[0] &= 0x7f
	return base64.RawURLEncoding.EncodeToString(id)
}
