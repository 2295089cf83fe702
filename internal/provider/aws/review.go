package aws

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
)

const (
	// maxHookTimeout is the longest that AWS lets an instance wait at a lifecycle hook.
	maxHookTimeout = 48 * time.Hour
	autoscalerTag  = "k8s.io/cluster-autoscaler/enabled"
)

// Review checks that the machines can be replaced within the limits of their Auto Scaling groups. However many machines
// there are, it reads only the groups, their lifecycle hooks and one instance.
func (a *AWS) Review(ctx context.Context, machines []model.Machine) ([]string, error) {
	groups, err := a.readGroups(ctx)
	if err != nil || len(machines) == 0 {
		return nil, err
	}
	machinesIn, outside := machinesByGroup(groups, machines)
	if len(outside) > 0 {
		return nil, a.settings.notInGroupsError(outside[0])
	}
	destination, err := a.settings.destinationGroup(groups)
	if err != nil {
		return nil, err
	}
	var notes provider.Notes
	for _, g := range groups {
		if len(machinesIn[g]) == 0 && g != destination {
			continue
		}
		config, err := a.readHookConfig(ctx, g.name)
		if err != nil {
			return nil, err
		}
		notes = slices.Concat(notes, g.automationNotes(), g.hookNotes(a.settings.LifecycleHook, config))
		willGrow := destination == nil || g == destination
		notes.AddIf(willGrow && g.desired >= g.max, "AWS %s is at its maximum size of %d. "+
			"Raise the maximum, or AWS will refuse any machine that has to be added before an old one is removed.", g, g.max)
	}
	sample, err := a.readInstance(ctx, instanceID(machines[0]))
	if sample != nil && !sample.isTerminating() {
		expectedName := sample.nodeName(a.settings.NodeName)
		notes.AddIf(expectedName != machines[0].Node, "Node %s would be named %s under the provider's nodeName setting. "+
			"Unless new nodes are named in that way, Decant will not see them join.", machines[0].Node, expectedName)
	}
	return notes, cmp.Or(err, checkSizeLimits(groups, machinesIn, destination))
}

func machinesByGroup(groups []*group, machines []model.Machine) (machinesIn map[*group][]model.Machine, outside []model.Machine) {
	machinesIn = map[*group][]model.Machine{}
	for _, machine := range machines {
		if g := groupContaining(groups, instanceID(machine)); g != nil {
			machinesIn[g] = append(machinesIn[g], machine)
		} else {
			outside = append(outside, machine)
		}
	}
	return machinesIn, outside
}

// checkSizeLimits returns a Refusal if the groups' sizes or launch settings would stop the upgrade under both the eager
// and the lazy strategy. It ignores the machines for surge brokers, whose number it does not know. If a group has no
// room for such a machine, Add refuses later.
func checkSizeLimits(groups []*group, machinesIn map[*group][]model.Machine, destination *group) error {
	addedToDestination := 0
	for _, g := range groups {
		launchGroup, toRemove := cmp.Or(destination, g), 0
		for _, machine := range machinesIn[g] {
			if err := launchGroup.checkCanLaunch(machine); err != nil {
				return err
			}
			if !isTerminating(g.lifecycleStates[instanceID(machine)]) {
				toRemove++
			}
		}
		switch {
		case toRemove == 0:
		case launchGroup == g && g.min == g.max:
			return provider.Refusef("%s has %d as its minimum and its maximum size: raise the maximum", g, g.max)
		case launchGroup != g && g.desired-toRemove < g.min:
			return provider.Refusef("%s has a minimum size of %d: lower that to %d", g, g.min, g.desired-toRemove)
		case launchGroup != g:
			addedToDestination += toRemove
		}
	}
	if addedToDestination > 0 && destination.desired+addedToDestination > destination.max {
		return provider.Refusef("%s has a maximum size of %d: raise that to %d, and by one more for each surge broker",
			destination, destination.max, destination.desired+addedToDestination)
	}
	return nil
}

