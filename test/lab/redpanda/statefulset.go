package redpanda

import (
	"crypto/sha256"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/spec"
)

// OperatorImage is the image of the operator. The pods' sidecar and bootstrap containers use it too.
const OperatorImage = "docker.redpanda.com/redpandadata/redpanda-operator:v26.2.1"

const (
	cacheVolumeName = "tiered-storage-dir"
	cachePath       = DataPath + "/cloud_storage_cache"
	cacheBytes      = int64(5 * gibibyte)
	scriptsDir      = "/etc/secrets/configurator/scripts/"
	hooksDir        = "/var/lifecycle"
)

var (
	configMount     = spec.Mount("config", configDir)
	baseConfigMount = spec.Mount("base-config", baseConfigDir)
	dataMount       = spec.Mount(DataVolumeName, DataPath)
	tokenMount      = corev1.VolumeMount{Name: "kube-api-access", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}
)

func unprivileged() *corev1.SecurityContext {
	return &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), RunAsNonRoot: new(true)}
}

// Image returns the image of the broker's container.
func (o Options) Image() string {
	return "docker.redpanda.com/redpandadata/redpanda:" + o.Version.String()
}

func (o Options) podSelector() spec.Labels {
	return o.releaseLabels().With(componentLabel, "redpanda-statefulset")
}

func (o Options) statefulSet() *appsv1.StatefulSet {
	pod := metav1.ObjectMeta{
		Labels:      o.chartLabels().Merge(o.podSelector()).Merge(spec.Labels{pdbLabel: o.Release, "cluster.redpanda.com/broker": "true"}),
		Annotations: map[string]string{"config.redpanda.com/checksum": fmt.Sprintf("%x", sha256.Sum256([]byte(o.baseConfig()["redpanda.yaml"])))},
	}
	set := &appsv1.StatefulSet{
		ObjectMeta: o.objectMeta(o.Release),
		Spec: appsv1.StatefulSetSpec{
			Replicas:            new(int32(o.Brokers)),
			ServiceName:         o.Release,
			Selector:            o.podSelector().Selector(),
			PodManagementPolicy: appsv1.ParallelPodManagement,
			UpdateStrategy:      appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType},
			Template:            corev1.PodTemplateSpec{ObjectMeta: pod, Spec: o.podSpec()},
		},
	}
	if o.DataVolume == DataOnPVC {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, o.pvcTemplate(DataVolumeName, o.DiskBytes))
	}
	if o.TieredCachePVC {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, o.pvcTemplate(cacheVolumeName, cacheBytes))
	}
	return set
}

func (o Options) podSpec() corev1.PodSpec {
	secrets, _ := o.secretVolumes()
	token := corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}}
	return corev1.PodSpec{
		ServiceAccountName:            o.Release,
		AutomountServiceAccountToken:  new(false),
		TerminationGracePeriodSeconds: new(int64(90)),
		SecurityContext:               &corev1.PodSecurityContext{RunAsUser: new(int64(101)), FSGroup: new(int64(101))},
		InitContainers:                []corev1.Container{o.tuningContainer(), o.configuratorContainer(), bootstrapContainer()},
		Containers:                    []corev1.Container{o.redpandaContainer(), o.sidecarContainer()},
		Volumes: append(secrets,
			spec.SecretVolume("lifecycle-scripts", o.Release+"-sts-lifecycle", 0o775),
			spec.ConfigMapVolume(baseConfigMount.Name, o.Release),
			spec.EmptyDir(configMount.Name),
			spec.SecretVolume(o.Release+"-configurator", o.Release+"-configurator", 0o775),
			o.dataVolume(),
			corev1.Volume{
				Name:         tokenMount.Name,
				VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{token}}},
			},
		),
		Affinity:                  spec.RequiredAntiAffinity(o.podSelector().Selector()),
		TopologySpreadConstraints: spec.PreferredZoneSpread(o.podSelector().Selector()),
	}
}

func (o Options) tuningContainer() corev1.Container {
	return corev1.Container{
		Name: "tuning", Image: o.Image(), Command: []string{"/bin/bash", "-c", "rpk redpanda tune all"},
		VolumeMounts: o.withSecretMounts(spec.Mount(baseConfigMount.Name, configDir), dataMount),
		SecurityContext: &corev1.SecurityContext{
			Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), RunAsNonRoot: new(false),
			Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_RESOURCE"}},
		},
	}
}

