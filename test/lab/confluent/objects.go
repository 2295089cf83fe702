package confluent

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/kafka"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/spec"
	"github.com/decant/decant/test/lab/statefulset"
)

const (
	workDir     = "/mnt/config"
	initDir     = workDir + "/init"
	sharedDir   = workDir + "/shared"
	dataDir     = "/mnt/data/data0"
	loginModule = "io.confluent.kafka.server.plugins.auth.FileBasedLoginModule"
)

func (c component) isBroker() bool        { return c.kind == KafkaKind }
func (c component) apiKeysSecret() string { return c.Name + "-internal-listener-apikeys" }

func (c component) labels() spec.Labels {
	kind := strings.ToLower(c.kind.Name)
	return spec.Labels{"app": c.Name, "type": kind, "platform.confluent.io/type": kind, "confluent-platform": "true", "clusterId": namespace}
}

func (c component) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: c.labels(), OwnerReferences: c.kind.OwnerReferences(&c)}
}

func (c component) ports() []corev1.ContainerPort {
	monitoring := []corev1.ContainerPort{spec.Port("jmx", 7203), spec.Port("jolokia", 7777), spec.Port("prometheus", 7778)}
	if !c.isBroker() {
		return append([]corev1.ContainerPort{spec.Port("controller", controllerPort)}, monitoring...)
	}
	clients := []corev1.ContainerPort{spec.Port("external", externalPort), spec.Port("internal", internalPort)}
	return slices.Concat(clients, monitoring, []corev1.ContainerPort{spec.Port("replication", replicationPort)})
}

// objects returns the Kubernetes objects of a Kafka or KRaftController resource, in the order in which to create them.
func (p Platform) objects(c component) []runtime.Object {
	pdb := statefulset.PDB("", c.labels().Selector())
	pdb.ObjectMeta = c.meta(c.Name)
	objects := []runtime.Object{
		pdb,
		&corev1.ConfigMap{ObjectMeta: c.meta(c.Name + "-shared-config"), Data: map[string]string{"kafka.properties": c.sharedProperties()}},
		&corev1.ConfigMap{ObjectMeta: c.meta(c.Name + "-init-config"), Data: map[string]string{"template.jsonnet": toJSON(c.propertiesTemplate())}},
		&corev1.Service{ObjectMeta: c.meta(c.Name), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: c.labels(), Ports: spec.ServicePortsFor(c.ports()...),
		}},
	}
	for ordinal := range c.Spec.Replicas {
		objects = append(objects, c.podService(ordinal))
	}
	if c.isBroker() {
		keys := apiKeys{Keys: map[string]apiKey{}}
		for user, password := range p.passwords {
			keys.Keys[user] = apiKey{Mechanism: "PLAIN", Secret: password, HashFunction: "none", Cluster: "sandbox", User: user}
		}
		objects = append(objects, &corev1.Secret{
			ObjectMeta: c.meta(c.apiKeysSecret()),
			StringData: map[string]string{"apikeys.json": toJSON(keys), "plain.txt": p.loginFile(interBrokerUser)},
		})
	}
	return append(objects, p.statefulSet(c))
}

// podService returns the Service that selects a single pod. The brokers do not advertise these Services.
func (c component) podService(ordinal int) *corev1.Service {
	pod := statefulset.PodName(c.Name, ordinal)
	return &corev1.Service{ObjectMeta: c.meta(pod + "-internal"), Spec: corev1.ServiceSpec{
		PublishNotReadyAddresses: true, Selector: c.labels().With(appsv1.StatefulSetPodNameLabel, pod), Ports: spec.ServicePortsFor(c.ports()...),
	}}
}

// statefulSet returns a resource's StatefulSet. Its pods have no anti-affinity, because the real operator adds none
// unless the resource asks for it.
func (p Platform) statefulSet(c component) *appsv1.StatefulSet {
	mounts := []corev1.VolumeMount{
		spec.Mount("pod-shared-workdir", workDir),
		spec.Mount("init-config-volume", initDir),
		spec.Mount("shared-config-volume", sharedDir),
		spec.Mount("data0", dataDir),
	}
	volumes := []corev1.Volume{
		spec.EmptyDir("pod-shared-workdir"),
		spec.ConfigMapVolume("init-config-volume", c.Name+"-init-config"),
		spec.ConfigMapVolume("shared-config-volume", c.Name+"-shared-config"),
	}
	probePort := controllerPort
	if c.isBroker() {
		probePort = internalPort
		mounts = append(mounts, spec.Mount(c.apiKeysSecret(), "/mnt/secrets/"+c.apiKeysSecret()))
		volumes = append(volumes, spec.SecretVolume(c.apiKeysSecret(), c.apiKeysSecret(), 0o644))
	}
	container := func(name, image, script string) corev1.Container {
		return corev1.Container{Name: name, Image: image, Command: []string{"/bin/sh", "-xc"}, Args: []string{script}, VolumeMounts: mounts, Env: []corev1.EnvVar{
			spec.EnvFromField("CAAS_POD_ID", "metadata.name"), spec.EnvFromField("HOST_IP", "status.hostIP"), spec.EnvFromField("POD_IP", "status.podIP"),
			spec.EnvFromField("POD_NAME", "metadata.name"), spec.EnvFromField("POD_NAMESPACE", "metadata.namespace"), spec.EnvValue("USE_LOG4J2", "true"),
		}}
	}
	server := container(c.Name, c.Spec.Image.Application, workDir+"/"+c.Name+"/bin/run false true")
	server.Ports, server.ReadinessProbe = c.ports(), spec.TCPProbe(strconv.Itoa(probePort))
	return &appsv1.StatefulSet{ObjectMeta: c.meta(c.Name), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(c.Spec.Replicas)), ServiceName: c.Name, Selector: c.labels().Selector(),
		PodManagementPolicy: appsv1.ParallelPodManagement, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: c.labels(), Annotations: map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "7778"}},
			Spec: corev1.PodSpec{
				NodeSelector: p.NodeSelector, Volumes: volumes, Containers: []corev1.Container{server},
				InitContainers: []corev1.Container{container("config-init-container", c.Spec.Image.Init, "/opt/startup.sh")},
			},
		},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{spec.PVC("data0", c.Spec.DataVolumeCapacity)},
	}}
}

