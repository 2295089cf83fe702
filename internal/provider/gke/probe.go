package gke

import (
	"context"
	"fmt"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Probe reads the cluster from GKE, and one group of the new pool from Compute Engine.
func (g *GKE) Probe(ctx context.Context) (provider.ProbeResult, error) {
	cluster, err := g.api.readCluster(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	like := model.Machine{Node: "the cluster", Zone: g.settings.Location}
	if groups := cluster.groupsOf(g.settings.NewPool, ""); len(groups) > 0 {
		like.Zone = groups[0].zone
	}
	group, err := cluster.groupToGrow(like)
	if err == nil {
		_, err = g.api.listManagedInstances(ctx, group)
	}
	return provider.ProbeResult{
		Checked:    fmt.Sprintf("read cluster %s and its node pool %s", cluster.Name, g.settings.NewPool),
		NotChecked: "the permissions to read, create and delete instances",
	}, err
}
