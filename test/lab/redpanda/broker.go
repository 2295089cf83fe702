package redpanda

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/decant/decant/test/lab/redpanda/model"
)

// Pod describes the pod in which the kubelet starts a broker.
type Pod struct {
	Name    string
	IP      string
	DataDir string
	Rack    string // optional; a cluster is rack-aware if the brokers that form it have racks
	// KafkaAPI and AdvertisedKafkaAPI are the settings of those names in the pod's redpanda.yaml. They are optional.
	KafkaAPI, AdvertisedKafkaAPI []Listener
}

// Broker is one run of the Redpanda process in a pod.
type Broker struct {
	sim     *Simulator
	pod     Pod
	process *model.Broker
	server  *http.Server
	exited  chan struct{}

	kafkaListeners []net.Listener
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
	if err := checkDirectory(pod.DataDir); err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return nil, errors.New("the simulator is closed")
	case s.brokers[pod.Name] != nil:
		return nil, errors.New("a broker is already running in this pod")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(pod.IP, strconv.Itoa(AdminPort)))
	if err != nil {
		return nil, err
	}
	b := &Broker{sim: s, pod: pod, exited: make(chan struct{})}
	if err := b.openKafkaListeners(); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if b.process, err = s.model.Start(pod.Name, pod.Rack, s.diskFor(pod, identity)); err != nil {
		b.closeKafkaListeners()
		return nil, errors.Join(err, listener.Close())
	}
	b.process.SetListeners(pod.KafkaAPI, pod.AdvertisedKafkaAPI)
	b.serve(listener)
	s.brokers[pod.Name] = b
	return b, nil
}

func (b *Broker) serve(listener net.Listener) {
	if b.sim.options.TLS != TLSOff {
		listener = tls.NewListener(listener, b.sim.serverTLS())
	}
	b.server = &http.Server{
		Handler:           b.withInterceptors(http.HandlerFunc(b.handleAdminRequest)),
		ReadHeaderTimeout: time.Minute,
		// Some tests fail TLS handshakes on purpose, and the client already reports the error.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() {
		defer close(b.exited)
		_ = b.server.Serve(listener) // Serve returns only when Kill closes the server
	}()
}

// handleAdminRequest passes a request to the model. It reads the body before it takes the simulator's mutex, because
// the simulator's clock needs that mutex too, and a slow client would stall it.
func (b *Broker) handleAdminRequest(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mebibyte))
	if err != nil {
		WriteError(w, http.StatusBadRequest, err.Error())
		return
	}
	reply := locked(b.sim, func() model.Reply { return b.process.ServeAPI(r, body, 0) })
	if reply.RedirectTo != "" {
		redirect(w, r, b.sim.options.podHost(reply.RedirectTo))
	} else {
		writeReply(w, reply)
	}
}

func writeReply(w http.ResponseWriter, reply model.Reply) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body) // fails only if the client has disconnected
}

// Ready reports the pod's readiness.
func (b *Broker) Ready() bool { return locked(b.sim, b.process.Ready) }

// Stop terminates the broker as the kubelet would. It runs the chart's preStop hook, which transfers leadership away,
// and then kills the broker. If ctx ends first, Stop kills the broker without waiting for the hook.
func (b *Broker) Stop(ctx context.Context) {
	defer b.Kill()
	retry := time.NewTicker(b.sim.options.SimulatedSecond)
	defer retry.Stop()
	for ctx.Err() == nil && !locked(b.sim, b.process.Stop) {
		select {
		case <-ctx.Done():
		case <-retry.C:
		}
	}
}

// Kill stops the broker at once, without its preStop hook, and closes its ports. It does nothing if the broker has
// already exited.
func (b *Broker) Kill() {
	b.sim.withLock(func() {
		b.process.Kill()
		if b.sim.brokers[b.pod.Name] == b {
			delete(b.sim.brokers, b.pod.Name)
		}
	})
	b.closeKafkaListeners()
	_ = b.server.Close() // a second close has nothing to report
	<-b.exited
}
