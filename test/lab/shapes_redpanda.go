package lab

import (
	"context"

	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/vectorized"
)

const (
	// RedpandaRelease is the name of the StatefulSet in every Redpanda shape.
	RedpandaRelease = "redpanda"
	// OutsideDomain is the domain of the brokers' outside DNS names in the shape redpanda-loadbalancer.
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
	simulator, s, err := l.addRedpandaChart(l.options.redpandaShapeOptions())
	if err == nil {
		l.Redpanda, s.objects = simulator, append(s.objects, simulator.ConsoleAndJob()...)
	}
	return err
}

func (l *Lab) startRedpandaV1(context.Context) error {
	simulator, s, err := l.addRedpanda(l.options.redpandaShapeOptions())
	if err != nil {
		return err
	}
	l.Redpanda, s.images, s.operatorPodCount = simulator, vectorized.AddOperatorImage(s.images), l.options.Brokers
	s.startOperator = func(ctx context.Context) error {
		return l.runOperator(ctx, &vectorized.Operator{
			Simulator: simulator, NodeSelector: brokerNodeSelector(),
			Client: l.Client, Dynamic: l.Dynamic, Pods: l.informers.Core().V1().Pods().Lister(), CreateMissing: l.create, Log: l.log,
		})
	}
	return nil
}
