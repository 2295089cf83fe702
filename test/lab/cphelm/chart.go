// Package cphelm provides the objects that Confluent's cp-helm-charts render for Kafka and ZooKeeper, and fakes of
// their images.
package cphelm

import (
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/spec"
	"github.com/decant/decant/test/lab/statefulset"
	"github.com/decant/decant/test/lab/zookeeper"
)

// The names of the StatefulSets.
const (
	kafkaSet     = release + "-cp-kafka"
	zooKeeperSet = release + "-cp-zookeeper"
)

const (
	release   = "kafka"
	namespace = statefulset.Namespace

	kafkaPort, jmxPort, metricsPort = 9092, 5555, 5556
	exporterImage                   = "solsson/kafka-prometheus-jmx-exporter@sha256:6f82e2b0464f50da8104acd7363fb9b995001ddff77d248379f8788e78946143"
)

// kafkaCommand is the broker container's command. Besides the pod's DNS name, it advertises a port on the node. No
// Service listens on that port, because the chart's nodeport.enabled is off by default.
const kafkaCommand = `export KAFKA_BROKER_ID=${HOSTNAME##*-}
export KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://${POD_NAME}.` + kafkaSet + `-headless.${POD_NAMESPACE}:9092,EXTERNAL://${HOST_IP}:$((31090 + ${KAFKA_BROKER_ID}))
exec ` + entryPoint + "\n"

// zooKeeperCommand is the ZooKeeper container's command. It makes a member listen on all interfaces, because the
// member's own DNS name may not resolve yet.
const zooKeeperCommand = `export ZOOKEEPER_SERVER_ID=$((${HOSTNAME##*-} + 1))
export ZOOKEEPER_SERVERS="$(sed -E "s|${HOSTNAME}\.[^:]+|0.0.0.0|" <<< "$ZOOKEEPER_SERVERS")"
exec ` + entryPoint + "\n"

// Installation returns what the lab's clients need in order to connect to the brokers.
func Installation() *kafka.Installation {
	return &kafka.Installation{Service: kafkaSet, Port: kafkaPort, OnZooKeeper: true}
}

// ZooKeeperPods returns the names of the ZooKeeper members' pods.
func ZooKeeperPods() (pods []string) {
	for i := range zookeeper.MemberCount {
		pods = append(pods, statefulset.PodName(zooKeeperSet, i))
	}
	return pods
}

// subchart is one of the two subcharts: "kafka" or "zookeeper".
type subchart string

func (c subchart) app() string         { return "cp-" + string(c) }
func (c subchart) name() string        { return release + "-" + c.app() }
func (c subchart) labels() spec.Labels { return spec.Labels{"app": c.app(), "release": release} }

func (c subchart) meta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace,
		Name:      c.name() + suffix,
		Labels:    c.labels().Merge(spec.Labels{"chart": c.app() + "-0.1.0", "heritage": "Helm"}),
	}
}

