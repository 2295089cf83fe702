package strimzi

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/test/lab/spec"
)

const (
	deleteClaimAnnotation = "strimzi.io/delete-claim"

	kafkaImage    = "quay.io/strimzi/kafka:1.2.0-kafka-4.3.1"
	operatorImage = "quay.io/strimzi/operator:1.2.0"
	agentPort     = 8443
	configDir     = "/opt/kafka/custom-config/"
	rackDir       = "/opt/kafka/init"
)

func clusterLabels(cluster string) spec.Labels {
	return spec.Labels{kindLabel: "Kafka", ClusterLabel: cluster, nameLabel: cluster + "-kafka"}
}

func (p nodePool) labels() spec.Labels {
	return clusterLabels(p.cluster.Name).Merge(spec.Labels{
		poolLabel: p.Name, "strimzi.io/component-type": "kafka", "app.kubernetes.io/name": "kafka", "app.kubernetes.io/instance": p.cluster.Name,
		"app.kubernetes.io/managed-by": "strimzi-cluster-operator", "app.kubernetes.io/part-of": "strimzi-" + p.cluster.Name,
	})
}

func (p nodePool) hasRole(role string) bool { return slices.Contains(p.Spec.Roles, role) }
func (p nodePool) podSetName() string       { return p.cluster.Name + "-" + p.Name }
func (p nodePool) podName(id int) string    { return fmt.Sprintf("%s-%d", p.podSetName(), id) }
func (p nodePool) serviceName() string      { return p.cluster.Name + "-kafka-brokers" }
func (p nodePool) hostname(id int) string {
	return p.podName(id) + "." + p.serviceName() + "." + namespace + ".svc"
}

func (p nodePool) ownerReferences() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: PoolKind.APIVersion(), Kind: PoolKind.Name, Name: p.Name, UID: p.UID}}
}

func (p nodePool) volumes() []volume {
	if p.Spec.Storage.Type == "jbod" {
		return p.Spec.Storage.Volumes
	}
	return []volume{p.Spec.Storage.volume}
}

// validate rejects a KafkaNodePool that the real CRD or operator would reject. One invalid pool stops the
// reconciliation of the whole cluster.
func (p nodePool) validate() error {
	if !p.hasRole("broker") && !p.hasRole("controller") || len(p.volumes()) == 0 {
		return fmt.Errorf("KafkaNodePool %s needs a role and a volume", p.Name)
	}
	for _, v := range p.volumes() {
		if _, err := resource.ParseQuantity(v.Size); v.Type != "ephemeral" && (v.Type != "persistent-claim" || err != nil) {
			return fmt.Errorf("KafkaNodePool %s has a volume of type %q and size %q", p.Name, v.Type, v.Size)
		}
	}
	return nil
}

func (v volume) name() string {
	if v.ID == nil {
		return "data"
	}
	return fmt.Sprintf("data-%d", *v.ID)
}

func (v volume) mountPath() string { return "/var/lib/kafka/" + v.name() }

// pvcs returns the PVCs that the pool's desired pods need. If a volume sets deleteClaim, the KafkaNodePool owns its
// PVCs, so they are garbage collected when the pool is deleted.
func (p nodePool) pvcs() (pvcs []*corev1.PersistentVolumeClaim) {
	for _, id := range p.desiredIDs {
		for _, v := range p.volumes() {
			if v.Type == "ephemeral" {
				continue
			}
			pvc := spec.PVC(v.name()+"-"+p.podName(id), v.Size)
			pvc.Labels, pvc.Spec.StorageClassName = p.labels(), v.Class
			pvc.Annotations = map[string]string{deleteClaimAnnotation: strconv.FormatBool(v.DeleteClaim)}
			if v.DeleteClaim {
				pvc.OwnerReferences = p.ownerReferences()
			}
			pvcs = append(pvcs, &pvc)
		}
	}
	return pvcs
}

