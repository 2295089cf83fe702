package gke

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState goes only by a provider id in this project. State would look for any other node by its name, and find it gone.
func (g *GKE) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := g.settings.addressOf(machine); err == nil && machine.ProviderID != "" {
		return g.State(ctx, machine)
	}
	return provider.Foreign, nil
}
