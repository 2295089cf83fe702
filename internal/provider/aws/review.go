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
)

const (
	// maxHookTimeout is the longest that AWS lets an instance wait at a hook.
	maxHookTimeout = 48 * time.Hour
	tagAutoscaler  = "k8s.io/cluster-autoscaler/enabled"
)

// Review checks that the machines can be replaced within their groups' limits. It reads only the groups, their hooks
// and one instance, however many machines there are.
func (a *AWS) Review(ctx context.Context, machines []model.Machine) (notes []string, _ error) {
	groups, err := a.groups(ctx)
	if err != nil || len(machines) == 0 {
		return nil, err
	}
	members, outside := machinesByGroup(groups, machines)
	if len(outside) > 0 {
		return nil, a.settings.notInGroupsError(outside[0])
	}
	destination, err := a.settings.destination(groups)
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		if len(members[g]) == 0 && g != destination {
			continue
		}
		config, err := a.hookConfig(ctx, g.name)
		if err != nil {
			return nil, err
		}
		notes = slices.Concat(notes, g.notes(), g.hookNotes(a.settings.LifecycleHook, config))
		if destination == nil || g == destination {
			notes = append(notes, g.sizeNotes()...)
		}
	}
	sample, err := a.instance(ctx, instanceID(machines[0]))
	if sample != nil && !sample.isTerminating() && sample.nodeName(a.settings.NodeName) != machines[0].Node {
		notes = append(notes, fmt.Sprintf("Node %s would be named %s under the provider's nodeName setting. Unless new nodes are named in that way, Decant will not see them join.",
			machines[0].Node, sample.nodeName(a.settings.NodeName)))
	}
	return notes, cmp.Or(err, checkSizeLimits(groups, members, destination))
}

func machinesByGroup(groups []*group, machines []model.Machine) (members map[*group][]model.Machine, outside []model.Machine) {
	members = map[*group][]model.Machine{}
	for _, machine := range machines {
		if g := groupContaining(groups, instanceID(machine)); g != nil {
			members[g] = append(members[g], machine)
		} else {
			outside = append(outside, machine)
		}
	}
	return members, outside
}

// checkSizeLimits refuses a plan that the groups' settings would prevent under any strategy. It does not know the
// number of surge machines, so Add refuses those if they do not fit.
func checkSizeLimits(groups []*group, members map[*group][]model.Machine, destination *group) error {
	arriving := 0
	for _, g := range groups {
		target, leaving := cmp.Or(destination, g), 0
		for _, machine := range members[g] {
			if err := target.checkLaunch(machine); err != nil {
				return err
			}
			if !isTerminating(g.states[instanceID(machine)]) {
				leaving++
			}
		}
		switch {
		case leaving == 0:
		case target == g && g.min == g.max:
			return provider.Refusef("%s has %d as its minimum and its maximum size: raise the maximum", g, g.max)
		case target != g && g.desired-leaving < g.min:
			return provider.Refusef("%s has a minimum size of %d: lower that to %d", g, g.min, g.desired-leaving)
		case target != g:
			arriving += leaving
		}
	}
	if arriving > 0 && destination.desired+arriving > destination.max {
		return provider.Refusef("%s has a maximum size of %d: raise that to %d, and by one more for each surge broker",
			destination, destination.max, destination.desired+arriving)
	}
	return nil
}

func (g *group) sizeNotes() []string {
	if g.desired < g.max {
		return nil
	}
	return []string{fmt.Sprintf("AWS %s is at its maximum size of %d. Raise the maximum, or AWS will refuse any machine that has to be added before an old one is removed.",
		g, g.max)}
}

// notes lists the group's settings that can remove an instance during the upgrade.
func (g *group) notes() (notes []string) {
	note := func(applies bool, format string, arguments ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf("AWS %s %s.", g, fmt.Sprintf(format, arguments...)))
		}
	}
	_, autoscaled := g.tags[tagAutoscaler]
	lifetime := time.Duration(sdk.ToInt32(g.MaxInstanceLifetime)) * time.Second
	note(g.canRebalance(), "will have %s suspended during the upgrade", azRebalance)
	note(autoscaled, "is tagged for the cluster autoscaler, which may change its size")
	note(lifetime > 0, "replaces instances by itself when they are %s old", lifetime)
	note(sdk.ToBool(g.CapacityRebalance), "has Capacity Rebalancing on, and replaces Spot instances by itself")
	if g.nodeGroup != nil {
		repair := g.nodeGroup.NodeRepairConfig
		note(repair != nil && sdk.ToBool(repair.Enabled), "has node auto repair on, and replaces unhealthy nodes by itself")
		note(g.nodeGroup.Status == ekstypes.NodegroupStatusUpdating, "is being updated by EKS, which drains nodes without waiting for Decant")
	}
	return notes
}

func (g *group) hookNotes(name string, config *hookConfig) []string {
	policy := g.InstanceLifecyclePolicy
	retains := policy != nil && policy.RetentionTriggers != nil && policy.RetentionTriggers.TerminateHookAbandon == types.RetentionActionRetain
	switch {
	case name == "":
	case config == nil:
		return []string{fmt.Sprintf("AWS %s has no termination hook %s, so an instance that it terminates does not wait for Decant.", g, name)}
	case config.globalTimeout < maxHookTimeout && (!retains || !config.abandons):
		return []string{fmt.Sprintf("The hook %s of AWS %s lets an instance wait for at most %s. A HeartbeatTimeout of 1728 s or more gives 48 hours.",
			name, g, config.globalTimeout)}
	}
	return nil
}
