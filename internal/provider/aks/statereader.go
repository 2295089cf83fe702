package aks

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState identifies a machine only by a provider id in this subscription, and never by the machine's name.
func (a *AKS) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := a.settings.vmIDOf(machine); err == nil {
		return a.State(ctx, machine)
	}
	return provider.Foreign, nil
}
