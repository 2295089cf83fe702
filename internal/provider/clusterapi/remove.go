package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Remove deletes the Machine, and lowers the replicas of its MachineSet and MachineDeployment. If somebody else has
// deleted the Machine, Remove does not lower the replicas.
func (p *Provider) Remove(ctx context.Context, key string, target model.Machine) error {
	var found *machine
	err := p.retryWhileWaiting(ctx, func() (err error) {
		found, err = p.machineOf(ctx, target)
		if err != nil || found == nil || found.isDeleting() {
			return refuseIfDenied(err)
		}
		return p.beginRemoval(ctx, provider.RunOf(key), *found)
	})
	switch {
	case err != nil:
		return err
	case found == nil: // An earlier call may have stopped just before its last writes.
		return p.finishAllRemovals(ctx)
	case found.deploymentName() == "":
		return nil
	default:
		return p.finishRemovals(ctx, found.deploymentName())
	}
}

func (p *Provider) beginRemoval(ctx context.Context, run string, m machine) (err error) {
	if !m.hasRemovalHook() {
		if err := p.requireRemovable(ctx, m); err != nil {
			return refuseIfDenied(err)
		}
		if m.ResourceVersion, err = p.management.patch(ctx, objectPatch{machines, m.ObjectMeta, annotationPatch{removalHook: run}, nil}); err != nil {
			return refuseIfDenied(err)
		}
	}
	return p.management.deleteMachine(ctx, m)
}

func (p *Provider) requireRemovable(ctx context.Context, m machine) error {
	if err := m.requireDeployment(); err != nil {
		return err
	}
	d, err := get[deployment](ctx, p.management, machineDeployments, m.deploymentName())
	if err != nil {
		return err
	}
	return p.requireScalable(ctx, d)
}

func (m machine) requireDeployment() error {
	if m.deploymentName() == "" || m.setName() == "" {
		return provider.Refusef("Machine %s of node %s belongs to no MachineDeployment", m.Name, m.nodeName())
	}
	return nil
}

// finishRemovals completes every removal that has begun in a MachineDeployment, including the removals of other runs.
// That is safe because the Machines are already deleted, and only the replicas remain to be lowered.
func (p *Provider) finishRemovals(ctx context.Context, deploymentName string) error {
	return p.retryWhileWaiting(ctx, func() error {
		for {
			snapshot, err := p.readSnapshot(ctx, deploymentName)
			if err != nil {
				return err
			}
			step, err := snapshot.nextPatch()
			if step == nil {
				return err
			}
			if _, err := p.management.patch(ctx, *step); err != nil {
				return err
			}
		}
	})
}

func (p *Provider) readSnapshot(ctx context.Context, name string) (snapshot deploymentSnapshot, err error) {
	// A deleted MachineDeployment is treated as having no replicas, so that the hooks on its Machines are released.
	if snapshot.deployment, err = get[deployment](ctx, p.management, machineDeployments, name); err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if snapshot.machines, err = list[machine](ctx, p.management, machines, name); err != nil {
		return snapshot, err
	}
	if snapshot.sets, err = list[machineSet](ctx, p.management, machineSets, name); err != nil {
		return snapshot, err
	}
	reread, err := get[deployment](ctx, p.management, machineDeployments, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return snapshot, err
	}
	if reread.ResourceVersion != snapshot.ResourceVersion {
		return snapshot, waitError(fmt.Sprintf("MachineDeployment %s to stop changing", name))
	}
	return snapshot, nil
}

func (p *Provider) finishAllRemovals(ctx context.Context) error {
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return err
	}
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	sets, err := list[machineSet](ctx, p.management, machineSets, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		hasLoweredSet := slices.ContainsFunc(sets, func(s machineSet) bool {
			return s.Labels[deploymentLabel] == d.Name && s.Annotations[loweredAnnotation] != ""
		})
		if hasLoweredSet || d.Annotations[removingAnnotation] != "" || slices.ContainsFunc(d.ownMachines(all), machine.isBeingRemoved) {
			if err := p.finishRemovals(ctx, d.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
