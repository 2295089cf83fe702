package webhook

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState believes "gone" only of a node that the settings call this service's, since the protocol has the same word for a machine that it never knew.
func (w *Webhook) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if !w.nodes.Matches(labels.Set(machine.Labels)) {
		return provider.Foreign, nil
	}
	state, err := w.State(ctx, machine)
	if state == provider.Gone && w.nodes.Empty() {
		return provider.Foreign, nil
	}
	return state, err
}
