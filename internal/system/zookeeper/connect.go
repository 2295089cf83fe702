// Package zookeeper is the adapter for Apache ZooKeeper. It reads an ensemble's state with the four-letter commands
// srvr and mntr, and changes nothing.
package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/kinds"
)

const (
	systemName   = "zookeeper"
	defaultPort  = 2181
	peerPort     = 2888
	electionPort = 3888
)

// System is the system.System for Apache ZooKeeper.
type System struct{}

// Name returns the name that the configuration uses.
func (System) Name() string { return systemName }

var fingerprint = system.Fingerprint{
	Name:          systemName,
	StartCommands: []string{"zkServer.sh start", "zookeeper-server-start", "QuorumPeerMain", "start-zookeeper", "zookeeper_run.sh", "zookeeperStart.sh"},
	ServerImages:  []string{systemName, "cp-zookeeper"},
	IsServerVariable: func(name string) bool {
		return slices.Contains([]string{"ZOO_SERVERS", "ZOO_MY_ID", "ZOO_SERVER_ID", "ZOOKEEPER_SERVER_ID", "ZOOKEEPER_TICK_TIME", "ZOO_TICK_TIME"}, name)
	},
	IsServerPort: func(port corev1.ContainerPort) bool {
		return slices.Contains([]int32{defaultPort, peerPort, electionPort}, port.ContainerPort)
	},
}

// Recognize reports whether a pod is a ZooKeeper member, and returns the name of its ensemble. The name ends in
// "zookeeper", so that it differs from the name of the Kafka cluster in the same Helm release.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	hasNameLabel := pod.Labels[system.NameLabel] == systemName
	server := fingerprint.ServerContainer(pod)
	// The name label alone is not enough, because a chart's client and exporter pods have that label too.
	isMemberByLabel := hasNameLabel && kinds.All.IsStateful(pod) && !system.IsAuxiliary(&server) || pod.Labels[system.ConfluentTypeLabel] == systemName
	if !isMemberByLabel && !fingerprint.Matches(pod) {
		return "", false
	}
	// An ensemble can span several StatefulSets, and ZooKeeper has no cluster id that ties them together. The name
	// therefore comes from the label that they most likely share.
	name := cmp.Or(system.ReleaseOf(pod), pod.Labels["app"], pod.Labels[system.NameLabel], system.WorkloadOf(pod))
	if hasNameLabel {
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

// Connect only reads the TLS credentials. It makes no request to a member.
func (System) Connect(ctx context.Context, config system.ConnectConfig) (system.Cluster, error) {
	tlsConfig, err := config.ConfiguredTLS(ctx)
	if err != nil {
		return nil, err
	}
	return &ensemble{config: config, tls: tlsConfig}, nil
}

// Close has nothing to release, because each command uses a connection of its own.
func (*ensemble) Close() {}

// ReplaceVoter does nothing, because an ensemble accepts a member on a new disk by itself. The ensemble identifies a
// member by its myid, and the leader sends all the data to a member that returns with an empty disk.
func (*ensemble) ReplaceVoter(context.Context, model.Voter) (system.Readiness, error) {
	return system.Readiness{}, nil
}

var (
	_ system.VoterReplacer     = (*ensemble)(nil)
	_ system.SettingsSuggester = System{}
)

// Suggest fills in the port, and the TLS settings if a member uses TLS.
func (System) Suggest(ctx context.Context, config system.ConnectConfig, _ error) system.Settings {
	settings := config.Settings
	pods, err := config.BrokerPods(ctx)
	if err != nil {
		return settings
	}
	settings.Port = (&ensemble{config: config}).port(&pods[0])
	if settings.TLS == nil {
		settings.TLS = config.ProbeTLS(ctx, &pods[0], settings.Port)
	}
	return settings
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
