// Package zookeeper reads the state of a ZooKeeper ensemble through its four-letter words. It changes nothing.
package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/system"
)

const (
	systemName   = "zookeeper"
	defaultPort  = 2181
	peerPort     = 2888
	electionPort = 3888
)

// System is Apache ZooKeeper, as a quorum.System.
type System struct{}

// Name is the name under which the configuration knows it.
func (System) Name() string { return systemName }

var fingerprint = system.Fingerprint{
	Name:          systemName,
	StartCommands: []string{"zkServer.sh start", "zookeeper-server-start", "QuorumPeerMain", "start-zookeeper", "zookeeper_run.sh", "zookeeperStart.sh"},
	Images:        []string{systemName, "cp-zookeeper"},
	IsServerVariable: func(name string) bool {
		return slices.Contains([]string{"ZOO_SERVERS", "ZOO_MY_ID", "ZOO_SERVER_ID", "ZOOKEEPER_SERVER_ID", "ZOOKEEPER_TICK_TIME", "ZOO_TICK_TIME"}, name)
	},
	IsServerPort: func(port corev1.ContainerPort) bool {
		return slices.Contains([]int32{defaultPort, peerPort, electionPort}, port.ContainerPort)
	},
}

// Recognize names a member's ensemble. The suffix keeps an ensemble apart from the Kafka of the same release.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	labelled := pod.Labels[system.NameLabel] == systemName
	server := fingerprint.ServerContainer(pod)
	// A chart's clients and exporters carry its labels too.
	declared := labelled && inventory.IsStateful(pod) && !system.IsAuxiliary(&server) || pod.Labels[system.ConfluentTypeLabel] == systemName
	if !declared && !fingerprint.Matches(pod) {
		return "", false
	}
	// An ensemble has no id that could tie two StatefulSets together, so the label that they are likeliest to share names it.
	name := cmp.Or(system.ReleaseOf(pod), pod.Labels["app"], pod.Labels[system.NameLabel], system.WorkloadOf(pod))
	if labelled {
		name = cmp.Or(pod.Labels[system.InstanceLabel], systemName)
	}
	if !strings.HasSuffix(name, systemName) {
		name += "-" + systemName
	}
	return name, true
}

type ensemble struct {
	config system.ConnectConfig
	tls    *tls.Config
}

// Connect reads the credentials. It makes no request to a member yet.
func (System) Connect(ctx context.Context, config system.ConnectConfig) (system.Cluster, error) {
	tlsConfig, err := config.ConfiguredTLS(ctx)
	if err != nil {
		return nil, err
	}
	return &ensemble{config: config, tls: tlsConfig}, nil
}

// Close has nothing to release: each four-letter word has a connection of its own.
func (*ensemble) Close() {}

var _ system.Suggester = System{}

// Suggest fills in the port, and TLS if a member turns out to speak it.
func (System) Suggest(ctx context.Context, config system.ConnectConfig, _ error) system.Settings {
	entry := config.Settings
	pods, err := config.BrokerPods(ctx)
	if err != nil {
		return entry
	}
	if entry.Port = (&ensemble{config: config}).port(&pods[0]); entry.TLS == nil {
		entry.TLS = config.ProbeTLS(ctx, &pods[0], entry.Port)
	}
	return entry
}

func (e *ensemble) port(pod *corev1.Pod) int {
	if e.config.Settings.Port != 0 {
		return e.config.Settings.Port
	}
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if slices.Contains([]string{"client", "tcp-client", "zk"}, port.Name) {
				return int(port.ContainerPort)
			}
		}
	}
	return defaultPort
}
