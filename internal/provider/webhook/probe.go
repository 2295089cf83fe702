package webhook

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// placeholderMachine does not exist, so even a service that treats every call as a command has nothing to act on.
var placeholderMachine = model.Machine{Node: "decant-doctor-no-such-node"}

// Probe calls /state, which is the protocol's only read.
func (w *Webhook) Probe(ctx context.Context) (provider.ProbeResult, error) {
	state, err := w.State(ctx, placeholderMachine)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	result := provider.ProbeResult{Checked: "the webhook answers /state", NotChecked: "/add and /remove"}
	if w.Action() == model.MachineReboot {
		result.NotChecked = "/reboot"
	}
	if state != provider.Gone {
		result.Warnings = []string{fmt.Sprintf("The webhook reports the nonexistent machine %s as %s, but the protocol requires gone.",
			placeholderMachine.Node, state)}
	}
	return result, nil
}
