package kafka

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/internal/workload/strimzi"
)

const (
	defaultPort    = 9092
	controllerPort = 9093
)

var fingerprint = system.Fingerprint{
	Name: "kafka",
	StartCommands: []string{
		"kafka-server-start", "kafka.Kafka ", "kafka_run.sh", "/etc/kafka/docker/run", "KAFKA_ADVERTISED_LISTENERS=", "KAFKA_CFG_ADVERTISED_LISTENERS=",
	},
	OtherCommands: []string{"connect-distributed", "connect-standalone", "mirror-maker", "zookeeper-server-start", "QuorumPeerMain"},
	Images:        []string{"kafka", "kafka-native", "cp-kafka", "cp-server", "cp-enterprise-kafka", "confluent-local"},
	IsServerVariable: func(name string) bool {
		key, ok := keyOfVariable(name)
		return ok && slices.Contains(serverKeys, key)
	},
	IsServerPort: func(port corev1.ContainerPort) bool {
		return isClientPort(port) || port.ContainerPort == controllerPort && port.Name != "" && isControllerPort(port)
	},
}

// serverKeys are settings that only a server has.
var serverKeys = []string{
	rolesKey, "node.id", "broker.id", "log.dirs", listenersKey, advertisedKey, protocolsKey, interBrokerKey,
	votersKey, quorumBootstrapKey, "kraft.cluster.id",
}

// These settings say where a server listens.
const (
	listenersKey       = "listeners"
	advertisedKey      = "advertised.listeners"
	protocolsKey       = "listener.security.protocol.map"
	interBrokerKey     = "inter.broker.listener.name"
	quorumBootstrapKey = "controller.quorum.bootstrap.servers"
)

var variableToKey = strings.NewReplacer("___", "-", "__", "_", "_", ".")

// keyOfVariable returns the setting that the images of Apache, Confluent and Bitnami derive from an environment
// variable.
func keyOfVariable(name string) (string, bool) {
	rest, ok := strings.CutPrefix(name, "KAFKA_")
	if !ok {
		return "", false
	}
	return strings.ToLower(variableToKey.Replace(strings.TrimPrefix(rest, "CFG_"))), true
}

// Recognize returns the name of a broker's cluster. A pod that is both a broker and a controller counts as a broker.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	if !isServer(pod) || isControllerOnly(pod) {
		return "", false
	}
	return clusterOf(pod), true
}

// RecognizeController returns the name of the cluster of a KRaft controller that is not a broker.
func (System) RecognizeController(pod *corev1.Pod) (string, bool) {
	if !isServer(pod) || !isControllerOnly(pod) {
		return "", false
	}
	return clusterOf(pod), true
}

// isServer reports whether a pod runs a broker or a controller. For Strimzi and Confluent for Kubernetes, which label
// each of their components, the labels alone decide.
func isServer(pod *corev1.Pod) bool {
	if pod.Labels[strimzi.KindLabel] != "" {
		return strimzi.ClusterOf(pod) != ""
	}
	if component := pod.Labels[system.ConfluentTypeLabel]; component != "" {
		return component == "kafka" || component == "kraftcontroller"
	}
	isKoperatorBroker := pod.Labels["kafka_cr"] != "" && pod.Labels["brokerId"] != ""
	return isKoperatorBroker || pod.Labels[system.NameLabel] == "kafka" && usualClientPort(pod) != 0 || fingerprint.Matches(pod)
}

