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
	NonServerCommands: []string{"connect-distributed", "connect-standalone", "mirror-maker", "zookeeper-server-start", "QuorumPeerMain"},
	ServerImages:      []string{"kafka", "kafka-native", "cp-kafka", "cp-server", "cp-enterprise-kafka", "confluent-local"},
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

// keyOfVariable converts an environment variable's name to the broker setting that it sets in the images of Apache,
// Confluent and Bitnami. For example, KAFKA_LOG_DIRS sets log.dirs.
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
	return clusterNameOf(pod), true
}

// RecognizeController returns the name of the pod's cluster if the pod is a KRaft controller and not also a broker.
func (System) RecognizeController(pod *corev1.Pod) (string, bool) {
	if !isServer(pod) || !isControllerOnly(pod) {
		return "", false
	}
	return clusterNameOf(pod), true
}

// isServer reports whether a pod runs a broker or a controller. The pods of Strimzi and of Confluent for Kubernetes are
// judged by their labels alone, because those operators label every component.
func isServer(pod *corev1.Pod) bool {
	if pod.Labels[strimzi.KindLabel] != "" {
		return strimzi.ClusterOf(pod) != ""
	}
	if component := pod.Labels[system.ConfluentTypeLabel]; component != "" {
		return component == "kafka" || component == "kraftcontroller"
	}
	isKoperatorBroker := pod.Labels["kafka_cr"] != "" && pod.Labels["brokerId"] != ""
	return isKoperatorBroker || pod.Labels[system.NameLabel] == "kafka" && conventionalClientPort(pod) != 0 || fingerprint.Matches(pod)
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
		return pod.Labels[system.ComponentLabel] == "controller" // the ports would mislead: Stackable's controllers declare a broker port
	case roles != "":
		return !strings.Contains(roles, "broker")
	case conventionalClientPort(pod) != 0 || slices.ContainsFunc(server.Ports, isClientPort):
		return false
	}
	ports := slices.DeleteFunc(slices.Clone(server.Ports), system.IsHTTPPort)
	if len(ports) == 0 {
		return strings.Contains(pod.Name, "controller") || strings.Contains(pod.Labels[system.ComponentLabel], "controller")
	}
	return lists.All(ports, isControllerPort)
}

const managedByLabel = "app.kubernetes.io/managed-by"

func clusterNameOf(pod *corev1.Pod) string {
	chart, release := pod.Labels[system.NameLabel], system.ReleaseOf(pod)
	switch {
	case strimzi.ClusterOf(pod) != "":
		return strimzi.ClusterOf(pod)
	case chart == "kafka":
		return cmp.Or(pod.Labels[system.InstanceLabel], "kafka")
	case release == "":
		return cmp.Or(clusterNameFromVoters(fingerprint.ServerContainer(pod)), system.WorkloadOf(pod))
	case chart != "" && pod.Labels["app.kubernetes.io/part-of"] == "kafka" && pod.Labels[managedByLabel] == "Helm" && !strings.Contains(release, chart):
		return release + "-" + chart // one Helm release can contain Bitnami's chart twice, under two aliases
	}
	return release
}

// clusterNameFromVoters derives a cluster's name from the StatefulSet of the first voter that the container's settings
// list. All the cluster's pods list the same first voter, so they get the same name. It returns "" if the voter's host
// is not the DNS name of a StatefulSet's pod.
func clusterNameFromVoters(server corev1.Container) string {
	firstVoter, _, _ := strings.Cut(cmp.Or(literalSetting(server, votersKey), literalSetting(server, quorumBootstrapKey)), ",")
	pod, _, hasDomain := strings.Cut(firstVoter[strings.Index(firstVoter, "@")+1:], ".")
	statefulSet := strings.TrimRight(pod, "0123456789")
	if statefulSet, hasOrdinal := strings.CutSuffix(statefulSet, "-"); hasOrdinal && hasDomain {
		return strings.TrimSuffix(strings.TrimSuffix(statefulSet, "-controllers"), "-controller")
	}
	return ""
}

// literalSetting returns a broker setting's value if it is written directly in the container's env. It returns "" if
// the value is absent, or comes from another variable or object.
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

// isControllerPort reports whether a port's name shows that it is a controller's port. The number 9093 counts only on a
// port without a name, because brokers also use 9093 for TLS.
func isControllerPort(port corev1.ContainerPort) bool {
	return controllerPortName.MatchString(port.Name) || port.Name == "" && port.ContainerPort == controllerPort
}

// conventionalClientPort returns the pod's first port that is numbered 9092 or is named like a client listener. It
// returns 0 if there is none. It is for a pod that already seems to run Kafka, so it accepts generic names such as
// "client". isClientPort rejects those names, because it is applied to every pod.
func conventionalClientPort(pod *corev1.Pod) int {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			hasKnownName := slices.Contains([]string{"kafka", "client", "tcp-clients", "tcp-clientstls"}, port.Name)
			isConventional := hasKnownName || port.ContainerPort == defaultPort && port.Name != "controller"
			if isConventional && (kinds.All.IsStateful(pod) || !system.IsAuxiliary(&container)) {
				return int(port.ContainerPort)
			}
		}
	}
	return 0
}