func (o Options) configuratorContainer() corev1.Container {
	return corev1.Container{
		Name: "redpanda-configurator", Image: o.Image(), SecurityContext: unprivileged(),
		Command: []string{"/bin/bash", "-c", `exec $CONFIGURATOR_SCRIPT "${SERVICE_NAME}" "${KUBERNETES_NODE_NAME}"`},
		Env: append([]corev1.EnvVar{
			spec.EnvValue("CONFIGURATOR_SCRIPT", scriptsDir+"configurator.sh"), spec.EnvFromField("SERVICE_NAME", "metadata.name"),
			spec.EnvFromField("KUBERNETES_NODE_NAME", "spec.nodeName"), spec.EnvFromField("HOST_IP_ADDRESS", "status.hostIP"),
		}, o.rpkEnvironment()...),
		VolumeMounts: o.withSecretMounts(configMount, baseConfigMount, spec.Mount(o.Release+"-configurator", scriptsDir)),
	}
}

func bootstrapContainer() corev1.Container {
	return corev1.Container{
		Name: "bootstrap-yaml-envsubst", Image: OperatorImage, SecurityContext: unprivileged(),
		Command:      []string{"/redpanda-operator", "bootstrap", "--in-dir", baseConfigDir, "--out-dir", "/tmp/config"},
		Resources:    corev1.ResourceRequirements{Requests: spec.Resources("100m", "125Mi"), Limits: spec.Resources("100m", "125Mi")},
		VolumeMounts: []corev1.VolumeMount{spec.Mount(configMount.Name, "/tmp/config/"), spec.Mount(baseConfigMount.Name, baseConfigDir+"/")},
	}
}

func containerPorts() (ports []corev1.ContainerPort) {
	for _, a := range []api{adminAPI, proxyAPI, kafkaAPI, schemaAPI} {
		if a == schemaAPI {
			ports = append(ports, spec.Port("rpc", rpcPort))
		}
		ports = append(ports, spec.Port(a.name, a.port), spec.Port(a.externalName, a.externalPort))
	}
	return ports
}

func (o Options) redpandaContainer() corev1.Container {
	env := slices.Concat(podEnvironment(), o.rpkEnvironment(), []corev1.EnvVar{
		spec.EnvValue("REDPANDA_METRICS_K8S_VERSION", "v1.34.0"), spec.EnvValue("REDPANDA_METRICS_K8S_DEPLOYMENT_TYPE", "helm"),
		spec.EnvValue("REDPANDA_METRICS_K8S_CHART_VERSION", "26.2.1"), spec.EnvValue("REDPANDA_METRICS_K8S_OPERATOR_IMAGE_VERSION", OperatorImage),
	})
	if o.SASL {
		env = append(env, spec.EnvValue("RP_BOOTSTRAP_USER", "$(RPK_USER):$(RPK_PASS):$(RPK_SASL_MECHANISM)"))
	}
	mounts := o.withSecretMounts(configMount, baseConfigMount, spec.Mount("lifecycle-scripts", hooksDir), dataMount, tokenMount)
	if o.TieredCachePVC {
		mounts = append(mounts, spec.Mount(cacheVolumeName, cachePath))
	}
	hook := func(script string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{
			Exec: &corev1.ExecAction{Command: []string{"bash", "-c", "timeout 45 bash " + hooksDir + "/" + script + " || true"}},
		}
	}
	return corev1.Container{
		Name:            "redpanda",
		Image:           o.Image(),
		Command:         []string{"rpk", "redpanda", "start", fmt.Sprintf("--advertise-rpc-addr=%s:%d", o.podHost("$(SERVICE_NAME)"), rpcPort)},
		Env:             env,
		Ports:           containerPorts(),
		VolumeMounts:    mounts,
		Lifecycle:       &corev1.Lifecycle{PostStart: hook("postStart.sh"), PreStop: hook("preStop.sh")},
		Resources:       corev1.ResourceRequirements{Limits: spec.Resources("1", "2.5Gi")},
		SecurityContext: unprivileged(),
		LivenessProbe: &corev1.Probe{
			ProbeHandler:        corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(AdminPort)}},
			InitialDelaySeconds: 10, PeriodSeconds: 10, FailureThreshold: 3,
		},
	}
}

