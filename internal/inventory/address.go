package inventory

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// HasAddress reports whether host is the pod's IP address, or a DNS name that begins with the pod's name or hostname.
// A name inside Kubernetes must be in the pod's namespace, under a headless Service or as a Service of the pod's own.
func HasAddress(pod *corev1.Pod, host string) bool {
	labels := strings.Split(host, ".")
	names := []string{pod.Name, pod.Spec.Hostname}
	if id := pod.Labels["brokerId"]; id != "" { // Koperator names a broker's Service so, and gives its pod a random suffix
		names = append(names, pod.Labels["kafka_cr"]+"-"+id)
	}
	namespace := pod.Namespace
	switch {
	case len(labels) > 3 && labels[3] == "svc": // pod.service.namespace.svc
		namespace = labels[2]
	case len(labels) > 2 && labels[2] == "svc": // service.namespace.svc
		namespace = labels[1]
	}
	return labels[0] != "" && (host == pod.Status.PodIP || slices.Contains(names, labels[0]) && namespace == pod.Namespace)
}
