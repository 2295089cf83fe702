package kafka

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Objects returns the cluster's Kubernetes objects.
func (c *Cluster) Objects() ([]runtime.Object, error) {
	var objects []runtime.Object
	ports := []corev1.ContainerPort{{Name: "kafka", ContainerPort: ClientPort}}
	if c.options.SecureListeners {
		var err error
		if objects, err = c.secrets(); err != nil {
			return nil, err
		}
		ports = append(ports,
			corev1.ContainerPort{Name: "kafka-tls", ContainerPort: TLSPort},
			corev1.ContainerPort{Name: "kafka-mtls", ContainerPort: MutualTLSPort},
			corev1.ContainerPort{Name: "kafka-scram", ContainerPort: SCRAMPort},
		)
	}
	if c.options.Colocate {
		objects = append(objects, statefulService(ControllerSet, c.ControllerPods(), []corev1.ContainerPort{{Name: "controller", ContainerPort: ControllerPort}})...)
	}
	return append(objects, statefulService(BrokerSet, c.options.Brokers, ports)...), nil
}

func statefulService(name string, replicas int, ports []corev1.ContainerPort) []runtime.Object {
	labels := map[string]string{"app.kubernetes.io/name": "kafka", "app.kubernetes.io/instance": name}
	meta := metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: labels}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	var servicePorts []corev1.ServicePort
	for _, port := range ports {
		servicePorts = append(servicePorts, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort})
	}
	return []runtime.Object{
		&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
			ClusterIP:                corev1.ClusterIPNone,
			PublishNotReadyAddresses: true,
			Selector:                 labels,
			Ports:                    servicePorts,
		}},
		&policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:       selector,
			MaxUnavailable: new(intstr.FromInt32(1)),
		}},
		&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas:            new(int32(replicas)),
			ServiceName:         name,
			Selector:            selector,
			PodManagementPolicy: appsv1.ParallelPodManagement,
			Template:            corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec(selector, ports)},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
				ObjectMeta: metav1.ObjectMeta{Name: DataVolume},
				Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("20Gi")}},
				},
			}},
		}},
	}
}

func podSpec(peers *metav1.LabelSelector, ports []corev1.ContainerPort) corev1.PodSpec {
	return corev1.PodSpec{
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: peers, TopologyKey: corev1.LabelHostname}},
		}},
		Containers: []corev1.Container{{
			Name:         "kafka",
			Image:        "apache/kafka:4.1.2",
			Ports:        ports,
			VolumeMounts: []corev1.VolumeMount{{Name: DataVolume, MountPath: "/var/lib/kafka/data"}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU:    resource.MustParse("1"),
				corev1.ResourceMemory: resource.MustParse("2Gi"),
			}},
		}},
	}
}
