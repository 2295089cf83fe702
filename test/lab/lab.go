// Package lab runs Temporal, Kubernetes and a broker cluster on loopback, with
// an auditor watching. docs/lab.md says which parts are real.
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

// The names under which either system runs.
const (
	Namespace  = "streaming"
	BrokerSet  = "broker"
	DataVolume = "datadir"
)

// The names of what only some options add.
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

	Client     kubernetes.Interface // an administrator's, with no rate limit
	Dynamic    dynamic.Interface    // the same, for custom resources
	RESTConfig *rest.Config

	TemporalAddress   string
	TemporalNamespace string
	TemporalUI        string

	Cloud    *cloud.Cloud
	CloudURL string

	// Outside has the load balancers and the DNS server, and connects as an outside client would.
	Outside *outside.Environment

	Kafka    *kafka.Cluster      // nil in any other lab
	Redpanda *redpanda.Simulator // nil in any other lab

	SecondRedpanda *redpanda.Simulator // nil without SecondCluster
	ZooKeeper      *zookeeper.Ensemble // nil unless the option of that name or a shape adds it
	Strimzi        *strimzi.Operator   // likewise
	Traces         *otlp.Receiver      // nil without the option of that name

	options      Options
	tools        tools.Dir
	log          *slog.Logger
	network      *loopback.Network
	controlPlane *controlplane.ControlPlane
	temporal     *temporal.Server // nil if it is shared
	proxy        *services.Proxy
	informers    informers.SharedInformerFactory
	systems      []*system
	fleet        *cloud.Fleet
	cloudToken   string
	startBlocker kubelet.StartBlocker

	mu       sync.Mutex
	cleanups []func()
}

// Down stops everything that the lab started. It may be called again.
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

// ReimageNode restarts a machine on the new version with blank disks.
func (l *Lab) ReimageNode(ctx context.Context, name string) error { return l.fleet.Reimage(ctx, name) }

// RemoveNode destroys a machine with its disks, and deletes its Node.
func (l *Lab) RemoveNode(ctx context.Context, name string) error { return l.fleet.Remove(ctx, name) }

// AddNode boots the next new-i, fit for a broker, and returns its name.
func (l *Lab) AddNode(ctx context.Context, zone string) (string, error) {
	return l.fleet.AddNew(ctx, zone, cloud.BrokerRole)
}

// RestartTemporal kills Temporal with SIGKILL, and returns once it serves again.
func (l *Lab) RestartTemporal(ctx context.Context) error {
	if !l.options.TemporalOnDisk {
		return errors.New("without the option TemporalOnDisk, a restart would lose Temporal's state")
	}
	return l.temporal.Restart(ctx)
}

// RestartAPIServer kills the API server with SIGKILL, and returns once it is ready again.
func (l *Lab) RestartAPIServer(ctx context.Context) error {
	return l.controlPlane.RestartAPIServer(ctx)
}

// BlockPodStart keeps pods of this name from starting until release is called.
// They are scheduled as usual, and one that is running already is left alone.
func (l *Lab) BlockPodStart(name string) (release func()) { return l.startBlocker.Block(name) }

// KafkaClient connects to a Kafka lab's plaintext listener, or to a shape's listener for clients. The caller closes it.
func (l *Lab) KafkaClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(l.Kafka.ClientOptions(), options...)...)
}

// onDown adds a step to Down. Steps run in reverse order.
func (l *Lab) onDown(cleanup func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, cleanup)
}

// runInBackground runs a task until Down.
func (l *Lab) runInBackground(task func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	l.onDown(func() {
		cancel()
		running.Wait()
	})
}
