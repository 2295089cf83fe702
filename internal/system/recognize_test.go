package system_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/internal/system/kafka"
	"github.com/decant/decant/internal/system/redpanda"
	"github.com/decant/decant/internal/system/zookeeper"
	"github.com/decant/decant/test/installations"
)

func catalogOf(t *testing.T, in *installations.Installation, settings ...system.Settings) *system.Catalog {
	t.Helper()
	catalog, err := system.NewCatalog(in, []system.System{redpanda.System{}, kafka.System{}, zookeeper.System{}}, settings)
	require.NoError(t, err)
	return catalog
}

// describeClusters formats each cluster that is found as its system, its name, its brokers and its controllers.
func describeClusters(t *testing.T, in *installations.Installation, settings ...system.Settings) (clusters []string) {
	t.Helper()
	for _, cluster := range catalogOf(t, in, settings...).Find(in.Running) {
		clusters = append(clusters, fmt.Sprint(cluster.Ref.System, " ", cluster.Ref.Name, " ", cluster.Pods, " ", cluster.Controllers))
	}
	return clusters
}

func TestEveryInstallationIsFound(t *testing.T) {
	for name, want := range map[string][]string{
		"redpanda-pools":  {"redpanda events [events-0 events-blue-0] []"},
		"redpanda-5.7":    {"redpanda events [events-0] []"},
		"redpanda-v1":     {"redpanda events [events-0] []"},
		"bitnami":         {"kafka events [events-kafka-controller-0 events-kafka-controller-1 events-kafka-controller-2] []"},
		"bitnami-brokers": {"kafka events-bus [events-bus-broker-0] [events-bus-controller-0]"},
		"bitnami-22":      {"kafka events [events-kafka-0] []", "zookeeper events-zookeeper [events-zookeeper-0] []"},
		"cp-helm":         {"kafka events [events-cp-kafka-0] []", "zookeeper events-zookeeper [events-cp-zookeeper-0] []"},
		"confluent":       {"kafka events [events-0 events-1 events-2] []", "zookeeper keeper-zookeeper [keeper-0] []", "kafka kraftcontroller [] [kraftcontroller-0]"},
		"koperator":       {"kafka events [events-0-q4x7z] [events-controller-9-m3c8d]"},
		"stackable":       {"kafka events [events-broker-default-0] [events-controller-default-0]"},
		"kubeblocks":      {"kafka events [events-kafka-broker-0] [events-kafka-controller-0]"},
		"strimzi":         {"kafka events [events-broker-0] [events-controller-3]", "zookeeper events-zookeeper [events-zookeeper-0] []"},
		"by-hand":         {"kafka events [hot-0 hot-1 hot-2 warm-0] [events-controller-0]"},
		"bystanders":      nil,
	} {
		assert.Equal(t, want, describeClusters(t, installations.Load(t, name)), name)
	}
}

func installationOf(t *testing.T, kind, container string) *installations.Installation {
	return installations.Parse(t, fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: bus}
spec: {template: {metadata: {labels: {team: data}}, spec: {containers: [{name: sidecar, image: envoy}, {name: main, %s}]}}}`, kind, container))
}

func TestAWorkloadWithCustomLabelsIsRecognizedByItsContainer(t *testing.T) {
	const renamed = "image: registry.example.com/log, "
	for container, system := range map[string]string{
		`image: "registry.example.com:5000/mirror/apache/kafka@sha256:0123"`:             "kafka",
		`image: confluentinc/cp-kafka, command: [/start.sh]`:                             "kafka",
		renamed + `ports: [{containerPort: 9092}]`:                                       "kafka",
		renamed + `ports: [{name: kafka-tls, containerPort: 9093}]`:                      "kafka",
		renamed + `env: [{name: KAFKA_CFG_ADVERTISED_LISTENERS, value: "A://a:1"}]`:      "kafka",
		renamed + `command: [sh, -c, "exec kafka-server-start.sh server.properties"]`:    "kafka",
		renamed + `volumeMounts: [{name: data, mountPath: /var/lib/kafka/data}]`:         "kafka",
		`image: redpandadata/redpanda`:                                                   "redpanda",
		renamed + `args: [redpanda, start], ports: [{name: kafka, containerPort: 9092}]`: "redpanda",
		renamed + `ports: [{containerPort: 9092}, {containerPort: 33145}]`:               "redpanda",
		renamed + `volumeMounts: [{name: data, mountPath: /var/lib/redpanda/data}]`:      "redpanda",
		`image: zookeeper`: "zookeeper",
		`image: solsson/kafka, command: [bin/zookeeper-server-start.sh, zoo.properties]`:     "zookeeper",
		renamed + `ports: [{containerPort: 2181}]`:                                           "zookeeper",
		renamed + `env: [{name: ZOO_SERVERS, value: "server.1=bus-0.bus:2888:3888;2181"}]`:   "zookeeper",
		renamed + `command: [sh, -c, "start-zookeeper --servers=3 --data_dir=/var/lib/zoo"]`: "zookeeper",
	} {
		name := map[bool]string{true: "bus-zookeeper", false: "bus"}[system == "zookeeper"]
		assert.Equal(t, []string{system + " " + name + " [bus-0] []"}, describeClusters(t, installationOf(t, "StatefulSet", container)), container)
	}
	assert.Equal(t, []string{"kafka bus [bus-5d9c7b-x2k4q] []"}, describeClusters(t, installationOf(t, "Deployment", "image: apache/kafka")))
}

func TestABrokerThatWaitsForZooKeeperIsNoClient(t *testing.T) {
	in := installations.Parse(t, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: bus}
spec:
  volumeClaimTemplates: [{metadata: {name: data}}]
  template:
    spec:
      containers:
        - name: main
          image: confluentinc/cp-kafka
          command: [sh, -c, "until nc -z zk 2181; do sleep 2; done; exec /etc/confluent/docker/run"]
          envFrom: [{configMapRef: {name: settings}}]
          volumeMounts: [{name: data, mountPath: /var/lib/kafka/data}]`)
	assert.Equal(t, []string{"kafka bus [bus-0] []"}, describeClusters(t, in))
}

