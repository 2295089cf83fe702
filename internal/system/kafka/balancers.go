package kafka

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

const (
	selfBalancingKey = "confluent.balancer.enable"
	triggerKey       = "confluent.balancer.heal.uneven.load.trigger"
	reportersKey     = "metric.reporters"
)

// balancers finds the external controllers that can move this cluster's replicas.
func (c *cluster) balancers(ctx context.Context, via forwarder, v *view, broker *corev1.Pod) ([]observed.Balancer, error) {
	found, err := c.cruiseControls(ctx, broker, v.cruiseControlEvidence(via.settings))
	if via.settings.value(selfBalancingKey) != "true" {
		return found, err
	}
	off := fmt.Sprintf("kafka-configs --bootstrap-server %s --entity-type brokers --entity-default --alter --add-config %s=",
		bootstrapServer(v), selfBalancingKey)
	balancer := observed.Balancer{
		Kind: upgrade.RivalConfluentBalancer, Subject: c.config.Ref.String(), Name: "Confluent's self-balancing",
		AutomaticAction: "moves replicas whenever the load is uneven",
		Fix: fmt.Sprintf("Turn it off with `%sfalse`, adding --command-config if the listener needs a login. "+
			"Set it to true again after the upgrade.", off),
	}
	if via.settings.value(triggerKey) != "ANY_UNEVEN_LOAD" {
		balancer.AutomaticAction, balancer.OnlyFillsNewBrokers = "fills every empty broker that joins", true
	}
	return append(found, balancer), err
}

// bootstrapServer returns a live broker's address, for use in a suggested command.
func bootstrapServer(v *view) string {
	broker := v.live[v.liveIDs()[0]]
	return addressOf(broker.Host, broker.Port)
}
