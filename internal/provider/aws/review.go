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
	// longestHold is the most that AWS allows.
	longestHold   = 48 * time.Hour
	tagAutoscaler = "k8s.io/cluster-autoscaler/enabled"
)

// Review reads the groups, their hooks and one instance, however many the machines are.
func (a *AWS) Review(ctx context.Context, machines []model.Machine) (notes []string, _ error) {
	groups, err := a.groups(ctx)
	if err != nil || len(machines) == 0 {
		return nil, err
	}
	members, strangers := sortInto(groups, machines)
	if len(strangers) > 0 {
		return nil, a.settings.foreign(strangers[0])
	}
	destination, err := a.settings.destination(groups)
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		if len(members[g]) == 0 && g != destination {
			continue
		}
		ours, err := a.hook(ctx, g.name)
		if err != nil {
			return nil, err
		}
		notes = slices.Concat(notes, g.notes(), g.hookNotes(a.settings.LifecycleHook, ours))
		if destination == nil || g == destination {
			notes = append(notes, g.sizeNotes()...)
		}
	}
	sample, err := a.instance(ctx, instanceID(machines[0]))
	if sample != nil && !sample.ending() && sample.nodeName(a.settings.NodeName) != machines[0].Node {
		notes = append(notes, fmt.Sprintf("The provider's nodeName would call %s %s. Unless new nodes are named in that way, Decant will not see them join.",
			machines[0].Node, sample.nodeName(a.settings.NodeName)))
	}
	return notes, cmp.Or(err, checkRoom(groups, members, destination))
}

func sortInto(groups []*group, machines []model.Machine) (members map[*group][]model.Machine, strangers []model.Machine) {
	members = map[*group][]model.Machine{}
	for _, machine := range machines {
		if g := holding(groups, instanceID(machine)); g != nil {
			members[g] = append(members[g], machine)
		} else {
			strangers = append(strangers, machine)
		}
	}
	return members, strangers
}

// checkRoom refuses what no strategy could do. Surge machines are not known here, and are refused when they are ordered.
func checkRoom(groups []*group, members map[*group][]model.Machine, destination *group) error {
	arriving := 0
	for _, g := range groups {
		target, leaving := cmp.Or(destination, g), 0
		for _, machine := range members[g] {
			if err := target.checkLaunch(machine); err != nil {
				return err
			}
			if !terminating(g.states[instanceID(machine)]) {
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
		return provider.Refusef("%s has a maximum size of %d: raise that to %d, and by one more for each surge broker", destination, destination.max, destination.desired+arriving)
	}
	return nil
}

func (g *group) sizeNotes() []string {
	if g.desired < g.max {
		return nil
	}
	return []string{fmt.Sprintf("AWS %s is at its maximum size of %d. Raise that, or any machine that must come before another goes will be refused.", g, g.max)}
}

// notes name what can take an instance away during the upgrade.
func (g *group) notes() (notes []string) {
	note := func(applies bool, format string, arguments ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf("AWS %s %s.", g, fmt.Sprintf(format, arguments...)))
		}
	}
	_, autoscaled := g.tags[tagAutoscaler]
	lifetime := time.Duration(sdk.ToInt32(g.MaxInstanceLifetime)) * time.Second
	note(g.rebalances(), "will have %s suspended during the upgrade", azRebalance)
	note(autoscaled, "is tagged for the cluster autoscaler, which may change its size")
	note(lifetime > 0, "replaces instances by itself when they are %s old", lifetime)
	note(sdk.ToBool(g.CapacityRebalance), "has Capacity Rebalancing on, and replaces Spot instances by itself")
	if g.managed != nil {
		repair := g.managed.NodeRepairConfig
		note(repair != nil && sdk.ToBool(repair.Enabled), "has node auto repair on, and replaces unhealthy nodes by itself")
		note(g.managed.Status == ekstypes.NodegroupStatusUpdating, "is being updated by EKS, which drains nodes without waiting for Decant")
	}
	return notes
}

func (g *group) hookNotes(name string, ours *hook) []string {
	policy := g.InstanceLifecyclePolicy
	retains := policy != nil && policy.RetentionTriggers != nil && policy.RetentionTriggers.TerminateHookAbandon == types.RetentionActionRetain
	switch {
	case name == "":
	case ours == nil:
		return []string{fmt.Sprintf("AWS %s has no termination hook %s, so an instance that it terminates does not wait for Decant.", g, name)}
	case ours.total < longestHold && (!retains || !ours.abandons):
		return []string{fmt.Sprintf("The hook %s of AWS %s holds an instance for %s at most. A HeartbeatTimeout of 1728 s or more gives 48 hours.", name, g, ours.total)}
	}
	return nil
}
