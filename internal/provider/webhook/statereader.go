package webhook

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState trusts the answer "gone" only for a node that a configured nodeSelector matches, because a service gives
// the same answer for a machine that it never managed.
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
