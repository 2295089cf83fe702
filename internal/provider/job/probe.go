package job

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/provider"
)

// Probe lists the Jobs. It cannot detect a missing namespace, for which Kubernetes returns an empty list.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	if _, err := p.jobs().List(ctx, metav1.ListOptions{LabelSelector: keyLabel, Limit: 1}); err != nil {
		return provider.ProbeResult{}, fmt.Errorf("listing the Jobs in namespace %s: %w", p.namespace, err)
	}
	return provider.ProbeResult{
		Checked:    "listed the Jobs in namespace " + p.namespace,
		NotChecked: "that the namespace exists and admits the pod, and that its image can be pulled",
	}, nil
}
