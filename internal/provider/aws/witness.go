package aws

import (
	"context"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
)

// Testify goes only by an instance id that EC2 lists in this account and region. A name made from an address passes from one instance to the next.
func (a *AWS) Testify(ctx context.Context, machine plan.Machine) (provider.State, error) {
	id := instanceID(machine)
	if id == "" {
		return provider.Foreign, nil
	}
	found, err := a.instance(ctx, id)
	switch {
	case err != nil:
		return "", err
	case found == nil:
		return provider.Foreign, nil
	}
	return found.machineState()
}
