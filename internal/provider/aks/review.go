package aks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

// Review checks that each machine is in the AKS cluster, and that Settings.NewPools has a suitable node pool for its
// zone. It reads the cluster once, and lists the machines once for each node pool that would shrink.
func (a *AKS) Review(ctx context.Context, machines []model.Machine) ([]string, error) {
	cluster, err := a.api.readCluster(ctx)
	if err != nil {
		return nil, err
	}
	machinesByPool, removalsByPool := map[string]map[vmID]string{}, map[string]int{}
	growingPools := map[string]bool{}
	for _, machine := range machines {
		id, err := a.settings.vmIDFromProviderID(machine)
		if err != nil {
			return nil, err
		}
		oldPool := machine.Labels[poolLabel]
		if _, exists := cluster.pool(oldPool); exists && machinesByPool[oldPool] == nil {
			if machinesByPool[oldPool], err = a.api.listMachineNames(ctx, oldPool); err != nil {
				return nil, err
			}
		}
		if machinesByPool[oldPool][id] == "" {
			return nil, a.settings.notInClusterError(machine)
		}
		newPool, err := a.settings.poolToGrow(machine)
		if err == nil {
			err = cluster.checkCanAdd(newPool, machine.Zone)
		}
		if err != nil {
			return nil, err
		}
		removalsByPool[oldPool]++
		growingPools[newPool] = true
	}
	for _, oldPool := range slices.Sorted(maps.Keys(removalsByPool)) {
		if pool, _ := cluster.pool(oldPool); pool.Mode == "System" &&
			removalsByPool[oldPool] == len(machinesByPool[oldPool]) && !growingPools[oldPool] {
			return nil, provider.Refusef("node pool %s is a system pool, whose last machine cannot be removed: "+
				"make another pool a system pool, and make this one a user pool", oldPool)
		}
	}
	return cluster.reviewNotes(growingPools, removalsByPool), nil
}

func (c cluster) pool(name string) (pool, bool) {
	return lists.Find(c.AgentPoolProfiles, func(p pool) bool { return p.Name == name })
}

func (c cluster) checkCanAdd(name, zone string) error {
	pool, exists := c.pool(name)
	if !exists {
		return provider.Refusef("the cluster has no node pool %s: create it on the new version, with no nodes", name)
	}
	records, err := scaleUpsOf(pool)
	if err != nil {
		return err
	}
	if pool.ProvisioningState == canceled || pool.ProvisioningState == failed && records.openRecordTag() == "" {
		return unfinishedOperationError(pool)
	}
	return pool.checkCanAdd(zone)
}

// reviewNotes says where new machines will come from, and how AKS may change the affected node pools by itself.
func (c cluster) reviewNotes(growingPools map[string]bool, removalsByPool map[string]int) (notes provider.Notes) {
	for _, p := range c.AgentPoolProfiles {
		shrinking := removalsByPool[p.Name] > 0
		notes.AddIf(growingPools[p.Name], "New machines join AKS node pool %s, on version %s.", p.Name, p.CurrentOrchestratorVersion)
		notes.AddIf(growingPools[p.Name] && shrinking,
			"Some of the nodes are in node pool %s already, and would be replaced with machines from the same pool.", p.Name)
		notes.AddIf(shrinking && p.EnableAutoScaling, "Node pool %s has the autoscaler on, which may add machines to it again.", p.Name)
		notes.AddIf(shrinking && p.Mode == "System", "Node pool %s is a system pool, and AKS refuses to take it below its minimum size.", p.Name)
		notes.AddIf(shrinking && p.isBusy(), "Node pool %s is in the state %s right now. "+
			"If AKS is upgrading it, abort that upgrade, because AKS limits how long a drain may take.", p.Name, p.ProvisioningState)
	}
	channel, osChannel := c.AutoUpgradeProfile.UpgradeChannel, c.AutoUpgradeProfile.NodeOSUpgradeChannel
	notes.AddIf(channel != "" && !strings.EqualFold(channel, "none"),
		"The cluster's auto-upgrade channel is %s, so AKS may drain and reimage nodes meanwhile.", channel)
	notes.AddIf(osChannel == "NodeImage" || osChannel == "SecurityPatch",
		"The cluster's node OS upgrade channel is %s, so AKS may drain and reimage nodes meanwhile.", osChannel)
	return notes
}

// Probe reads the AKS cluster. It checks each node pool in Settings.NewPools, and lists that pool's machines.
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
		Checked:    fmt.Sprintf("read cluster %s and its node pools %s", a.settings.Cluster, wording.Enumerate(a.settings.poolsToGrow())),
		NotChecked: "the permissions to read scale sets, change pools and delete machines",
	}, nil
}
