package activities

import (
	"context"
	"maps"
	"slices"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// AutoscalingSuspension is the input of SuspendAutoscaling.
type AutoscalingSuspension struct {
	Provider string   `json:"provider"`
	Nodes    []string `json:"nodes"`
}

// SuspendAutoscaling stops a provider from removing the nodes' machines by itself.
func (a *Activities) SuspendAutoscaling(ctx context.Context, call Call, in AutoscalingSuspension) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error {
		found, err := a.provider(in.Provider)
		suspender, suspends := found.(provider.AutoscalingSuspender)
		if !suspends {
			return err
		}
		nodes, err := a.Kube.Nodes(ctx)
		if err != nil {
			return err
		}
		objects := inventory.Objects{Nodes: nodes}
		var machines []model.Machine
		for _, name := range in.Nodes {
			// Only nodes that the upgrade has locked count, so that a stale attempt changes nothing.
			if node := objects.Node(name); call.Owner.StageOf(node) != "" {
				machines = append(machines, model.MachineOf(node))
			}
		}
		return writeToProvider(ctx, in.Provider, func() error { return suspender.SuspendAutoscaling(ctx, call.Owner.Run, machines) })
	})
}

// ResumeAutoscaling undoes SuspendAutoscaling at the named provider, or at all providers if the name is empty.
func (a *Activities) ResumeAutoscaling(ctx context.Context, call Call, only string) (Outcome[Nothing], error) {
	return a.pollWrite(ctx, call, func(ctx context.Context) error {
		if _, err := a.provider(only); only != "" && err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(a.Providers)) {
			if suspender, suspends := a.Providers[name].(provider.AutoscalingSuspender); suspends && (only == "" || only == name) {
				if err := writeToProvider(ctx, name, func() error { return suspender.ResumeAutoscaling(ctx, call.Owner.Run) }); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
