package redpanda

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/decant/decant/test/lab/spec"
)

// ConfigurationCommand is the prefix of the command that the chart's post-install Job runs. In the lab, that Job
// succeeds at once.
const ConfigurationCommand = "/redpanda-operator sync-cluster-config"

// ConsoleAndJob returns the objects that the chart installs by default and that Chart omits: Redpanda Console and the
// post-install Job. The Job's finished pod stays on its node.
func (s *Simulator) ConsoleAndJob() []runtime.Object {
	return append(s.options.console(), s.options.configurationJob())
}

func (o Options) console() []runtime.Object {
	name, selector := o.Release+"-console", o.releaseLabels().With("app.kubernetes.io/name", "console")
	meta := o.objectMeta(name)
	meta.Labels = selector.Merge(spec.Labels{
		"app.kubernetes.io/managed-by": "Helm",
		"app.kubernetes.io/version":    "v3.9.0",
		"helm.sh/chart":                "console-3.9.0",
	})
	port := spec.Port("http", 8080)
	pod := corev1.PodSpec{
		ServiceAccountName: name, AutomountServiceAccountToken: new(false),
		Volumes: []corev1.Volume{spec.ConfigMapVolume("configs", name), spec.SecretVolume("redpanda-certificates", o.certificateSecret("default"), 0o644)},
		Containers: []corev1.Container{{
			Name: "console", Image: "docker.redpanda.com/redpandadata/console:v3.9.0", Args: []string{"--config.filepath=/etc/console/configs/config.yaml"},
			Ports: []corev1.ContainerPort{port},
			VolumeMounts: []corev1.VolumeMount{
				{Name: "configs", MountPath: "/etc/console/configs", ReadOnly: true},
				spec.Mount("redpanda-certificates", "/etc/tls/certs"),
			},
		}},
	}
	return []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: meta, AutomountServiceAccountToken: new(false)},
		&corev1.ConfigMap{
			ObjectMeta: meta,
			Data:       map[string]string{"config.yaml": ToYAML(object{"kafka": object{"brokers": o.addresses(o.podHost, kafkaAPI.port)}})},
		},
		&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: selector, Ports: spec.ServicePortsFor(port)}},
		&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(1)),
			Selector: selector.Selector(),
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: pod},
		}},
	}
}

func (o Options) configurationJob() *batchv1.Job {
	name := o.Release + "-configuration"
	secrets, _ := o.secretVolumes()
	labels := o.releaseLabels().Merge(spec.Labels{"app.kubernetes.io/name": "redpanda-configuration", componentLabel: "redpanda-post-install"})
	return &batchv1.Job{ObjectMeta: o.objectMeta(name), Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, ServiceAccountName: o.Release, AutomountServiceAccountToken: new(false),
			Volumes:        append(secrets, spec.ConfigMapVolume(baseConfigMount.Name, o.Release), spec.EmptyDir(configMount.Name)),
			InitContainers: []corev1.Container{bootstrapContainer()},
			Containers: []corev1.Container{{
				Name:         "post-install",
				Image:        OperatorImage,
				Command:      strings.Fields(ConfigurationCommand + " --redpanda-yaml " + baseConfigDir + "/redpanda.yaml"),
				VolumeMounts: o.withSecretMounts(spec.Mount(configMount.Name, "/tmp/config"), baseConfigMount),
			}},
		},
	}}}
}
