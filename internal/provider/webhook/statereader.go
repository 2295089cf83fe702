package webhook

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState trusts the answer "gone" only for a node that a configured nodeSelector matches, because a service also
// answers "gone" for a machine that it never managed.
func (w *Webhook) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	if !w.nodeSelector.Matches(labels.Set(machine.Labels)) {
		return provider.Foreign, nil
	}
	state, err := w.State(ctx, machine)
	if state == provider.Gone && w.nodeSelector.Empty() {
		return provider.Foreign, nil
	}
	return state, err
}
