package clusterapi

import (
	"context"
	"slices"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// SuspendAutoscaling does nothing, because it is the pre-drain hook's job to make Cluster API wait before it removes a
// machine. The method exists because Decant calls EndRun only on an AutoscalingSuspender.
func (*Provider) SuspendAutoscaling(context.Context, string, []model.Machine) error { return nil }

// EndRun removes the Machines that the run added and whose nodes never joined. It then finishes every removal that any
// run has begun, and deletes the run's scale-up records.
func (p *Provider) EndRun(ctx context.Context, runID string) error {
	if err := p.retryTransientErrors(ctx, func() error { return p.cleanUpMachines(ctx, runID) }); err != nil {
		return err
	}
	if err := p.finishAllRemovals(ctx); err != nil {
		return err
	}
	return p.retryTransientErrors(ctx, func() error { return p.removeScaleUpRecords(ctx, runID) })
}

func (p *Provider) cleanUpMachines(ctx context.Context, runID string) error {
	deployments, err := list[deployment](ctx, p.management, deploymentResource, "")
	if err != nil {
		return err
	}
	all, err := list[machine](ctx, p.management, machineResource, "")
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
				return provider.RunOf(r.Key) == runID && r.Machine == m.Name && r.Node == ""
			})
			switch {
			case m.isDeleting():
			case addedByRun && m.nodeName() == "":
				err = p.beginRemoval(ctx, runID, m)
			case m.Annotations[preTerminateHook] == runID: // The run set the hook, but never deleted the Machine.
				_, err = p.management.patch(ctx, *m.patchToReleasePreTerminateHook())
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Provider) removeScaleUpRecords(ctx context.Context, runID string) error {
	deployments, err := list[deployment](ctx, p.management, deploymentResource, "")
	if err != nil {
		return err
	}
	for _, d := range deployments {
		records, err := d.scaleUps()
		if err != nil {
			return err
		}
		if kept := records.withoutRun(runID); len(kept) < len(records) {
			if _, err := p.management.patch(ctx, objectPatch{deploymentResource, d.ObjectMeta, kept.asAnnotation(), nil}); err != nil {
				return err
			}
		}
	}
	return nil
}
