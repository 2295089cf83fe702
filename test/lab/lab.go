// Package lab runs Temporal, Kubernetes and a broker cluster as local processes on loopback addresses, while an auditor
// checks Decant's safety rules. This package has the options, the start-up sequence and the methods that tests call.
// Each server, simulator and fake is in a package below it. docs/design/lab.md says which parts are real.
package lab

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/controlplane"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/loopback"
	"github.com/decant/decant/test/lab/otlp"
	"github.com/decant/decant/test/lab/outside"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/strimzi"
	"github.com/decant/decant/test/lab/temporal"
	"github.com/decant/decant/test/lab/tools"
	"github.com/decant/decant/test/lab/zookeeper"
)

// The names of the brokers' namespace, StatefulSet and data volume. They are the same for Kafka and Redpanda.
const (
	Namespace  = "streaming"
	BrokerSet  = "broker"
	DataVolume = "datadir"
)

// The names of objects that exist only with certain options.
const (
	secondBrokerSet = kafka.SecondBrokerSet
	controllerSet   = kafka.ControllerSet
	zooKeeperSet    = zookeeper.Set
	SecondNamespace = "streaming-b"
)

// Lab is a running lab.
type Lab struct {
	Dir        string
	Kubeconfig string // the path in KUBECONFIG
	ConfigFile string // the path in DECANT_CONFIG

	Client     kubernetes.Interface // has administrator rights and no rate limit
	Dynamic    dynamic.Interface    // like Client, for custom resources
	RESTConfig *rest.Config

	TemporalAddress   string
	TemporalNamespace string
	TemporalUI        string

	Cloud    *cloud.Cloud
	CloudURL string

	// Outside has the load balancers and the DNS server. Its Dial method connects as a client outside Kubernetes would.
	Outside *outside.Environment

	Kafka    *kafka.Cluster      // nil unless the lab runs Kafka
	Redpanda *redpanda.Simulator // nil unless the lab runs Redpanda

	SecondRedpanda *redpanda.Simulator // nil without Options.SecondCluster
	ZooKeeper      *zookeeper.Ensemble // nil unless Options.ZooKeeper or the shape adds it
	Strimzi        *strimzi.Operator   // nil unless Options.Strimzi or the shape adds it
	Traces         *otlp.Receiver      // nil without Options.Traces

	options      Options
	tools        tools.Dir
	log          *slog.Logger
	network      *loopback.Network
	controlPlane *controlplane.ControlPlane
	temporal     *temporal.Server // nil if the lab uses a shared Temporal
	proxy        *services.Proxy
	informers    informers.SharedInformerFactory
	clusters     []*cluster
	load         *audit.Load // nil without Options.Traffic
	fleet        *cloud.Fleet
	cloudToken   string
	startBlocker kubelet.StartBlocker

	mu       sync.Mutex
	cleanups []func()
}

// Down stops everything that the lab started. It is safe to call more than once.
func (l *Lab) Down() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
	l.cleanups = nil
}

// StopNode cuts a machine's power. Its Node turns NotReady about 20 s later.
func (l *Lab) StopNode(_ context.Context, name string) error { return l.fleet.Stop(name) }

// StartNode boots a stopped machine.
func (l *Lab) StartNode(ctx context.Context, name string) error { return l.fleet.Start(ctx, name) }

// RebootNode restarts a machine with its disks intact.
func (l *Lab) RebootNode(ctx context.Context, name string) error { return l.fleet.Reboot(ctx, name) }

// ReimageNode restarts a machine on the new version with empty disks.
func (l *Lab) ReimageNode(ctx context.Context, name string) error { return l.fleet.Reimage(ctx, name) }

// RemoveNode destroys a machine with its disks, and deletes its Node.
func (l *Lab) RemoveNode(ctx context.Context, name string) error { return l.fleet.Remove(ctx, name) }

// AddNode boots a machine that can run a broker. It returns the node's name, which is the next in the series new-0,
// new-1 and so on.
func (l *Lab) AddNode(ctx context.Context, zone string) (string, error) {
	return l.fleet.AddNew(ctx, zone, cloud.BrokerRole)
}

// RestartTemporal kills Temporal with SIGKILL, and returns once it serves again.
func (l *Lab) RestartTemporal(ctx context.Context) error {
	if !l.options.TemporalOnDisk {
		return errors.New("restarting Temporal requires the option TemporalOnDisk, or its state would be lost")
	}
	return l.temporal.Restart(ctx)
}

// RestartAPIServer kills the API server with SIGKILL, and returns once it is ready again.
func (l *Lab) RestartAPIServer(ctx context.Context) error {
	return l.controlPlane.RestartAPIServer(ctx)
}

// BlockPodStart keeps pods with this name from starting until release is called. The pods are scheduled as usual, and a
// pod that is already running is not affected.
func (l *Lab) BlockPodStart(name string) (release func()) { return l.startBlocker.Block(name) }

// KafkaClient connects to the lab's Kafka cluster. It uses the plaintext listener or, if the lab has a shape, the
// shape's listener for clients. The caller closes the client.
func (l *Lab) KafkaClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(l.Kafka.ClientOptions(), options...)...)
}

// onDown registers a function for Down to call. Down calls these functions in reverse order.
func (l *Lab) onDown(cleanup func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, cleanup)
}

// runInBackground runs a task until Down, which cancels the task and waits for it.
func (l *Lab) runInBackground(task func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	l.onDown(func() {
		cancel()
		running.Wait()
	})
}
