package clusterapi

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Probe reviews the MachineDeployments that addTo names.
func (p *Provider) Probe(ctx context.Context) (provider.ProbeResult, error) {
	notes, err := p.reviewDeployments(ctx, func(deployments []deployment, _ []machine) ([]string, error) {
		for _, name := range p.settings.AddTo {
			if firstOrNil(deployments, func(d deployment) bool { return d.Name == name }) == nil {
				return nil, p.settings.missingDeploymentError(name)
			}
		}
		return p.settings.AddTo, nil
	})
	return provider.ProbeResult{
		Checked: fmt.Sprintf("read Cluster %s/%s and its MachineDeployments %s",
			p.settings.Namespace, p.settings.Cluster, wording.Enumerate(p.settings.AddTo)),
		NotChecked: "scaling them, and deleting Machines", Warnings: notes,
	}, err
}
