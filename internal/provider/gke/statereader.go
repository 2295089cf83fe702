package gke

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState identifies a machine only by a provider id in this project. State would search for any other node by its
// name, and report it as Gone.
func (g *GKE) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := g.settings.locationOf(machine); err == nil && machine.ProviderID != "" {
		return g.State(ctx, machine)
	}
	return provider.Foreign, nil
}