// KafkaObjects returns the objects of the Kafka subchart, which has no PodDisruptionBudget.
func KafkaObjects(brokers int) []runtime.Object {
	broker := corev1.Container{
		Name: "cp-kafka-broker", Image: "confluentinc/cp-enterprise-kafka:6.1.0", Command: []string{"sh", "-exc", kafkaCommand},
		Ports:        []corev1.ContainerPort{spec.Port("kafka", kafkaPort), spec.Port("jmx", jmxPort)},
		VolumeMounts: []corev1.VolumeMount{spec.Mount("datadir-0", "/opt/kafka/data-0")},
		Env: []corev1.EnvVar{
			spec.EnvFromField("POD_IP", "status.podIP"), spec.EnvFromField("HOST_IP", "status.hostIP"),
			spec.EnvFromField("POD_NAME", "metadata.name"), spec.EnvFromField("POD_NAMESPACE", "metadata.namespace"),
			spec.EnvValue("KAFKA_HEAP_OPTS", "-Xms512M -Xmx512M"),
			spec.EnvValue("KAFKA_ZOOKEEPER_CONNECT", fmt.Sprintf("%s-headless:%d", zooKeeperSet, zookeeper.ClientPort)),
			spec.EnvValue("KAFKA_LOG_DIRS", "/opt/kafka/data-0/logs"),
			spec.EnvValue("KAFKA_METRIC_REPORTERS", "io.confluent.metrics.reporter.ConfluentMetricsReporter"),
			spec.EnvValue("CONFLUENT_METRICS_REPORTER_BOOTSTRAP_SERVERS", fmt.Sprintf("PLAINTEXT://%s-headless:%d", kafkaSet, kafkaPort)),
			spec.EnvValue("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "PLAINTEXT:PLAINTEXT,EXTERNAL:PLAINTEXT"),
			spec.EnvValue("KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR", "3"),
			spec.EnvValue("KAFKA_JMX_PORT", strconv.Itoa(jmxPort)),
		},
	}
	port := spec.Port("broker", kafkaPort)
	return subchart("kafka").objects(brokers, broker, "5Gi", port, port)
}

// ZooKeeperObjects returns the objects of the ZooKeeper subchart, for an ensemble of three.
func ZooKeeperObjects() []runtime.Object {
	var servers []string
	for _, pod := range ZooKeeperPods() {
		servers = append(servers, pod+"."+zooKeeperSet+"-headless."+namespace+":2888:3888")
	}
	client, peer, election := spec.Port("client", zookeeper.ClientPort), spec.Port("server", 2888), spec.Port("leader-election", 3888)
	server := corev1.Container{
		Name: "cp-zookeeper-server", Image: "confluentinc/cp-zookeeper:6.1.0", Command: []string{"bash", "-c", zooKeeperCommand},
		Ports:        []corev1.ContainerPort{client, peer, election, spec.Port("jmx", jmxPort)},
		VolumeMounts: []corev1.VolumeMount{spec.Mount("datadir", zooKeeperDataDir), spec.Mount("datalogdir", zooKeeperLogDir)},
		Env: []corev1.EnvVar{
			spec.EnvValue("KAFKA_HEAP_OPTS", "-Xms512M -Xmx512M"), spec.EnvValue("KAFKA_JMX_PORT", strconv.Itoa(jmxPort)),
			spec.EnvValue("ZOOKEEPER_TICK_TIME", "2000"), spec.EnvValue("ZOOKEEPER_SYNC_LIMIT", "5"), spec.EnvValue("ZOOKEEPER_INIT_LIMIT", "10"),
			spec.EnvValue("ZOOKEEPER_MAX_CLIENT_CNXNS", "60"),
			spec.EnvValue("ZOOKEEPER_AUTOPURGE_SNAP_RETAIN_COUNT", "3"), spec.EnvValue("ZOOKEEPER_AUTOPURGE_PURGE_INTERVAL", "24"),
			spec.EnvValue("ZOOKEEPER_CLIENT_PORT", strconv.Itoa(zookeeper.ClientPort)),
			spec.EnvValue("ZOOKEEPER_SERVERS", strings.Join(servers, ";")), spec.EnvFromField("ZOOKEEPER_SERVER_ID", "metadata.name"),
		},
	}
	chart := subchart("zookeeper")
	pdb := statefulset.PDB("", chart.labels().Selector())
	pdb.ObjectMeta = chart.meta("-pdb")
	return append(chart.objects(zookeeper.MemberCount, server, "10Gi", client, peer, election), pdb)
}

// objects returns a subchart's StatefulSet, Services and ConfigMap. Each of the server's mounts gets a PVC. No
// container has a probe, so a pod is ready as soon as it runs.
func (c subchart) objects(replicas int, server corev1.Container, pvcSize string, client corev1.ContainerPort, headlessPorts ...corev1.ContainerPort) []runtime.Object {
	rulesDir, rulesFile := "/etc/jmx-"+string(c), "jmx-"+string(c)+"-prometheus.yml"
	rules := &corev1.ConfigMap{
		ObjectMeta: c.meta("-jmx-configmap"),
		Data:       map[string]string{rulesFile: fmt.Sprintf("hostPort: localhost:%d\n", jmxPort)},
	}
	exporter := corev1.Container{
		Name: "prometheus-jmx-exporter", Image: exporterImage, Ports: []corev1.ContainerPort{spec.Port("", metricsPort)},
		Command:      []string{"java", "-jar", "jmx_prometheus_httpserver.jar", strconv.Itoa(metricsPort), rulesDir + "/" + rulesFile},
		VolumeMounts: []corev1.VolumeMount{spec.Mount("jmx-config", rulesDir)},
	}
	peers := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: []string{c.app()}},
		{Key: "release", Operator: metav1.LabelSelectorOpIn, Values: []string{release}},
	}}
	server.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(0))}
	set := &appsv1.StatefulSet{ObjectMeta: c.meta(""), Spec: appsv1.StatefulSetSpec{
		Replicas:            new(int32(replicas)),
		ServiceName:         c.name() + "-headless",
		Selector:            c.labels().Selector(),
		PodManagementPolicy: appsv1.OrderedReadyPodManagement,
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{
				Labels:      c.labels(),
				Annotations: map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": strconv.Itoa(metricsPort)},
			},
			Spec: corev1.PodSpec{
				Affinity:   spec.PreferredAntiAffinity(peers),
				Containers: []corev1.Container{exporter, server},
				Volumes:    []corev1.Volume{spec.ConfigMapVolume("jmx-config", rules.Name)},
			},
		},
	}}
	for _, mount := range server.VolumeMounts {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, spec.PVC(mount.Name, pvcSize))
	}
	return []runtime.Object{
		rules,
		&corev1.Service{
			ObjectMeta: c.meta("-headless"),
			Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: c.labels(), Ports: spec.ServicePortsFor(headlessPorts...)},
		},
		&corev1.Service{
			ObjectMeta: c.meta(""),
			Spec:       corev1.ServiceSpec{Selector: c.labels(), Ports: spec.ServicePortsFor(client, spec.Port("metrics", metricsPort))},
		},
		set,
	}
}
