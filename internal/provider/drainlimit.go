package provider

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// drainLimits are the clouds' defaults, by the label of their pools.
var drainLimits = []struct {
	label, cloud string
	limit        time.Duration
}{
	{"cloud.google.com/gke-nodepool", "GKE", time.Hour},
	{"eks.amazonaws.com/nodegroup", "EKS", 15 * time.Minute},
	{"kubernetes.azure.com/agentpool", "AKS", 30 * time.Minute},
}

// DrainDeadline is when a drain that began at the given time runs out, or nil if no limit is known. A configured limit outranks the clouds' own.
func DrainDeadline(node *corev1.Node, began time.Time, configured time.Duration) *upgrade.Deadline {
	if configured > 0 {
		return &upgrade.Deadline{At: began.Add(configured), Of: fmt.Sprintf("the configured limit of %s on a drain", configured)}
	}
	for _, known := range drainLimits {
		if node.Labels[known.label] != "" {
			return &upgrade.Deadline{At: began.Add(known.limit), Of: fmt.Sprintf("%s's limit of %s on a drain", known.cloud, known.limit)}
		}
	}
	return nil
}
