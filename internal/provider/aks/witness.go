package aks

import (
	"context"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
)

// Testify goes only by a provider id in this subscription, and never by a name.
func (a *AKS) Testify(ctx context.Context, machine plan.Machine) (provider.State, error) {
	if _, err := a.settings.vmIDOf(machine); err == nil {
		return a.State(ctx, machine)
	}
	return provider.Foreign, nil
}
