package kubelet

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Sandbox is what a machine gives a pod.
type Sandbox struct {
	Pod     *corev1.Pod
	Zone    string
	IP      string
	Volumes map[string]string // folders by volume name
}

// Runtime starts whatever stands for a pod's containers. After an error, or
// when the container ends by itself, the kubelet calls it again.
type Runtime func(context.Context, Sandbox) (Container, error)

// Container is a running pod.
type Container interface {
	// Ready is the readiness probe.
	Ready(context.Context) bool
	// Stop ends the container gracefully, or abruptly once the context ends.
	Stop(context.Context)
	// Kill ends it as a power cut would. It may follow Stop.
	Kill()
	// Done is closed when the container has ended by itself.
	Done() <-chan struct{}
}

// Idle is a container that does nothing and is always ready.
type Idle struct{}

func (Idle) Ready(context.Context) bool { return true }
func (Idle) Stop(context.Context)       {}
func (Idle) Kill()                      {}
func (Idle) Done() <-chan struct{}      { return nil }

// Holds keeps pods from starting, as a slow image pull would.
// The zero value holds none.
type Holds struct{ names sync.Map }

// Hold keeps pods of this name from starting until release is called.
// One that is running already is left alone.
func (h *Holds) Hold(pod string) (release func()) {
	h.names.Store(pod, true)
	return func() { h.names.Delete(pod) }
}

func (h *Holds) held(pod string) bool {
	_, held := h.names.Load(pod)
	return held
}
