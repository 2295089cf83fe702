package redpanda

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
)

const (
	containerName = "redpanda"
	rpcPort       = 33145
)

var fingerprint = system.Fingerprint{
	Name:          containerName,
	StartCommands: []string{"redpanda start", "--redpanda-cfg"},
	ServerImages:  []string{"redpanda", "redpanda-unstable", "redpanda-nightly"},
	IsServerVariable: func(name string) bool {
		return name == "REDPANDA_ENVIRONMENT"
	},
	IsServerPort: func(port corev1.ContainerPort) bool {
		return port.ContainerPort == adminPort || port.ContainerPort == rpcPort
	},
}

// Recognize reports whether a pod is a Redpanda broker, and returns the name of its cluster. That is the name of the
// pod's Helm release or operator resource. If the pod has neither, it is the name of the pod's workload.
func (System) Recognize(pod *corev1.Pod) (string, bool) {
	// Older charts lack the broker label.
	hasBrokerLabel := pod.Labels["cluster.redpanda.com/broker"] == "true" || strings.HasSuffix(pod.Labels[system.ComponentLabel], "-statefulset")
	isChartBroker := hasBrokerLabel && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == containerName })
	if !isChartBroker && !fingerprint.Matches(pod) {
		return "", false
	}
	return cmp.Or(system.ReleaseOf(pod), system.WorkloadOf(pod)), true
}
