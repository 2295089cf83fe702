// Package link connects Decant's own adapters for Kafka and Redpanda to a simulated cluster. Each of their requests
// travels over a wire.Line, so that faults can come between them. Only recognition, sockets, TLS and logins are left out.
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

// Systems returns the system of a cluster, which knows no other cluster.
func Systems(line wire.Transport, cluster *brokers.Cluster) []system.System {
	return []system.System{fakeSystem{line, cluster}}
}

type fakeSystem struct {
	line wire.Transport
	// cluster may be touched only while a request is served, but for its options.
	cluster *brokers.Cluster
}

func (s fakeSystem) Name() string { return string(s.cluster.Kind) }

func (s fakeSystem) Recognize(pod *corev1.Pod) (string, bool) {
	return pod.Labels[brokers.ClusterLabel], pod.Labels[brokers.KindLabel] == s.Name()
}

func (s fakeSystem) Connect(ctx context.Context, site system.ConnectConfig) (system.Cluster, error) {
	if _, err := site.Brokers(ctx); err != nil {
		return nil, err
	}
	if s.cluster.Kind == brokers.Redpanda {
		return redpanda.Open(site, adminTransport{s}), nil
	}
	return kafka.Open(site, kafkaClient{s}), nil
}

// refusal is an answer that carries an error. The line takes it for a failure, and the adapter gets the answer.
type refusal struct{ error }

func (s fakeSystem) request(verb brokers.Verb, subject, target string) wire.Request {
	return wire.Request{To: wire.Brokers, Verb: string(verb), Subject: subject + " of " + s.cluster.Namespace + "/" + s.cluster.Name + " at " + target, IsWrite: verb != read}
}

const read brokers.Verb = "read"
