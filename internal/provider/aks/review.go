package aks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Review checks that each machine is in the cluster and has a suitable new pool. It reads the cluster once, and lists
// the machines of each affected pool once.
func (a *AKS) Review(ctx context.Context, machines []model.Machine) ([]string, error) {
	cluster, err := a.api.cluster(ctx)
	if err != nil {
		return nil, err
	}
	listed, removalsByPool := map[string]map[vmID]string{}, map[string]int{}
	growing := map[string]bool{}
	for _, machine := range machines {
		id, err := a.settings.vmIDOf(machine)
		if err != nil {
			return nil, err
		}
		name := machine.Labels[poolLabel]
		if _, exists := cluster.pool(name); exists && listed[name] == nil {
			if listed[name], err = a.api.machineNames(ctx, name); err != nil {
				return nil, err
			}
		}
		if listed[name][id] == "" {
			return nil, a.settings.notInClusterError(machine)
		}
		target, err := a.settings.newPoolFor(machine)
		if err == nil {
			err = cluster.checkCanAdd(target, machine.Zone)
		}
		if err != nil {
			return nil, err
		}
		removalsByPool[name]++
		growing[target] = true
	}
	for _, name := range slices.Sorted(maps.Keys(removalsByPool)) {
		if pool, _ := cluster.pool(name); pool.Mode == "System" && removalsByPool[name] == len(listed[name]) && !growing[name] {
			return nil, provider.Refusef("node pool %s is a system pool, whose last machine cannot be removed: make another pool a system pool, and make this one a user pool",
				name)
		}
	}
	return cluster.notes(growing, removalsByPool), nil
}

func (c cluster) pool(name string) (pool, bool) {
	if i := slices.IndexFunc(c.AgentPoolProfiles, func(p pool) bool { return p.Name == name }); i >= 0 {
		return c.AgentPoolProfiles[i], true
	}
	return pool{}, false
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
	if pool.ProvisioningState == canceled || pool.ProvisioningState == failed && records.openTag() == "" {
		return unfinishedOperationError(pool)
	}
	return pool.checkCanAdd(zone)
}

func (c cluster) notes(growing map[string]bool, removalsByPool map[string]int) []string {
	var notes []string
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	for _, p := range c.AgentPoolProfiles {
		shrinking := removalsByPool[p.Name] > 0
		note(growing[p.Name], "New machines join AKS node pool %s, on version %s.", p.Name, p.CurrentOrchestratorVersion)
		note(growing[p.Name] && shrinking, "Some of the nodes are in node pool %s already, and would be replaced with machines from the same pool.",
			p.Name)
		note(shrinking && p.EnableAutoScaling, "Node pool %s has the autoscaler on, which may add machines to it again.", p.Name)
		note(shrinking && p.Mode == "System", "Node pool %s is a system pool, and AKS refuses to take it below its minimum size.", p.Name)
		note(shrinking && p.isBusy(), "Node pool %s is in the state %s right now. If AKS is upgrading it, abort that upgrade, because AKS limits how long a drain may take.",
			p.Name, p.ProvisioningState)
	}
	channel, osChannel := c.AutoUpgradeProfile.UpgradeChannel, c.AutoUpgradeProfile.NodeOSUpgradeChannel
	note(channel != "" && !strings.EqualFold(channel, "none"), "The cluster's auto-upgrade channel is %s, so AKS may drain and reimage nodes meanwhile.",
		channel)
	note(osChannel == "NodeImage" || osChannel == "SecurityPatch", "The cluster's node OS upgrade channel is %s, so AKS may drain and reimage nodes meanwhile.",
		osChannel)
	return notes
}
