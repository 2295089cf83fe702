package clusterapi

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// SuspendAutoscaling changes nothing, since the pre-drain hook is what keeps Cluster API from taking a machine.
// It is here because the end of a run is known only to a Restrainer.
func (*Provider) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// ResumeAutoscaling takes back the Machines that the run ordered and that never joined, finishes its removals, and drops its records.
func (p *Provider) ResumeAutoscaling(ctx context.Context, run string) error {
	if err := p.retrying(ctx, func() error { return p.tidyMachines(ctx, run) }); err != nil {
		return err
	}
	if err := p.finishAllRemovals(ctx); err != nil {
		return err
	}
	return p.retrying(ctx, func() error { return p.dropOrders(ctx, run) })
}

func (p *Provider) tidyMachines(ctx context.Context, run string) error {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		placed, err := d.orders()
		if err != nil {
			return err
		}
		for _, m := range d.own(all) {
			ordered := slices.ContainsFunc(placed, func(o order) bool { return provider.RunOf(o.Key) == run && o.Machine == m.Name && o.Node == "" })
			switch {
			case m.deleting():
			case ordered && m.node() == "":
				err = p.beginRemoval(ctx, run, m)
			case m.Annotations[removalHook] == run: // the run ended between the hook and the deletion
				_, err = p.management.apply(ctx, *m.unhook())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Provider) dropOrders(ctx context.Context, run string) error {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		placed, err := d.orders()
		if err != nil {
			return err
		}
		if kept := placed.without(run); len(kept) < len(placed) {
			if _, err := p.management.apply(ctx, change{machineDeployments, d.ObjectMeta, kept.mark(), nil}); err != nil {
				return err
			}
		}
	}
	return nil
}
