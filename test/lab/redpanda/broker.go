package redpanda

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"
)

// Pod is what the kubelet knows of a broker.
type Pod struct {
	Name    string
	IP      string
	DataDir string
	Rack    string // optional; a cluster founded with racks is rack-aware
}

// Broker is one run of the Redpanda process in a pod.
type Broker struct {
	sim       *Simulator
	pod       Pod
	seeds     Seeds
	server    *http.Server
	startedAt seconds
	exited    chan struct{}

	identity   *Identity // nil while the disk is blank
	cluster    *cluster  // nil until startup has finished
	admittedAt seconds
	inSyncAt   seconds
	health     *healthReport

	postStartDone bool
	readyUntil    seconds
}

// Start runs a broker for the pod. It returns once the Admin API is listening,
// which is before the broker has joined a cluster.
func (s *Simulator) Start(pod Pod) (*Broker, error) {
	b, err := s.start(pod)
	if err != nil {
		return nil, fmt.Errorf("start Redpanda in pod %s: %w", pod.Name, err)
	}
	return b, nil
}

func (s *Simulator) start(pod Pod) (*Broker, error) {
	if ip := net.ParseIP(pod.IP); !ip.IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address", pod.IP)
	}
	identity, err := ReadIdentity(pod.DataDir)
	if err != nil {
		return nil, err
	}
	if err := checkFolder(pod.DataDir); err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errors.New("the simulator is closed")
	case s.brokers[pod.Name] != nil:
		return nil, errors.New("it is already running")
	case len(s.seeds.Pods) == 0 && !s.seeds.EmptyStartsCluster:
		return nil, errors.New("seed_servers is empty and empty_seed_starts_cluster is false")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(pod.IP, strconv.Itoa(AdminPort)))
	if err != nil {
		return nil, err
	}
	b := &Broker{sim: s, pod: pod, seeds: s.seeds, identity: identity, startedAt: s.now, exited: make(chan struct{})}
	b.serve(listener)
	s.brokers[pod.Name] = b
	return b, nil
}

func (b *Broker) serve(listener net.Listener) {
	if b.sim.options.TLS != TLSOff {
		listener = tls.NewListener(listener, b.sim.serverTLS())
	}
	b.server = &http.Server{
		Handler:           b.intercepted(b.adminAPI()),
		ReadHeaderTimeout: time.Minute,
		// Tests fail handshakes on purpose, and the client reports them.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() {
		defer close(b.exited)
		_ = b.server.Serve(listener) // it ends only when Kill closes the server
	}()
}

// Kill ends the broker at once, without its preStop hook, and frees its port.
// It does nothing to a broker that has already ended.
func (b *Broker) Kill() {
	b.sim.mu.Lock()
	if b.running() {
		delete(b.sim.brokers, b.pod.Name)
		if b.connected() {
			delete(b.cluster.online, b.identity.ID)
		}
	}
	b.sim.mu.Unlock()

	_ = b.server.Close() // a second close has nothing to report
	<-b.exited
}

func (b *Broker) running() bool { return b.sim.brokers[b.pod.Name] == b }

// connected reports whether the broker takes part in a cluster right now.
func (b *Broker) connected() bool {
	return b.cluster != nil && b.cluster.online[b.identity.ID] == b
}

// view returns this broker's copy of the controller's state.
func (b *Broker) view() *metadata {
	if b.connected() {
		return b.cluster.viewFrom(b.identity.ID)
	}
	if last := b.lastKnown(); last != nil {
		return last.metadata
	}
	return &metadata{config: b.sim.options.bootstrapConfig()}
}

// healthView returns this broker's cached health report, or nil if it has none.
func (b *Broker) healthView() *healthReport {
	if b.connected() {
		if b.health == nil || b.sim.now-b.health.takenAt >= healthMaxAge {
			b.health = b.cluster.reportHealth()
		}
		return b.health
	}
	if last := b.lastKnown(); last != nil {
		return last.health
	}
	return nil
}

// lastKnown returns what a removed broker knew when it was cut off, and nil
// for any other broker.
func (b *Broker) lastKnown() *partingState {
	if c := b.clusterOnDisk(); c != nil {
		return c.parted[b.identity.ID]
	}
	return nil
}

// controller returns the cluster if this broker can reach its controller.
func (b *Broker) controller() (*cluster, error) {
	if !b.connected() || b.cluster.controllerID() == noBroker {
		return nil, errNoController
	}
	return b.cluster, nil
}
