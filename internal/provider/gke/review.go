package gke

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/container/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Review checks that each machine is in the GKE cluster, and that Settings.NewPool can get a new machine in the same
// zone. It reads the cluster once, and lists each affected instance group once.
func (g *GKE) Review(ctx context.Context, machines []model.Machine) ([]string, error) {
	cluster, err := g.api.readCluster(ctx)
	if err != nil {
		return nil, err
	}
	instancesByGroup, shrinkingPools := map[instanceGroup]map[string]*compute.ManagedInstance{}, map[string]bool{}
	for _, machine := range machines {
		query, err := g.settings.instanceQueryFor(machine)
		if err != nil {
			return nil, err
		}
		if _, err := cluster.groupToGrow(machine); err != nil {
			return nil, err
		}
		pool := ""
		for _, group := range cluster.groupsOf(query.pool, query.zone) {
			if instancesByGroup[group] == nil {
				if instancesByGroup[group], err = g.api.listManagedInstances(ctx, group); err != nil {
					return nil, err
				}
			}
			if instancesByGroup[group][query.name] != nil {
				pool = group.pool
			}
		}
		if pool == "" {
			return nil, provider.Refusef("node %s is in no node pool of cluster %s", machine.Node, cluster.Name)
		}
		shrinkingPools[pool] = true
	}
	return cluster.reviewNotes(shrinkingPools), nil
}

func (c cluster) reviewNotes(shrinkingPools map[string]bool) []string {
	var notes []string
	if newPool := c.pool(c.settings.NewPool); newPool != nil {
		notes = append(notes, fmt.Sprintf("New machines join GKE node pool %s, on version %s.", newPool.Name, newPool.Version))
		if shrinkingPools[newPool.Name] {
			notes = append(notes, fmt.Sprintf("Some of the nodes are in node pool %s already, and would be replaced with machines from the same pool.",
				newPool.Name))
		} else {
			notes = append(notes, automationNotes(newPool)...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(shrinkingPools)) {
		notes = append(notes, automationNotes(c.pool(name))...)
	}
	return notes
}

// automationNotes lists the ways in which GKE may change a node pool by itself.
func automationNotes(pool *container.NodePool) (notes provider.Notes) {
	notes.AddIf(pool.Status == "RECONCILING", "Node pool %s is being changed by GKE right now. "+
		"If GKE is upgrading it, cancel that upgrade, because GKE limits how long a drain may take.", pool.Name)
	notes.AddIf(pool.Management != nil && pool.Management.AutoUpgrade,
		"Node pool %s has auto-upgrade on, so GKE may drain its nodes meanwhile. A maintenance exclusion prevents that.", pool.Name)
	notes.AddIf(pool.Management != nil && pool.Management.AutoRepair,
		"Node pool %s has auto-repair on, so GKE recreates a node that stays NotReady, and its local disks are lost.", pool.Name)
	notes.AddIf(pool.Autoscaling != nil && pool.Autoscaling.Enabled,
		"Node pool %s has the autoscaler on, which may add machines to it and remove idle ones.", pool.Name)
	return notes
}

// Probe reads the cluster from GKE, and one instance group of Settings.NewPool from Compute Engine.
func (g *GKE) Probe(ctx context.Context) (provider.ProbeResult, error) {
	cluster, err := g.api.readCluster(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	placeholder := model.Machine{Node: "the cluster", Zone: g.settings.Location}
	if groups := cluster.groupsOf(g.settings.NewPool, ""); len(groups) > 0 {
		placeholder.Zone = groups[0].zone
	}
	group, err := cluster.groupToGrow(placeholder)
	if err == nil {
		_, err = g.api.listManagedInstances(ctx, group)
	}
	return provider.ProbeResult{
		Checked:    fmt.Sprintf("read cluster %s and its node pool %s", cluster.Name, g.settings.NewPool),
		NotChecked: "the permissions to read, create and delete instances",
	}, err
}
