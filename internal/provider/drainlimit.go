package provider

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// drainLimits are the clouds' default time limits on a drain. A node's cloud is recognized by its node pool label.
var drainLimits = []struct {
	label, cloud string
	limit        time.Duration
}{
	{"cloud.google.com/gke-nodepool", "GKE", time.Hour},
	{"eks.amazonaws.com/nodegroup", "EKS", 15 * time.Minute},
	{"kubernetes.azure.com/agentpool", "AKS", 30 * time.Minute},
}

// DrainDeadline returns the deadline of a drain that began at the given time, or nil if no limit is known. A configured
// limit takes precedence over the cloud's default.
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
