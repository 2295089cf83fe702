package bitnami

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab/spec"
)

const (
	kafkaImage   = "docker.io/bitnami/kafka:4.0.0-debian-12-r10"
	kubectlImage = "docker.io/bitnami/kubectl:1.33.4-debian-12-r0"

	volumeDir      = "/bitnami/kafka"
	dataDir        = volumeDir + "/data"
	secretsDir     = "/opt/bitnami/kafka/config/secrets"
	propertiesFile = "/opt/bitnami/kafka/config/server.properties"
)

var (
	podIdentityEnv = []corev1.EnvVar{spec.EnvFromField("MY_POD_NAME", "metadata.name"), spec.EnvFromField("MY_POD_NAMESPACE", "metadata.namespace")}
	loginEnv       = []corev1.EnvVar{
		spec.EnvValue("KAFKA_CLIENT_USERS", clientUser),
		spec.EnvValue("KAFKA_CLIENT_PASSWORDS_FILE", secretsDir+"/client-passwords"),
		spec.EnvValue("KAFKA_INTER_BROKER_USER", "inter_broker_user"),
		spec.EnvValue("KAFKA_INTER_BROKER_PASSWORD_FILE", secretsDir+"/inter-broker-password"),
		spec.EnvValue("KAFKA_CONTROLLER_USER", "controller_user"),
		spec.EnvValue("KAFKA_CONTROLLER_PASSWORD_FILE", secretsDir+"/controller-password"),
	}
	sharedMount  = spec.Mount("init-shared", "/shared")
	secretsMount = corev1.VolumeMount{Name: "kafka-sasl", MountPath: secretsDir, ReadOnly: true}
	unprivileged = &corev1.SecurityContext{
		RunAsUser: new(int64(1001)), RunAsGroup: new(int64(1001)), RunAsNonRoot: new(true), ReadOnlyRootFilesystem: new(true),
		AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
)

func (r Release) statefulSet(set kafkaSet) *appsv1.StatefulSet {
	passwords := corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: passwordsSecret}}}
	pod := corev1.PodSpec{
		ServiceAccountName: releaseName, AutomountServiceAccountToken: new(r.ExternalAccess),
		SecurityContext: &corev1.PodSecurityContext{
			FSGroup:        new(int64(1001)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Affinity:       spec.PreferredAntiAffinity(instanceLabels.With(componentLabel, set.component).Selector()),
		InitContainers: []corev1.Container{r.prepareConfigContainer(set)},
		Containers:     []corev1.Container{r.kafkaContainer(set)},
		Volumes: []corev1.Volume{
			spec.ConfigMapVolume("kafka-configmaps", set.name+"-configuration"),
			spec.EmptyDir("kafka-secret-config"), spec.EmptyDir("kafka-config"), spec.EmptyDir("tmp"), spec.EmptyDir(sharedMount.Name),
			{
				Name:         secretsMount.Name,
				VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{passwords}}},
			},
			spec.EmptyDir("logs"),
		},
	}
	if r.hasExternalListener(set) {
		discovery := initContainer("auto-discovery", kubectlImage, discoveryScript)
		discovery.Env = slices.Concat(podIdentityEnv, []corev1.EnvVar{spec.EnvValue("AUTODISCOVERY_SERVICE_TYPE", "LoadBalancer")})
		discovery.VolumeMounts = []corev1.VolumeMount{sharedMount}
		pod.InitContainers = slices.Insert(pod.InitContainers, 0, discovery)
	}
	checksum := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	annotations := map[string]string{"checksum/configuration": checksum(r.serverProperties(set)), "checksum/secret": checksum(r.password)}
	return &appsv1.StatefulSet{ObjectMeta: set.meta(set.name), Spec: appsv1.StatefulSetSpec{
		Replicas:            new(int32(set.replicas)),
		ServiceName:         set.headlessServiceName(),
		Selector:            set.selector().Selector(),
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: chartLabels.Merge(set.selector()), Annotations: annotations}, Spec: pod,
		},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{spec.PVC("data", "8Gi")},
	}}
}

func (r Release) hasExternalListener(set kafkaSet) bool { return r.ExternalAccess && set.isBroker }

func initContainer(name, image, script string) corev1.Container {
	return corev1.Container{
		Name: name, Image: image, Command: []string{"/bin/bash"}, Args: []string{"-ec", script}, SecurityContext: unprivileged,
		Resources: corev1.ResourceRequirements{Requests: spec.Resources("100m", "128Mi"), Limits: spec.Resources("150m", "192Mi")},
	}
}