func TestAControllerIsDistinguishedFromABroker(t *testing.T) {
	const roles = `env: [{name: KAFKA_PROCESS_ROLES, value: "%s"}], ports: [{containerPort: 9092}]`
	for container, controller := range map[string]bool{
		fmt.Sprintf(roles, "controller"):                                          true,
		fmt.Sprintf(roles, "broker,controller"):                                   false,
		`ports: [{containerPort: 9093}, {name: metrics, containerPort: 9404}]`:    true,
		`ports: [{name: controller, containerPort: 9092}]`:                        true,
		`ports: [{name: ssl, containerPort: 9093}]`:                               false,
		`ports: [{name: controller, containerPort: 9093}, {containerPort: 9092}]`: false,
	} {
		want := map[bool]string{true: "kafka bus [] [bus-0]", false: "kafka bus [bus-0] []"}[controller]
		assert.Equal(t, []string{want}, describeClusters(t, installationOf(t, "StatefulSet", "image: apache/kafka, "+container)), container)
	}
}

func TestAPodThatHasEndedIsAMemberOnlyIfItsDiskOutlivesIt(t *testing.T) {
	bare, replaced := installations.Load(t, "koperator"), installationOf(t, "Deployment", "image: apache/kafka")
	bare.Running[0].Status.Phase, replaced.Running[0].Status.Phase = corev1.PodFailed, corev1.PodFailed
	assert.Contains(t, describeClusters(t, bare)[0], "events-0-q4x7z")
	assert.Empty(t, describeClusters(t, replaced))
}

func TestTheConfigurationOverridesRecognition(t *testing.T) {
	entry := func(name, kind, selector string) system.Settings {
		return system.Settings{Name: name, Namespace: installations.Namespace, System: kind, Selector: selector}
	}
	elsewhere := entry("", "none", "team=data")
	elsewhere.Namespace = "other"
	for name, c := range map[string]struct {
		settings []system.Settings
		want     string
	}{
		"none by selector":           {[]system.Settings{entry("", "none", "tier in (warm,metadata)")}, "kafka events [hot-0 hot-1 hot-2] []"},
		"none by name":               {[]system.Settings{entry("events", "none", "")}, ""},
		"none for another namespace": {[]system.Settings{elsewhere}, "kafka events [hot-0 hot-1 hot-2 warm-0] [events-controller-0]"},
		"a broker despite none":      {[]system.Settings{entry("", "none", "team=data"), entry("logs", "kafka", "tier=warm")}, "kafka logs [warm-0] []"},
		"a selector that leaves a broker out": {
			[]system.Settings{entry("events", "kafka", "tier=hot")},
			"kafka events [hot-0 hot-1 hot-2] [events-controller-0]; kafka events-unselected [warm-0] []",
		},
	} {
		assert.Equal(t, c.want, strings.Join(describeClusters(t, installations.Load(t, "by-hand"), c.settings...), "; "), name)
	}
}

func TestAnAnnotatedPodIsABrokerOfThatCluster(t *testing.T) {
	in := installationOf(t, "StatefulSet", `image: apache/kafka, env: [{name: KAFKA_PROCESS_ROLES, value: controller}]`)
	in.Running[0].Annotations = map[string]string{observed.MemberOfAnnotation: "kafka/events"}
	assert.Equal(t, []string{"kafka events [bus-0] []"}, describeClusters(t, in,
		system.Settings{Name: "events", Namespace: installations.Namespace, System: "kafka", Selector: "tier=hot"},
		system.Settings{Name: "logs", Namespace: installations.Namespace, System: "kafka", Selector: "team=data"},
		system.Settings{Namespace: installations.Namespace, System: "none", Selector: "team=data"},
	))
}
