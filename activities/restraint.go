package activities

import (
	"context"
	"maps"
	"slices"

	"github.com/decant/decant/internal/doubt"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
)

// Restraint is the nodes whose provider must leave them alone.
type Restraint struct {
	Provider string   `json:"provider"`
	Nodes    []string `json:"nodes"`
}

// Restrain keeps a provider from removing machines of its own accord.
func (a *Activities) Restrain(ctx context.Context, call Call, in Restraint) (Outcome[Nothing], error) {
	return a.write(ctx, call, func(ctx context.Context) error {
		found, err := a.provider(in.Provider)
		restrainer, restrains := found.(provider.Restrainer)
		if !restrains {
			return err
		}
		nodes, err := a.Kube.Nodes(ctx)
		if err != nil {
			return err
		}
		objects := plan.Objects{Nodes: nodes}
		var machines []plan.Machine
		for _, name := range in.Nodes {
			// Only while the upgrade holds them, so that a late attempt changes nothing.
			if node := objects.Node(name); call.Owner.StageOf(node) != "" {
				machines = append(machines, plan.MachineOf(node))
			}
		}
		if err = restrainer.Restrain(ctx, call.Owner.Run, machines); err != nil && !provider.Refused(err) {
			doubt.Raise(ctx)
		}
		return providerError(in.Provider, err)
	})
}

// Unrestrain undoes Restrain at the named provider, or with no name at all of them.
func (a *Activities) Unrestrain(ctx context.Context, call Call, only string) (Outcome[Nothing], error) {
	return a.write(ctx, call, func(ctx context.Context) error {
		if _, err := a.provider(only); only != "" && err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(a.Providers)) {
			if restrainer, restrains := a.Providers[name].(provider.Restrainer); restrains && (only == "" || only == name) {
				if err := restrainer.Unrestrain(ctx, call.Owner.Run); err != nil {
					return providerError(name, err)
				}
			}
		}
		return nil
	})
}
