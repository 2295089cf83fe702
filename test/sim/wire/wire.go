// Package wire is where the parts of the simulation meet: the line between Decant and
// the simulated world, and the line between a simulated machine and what runs on it.
//
// The world is plain data with no goroutine and no lock. Whoever drives it makes one call
// at a time, and the same calls at the same times always leave it in the same state.
package wire

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Service is whom Decant asks.
type Service string

// The parties.
const (
	Kubernetes Service = "kubernetes"
	Brokers    Service = "brokers"
	Provider   Service = "provider"
)

// Request is one round trip. A call that takes several in reality is several here, so that a fault can come between them.
type Request struct {
	To Service
	// Verb and Subject read as a line of a log, such as "delete" and "claim streaming/datadir-broker-0".
	Verb, Subject string
	IsWrite       bool
	// Takes, if set, is asked once a read has been served: it is how long the party holds the answer back.
	ReplyDelay func() time.Duration
}

// Serve carries a request out, with the world to itself. If the real party could answer
// from a copy that lags, it answers as of lag ago. It may be called after the caller has
// given up, so what it finds may be read only once the Line has returned nil.
type Serve func(lag time.Duration) error

// ErrUnanswered is wrapped by the error of a request that was sent, and of which nothing more is known.
var ErrUnanswered = errors.New("no answer")

// Transport carries Decant's requests. It may delay one, refuse it, lose its reply, or deliver it late.
type Transport func(ctx context.Context, request Request, serve Serve) error

// Disk is the storage behind one volume.
type Disk struct {
	// Name is that of its PersistentVolume, and Node is empty for a disk on the network.
	Name, Node string
	Bytes      int64
	// Data is whatever a program has stored. It is nil on a blank or an erased disk.
	Data any
}

// Runtime starts the program of a pod, on the disk of its claim if it has one. It returns nil for a pod that runs nothing of its own.
type Runtime func(pod *corev1.Pod, zone string, disk *Disk) Process

// Process is a running program.
type Process interface {
	Ready() bool
	// Stop asks it to end in good order, and reports whether it has. It is asked again at every step until then.
	Stop() (ended bool)
	// Kill ends it at once, as a power cut does.
	Kill()
	// Isolate cuts it off from the network while it goes on running, or joins it again.
	Isolate(isolated bool)
}
