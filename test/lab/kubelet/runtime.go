package kubelet

import (
	"context"
	"io"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Sandbox has the address, volumes and log file that a machine provides to a pod.
type Sandbox struct {
	Pod     *corev1.Pod
	Zone    string
	IP      string
	HostIP  string
	Volumes map[string]string // folders by volume name
	Folder  string            // a folder for the pod's own files, which is erased when the pod is deleted
	LogFile string            // the file that `kubectl logs` shows
}

// Runtime starts the process or the fake that represents all of a pod's regular containers. The kubelet calls the
// Runtime again if it returns an error, or to restart a container that has exited.
type Runtime func(context.Context, Sandbox) (Container, error)

// InitRuntime starts one of a pod's init containers. It returns Completed if that container has nothing to run.
type InitRuntime func(context.Context, Sandbox, corev1.Container) (Container, error)

// Container is either one running init container, or all of a pod's regular containers together.
type Container interface {
	// Ready is the readiness probe.
	Ready(context.Context) bool
	// Stop ends the container gracefully, or abruptly once the context ends.
	Stop(context.Context)
	// Kill ends the container immediately, as a power cut would. It may be called after Stop.
	Kill()
	// Done is closed when the container has ended by itself.
	Done() <-chan struct{}
}

// Program is a container that runs a real process. It writes to its sandbox's log, supports exec, and reports its exit
// status.
type Program interface {
	Container
	// Exec runs an additional command in the container. The command is killed if ctx or the container ends.
	Exec(ctx context.Context, command []string, stdout, stderr io.Writer) (exitCode int, err error)
	// Exit returns the exit status. It is valid once Done is closed.
	Exit() Exited
}

// CreateError is the error that a Runtime returns when it cannot create a container, for example because a Secret is
// missing.
type CreateError struct {
	Reason string // as `kubectl get pods` shows it
	Cause  error
}

func (r CreateError) Error() string { return r.Cause.Error() }

// Idle is a container that does nothing. The zero value becomes ready immediately and stops immediately.
type Idle struct {
	readyAt  time.Time
	stopTime time.Duration
}

// NewIdle returns a container that takes startTime to become ready, and stopTime to stop.
func NewIdle(startTime, stopTime time.Duration) Idle {
	return Idle{readyAt: time.Now().Add(startTime), stopTime: stopTime}
}

func (i Idle) Ready(context.Context) bool { return !time.Now().Before(i.readyAt) }
func (Idle) Kill()                        {}
func (Idle) Done() <-chan struct{}        { return nil }

func (i Idle) Stop(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(i.stopTime):
	}
}

// Exited is the exit status of a container. It is also a Container that exits with this status as soon as it starts.
type Exited corev1.ContainerStateTerminated

// Completed is a container that succeeds at once.
var Completed = Exited{Reason: "Completed"}

// ExitWith returns the exit status for an exit code.
func ExitWith(code int) Exited {
	if code == 0 {
		return Completed
	}
	return Exited{ExitCode: int32(code), Reason: "Error"}
}

// ExitOf returns the exit status of a container that is Done. A container without an Exit method counts as failed.
func ExitOf(container Container) Exited {
	if ended, ok := container.(interface{ Exit() Exited }); ok {
		return ended.Exit()
	}
	return ExitWith(1)
}

func (e Exited) Exit() Exited             { return e }
func (Exited) Ready(context.Context) bool { return false }
func (Exited) Stop(context.Context)       {}
func (Exited) Kill()                      {}

func (Exited) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// StartBlocker keeps pods from starting, as a slow image pull would. The zero value blocks no pod.
type StartBlocker struct{ names sync.Map }

// Block keeps pods with this name from starting until release is called. A pod that is already running is not affected.
func (h *StartBlocker) Block(pod string) (release func()) {
	h.names.Store(pod, true)
	return func() { h.names.Delete(pod) }
}

// IsBlocked reports whether pods of this name are kept from starting.
func (h *StartBlocker) IsBlocked(pod string) bool {
	_, blocked := h.names.Load(pod)
	return blocked
}