func (o Options) sidecarContainer() corev1.Container {
	return corev1.Container{
		Name:    "sidecar",
		Image:   OperatorImage,
		Command: []string{"/redpanda-operator"},
		Args: []string{
			"supervisor", "--", "/redpanda-operator", "sidecar",
			"--redpanda-yaml", ConfigFile,
			"--redpanda-cluster-namespace", o.Namespace,
			"--redpanda-cluster-name", o.Release,
			"--selector=helm.sh/chart=" + chartName + ",app.kubernetes.io/name=redpanda,app.kubernetes.io/instance=" + o.Release,
			"--run-broker-probe",
			"--broker-probe-broker-url", fmt.Sprintf("%s:%d", o.podHost("$(SERVICE_NAME)"), AdminPort),
			"--watch-rpk-profile", "--rpk-profile-source=" + baseConfigDir + "/redpanda.yaml",
		},
		Env: slices.Concat(o.rpkEnvironment(), podEnvironment()),
		VolumeMounts: o.withSecretMounts(configMount, corev1.VolumeMount{
			Name: baseConfigMount.Name, MountPath: baseConfigDir, ReadOnly: true,
		}, tokenMount),
		SecurityContext: unprivileged(),
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8093)}},
			InitialDelaySeconds: 1, PeriodSeconds: 10, FailureThreshold: 3,
		},
	}
}

func podEnvironment() []corev1.EnvVar {
	return []corev1.EnvVar{
		spec.EnvFromField("SERVICE_NAME", "metadata.name"),
		spec.EnvFromField("POD_IP", "status.podIP"),
		spec.EnvFromField("HOST_IP", "status.hostIP"),
	}
}

func (o Options) rpkEnvironment() []corev1.EnvVar {
	if !o.SASL {
		return nil
	}
	return []corev1.EnvVar{
		spec.EnvFromSecret("RPK_PASS", o.bootstrapSecret(), "password"),
		spec.EnvValue("RPK_USER", Superuser),
		spec.EnvValue("RPK_SASL_MECHANISM", "SCRAM-SHA-256"),
	}
}

// secretVolumes returns the volumes with the users and the certificates, which nearly every container mounts.
func (o Options) secretVolumes() (volumes []corev1.Volume, mounts []corev1.VolumeMount) {
	add := func(volume corev1.Volume, path string) {
		volumes, mounts = append(volumes, volume), append(mounts, spec.Mount(volume.Name, path))
	}
	if o.SASL {
		add(spec.SecretVolume("users", usersSecret, 0o644), "/etc/secrets/users")
	}
	for _, name := range o.mountedCertificates() {
		add(spec.SecretVolume("redpanda-"+name+"-cert", o.certificateSecret(name), 0o440), certificateDir(name))
	}
	return volumes, mounts
}

func (o Options) withSecretMounts(more ...corev1.VolumeMount) []corev1.VolumeMount {
	_, mounts := o.secretVolumes()
	return append(mounts, more...)
}

func (o Options) dataVolume() corev1.Volume {
	volume := corev1.Volume{Name: DataVolumeName}
	switch o.DataVolume {
	case DataOnEmptyDir:
		volume.EmptyDir = &corev1.EmptyDirVolumeSource{}
	case DataOnHostPath:
		volume.HostPath = &corev1.HostPathVolumeSource{Path: o.HostPath}
	default:
		// No PVC has this name. Kubernetes replaces this volume with the pod's own PVC, because the StatefulSet has a
		// volumeClaimTemplate of the same name.
		volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: DataVolumeName}
	}
	return volume
}

func (o Options) pvcTemplate(name string, bytes int64) corev1.PersistentVolumeClaim {
	pvc := spec.PVC(name, resource.NewQuantity(bytes, resource.BinarySI).String())
	pvc.Labels = o.releaseLabels().With(componentLabel, "redpanda")
	if o.StorageClass != "" {
		pvc.Spec.StorageClassName = new(o.StorageClass)
	}
	return pvc
}