// automationNotes returns a note for each feature of the group that can remove an instance during the upgrade.
func (g *group) automationNotes() (notes provider.Notes) {
	_, autoscaled := g.tags[autoscalerTag]
	lifetime := time.Duration(sdk.ToInt32(g.MaxInstanceLifetime)) * time.Second
	notes.AddIf(g.isRebalanceActive(), "AWS %s will have %s suspended during the upgrade.", g, azRebalance)
	notes.AddIf(autoscaled, "AWS %s is tagged for the cluster autoscaler, which may change its size.", g)
	notes.AddIf(lifetime > 0, "AWS %s replaces instances by itself when they are %s old.", g, lifetime)
	notes.AddIf(sdk.ToBool(g.CapacityRebalance), "AWS %s has Capacity Rebalancing on, and replaces Spot instances by itself.", g)
	if g.nodeGroup != nil {
		repair, isUpdating := g.nodeGroup.NodeRepairConfig, g.nodeGroup.Status == ekstypes.NodegroupStatusUpdating
		notes.AddIf(repair != nil && sdk.ToBool(repair.Enabled), "AWS %s has node auto repair on, and replaces unhealthy nodes by itself.", g)
		notes.AddIf(isUpdating, "AWS %s is being updated by EKS, which drains nodes without waiting for Decant.", g)
	}
	return notes
}

// hookNotes warns if the group lacks the lifecycle hook that the settings name, or if the hook times out before
// maxHookTimeout. A short timeout needs no warning if the group retains the instance after the timeout.
func (g *group) hookNotes(hookName string, config *hookConfig) []string {
	policy := g.InstanceLifecyclePolicy
	retains := policy != nil && policy.RetentionTriggers != nil && policy.RetentionTriggers.TerminateHookAbandon == types.RetentionActionRetain
	switch {
	case hookName == "":
	case config == nil:
		return []string{fmt.Sprintf("AWS %s has no termination hook %s, so an instance that it terminates does not wait for Decant.", g, hookName)}
	case config.globalTimeout < maxHookTimeout && (!retains || !config.abandonsOnTimeout):
		return []string{fmt.Sprintf("The hook %s of AWS %s lets an instance wait for at most %s. A HeartbeatTimeout of 1728 s or more gives 48 hours.",
			hookName, g, config.globalTimeout)}
	}
	return nil
}

// placeholderInstanceID is well-formed, and belongs to no instance.
const placeholderInstanceID = "i-00000000000000000"

// Probe reads the groups and their hooks, and checks that EC2 allows reading instances.
func (a *AWS) Probe(ctx context.Context) (provider.ProbeResult, error) {
	groups, err := a.readGroups(ctx)
	if err != nil {
		return provider.ProbeResult{}, err
	}
	result := provider.ProbeResult{NotChecked: "the IAM actions that launch, tag and terminate"}
	var existing []string
	absent := slices.Concat(a.settings.groupNames(), a.settings.nodeGroupNames())
	for _, g := range groups {
		config, err := a.readHookConfig(ctx, g.name)
		if err != nil {
			return provider.ProbeResult{}, err
		}
		existing = append(existing, g.String())
		result.Warnings = append(result.Warnings, g.hookNotes(a.settings.LifecycleHook, config)...)
		absent = slices.DeleteFunc(absent, func(name string) bool {
			return name == g.name || g.nodeGroup != nil && name == sdk.ToString(g.nodeGroup.NodegroupName)
		})
	}
	if len(groups) == 0 {
		return provider.ProbeResult{}, provider.Refusef("none of %s exists in %s, in the account of these credentials",
			wording.Enumerate(absent), a.settings.Region)
	}
	if _, err := a.settings.destinationGroup(groups); err != nil {
		return provider.ProbeResult{}, err
	}
	if len(absent) > 0 {
		result.Warnings = append(result.Warnings, fmt.Sprintf("AWS has no group %s.", wording.Enumerate(absent)))
	}
	result.Checked = fmt.Sprintf("read %s in %s, and EC2 answers", wording.Enumerate(existing), a.settings.Region)
	_, err = a.readInstance(ctx, placeholderInstanceID)
	return result, err
}