// sharedProperties returns the settings that are the same for all of a resource's pods.
func (c component) sharedProperties() string {
	var voters []string
	for i := range ControllerCount {
		voters = append(voters, fmt.Sprintf("%d@%s", firstControllerID+i, controllerAddress(i)))
	}
	settings := map[string]any{
		"controller.listener.names": "CONTROLLER", "controller.quorum.voters": strings.Join(voters, ","),
		"listeners": fmt.Sprintf("CONTROLLER://:%d", controllerPort), "listener.security.protocol.map": "CONTROLLER:PLAINTEXT",
		"default.replication.factor": 3, "min.insync.replicas": 2, "auto.create.topics.enable": false,
	}
	if c.isBroker() {
		secrets := "/mnt/secrets/" + c.apiKeysSecret()
		users := fmt.Sprintf(`config_path="%s/apikeys.json" refresh_ms="3000";`, secrets)
		outgoingLogin := fmt.Sprintf(`username="${file:%[1]s/plain.txt:username}" password="${file:%[1]s/plain.txt:password}" `, secrets)
		maps.Copy(settings, map[string]any{
			"listeners":                      fmt.Sprintf("EXTERNAL://:%d,INTERNAL://:%d,REPLICATION://:%d", externalPort, internalPort, replicationPort),
			"listener.security.protocol.map": "CONTROLLER:PLAINTEXT,EXTERNAL:PLAINTEXT,INTERNAL:SASL_PLAINTEXT,REPLICATION:SASL_PLAINTEXT",
			"inter.broker.listener.name":     "REPLICATION", "sasl.enabled.mechanisms": "PLAIN", "sasl.mechanism.inter.broker.protocol": "PLAIN",
			"confluent.balancer.enable": true,
		})
		for listener, options := range map[string]string{"internal": users, "replication": outgoingLogin + users} {
			prefix := "listener.name." + listener + "."
			settings[prefix+"sasl.enabled.mechanisms"], settings[prefix+"sasl.mechanism"] = "PLAIN", "PLAIN"
			settings[prefix+"plain.sasl.jaas.config"] = loginModule + " required " + options
		}
	}
	for key, value := range kafka.ParseProperties(strings.Join(c.Spec.ConfigOverrides.Server, "\n")) {
		settings[key] = value
	}
	return kafka.FormatProperties(settings)
}

// propertiesTemplate is the input from which the init container derives each pod's own Kafka properties. The real
// operator's template is a Jsonnet program. The lab's template is plain JSON, which is also valid Jsonnet.
type propertiesTemplate struct {
	FirstID    int            `json:"firstID"`
	RackLabels []string       `json:"rackLabels,omitempty"`
	Properties map[string]any `json:"properties"` // with %(pod)s for the pod's name
}

func (c component) propertiesTemplate() propertiesTemplate {
	if !c.isBroker() {
		return propertiesTemplate{FirstID: firstControllerID, Properties: map[string]any{"process.roles": "controller", "log.dirs": dataDir + "/logs"}}
	}
	host := "%(pod)s." + c.Name + "." + namespace + services.Domain
	advertised := fmt.Sprintf("EXTERNAL://%[1]s:%[2]d,INTERNAL://%[1]s:%[3]d,REPLICATION://%[1]s:%[4]d", host, externalPort, internalPort, replicationPort)
	return propertiesTemplate{
		RackLabels: c.Spec.RackAssignment.NodeLabels,
		Properties: map[string]any{"process.roles": "broker", "log.dirs": dataDir + "/logs", "advertised.listeners": advertised},
	}
}

// apiKeys are the users of a listener, as Confluent's login module reads them.
type apiKeys struct {
	Keys map[string]apiKey `json:"keys"`
}

type apiKey struct {
	Mechanism      string `json:"sasl_mechanism"`
	Secret         string `json:"hashed_secret"`
	HashFunction   string `json:"hash_function"`
	Cluster        string `json:"logical_cluster_id"`
	User           string `json:"user_id"`
	ServiceAccount bool   `json:"service_account"`
}

func toJSON(value any) string {
	encoded, _ := json.MarshalIndent(value, "", "  ") // strings, numbers and maps of them always encode
	return string(encoded)
}
