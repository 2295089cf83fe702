package system

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A cluster's name is derived from each pod alone, so that the name stays the same whichever other pods are missing.

// Kubernetes' recommended labels.
const (
	NameLabel      = "app.kubernetes.io/name"
	InstanceLabel  = "app.kubernetes.io/instance"
	ComponentLabel = "app.kubernetes.io/component"
)

// ConfluentTypeLabel says which component of Confluent for Kubernetes a pod runs.
const ConfluentTypeLabel = "platform.confluent.io/type"

// ReleaseOf names the Helm release or the operator's resource that a pod belongs to, or returns "".
func ReleaseOf(pod *corev1.Pod) string {
	if pod.Labels[ConfluentTypeLabel] != "" {
		return pod.Labels["app"]
	}
	return cmp.Or(pod.Labels["kafka_cr"], pod.Labels[InstanceLabel], pod.Labels["release"])
}

// WorkloadOf names a pod's workload. It prefers the name of the headless Service, because StatefulSets that share a
// Service form one cluster.
func WorkloadOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case pod.Spec.Subdomain != "":
		return strings.TrimSuffix(pod.Spec.Subdomain, "-headless")
	case owner == nil:
		return cmp.Or(pod.Labels["app"], pod.Name)
	}
	return strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
}