// isControllerOnly reports whether a pod runs a controller that is not a broker. It uses the roles that the pod
// declares, or else the pod's ports and name.
func isControllerOnly(pod *corev1.Pod) bool {
	server := fingerprint.ServerContainer(pod)
	switch roles := literalSetting(server, rolesKey); {
	case strimzi.ClusterOf(pod) != "":
		return !strimzi.IsBroker(pod)
	case pod.Labels[system.ConfluentTypeLabel] != "":
		return pod.Labels[system.ConfluentTypeLabel] != "kafka"
	case pod.Labels["isBrokerNode"] != "": // Koperator
		return pod.Labels["isBrokerNode"] == "false"
	case pod.Labels["stackable.tech/vendor"] != "" || strings.Contains(pod.Labels[managedByLabel], "stackable"):
		return pod.Labels[system.ComponentLabel] == "controller" // Stackable's controllers also declare the brokers' port
	case roles != "":
		return !strings.Contains(roles, "broker")
	case usualClientPort(pod) != 0 || slices.ContainsFunc(server.Ports, isClientPort):
		return false
	}
	ports := slices.DeleteFunc(slices.Clone(server.Ports), system.IsHTTPPort)
	if len(ports) == 0 {
		return strings.Contains(pod.Name, "controller") || strings.Contains(pod.Labels[system.ComponentLabel], "controller")
	}
	return lists.All(ports, isControllerPort)
}

const managedByLabel = "app.kubernetes.io/managed-by"

func clusterOf(pod *corev1.Pod) string {
	chart, release := pod.Labels[system.NameLabel], system.ReleaseOf(pod)
	switch {
	case strimzi.ClusterOf(pod) != "":
		return strimzi.ClusterOf(pod)
	case chart == "kafka":
		return cmp.Or(pod.Labels[system.InstanceLabel], "kafka")
	case release == "":
		return cmp.Or(nameFromVoters(fingerprint.ServerContainer(pod)), system.WorkloadOf(pod))
	case chart != "" && pod.Labels["app.kubernetes.io/part-of"] == "kafka" && pod.Labels[managedByLabel] == "Helm" && !strings.Contains(release, chart):
		return release + "-" + chart // one release can contain Bitnami's chart twice, under two aliases
	}
	return release
}

// nameFromVoters names a cluster after the StatefulSet of its first voter, which is the same in all the cluster's pods.
func nameFromVoters(server corev1.Container) string {
	first, _, _ := strings.Cut(cmp.Or(literalSetting(server, votersKey), literalSetting(server, quorumBootstrapKey)), ",")
	pod, _, inService := strings.Cut(first[strings.Index(first, "@")+1:], ".")
	set := strings.TrimRight(pod, "0123456789")
	if set, numbered := strings.CutSuffix(set, "-"); numbered && inService {
		return strings.TrimSuffix(strings.TrimSuffix(set, "-controllers"), "-controller")
	}
	return ""
}

// literalSetting returns a setting's value if the container's own env has it as a literal, or else "".
func literalSetting(container corev1.Container, key string) string {
	for _, variable := range slices.Backward(container.Env) {
		if variableKey, _ := keyOfVariable(variable.Name); variableKey == key && !strings.HasPrefix(variable.Value, "$") {
			return variable.Value
		}
	}
	return ""
}

func isClientPort(port corev1.ContainerPort) bool {
	names := []string{"kafka", "kafka-client", "kafka-internal", "kafka-tls", "kafka-ssl", "tcp-kafka", "interbroker"}
	return slices.Contains(names, port.Name) || port.ContainerPort == defaultPort && !system.IsHTTPPort(port) && !isControllerPort(port)
}

var controllerPortName = regexp.MustCompile(`controller|ctrl|ctlr|raft`)

// isControllerPort reports whether a port is a controller's. Port 9093 counts only if it has no other name, because
// brokers also use 9093 for TLS.
func isControllerPort(port corev1.ContainerPort) bool {
	return controllerPortName.MatchString(port.Name) || port.Name == "" && port.ContainerPort == controllerPort
}

// usualClientPort returns the first port that is 9092 or has a usual name of a client listener, or zero.
func usualClientPort(pod *corev1.Pod) int {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			hasKnownName := slices.Contains([]string{"kafka", "client", "tcp-clients", "tcp-clientstls"}, port.Name)
			isUsual := hasKnownName || port.ContainerPort == defaultPort && port.Name != "controller"
			if isUsual && (kinds.All.IsStateful(pod) || !system.IsAuxiliary(&container)) {
				return int(port.ContainerPort)
			}
		}
	}
	return 0
}
