// Package wire has the interfaces between the parts of the simulation. A Transport carries Decant's requests to the
// simulated systems, and a Runtime starts the processes on a simulated machine.
//
// The simulated systems are plain data, with no goroutines and no mutexes. The simulation calls them one call at a
// time, and the same calls at the same times always leave them in the same state.
package wire

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Service is the destination of a request.
type Service string

// The services.
const (
	Kubernetes Service = "kubernetes"
	Brokers    Service = "brokers"
	Provider   Service = "provider"
)

// Request is one round trip from Decant to a service. An operation that takes several round trips in reality takes
// several here too, so that a fault can come between them.
type Request struct {
	To Service
	// Verb and Subject describe the request in the trace, such as "delete" and "claim streaming/datadir-broker-0". They
	// also seed the request's random stream, so rewording them changes what each seed does.
	Verb, Subject string
	IsWrite       bool
	// ReplyDelay, if set, is called after a read has been served. It returns how long the service takes to reply.
	ReplyDelay func() time.Duration
}

// Serve carries out a request, with exclusive access to the simulated systems. If the real service could answer from a
// stale copy, Serve answers with the state as it was the duration lag ago.
//
// A Transport may call Serve after the sender has stopped waiting. The sender may therefore read what Serve produced
// only after the Transport has returned nil.
type Serve func(lag time.Duration) error

// ErrUnanswered is wrapped by the error of a request that was sent, but whose outcome is unknown.
var ErrUnanswered = errors.New("no answer")

// Transport carries Decant's requests. It may delay a request, refuse it, lose its reply, or deliver it late.
type Transport func(ctx context.Context, request Request, serve Serve) error

// Disk is the storage behind one volume.
type Disk struct {
	// Name is the name of the PersistentVolume. Node is empty for a network disk.
	Name, Node string
	Bytes      int64
	// Data is whatever a program has stored. It is nil on a new or erased disk.
	Data any
}

// Runtime starts the program of a pod, on the pod's disk if it has one. It returns nil if the pod's program is not
// simulated.
type Runtime func(pod *corev1.Pod, zone string, disk *Disk) Process

// Process is a running program.
type Process interface {
	Ready() bool
	// Stop asks the process to shut down gracefully, and reports whether it has ended. The simulated kubelet repeats
	// the call until the process has ended or is killed.
	Stop() (ended bool)
	// Kill ends the process at once, as a power loss does.
	Kill()
	// Isolate disconnects the running process from the network, or reconnects it.
	Isolate(isolated bool)
}
