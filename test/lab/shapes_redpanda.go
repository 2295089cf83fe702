package lab

import (
	"context"

	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/vectorized"
)

const (
	// RedpandaRelease is the name of the StatefulSet in every Redpanda shape.
	RedpandaRelease = "redpanda"
	// OutsideDomain is the DNS domain in which outside clients find the brokers of the shape redpanda-loadbalancer.
	OutsideDomain = "brokers.example.com"
)

func (o Options) redpandaShapeOptions() redpanda.Options {
	options := o.redpandaOptions()
	options.Release, options.Version = RedpandaRelease, redpanda.Version26_2
	switch o.Shape {
	case RedpandaLoadBalancer:
		options.LoadBalancerDomain = OutsideDomain
	case RedpandaV1:
		options.TLS = redpanda.TLSOff
	}
	return options
}

func (l *Lab) startRedpandaChart(context.Context) error {
	simulator, c, err := l.addRedpandaChart(l.options.redpandaShapeOptions())
	if err == nil {
		l.Redpanda, c.objects = simulator, append(c.objects, simulator.ConsoleAndJob()...)
	}
	return err
}

func (l *Lab) startRedpandaV1(context.Context) error {
	simulator, c, err := l.addRedpanda(l.options.redpandaShapeOptions())
	if err != nil {
		return err
	}
	l.Redpanda, c.images, c.operatorPodCount = simulator, vectorized.AddOperatorImage(c.images), l.options.Brokers
	c.startOperator = func(ctx context.Context) error {
		return l.runOperator(ctx, &vectorized.Operator{
			Simulator: simulator, NodeSelector: brokerNodeSelector(),
			Client: l.Client, Dynamic: l.Dynamic, Pods: l.informers.Core().V1().Pods().Lister(), CreateMissing: l.create, Log: l.log,
		})
	}
	return nil
}
