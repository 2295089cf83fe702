// Package statefulset builds the lab's default StatefulSets, Services and PodDisruptionBudgets for Kafka and ZooKeeper,
// which a lab uses when it has no shape. It also has the naming helpers that the shapes share.
package statefulset

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// The names that all the lab's StatefulSets share.
const (
	Namespace     = "streaming"
	DataVolume    = "datadir"
	InstanceLabel = "app.kubernetes.io/instance"
)

// Set describes a StatefulSet and its headless Service.
type Set struct {
	Name      string
	App       string // the label app.kubernetes.io/name, and the container's name
	Instance  string // the pods of one instance have anti-affinity to each other, and share a PodDisruptionBudget
	Component string // distinguishes the sets of one instance; empty if the instance has only one set
	Replicas  int
	Image     string
	DataPath  string
	Ports     []corev1.ContainerPort
}

// PodName returns the name of a StatefulSet's pod.
func PodName(set string, ordinal int) string { return fmt.Sprintf("%s-%d", set, ordinal) }

// ParsePodName undoes PodName.
func ParsePodName(pod string) (set string, ordinal int, ok bool) {
	dash := strings.LastIndex(pod, "-")
	ordinal, err := strconv.Atoi(pod[dash+1:])
	return pod[:max(0, dash)], ordinal, dash > 0 && err == nil
}

// PodDNSName returns the DNS name that a pod gets from its set's headless Service.
func PodDNSName(pod string) string {
	set, _, _ := ParsePodName(pod)
	return pod + "." + set + "." + Namespace + ".svc.cluster.local"
}

// DataVolumes returns the data volumes of a broker or voter. In every installation their names start with "data".
func DataVolumes(pod *corev1.Pod) []corev1.Volume {
	return slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v corev1.Volume) bool { return !strings.HasPrefix(v.Name, "data") })
}

// PDB returns a PodDisruptionBudget that lets one of the selected pods be unavailable.
func PDB(name string, selector *metav1.LabelSelector) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: selector.MatchLabels},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))},
	}
}

// Objects returns the Service and the StatefulSet. If Name equals Instance, it also returns the PodDisruptionBudget
// that all the sets of that instance share.
func (s Set) Objects() []runtime.Object {
	instance := &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": s.App, InstanceLabel: s.Instance}}
	labels := maps.Clone(instance.MatchLabels)
	if s.Component != "" {
		labels["app.kubernetes.io/component"] = s.Component
	}
	meta := metav1.ObjectMeta{Namespace: Namespace, Name: s.Name, Labels: labels}
	service := &corev1.Service{
		ObjectMeta: meta,
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, PublishNotReadyAddresses: true, Selector: labels},
	}
	for _, port := range s.Ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort})
	}
	objects := []runtime.Object{service}
	if s.Name == s.Instance {
		objects = append(objects, PDB(s.Name, instance))
	}
	return append(objects, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
		Replicas:            new(int32(s.Replicas)),
		ServiceName:         s.Name,
		Selector:            &metav1.LabelSelector{MatchLabels: labels},
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Template:            corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.podSpec(instance)},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: DataVolume},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("20Gi")}},
			},
		}},
	}})
}

func (s Set) podSpec(peers *metav1.LabelSelector) corev1.PodSpec {
	return corev1.PodSpec{
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: peers, TopologyKey: corev1.LabelHostname}},
		}},
		Containers: []corev1.Container{{
			Name:         s.App,
			Image:        s.Image,
			Ports:        s.Ports,
			VolumeMounts: []corev1.VolumeMount{{Name: DataVolume, MountPath: s.DataPath}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU:    resource.MustParse("1"),
				corev1.ResourceMemory: resource.MustParse("2Gi"),
			}},
		}},
	}
}
