// Package spec has short constructors for the parts of Kubernetes objects. The lab's installations build their objects
// from them.
package spec

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Labels are an object's labels, or a selector.
type Labels map[string]string

// With returns a copy that has one more label.
func (l Labels) With(key, value string) Labels { return l.Merge(Labels{key: value}) }

// Merge returns a copy that also has the other labels.
func (l Labels) Merge(more Labels) Labels {
	merged := maps.Clone(l)
	maps.Copy(merged, more)
	return merged
}

// Selector returns a selector that requires all of the labels.
func (l Labels) Selector() *metav1.LabelSelector { return &metav1.LabelSelector{MatchLabels: l} }

// EnvValue returns an environment variable with a fixed value.
func EnvValue(name, value string) corev1.EnvVar { return corev1.EnvVar{Name: name, Value: value} }

// EnvFromField returns an environment variable whose value is a field of the pod.
func EnvFromField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}

// EnvFromSecret returns an environment variable whose value is a key of a Secret.
func EnvFromSecret(name, secret, key string) corev1.EnvVar {
	selector := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: key}
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: selector}}
}

// Port returns a named container port.
func Port(name string, port int32) corev1.ContainerPort {
	return corev1.ContainerPort{Name: name, ContainerPort: port}
}

// ServicePort returns a Service port whose target is the container port with the given name or number.
func ServicePort(name string, port int32, target string) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Port: port, TargetPort: intstr.Parse(target)}
}

// ServicePortsFor returns a Service port with the same name and number for each container port.
func ServicePortsFor(ports ...corev1.ContainerPort) (servicePorts []corev1.ServicePort) {
	for _, port := range ports {
		servicePorts = append(servicePorts, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort})
	}
	return servicePorts
}

// TCPProbe returns a probe that connects to the port with the given name or number.
func TCPProbe(port string) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.Parse(port)}}}
}

// Mount returns a mount of the volume at the path.
func Mount(volume, path string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: volume, MountPath: path}
}

// EmptyDir returns an emptyDir volume.
func EmptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

// ConfigMapVolume returns a volume with the keys of a ConfigMap.
func ConfigMapVolume(name, configMap string) corev1.Volume {
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap}}
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{ConfigMap: source}}
}

// SecretVolume returns a volume with the keys of a Secret, as files with the given mode.
func SecretVolume(name, secret string, mode int32) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret, DefaultMode: &mode}}}
}

// PVC returns a ReadWriteOnce PVC of the default storage class.
func PVC(name, size string) corev1.PersistentVolumeClaim {
	return corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}},
	}}
}

// Resources returns a resource list with CPU and memory.
func Resources(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// PreferredAntiAffinity prefers different nodes for the selected pods, with the lowest weight.
func PreferredAntiAffinity(pods *metav1.LabelSelector) *corev1.Affinity {
	term := corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: pods, TopologyKey: corev1.LabelHostname}}
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{term}}}
}

// RequiredAntiAffinity requires different nodes for the selected pods.
func RequiredAntiAffinity(pods *metav1.LabelSelector) *corev1.Affinity {
	term := corev1.PodAffinityTerm{LabelSelector: pods, TopologyKey: corev1.LabelHostname}
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}}
}

// PreferredZoneSpread spreads the selected pods over the zones where possible.
func PreferredZoneSpread(pods *metav1.LabelSelector) []corev1.TopologySpreadConstraint {
	return []corev1.TopologySpreadConstraint{{
		LabelSelector: pods, TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
	}}
}
