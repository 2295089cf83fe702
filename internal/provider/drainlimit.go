package provider

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

// drainLimits says how long each cloud waits, by default, for a drain that the cloud has started itself. A node's cloud
// is recognized by its node pool label.
var drainLimits = []struct {
	label, cloud string
	limit        time.Duration
}{
	{"cloud.google.com/gke-nodepool", "GKE", time.Hour},
	{"eks.amazonaws.com/nodegroup", "EKS", 15 * time.Minute},
	{"kubernetes.azure.com/agentpool", "AKS", 30 * time.Minute},
}

// DrainDeadline returns the time by which somebody else's drain of the node must finish, or nil if no limit is known. A
// configured limit takes precedence over the cloud's default.
func DrainDeadline(node *corev1.Node, began time.Time, configuredLimit time.Duration) *upgrade.Deadline {
	if configuredLimit > 0 {
		return &upgrade.Deadline{At: began.Add(configuredLimit), Of: fmt.Sprintf("the configured limit of %s on a drain", configuredLimit)}
	}
	for _, known := range drainLimits {
		if node.Labels[known.label] != "" {
			return &upgrade.Deadline{At: began.Add(known.limit), Of: fmt.Sprintf("%s's limit of %s on a drain", known.cloud, known.limit)}
		}
	}
	return nil
}
