package aws

import (
	"context"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// MachineState identifies a machine only by an instance id that EC2 lists in this account and region. It never uses a
// DNS name, because an address can pass from one instance to another.
func (a *AWS) MachineState(ctx context.Context, machine model.Machine) (provider.State, error) {
	id := instanceID(machine)
	if id == "" {
		return provider.Foreign, nil
	}
	found, err := a.readInstance(ctx, id)
	switch {
	case err != nil:
		return "", err
	case found == nil:
		return provider.Foreign, nil
	}
	return found.machineState()
}