func (r Release) prepareConfigContainer(set kafkaSet) corev1.Container {
	container := initContainer("prepare-config", kafkaImage, prepareScript(r.Controllers, r.hasExternalListener(set)))
	container.Env = slices.Concat([]corev1.EnvVar{spec.EnvValue("BITNAMI_DEBUG", "false")}, podIdentityEnv, []corev1.EnvVar{
		spec.EnvValue("KAFKA_FULLNAME", releaseName),
		spec.EnvValue("CLUSTER_DOMAIN", "cluster.local"),
		spec.EnvValue("KAFKA_VOLUME_DIR", volumeDir),
		spec.EnvValue("KAFKA_CONF_FILE", "/config/server.properties"),
		spec.EnvValue("KAFKA_MIN_ID", strconv.Itoa(set.minID)),
		spec.EnvValue("KAFKA_CONTROLLER_SVC_NAME", r.controllers().headlessServiceName()),
		spec.EnvValue("KAFKA_CONTROLLER_PORT", strconv.Itoa(controllerPort)),
	})
	for i := range r.Controllers {
		container.Env = append(container.Env, spec.EnvFromSecret(fmt.Sprintf("KAFKA_CONTROLLER_%d_DIR_ID", i), kraftSecret, fmt.Sprintf("controller-%d-id", i)))
	}
	if r.hasExternalListener(set) {
		container.Env = append(container.Env, spec.EnvValue("EXTERNAL_ACCESS_LISTENER_NAME", "EXTERNAL"), spec.EnvValue("EXTERNAL_ACCESS_PORT", strconv.Itoa(loadBalancerPort)))
	}
	container.Env = append(container.Env, loginEnv...)
	container.VolumeMounts = []corev1.VolumeMount{
		spec.Mount("data", volumeDir), spec.Mount("kafka-config", "/config"), spec.Mount("kafka-configmaps", "/configmaps"),
		spec.Mount("kafka-secret-config", "/secret-config"), spec.Mount("tmp", "/tmp"), sharedMount, secretsMount,
	}
	return container
}

// kafkaContainer returns the main container, which is ready as soon as its first port is open. On a pod with both roles
// that is the controller's port, which opens before the broker serves clients.
func (r Release) kafkaContainer(set kafkaSet) corev1.Container {
	ports := r.ports(set)
	container := corev1.Container{
		Name: "kafka", Image: kafkaImage, Ports: ports, SecurityContext: unprivileged, ReadinessProbe: spec.TCPProbe(ports[0].Name),
		LivenessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"pgrep", "-f", "kafka"}}}},
		Resources:     corev1.ResourceRequirements{Requests: spec.Resources("500m", "512Mi"), Limits: spec.Resources("750m", "768Mi")},
		Env: []corev1.EnvVar{
			spec.EnvValue("KAFKA_HEAP_OPTS", "-XX:InitialRAMPercentage=75 -XX:MaxRAMPercentage=75"),
			spec.EnvValue("KAFKA_CFG_PROCESS_ROLES", set.roles()),
		},
		VolumeMounts: []corev1.VolumeMount{
			spec.Mount("data", volumeDir), spec.Mount("logs", "/opt/bitnami/kafka/logs"),
			{Name: "kafka-config", MountPath: propertiesFile, SubPath: "server.properties"}, spec.Mount("tmp", "/tmp"),
		},
	}
	if set.isController {
		container.Env = append(container.Env, spec.EnvValue("KAFKA_INITIAL_CONTROLLERS_FILE", "/shared/initial-controllers.txt"))
		container.VolumeMounts = append(container.VolumeMounts, sharedMount)
	}
	container.Env = slices.Concat(container.Env, []corev1.EnvVar{
		spec.EnvValue("BITNAMI_DEBUG", "false"),
		spec.EnvFromSecret("KAFKA_KRAFT_CLUSTER_ID", kraftSecret, "cluster-id"),
		spec.EnvValue("KAFKA_KRAFT_BOOTSTRAP_SCRAM_USERS", "true"),
	}, loginEnv)
	container.VolumeMounts = append(container.VolumeMounts, secretsMount)
	return container
}

func (r Release) ports(set kafkaSet) (ports []corev1.ContainerPort) {
	if set.isController {
		ports = append(ports, spec.Port("controller", controllerPort))
	}
	if set.isBroker {
		ports = append(ports, spec.Port("client", clientPort), spec.Port("interbroker", interBrokerPort))
	}
	if r.hasExternalListener(set) {
		ports = append(ports, spec.Port("external", externalPort))
	}
	return ports
}
