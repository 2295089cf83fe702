package webhook

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// noMachine is made up, so that even a service which takes every call for an order has nothing to act on.
var noMachine = model.Machine{Node: "decant-doctor-no-such-node"}

// Probe asks /state, the protocol's one read.
func (w *Webhook) Probe(ctx context.Context) (provider.ProbeResult, error) {
	state, err := w.State(ctx, noMachine)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	findings := provider.ProbeResult{Checked: "the webhook answers /state", NotChecked: "/add and /remove"}
	if w.Action() == model.MachineReboot {
		findings.NotChecked = "/reboot"
	}
	if state != provider.Gone {
		findings.Warnings = []string{fmt.Sprintf("It calls the made-up machine %s %s, where the protocol asks for gone.", noMachine.Node, state)}
	}
	return findings, nil
}
