package image

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/process"
)

// container is a process under its pod's probes. The API server has filled in the spec's defaults.
type container struct {
	*process.Process
	spec    corev1.Container
	podIP   string
	grace   time.Duration
	started time.Time
	ready   atomic.Bool
	// stopping is set by a deletion, whose grace period a failing liveness probe must not cut short.
	stopping atomic.Bool
}

func supervise(running *process.Process, sandbox kubelet.Sandbox) *container {
	pod := sandbox.Pod.Spec
	c := &container{Process: running, spec: pod.Containers[0], podIP: sandbox.IP, grace: seconds(*pod.TerminationGracePeriodSeconds), started: time.Now()}
	go c.followProbes()
	return c
}

func (c *container) followProbes() {
	for passes := range c.verdicts(c.spec.StartupProbe) {
		if !passes {
			c.stopUnhealthy()
			return
		}
		break
	}
	go func() {
		for passes := range c.verdicts(c.spec.ReadinessProbe) {
			c.ready.Store(passes)
		}
	}()
	for passes := range c.verdicts(c.spec.LivenessProbe) {
		if !passes {
			c.stopUnhealthy()
			return
		}
	}
}

// stopUnhealthy ends the process, which the kubelet then treats as any other exit.
func (c *container) stopUnhealthy() {
	if !c.stopping.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), c.grace)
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

func (c *container) Exit() kubelet.Exited {
	if code := c.ExitCode(); code != 0 {
		return kubelet.Exited{ExitCode: int32(code), Reason: "Error"}
	}
	return kubelet.Exited{Reason: "Completed"}
}

func seconds[T int32 | int64](count T) time.Duration { return time.Duration(count) * time.Second }
