// Package brokeronly derives a broker-only StatefulSet from one whose pods are both Kafka brokers and KRaft
// controllers. Scaling up the original would add a controller, and a surge broker must not be one.
//
// The copy's pods keep the original's labels and headless Service, so the original's DNS names, certificates,
// NetworkPolicies and PodDisruptionBudget cover them. Their ordinals continue after the original's, so a node id that
// is derived from the ordinal is unused.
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

// maxNameLength leaves room for the hash that Kubernetes appends to a StatefulSet's name in a label.
const maxNameLength = 52

// copyName returns the name of a StatefulSet's copy. It keeps the last word of the original's name, because Bitnami's
// start-up script derives the name of the headless Service from that word.
func copyName(original string) string {
	lastWordAt := strings.LastIndex(original, "-") + 1
	return original[:lastWordAt] + "surge-" + original[lastWordAt:]
}

// Copy returns a broker-only copy of a StatefulSet, with zero replicas, and the rewritten ConfigMaps that the copy
// uses. configMaps has the data of the ConfigMaps that the original's pods use, by name.
func Copy(original *appsv1.StatefulSet, configMaps map[string]map[string]string) (*appsv1.StatefulSet, []corev1.ConfigMap, error) {
	set := &appsv1.StatefulSet{Spec: *original.Spec.DeepCopy()}
	set.Namespace, set.Name = original.Namespace, copyName(original.Name)
	if len(set.Name) > maxNameLength {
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
		if data := rewriter.rewriteConfigMap(configMaps[name]); !maps.Equal(data, configMaps[name]) {
			copies = append(copies, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: set.Namespace, Name: name + "-surge"}, Data: data})
			for _, reference := range configMapReferences(pod) {
				if reference.Name == name {
					reference.Name += "-surge"
				}
			}
		}
	}
	for _, container := range containersOf(pod) {
		rewriter.rewriteContainer(container)
	}
	if err := rewriter.checkBrokerOnly(); err != nil {
		return nil, nil, err
	}
	for _, container := range containersOf(pod) {
		removeControllerPorts(container, rewriter.controllerPorts, rewriter.brokerPort)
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

func configMapReferences(pod *corev1.PodSpec) (references []*corev1.LocalObjectReference) {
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

func containersOf(pod *corev1.PodSpec) (containers []*corev1.Container) {
	for _, list := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range list {
			containers = append(containers, &list[i])
		}
	}
	return containers
}

// removeControllerPorts removes the controller's ports from a container, and points any probe of those ports at the
// broker's port.
func removeControllerPorts(container *corev1.Container, controllerPorts []int32, brokerPort int32) {
	var removedNames []intstr.IntOrString
	container.Ports = slices.DeleteFunc(container.Ports, func(port corev1.ContainerPort) bool {
		if slices.Contains(controllerPorts, port.ContainerPort) {
			removedNames = append(removedNames, intstr.FromString(port.Name))
		}
		return slices.Contains(controllerPorts, port.ContainerPort)
	})
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		socket := cmp.Or(probe, &corev1.Probe{}).TCPSocket
		if socket != nil && (slices.Contains(removedNames, socket.Port) || slices.Contains(controllerPorts, socket.Port.IntVal)) {
			socket.Port = intstr.FromInt32(brokerPort)
		}
	}
}
