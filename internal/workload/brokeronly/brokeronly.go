// Package brokeronly derives a StatefulSet of Kafka brokers from one whose pods are both brokers and
// KRaft controllers. A further pod of the original would be a controller too, which a surge broker must not be.
//
// The copy's pods keep the original's labels and headless Service, so its DNS names, certificates,
// NetworkPolicies and PodDisruptionBudget cover them. Their ordinals follow the original's, so a
// node id that is made from the ordinal is a new one.
package brokeronly

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/decant/decant/internal/model"
)

// maxName leaves room for the hash that Kubernetes appends to a StatefulSet's name in a label.
const maxName = 52

// copyName is that of a StatefulSet's copy. It ends as the original's does, because Bitnami's
// start-up script takes the name of the pod's headless Service from that last word.
func copyName(original string) string {
	last := strings.LastIndex(original, "-") + 1
	return original[:last] + "surge-" + original[last:]
}

// Copy returns the copy with no replicas, and the ConfigMaps that it needs in place of some of the
// original's. configMaps has the data of those that the original's pods use, by name.
func Copy(original *appsv1.StatefulSet, configMaps map[string]map[string]string) (*appsv1.StatefulSet, []corev1.ConfigMap, error) {
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: original.Namespace, Name: copyName(original.Name)}, Spec: *original.Spec.DeepCopy()}
	if len(set.Name) > maxName {
		return nil, nil, fmt.Errorf("the name %s would be too long", set.Name)
	}
	spec := &set.Spec
	start := cmp.Or(spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start + *spec.Replicas
	spec.Ordinals, spec.Replicas, spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetOrdinals{Start: start}, new(int32(0)), nil
	metav1.SetMetaDataLabel(&set.ObjectMeta, model.CopyOfLabel, original.Name)
	metav1.SetMetaDataLabel(&spec.Template.ObjectMeta, model.CopyOfLabel, original.Name)
	spec.Selector = metav1.AddLabelToSelector(spec.Selector, model.CopyOfLabel, original.Name)

	pod := &spec.Template.Spec
	rewriter := newRewriter(pod, configMaps)
	var copies []corev1.ConfigMap
	for _, name := range ConfigMapsOf(pod) {
		if data := rewriter.configMap(configMaps[name]); !maps.Equal(data, configMaps[name]) {
			copies = append(copies, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name + "-surge"}, Data: data})
			renameConfigMap(pod, name, name+"-surge")
		}
	}
	for _, container := range containersOf(pod) {
		rewriter.container(container)
	}
	if err := rewriter.check(); err != nil {
		return nil, nil, err
	}
	for _, container := range containersOf(pod) {
		closePorts(container, rewriter.closedPorts, rewriter.openPort)
	}
	return set, copies, nil
}

// ConfigMapsOf names the ConfigMaps that a pod mounts or takes variables from.
func ConfigMapsOf(pod *corev1.PodSpec) []string {
	var names []string
	for _, reference := range configMapReferences(pod) {
		names = append(names, reference.Name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func renameConfigMap(pod *corev1.PodSpec, from, to string) {
	for _, reference := range configMapReferences(pod) {
		if reference.Name == from {
			reference.Name = to
		}
	}
}

func configMapReferences(pod *corev1.PodSpec) []*corev1.LocalObjectReference {
	var references []*corev1.LocalObjectReference
	for _, volume := range pod.Volumes {
		if volume.ConfigMap != nil {
			references = append(references, &volume.ConfigMap.LocalObjectReference)
		}
	}
	for _, container := range containersOf(pod) {
		for _, source := range container.EnvFrom {
			if source.ConfigMapRef != nil {
				references = append(references, &source.ConfigMapRef.LocalObjectReference)
			}
		}
	}
	return references
}

func containersOf(pod *corev1.PodSpec) []*corev1.Container {
	var containers []*corev1.Container
	for _, list := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range list {
			containers = append(containers, &list[i])
		}
	}
	return containers
}

// closePorts drops the controller's ports from a container, and points the probes of those at the broker's.
func closePorts(container *corev1.Container, closed []int32, open int32) {
	var gone []intstr.IntOrString
	container.Ports = slices.DeleteFunc(container.Ports, func(port corev1.ContainerPort) bool {
		if slices.Contains(closed, port.ContainerPort) {
			gone = append(gone, intstr.FromString(port.Name))
		}
		return slices.Contains(closed, port.ContainerPort)
	})
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil && probe.TCPSocket != nil && (slices.Contains(gone, probe.TCPSocket.Port) || slices.Contains(closed, probe.TCPSocket.Port.IntVal)) {
			probe.TCPSocket.Port = intstr.FromInt32(open)
		}
	}
}