// desiredPod returns the pod of the Kafka node with this id. The pod has no anti-affinity unless a pod template adds
// it. If the KafkaNodePool has a pod template, the Kafka resource's pod template is ignored.
func (o *Operator) desiredPod(pool nodePool, id int) corev1.Pod {
	name, template := pool.podName(id), cmp.Or(pool.Spec.Template.Pod, pool.cluster.Spec.Kafka.Template.Pod, new(podTemplate))
	labels := pool.labels().Merge(template.Metadata.Labels).Merge(spec.Labels{
		brokerRoleLabel: strconv.FormatBool(pool.hasRole("broker")), "strimzi.io/controller-role": strconv.FormatBool(pool.hasRole("controller")),
		"strimzi.io/pod-name":                name,
		"statefulset.kubernetes.io/pod-name": name,
		"strimzi.io/controller":              "strimzipodset",
		"strimzi.io/controller-name":         pool.podSetName(),
	})
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: template.Metadata.Annotations}, Spec: corev1.PodSpec{
		Hostname: name, Subdomain: pool.serviceName(), NodeSelector: o.NodeSelector,
		Affinity: template.Affinity, Tolerations: template.Tolerations, TopologySpreadConstraints: template.TopologySpreadConstraints,
	}}
	container := corev1.Container{
		Name:      "kafka",
		Image:     kafkaImage,
		Args:      []string{"/opt/kafka/kafka_run.sh"},
		Ports:     o.ports(pool),
		Resources: pool.Spec.Resources,
	}
	mount := func(volume corev1.Volume, path string) {
		pod.Spec.Volumes, container.VolumeMounts = append(pod.Spec.Volumes, volume), append(container.VolumeMounts, spec.Mount(volume.Name, path))
	}
	inMemory := func(name string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}
	}
	mount(inMemory("strimzi-tmp"), "/tmp")
	for _, v := range pool.volumes() {
		data := spec.EmptyDir(v.name())
		if v.Type != "ephemeral" {
			data.VolumeSource = corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: v.name() + "-" + name}}
		}
		mount(data, v.mountPath())
	}
	if o.UseExample {
		mount(spec.ConfigMapVolume("kafka-metrics-and-logging", name), configDir)
		// The real probe checks that Kafka's state is RUNNING. A TCP probe is equivalent, because Kafka reaches that
		// state when it opens its ports.
		container.ReadinessProbe = spec.TCPProbe("tcp-ctrlplane")
		if pool.hasRole("broker") {
			container.ReadinessProbe = spec.TCPProbe("tcp-replication")
		}
	}
	if pool.cluster.Spec.Kafka.Rack != nil && pool.hasRole("broker") {
		mount(inMemory("rack-volume"), rackDir)
		pod.Spec.InitContainers = []corev1.Container{{
			Name:         "kafka-init",
			Image:        operatorImage,
			VolumeMounts: []corev1.VolumeMount{spec.Mount("rack-volume", rackDir)},
		}}
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

func (o *Operator) ports(pool nodePool) []corev1.ContainerPort {
	ports := []corev1.ContainerPort{spec.Port("tcp-kafkaagent", agentPort)}
	if pool.hasRole("controller") {
		ports = append(ports, spec.Port("tcp-ctrlplane", o.ControlPlanePort))
	}
	if pool.hasRole("broker") {
		ports = append(ports, o.brokerPorts(pool.cluster)...)
	}
	return ports
}

func (o *Operator) brokerPorts(cluster kafkaResource) []corev1.ContainerPort {
	ports := []corev1.ContainerPort{spec.Port("tcp-replication", o.ReplicationPort)}
	for _, l := range cluster.Spec.Kafka.Listeners {
		// The two standard listeners keep the port names from Strimzi's first releases.
		name := cmp.Or(map[listener]string{{"plain", 9092, false}: "clients", {"tls", 9093, true}: "clientstls"}[l], l.Name)
		ports = append(ports, spec.Port("tcp-"+name, l.Port))
	}
	return ports
}

// newPDB returns the PodDisruptionBudget that covers all the cluster's pods. It uses minAvailable, because
// maxUnavailable requires an owner whose replicas Kubernetes can count.
func newPDB(cluster string, podCount int) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: cluster + "-kafka"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: clusterLabels(cluster).Selector(), MinAvailable: new(intstr.FromInt(podCount - 1))},
	}
}
