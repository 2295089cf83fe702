package lab

import (
	"context"
	"errors"

	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/volumes"
)

func (l *Lab) startRedpanda() (err error) {
	options := l.options.redpandaOptions()
	l.Redpanda, _, err = l.addRedpandaChart(options)
	if err == nil && l.options.SecondCluster {
		options.Namespace = SecondNamespace
		l.SecondRedpanda, _, err = l.addRedpandaChart(options)
	}
	return err
}

func (l *Lab) addRedpandaChart(options redpanda.Options) (*redpanda.Simulator, *cluster, error) {
	simulator, c, err := l.addRedpanda(options)
	if err != nil {
		return nil, nil, err
	}
	set, others := simulator.Chart()
	c.objects = append(others, set)
	if options.LoadBalancerDomain != "" {
		c.outsideClient = audit.NewRedpandaOutsideClient(simulator, l.dialFromOutside, l.options.OutsideRetries)
	}
	return simulator, c, nil
}

// addRedpanda adds a Redpanda cluster to the lab. The caller must set the cluster's Kubernetes objects.
func (l *Lab) addRedpanda(options redpanda.Options) (*redpanda.Simulator, *cluster, error) {
	simulator, err := redpanda.New(options)
	if err != nil {
		return nil, nil, err
	}
	l.onDown(simulator.Close)
	c := &cluster{
		namespace: options.Namespace, images: simulator.Images(l.options.Racks > 1), observer: audit.Redpanda{Simulator: simulator},
		// The simulator creates its topics by itself, so this step only waits until the cluster is healthy.
		createInitialData: func(ctx context.Context) error { return awaitRedpanda(ctx, simulator) },
	}
	l.clusters = append(l.clusters, c)
	return simulator, c, nil
}

func (o Options) redpandaOptions() redpanda.Options {
	options := o.Redpanda
	options.Namespace = Namespace
	options.Brokers, options.ReplicationFactor, options.MoveTime = o.Brokers, o.ReplicationFactor, o.MoveTime
	options.TieredCachePVC = options.TieredCachePVC || o.CachePVC
	switch o.DataVolume {
	case NetworkPVC:
		options.StorageClass = volumes.NetworkClass
	case EmptyDir:
		options.DataVolume = redpanda.DataOnEmptyDir
	case HostPath:
		options.DataVolume = redpanda.DataOnHostPath
	}
	return options
}

func awaitRedpanda(ctx context.Context, simulator *redpanda.Simulator) error {
	return await(ctx, func() error {
		if !simulator.Healthy() {
			return errors.New("the cluster is not healthy")
		}
		return nil
	})
}
