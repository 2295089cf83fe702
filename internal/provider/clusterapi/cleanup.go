package clusterapi

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// SuspendAutoscaling does nothing, because the pre-drain hook already keeps Cluster API from removing a machine. The
// provider needs only ResumeAutoscaling, to clean up when a run ends.
func (*Provider) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// ResumeAutoscaling removes the Machines that the run added and that never joined. It then finishes all removals, and
// deletes the run's scale-up records.
func (p *Provider) ResumeAutoscaling(ctx context.Context, run string) error {
	if err := p.retryWhileWaiting(ctx, func() error { return p.cleanUpMachines(ctx, run) }); err != nil {
		return err
	}
	if err := p.finishAllRemovals(ctx); err != nil {
		return err
	}
	return p.retryWhileWaiting(ctx, func() error { return p.removeScaleUpRecords(ctx, run) })
}

func (p *Provider) cleanUpMachines(ctx context.Context, run string) error {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	all, err := list[machine](ctx, p.management, machines, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		records, err := d.scaleUps()
		if err != nil {
			return err
		}
		for _, m := range d.ownMachines(all) {
			addedByRun := slices.ContainsFunc(records, func(r scaleUp) bool {
				return provider.RunOf(r.Key) == run && r.Machine == m.Name && r.Node == ""
			})
			switch {
			case m.isDeleting():
			case addedByRun && m.nodeName() == "":
				err = p.beginRemoval(ctx, run, m)
			case m.Annotations[removalHook] == run: // The run ended after it set the hook, and before it deleted the Machine.
				_, err = p.management.patch(ctx, *m.removalHookRelease())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Provider) removeScaleUpRecords(ctx context.Context, run string) error {
	deployments, err := list[deployment](ctx, p.management, machineDeployments, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		records, err := d.scaleUps()
		if err != nil {
			return err
		}
		if kept := records.withoutRun(run); len(kept) < len(records) {
			if _, err := p.management.patch(ctx, objectPatch{machineDeployments, d.ObjectMeta, kept.asAnnotation(), nil}); err != nil {
				return err
			}
		}
	}
	return nil
}
