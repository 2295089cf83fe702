// Package link connects Decant's real adapters for Kafka and Redpanda to a simulated broker cluster. Each request of an
// adapter goes through a wire.Transport, so that faults can come between requests. The only parts of the adapters that
// do not run are sockets, TLS, logins, and the code that recognizes a broker's pod.
package link

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/wire"
)

// Systems returns a list with one system, which recognizes and connects to the given cluster only.
func Systems(transport wire.Transport, cluster *brokers.Cluster) []system.System {
	return []system.System{fakeSystem{transport, cluster}}
}

type fakeSystem struct {
	transport wire.Transport
	// cluster may be used only inside a wire.Serve function, except that its Options may be read at any time.
	cluster *brokers.Cluster
}

func (s fakeSystem) Name() string { return string(s.cluster.Kind) }

func (s fakeSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels[brokers.ClusterLabel], pod.Labels[brokers.KindLabel] == s.Name()
}

func (s fakeSystem) Connect(ctx context.Context, config system.ConnectConfig) (system.Cluster, error) {
	if _, err := config.BrokerPods(ctx); err != nil {
		return nil, err
	}
	if s.cluster.Kind == brokers.Redpanda {
		return redpanda.Open(config, adminTransport{s}), nil
	}
	return kafka.Open(config, kafkaClient{s}), nil
}

// errorReply is the error for a broker's reply that reports a failure. The transport sees the request fail, but the
// adapter still gets the reply.
type errorReply struct{ error }

func (s fakeSystem) request(verb brokers.Verb, subject, target string) wire.Request {
	return wire.Request{To: wire.Brokers, Verb: string(verb), Subject: subject + " of " + s.cluster.Namespace + "/" + s.cluster.Name + " at " + target, IsWrite: verb != readVerb}
}

const readVerb brokers.Verb = "read"
