package aks

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Probe reads the cluster, and lists the machines of each new pool.
func (a *AKS) Probe(ctx context.Context) (provider.ProbeResult, error) {
	cluster, err := a.api.readCluster(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	for _, zone := range slices.Sorted(maps.Keys(a.settings.NewPools)) {
		if err := cluster.checkCanAdd(a.settings.NewPools[zone], zone); err != nil {
			return provider.ProbeResult{}, err
		}
		if _, err := a.api.listMachineNames(ctx, a.settings.NewPools[zone]); err != nil {
			return provider.ProbeResult{}, err
		}
	}
	return provider.ProbeResult{
		Checked:    fmt.Sprintf("read cluster %s and its node pools %s", a.settings.Cluster, wording.Enumerate(a.settings.newPools())),
		NotChecked: "the permissions to read scale sets, change pools and delete machines",
	}, nil
}
