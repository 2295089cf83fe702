package image

import (
	"context"
	"fmt"
	"io"
	"path"
	"sync/atomic"
	"time"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// container is a running process together with its probes. It relies on the API server having filled in the spec's
// defaults.
type container struct {
	*process.Process
	launch
	started time.Time
	ready   atomic.Bool
	// stopping is set once Stop has been called, so that a failing liveness probe cannot cut the grace period short.
	stopping atomic.Bool
}

func startProbing(running *process.Process, l launch) *container {
	c := &container{Process: running, launch: l, started: time.Now()}
	go c.runProbes()
	return c
}

func (c *container) runProbes() {
	for passed := range c.probeResults(c.spec.StartupProbe) {
		if !passed {
			c.stopUnhealthy()
			return
		}
		break
	}
	go func() {
		for passed := range c.probeResults(c.spec.ReadinessProbe) {
			c.ready.Store(passed)
		}
	}()
	for passed := range c.probeResults(c.spec.LivenessProbe) {
		if !passed {
			c.stopUnhealthy()
			return
		}
	}
}

// stopUnhealthy stops the process after a failed probe. The kubelet then treats that like any other exit.
func (c *container) stopUnhealthy() {
	if !c.stopping.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), seconds(*c.Pod.Spec.TerminationGracePeriodSeconds))
		defer cancel()
		c.Stop(ctx)
	}
}

func (c *container) Ready(context.Context) bool { return c.ready.Load() }

func (c *container) Stop(ctx context.Context) {
	c.stopping.Store(true)
	if hooks := c.spec.Lifecycle; hooks != nil && hooks.PreStop != nil {
		select {
		case <-time.After(seconds(hooks.PreStop.Sleep.Seconds)):
		case <-c.Done():
		case <-ctx.Done():
		}
	}
	c.Process.Stop(ctx)
}

// Exec runs a command in the container. The only program available is the image's own, which has the image's name.
func (c *container) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (exitCode int, err error) {
	if len(argv) == 0 || path.Base(argv[0]) != Name(c.Pod) {
		return 0, fmt.Errorf("cannot run %q: the image contains no program but %s", argv, Name(c.Pod))
	}
	command := c.command(argv[1:])
	command.Stdout, command.Stderr = stdout, stderr
	running, err := process.Start(command)
	if err != nil {
		return 0, err
	}
	select {
	case <-running.Done():
	case <-c.Done():
	case <-ctx.Done():
	}
	running.Kill()
	return running.ExitCode(), nil
}

func (c *container) Exit() kubelet.Exited { return kubelet.ExitWith(c.ExitCode()) }

func seconds[T int32 | int64](count T) time.Duration { return time.Duration(count) * time.Second }
