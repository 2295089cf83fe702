package clusterapi

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Remove deletes the Machine and lowers the replicas above it. One that somebody else has deleted is left as it is.
func (p *Provider) Remove(ctx context.Context, key string, pinned model.Machine) error {
	var found *machine
	err := p.retrying(ctx, func() (err error) {
		if found, err = p.machineOf(ctx, pinned); err != nil || found == nil || found.deleting() {
			return refuseIfDenied(err)
		}
		return p.beginRemoval(ctx, provider.RunOf(key), *found)
	})
	switch {
	case err != nil:
		return err
	case found == nil: // an earlier call may have ended just before its last writes
		return p.finishAllRemovals(ctx)
	case found.deploymentName() == "":
		return nil
	default:
		return p.finishRemovals(ctx, found.deploymentName())
	}
}

func (p *Provider) beginRemoval(ctx context.Context, run string, m machine) (err error) {
	if !m.hooked() {
		if err := p.requireRemovable(ctx, m); err != nil {
			return refuseIfDenied(err)
		}
		if m.ResourceVersion, err = p.management.apply(ctx, change{machines, m.ObjectMeta, marks{removalHook: run}, nil}); err != nil {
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
		return provider.Refusef("Machine %s of node %s belongs to no MachineDeployment", m.Name, m.node())
	}
	return nil
}

// finishRemovals sees through every removal that has begun in a MachineDeployment, whoever began it:
// their Machines have been deleted, so all that is left is to make the numbers agree.
func (p *Provider) finishRemovals(ctx context.Context, name string) error {
	return p.retrying(ctx, func() error {
		for {
			f, err := p.family(ctx, name)
			if err != nil {
				return err
			}
			step, err := f.next()
			if step == nil {
				return err
			}
			if _, err := p.management.apply(ctx, *step); err != nil {
				return err
			}
		}
	})
}

func (p *Provider) family(ctx context.Context, name string) (f family, err error) {
	// A deployment that has gone counts as one of no replicas, so that its Machines are not kept waiting.
	if f.deployment, err = get[deployment](ctx, p.management, machineDeployments, name); err != nil && !apierrors.IsNotFound(err) {
		return f, err
	}
	if f.machines, err = list[machine](ctx, p.management, machines, name); err != nil {
		return f, err
	}
	if f.sets, err = list[set](ctx, p.management, machineSets, name); err != nil {
		return f, err
	}
	again, err := get[deployment](ctx, p.management, machineDeployments, name)
	if err != nil && !apierrors.IsNotFound(err) {
		return f, err
	}
	if again.ResourceVersion != f.ResourceVersion {
		return f, notYet(fmt.Sprintf("MachineDeployment %s to stop changing", name))
	}
	return f, nil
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
	sets, err := list[set](ctx, p.management, machineSets, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		lowered := slices.ContainsFunc(sets, func(s set) bool { return s.Labels[deploymentLabel] == d.Name && s.Annotations[loweredMark] != "" })
		if lowered || d.Annotations[removingMark] != "" || slices.ContainsFunc(d.own(all), machine.leaving) {
			if err := p.finishRemovals(ctx, d.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
