package lab

import (
	"context"

	"github.com/decant/decant/test/lab/bitnami"
	"github.com/decant/decant/test/lab/confluent"
	"github.com/decant/decant/test/lab/cphelm"
	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/pki"
	"github.com/decant/decant/test/lab/strimzi"
)

func (l *Lab) startBitnami(ctx context.Context) error {
	values := bitnami.Values{Controllers: l.options.Brokers}
	if l.options.Shape != Bitnami {
		values = bitnami.Values{Controllers: 3, Brokers: l.options.Brokers, ExternalAccess: l.options.Shape == BitnamiExternal}
	}
	release := bitnami.New(values)
	c, err := l.addKafka(ctx, release.Installation())
	if err != nil {
		return err
	}
	c.objects, c.images = release.Objects(), bitnami.Images(l.Kafka)
	return nil
}

func (l *Lab) startCPHelm(ctx context.Context) error {
	ensemble, err := l.addZooKeeper(cphelm.ZooKeeperPods())
	if err != nil {
		return err
	}
	ensemble.objects, ensemble.images = cphelm.ZooKeeperObjects(), cphelm.ZooKeeperImages(l.ZooKeeper)
	brokers, err := l.addKafka(ctx, cphelm.Installation())
	if err != nil {
		return err
	}
	brokers.objects, brokers.images = cphelm.KafkaObjects(l.options.Brokers), cphelm.KafkaImages(l.Kafka)
	return nil
}

func (l *Lab) startConfluent(ctx context.Context) error {
	platform := confluent.New(confluent.Platform{Brokers: l.options.Brokers, Racks: l.options.Racks > 1, NodeSelector: brokerNodeSelector()})
	c, err := l.addKafka(ctx, platform.Installation())
	if err != nil {
		return err
	}
	c.images, c.operatorPodCount = confluent.Images(l.Kafka), platform.Brokers+confluent.ControllerCount
	c.startOperator = func(ctx context.Context) error {
		return l.runOperator(ctx, &confluent.Operator{Platform: platform, Client: l.Client, Dynamic: l.Dynamic, CreateMissing: l.create, Log: l.log})
	}
	return nil
}

func (l *Lab) startStrimziDualRole(ctx context.Context) error {
	authority, err := pki.NewAuthority("cluster-ca")
	if err != nil {
		return err
	}
	c, err := l.addKafka(ctx, kafka.StrimziExample(l.options.Brokers))
	if err != nil {
		return err
	}
	c.objects, c.images, c.operatorPodCount = strimzi.EntityOperator(), l.Kafka.StrimziImages(), l.options.Brokers
	c.startOperator = func(ctx context.Context) error {
		return l.startStrimzi(ctx, strimzi.Installation{UseExample: true, Brokers: l.options.Brokers, Racks: l.options.Racks > 1, Authority: authority})
	}
	return nil
}
