package gke

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState identifies a machine only by a provider id in this project. Given a node without a provider id, State
// would search for the node's name, and report the machine as Gone.
func (g *GKE) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if _, err := g.settings.locationOf(machine); err == nil && machine.ProviderID != "" {
		return g.State(ctx, machine)
	}
	return provider.Foreign, nil
}
