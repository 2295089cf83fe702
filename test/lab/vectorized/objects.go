package vectorized

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/lab/services"
	"github.com/decant/decant/test/lab/spec"
	"github.com/decant/decant/test/lab/statefulset"
)

const (
	kafkaPort    = 9092
	sourceDir    = "/mnt/operator"
	profileDir   = "/var/lib/redpanda/.config/rpk"
	nodePoolName = "default"
)

func (c cluster) selector() spec.Labels {
	return spec.Labels{"app.kubernetes.io/name": "redpanda", "app.kubernetes.io/instance": c.Name, "app.kubernetes.io/component": "redpanda"}
}

func (c cluster) labels() spec.Labels {
	return c.selector().Merge(spec.Labels{"app.kubernetes.io/part-of": "redpanda", "app.kubernetes.io/managed-by": "redpanda-operator"})
}

func (c cluster) meta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name + suffix, Labels: c.labels(), OwnerReferences: Kind.OwnerReferences(&c)}
}

func (c cluster) domain() string { return c.Name + "." + c.Namespace + services.Domain + "." }

// objects returns a Cluster's Kubernetes objects, in the order in which to create them.
func (o *Operator) objects(c cluster) []runtime.Object {
	pdb := statefulset.PDB("", c.selector().Selector())
	pdb.ObjectMeta = c.meta("")
	bind := func(name string, port int) []redpanda.Listener {
		return []redpanda.Listener{{Name: name, Address: "0.0.0.0", Port: port}}
	}
	config := redpanda.ToYAML(map[string]any{"redpanda": map[string]any{
		"data_directory": redpanda.DataPath, "empty_seed_starts_cluster": false, "seed_servers": o.Simulator.Options().SeedServers(),
		"rpc_server": map[string]any{"address": "0.0.0.0", "port": model.RPCPort},
		"kafka_api":  bind("kafka", kafkaPort),
		"admin":      bind("admin", redpanda.AdminPort),
	}})
	return []runtime.Object{
		pdb,
		&corev1.ServiceAccount{ObjectMeta: c.meta("")},
		&corev1.ConfigMap{ObjectMeta: c.meta("-base"), Data: map[string]string{"redpanda.yaml": config}},
		&corev1.Secret{
			ObjectMeta: c.meta("-lifecycle"),
			StringData: map[string]string{"postStart.sh": redpanda.HookScript, "preStop.sh": redpanda.HookScript},
		},
		&corev1.Service{ObjectMeta: c.meta(""), Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: c.selector(),
			Ports: spec.ServicePortsFor(spec.Port("admin", redpanda.AdminPort), spec.Port("kafka", kafkaPort)),
		}},
		o.statefulSet(c),
	}
}

func (o *Operator) statefulSet(c cluster) *appsv1.StatefulSet {
	pool := spec.Labels{"cluster.redpanda.com/nodepool": nodePoolName}
	meta := c.meta("")
	meta.Labels = c.labels().Merge(pool)
	pvc := spec.PVC(redpanda.DataVolumeName, c.Spec.Storage.Capacity)
	pvc.Labels = meta.Labels

	source, config := spec.Mount("configmap-dir", sourceDir), spec.Mount("config-dir", "/etc/redpanda")
	profile, data := spec.Mount("rpk-profile", profileDir), spec.Mount(pvc.Name, redpanda.DataPath)
	pathEnv := []corev1.EnvVar{spec.EnvValue("CONFIG_SOURCE_DIR", sourceDir), spec.EnvValue("RPK_PROFILE_DESTINATION", profileDir+"/rpk.yaml")}
	configurator := corev1.Container{
		Name: "redpanda-configurator", Image: redpanda.OperatorImage, Command: []string{"/redpanda-operator"}, Args: []string{"configure"},
		VolumeMounts: []corev1.VolumeMount{config, profile, source, data},
		Env: append([]corev1.EnvVar{
			spec.EnvValue("SERVICE_FQDN", c.domain()),
			spec.EnvValue("CONFIG_DESTINATION", redpanda.ConfigFile),
			spec.EnvValue("REDPANDA_RPC_PORT", strconv.Itoa(model.RPCPort)),
			spec.EnvFromField("NODE_NAME", "spec.nodeName"), spec.EnvFromField("HOST_IP_ADDRESS", "status.hostIP"),
			spec.EnvValue("EXTERNAL_CONNECTIVITY", "false"), spec.EnvValue("RACK_AWARENESS", "true"),
		}, pathEnv...),
	}
	hook := func(script string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/scripts/" + script}}}
	}
	readinessScript := fmt.Sprintf(`%s --api-urls "http://${POD_NAME}.%s:%d" | grep 'Healthy:.*true'`, redpanda.HealthProbe, c.domain(), redpanda.AdminPort)
	broker := corev1.Container{
		Name: "redpanda", Image: c.Spec.Image + ":" + c.Spec.Version, Command: []string{"/usr/bin/rpk"},
		Args: []string{"redpanda", "start", "--check=false", fmt.Sprintf("--advertise-rpc-addr=$(POD_NAME).%s:%d", c.domain(), model.RPCPort)},
		Env: []corev1.EnvVar{
			spec.EnvValue("REDPANDA_ENVIRONMENT", "kubernetes"),
			spec.EnvFromField("POD_NAME", "metadata.name"),
			spec.EnvFromField("POD_NAMESPACE", "metadata.namespace"),
			spec.EnvFromField("POD_IP", "status.podIP"),
		},
		Ports:        []corev1.ContainerPort{spec.Port("rpc", model.RPCPort), spec.Port("admin", redpanda.AdminPort), spec.Port("kafka", kafkaPort)},
		VolumeMounts: []corev1.VolumeMount{config, spec.Mount("hook-scripts-dir", "/scripts"), profile, data},
		Resources:    c.Spec.Resources,
		Lifecycle:    &corev1.Lifecycle{PostStart: hook("postStart.sh"), PreStop: hook("preStop.sh")},
		ReadinessProbe: &corev1.Probe{
			TimeoutSeconds: 5,
			ProbeHandler:   corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"bash", "-xc", readinessScript}}},
		},
	}
	updater := corev1.Container{
		Name: "rpk-profile-updater", Image: redpanda.OperatorImage, Command: []string{"/redpanda-operator"}, Args: []string{"rpk-profile-watcher"},
		Env: pathEnv, VolumeMounts: []corev1.VolumeMount{source, profile},
	}
	return &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
		Replicas: new(c.Status.CurrentReplicas), ServiceName: c.Name, Selector: c.selector().Merge(pool).Selector(),
		PodManagementPolicy: appsv1.ParallelPodManagement, UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{pvc},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{
			ServiceAccountName: c.Name, TerminationGracePeriodSeconds: new(int64(120)), NodeSelector: c.Spec.NodeSelector,
			Affinity: spec.RequiredAntiAffinity(c.selector().Selector()), TopologySpreadConstraints: spec.PreferredZoneSpread(c.selector().Selector()),
			InitContainers: []corev1.Container{configurator}, Containers: []corev1.Container{broker, updater},
			Volumes: []corev1.Volume{
				spec.ConfigMapVolume(source.Name, c.Name+"-base"), spec.EmptyDir(config.Name), spec.EmptyDir(profile.Name),
				spec.SecretVolume("hook-scripts-dir", c.Name+"-lifecycle", 0o555),
			},
		}},
	}}
}
