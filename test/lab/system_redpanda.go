package lab

import (
	"context"
	"errors"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/kubelet"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/volumes"
)

func (l *Lab) startRedpanda() (_ system, err error) {
	if l.Redpanda, err = redpanda.New(l.options.forRedpanda()); err != nil {
		return system{}, err
	}
	l.onDown(l.Redpanda.Close)
	set, others := l.Redpanda.Chart()
	return system{
		objects:  append(others, set),
		startPod: l.startRedpandaPod,
		seed:     l.awaitRedpanda, // the simulator is born with its topics
		observer: audit.Redpanda{Simulator: l.Redpanda},
	}, nil
}

func (o Options) forRedpanda() redpanda.Options {
	options := o.Redpanda
	options.Brokers, options.ReplicationFactor, options.MoveTime = o.Brokers, o.ReplicationFactor, o.MoveTime
	options.TieredCacheClaim = options.TieredCacheClaim || o.CacheClaim
	switch o.DataVolume {
	case NetworkClaim:
		options.StorageClass = volumes.NetworkClass
	case EmptyDir:
		options.DataVolume = redpanda.DataOnEmptyDir
	case HostPath:
		options.DataVolume = redpanda.DataOnHostPath
	}
	return options
}

func (l *Lab) startRedpandaPod(_ context.Context, sandbox kubelet.Sandbox) (kubelet.Container, error) {
	pod := redpanda.Pod{Name: sandbox.Pod.Name, IP: sandbox.IP, DataDir: sandbox.Volumes[DataVolume]}
	if l.options.Racks > 1 {
		pod.Rack = sandbox.Zone
	}
	broker, err := l.Redpanda.Start(pod)
	return redpandaContainer{broker}, err
}

func (l *Lab) awaitRedpanda(ctx context.Context) error {
	return await(ctx, func() error {
		if !l.Redpanda.Healthy() {
			return errors.New("the cluster is not healthy")
		}
		return nil
	})
}

// redpandaContainer is a simulated broker, which never ends by itself.
type redpandaContainer struct{ *redpanda.Broker }

func (c redpandaContainer) Ready(context.Context) bool { return c.Broker.Ready() }
func (c redpandaContainer) Done() <-chan struct{}      { return nil }
