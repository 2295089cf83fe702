package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// The AZRebalance process balances a group's zones by terminating instances of its own choice. Decant therefore
// suspends the process while any run works on the group.
//
// Tags have no compare-and-swap. So a run first writes a tag that says whether the run needs the suspension. The run
// then repeatedly reads and changes the group until the suspension agrees with the tags of all runs. The last run to
// change the group is also the last to read the group, and so corrects the result of any race.

const (
	azRebalance = "AZRebalance"

	// tagRun, followed by a run id, is a tag whose value says whether that run still needs the suspension.
	tagRun    = "decant/run/"
	runActive = "working"
	runEnding = "leaving"
	// tagSuspendedBy, followed by a run id, is a tag that says that Decant suspended the process. Its value is the
	// group's skew at that time. The run id keeps the cleanup of an old suspension from deleting the tag of a new one.
	tagSuspendedBy = "decant/suspended-by/"

	maxReconcileRounds = 5
)

func (g *group) canRebalance() bool {
	return len(g.AvailabilityZones) > 1 && !g.isRebalanceSuspended()
}

func (g *group) isRebalanceSuspended() bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return sdk.ToString(p.ProcessName) == azRebalance })
}

// needsSuspension reports whether any run still needs AZRebalance to stay suspended.
func (g *group) needsSuspension() bool {
	return slices.ContainsFunc(g.tagsWithPrefix(tagRun), func(key string) bool { return g.tags[key] != runEnding })
}

// zoneSkew returns the difference in instances between the largest zone and the smallest.
func (g *group) zoneSkew() int {
	counts := map[string]int{}
	for _, zone := range g.AvailabilityZones {
		counts[zone] = 0
	}
	for _, instance := range g.Instances {
		if !isTerminating(instance.LifecycleState) && instance.LifecycleState != types.LifecycleStateStandby {
			counts[sdk.ToString(instance.AvailabilityZone)]++
		}
	}
	if sizes := slices.Sorted(maps.Values(counts)); len(sizes) > 0 {
		return sizes[len(sizes)-1] - sizes[0]
	}
	return 0
}

// becameUnbalanced reports whether the zones' sizes differ by more than one instance, and by more than they did when
// Decant suspended AZRebalance. The group would then rebalance.
func (g *group) becameUnbalanced() bool {
	tolerated := 1
	for _, key := range g.tagsWithPrefix(tagSuspendedBy) {
		before, _ := strconv.Atoi(g.tags[key]) // An invalid value counts as zero.
		tolerated = max(tolerated, before)
	}
	return g.zoneSkew() > tolerated
}

// checkRebalanceSuspended is called before every change of size, because somebody may have resumed AZRebalance.
func (g *group) checkRebalanceSuspended() error {
	if g.canRebalance() {
		return provider.Refusef("%s would rebalance its zones, and could terminate another instance: "+
			"run `aws autoscaling suspend-processes --auto-scaling-group-name %s --scaling-processes %s`", g, g.name, azRebalance)
	}
	return nil
}

// SuspendAutoscaling suspends AZRebalance in the machines' groups, and in the group that addTo names.
func (a *AWS) SuspendAutoscaling(ctx context.Context, run string, machines []model.Machine) error {
	if len(machines) == 0 {
		return nil
	}
	groups, err := a.readGroups(ctx)
	if err != nil {
		return err
	}
	destination, _ := a.settings.destinationGroup(groups) // Add reports a missing group. An upgrade that a lifecycle hook started may never call Add.
	machinesIn, _ := machinesByGroup(groups, machines)
	for _, g := range groups {
		if len(machinesIn[g]) == 0 && g != destination {
			continue
		}
		if err := a.tagGroup(ctx, g.name, tagRun+run, runActive); err != nil {
			return err
		}
		if _, err := a.reconcileSuspension(ctx, g.name, run, runActive); err != nil {
			return err
		}
	}
	return nil
}

// ResumeAutoscaling removes the run's tags from every group that has them. The last run to finish resumes AZRebalance,
// if Decant suspended it.
func (a *AWS) ResumeAutoscaling(ctx context.Context, run string) error {
	tagged := []types.Filter{{Name: new("tag-key"), Values: []string{tagRun + run}}}
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: tagged})
	if err != nil {
		return err
	}
	for _, g := range groups {
		// The run's tag is deleted last, so that a retry finds the group again.
		if err := a.tagGroup(ctx, g.name, tagRun+run, runEnding); err != nil {
			return err
		}
		reconciled, err := a.reconcileSuspension(ctx, g.name, run, runEnding)
		if err != nil {
			return err
		}
		obsolete := []string{tagRun + run}
		if !reconciled.needsSuspension() {
			obsolete = append(obsolete, reconciled.tagsWithPrefix(tagFailedLaunches)...)
		}
		if err := a.untagGroup(ctx, g.name, obsolete...); err != nil {
			return err
		}
	}
	return nil
}

// reconcileSuspension suspends or resumes AZRebalance until it agrees with the group's tags, and returns the group's
// final state. It fails if the run's tag does not show wantTag yet.
func (a *AWS) reconcileSuspension(ctx context.Context, groupName, run, wantTag string) (*group, error) {
	for range maxReconcileRounds {
		g, err := a.readGroup(ctx, groupName)
		switch {
		case err != nil:
		case g == nil || g.tags[tagRun+run] != wantTag:
			err = fmt.Errorf("group %s does not show the tag %s yet", groupName, tagRun+run)
		case g.needsSuspension() && g.canRebalance():
			err = a.suspendRebalance(ctx, g, run)
		case !g.needsSuspension() && len(g.tagsWithPrefix(tagSuspendedBy)) > 0:
			err = a.resumeRebalance(ctx, g)
		default:
			return g, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("something else keeps suspending or resuming %s in group %s, or changing its tags", azRebalance, groupName)
}

func (a *AWS) suspendRebalance(ctx context.Context, g *group, run string) error {
	if err := a.tagGroup(ctx, g.name, tagSuspendedBy+run, strconv.Itoa(g.zoneSkew())); err != nil {
		return err
	}
	_, err := call(ctx, a.api, "autoscaling:SuspendProcesses", func(ctx context.Context, api *clients) (any, error) {
		return api.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &g.name, ScalingProcesses: []string{azRebalance}})
	})
	return err
}

// resumeRebalance resumes AZRebalance. It refuses if the group would then terminate an instance, and so destroy its disk,
// without waiting at Decant's hook.
func (a *AWS) resumeRebalance(ctx context.Context, g *group) error {
	suspensionTags := g.tagsWithPrefix(tagSuspendedBy)
	if g.isRebalanceSuspended() && g.becameUnbalanced() {
		config, err := a.readHookConfig(ctx, g.name)
		if err != nil {
			return err
		}
		if config == nil {
			return provider.Refusef("the zones of %s now differ by %d instances, so resuming %s would terminate an instance: "+
				"balance the zones, or resume the process yourself, or delete the group's tag %s to leave the process suspended",
				g, g.zoneSkew(), azRebalance, suspensionTags[0])
		}
	}
	_, err := call(ctx, a.api, "autoscaling:ResumeProcesses", func(ctx context.Context, api *clients) (any, error) {
		return api.ResumeProcesses(ctx, &autoscaling.ResumeProcessesInput{AutoScalingGroupName: &g.name, ScalingProcesses: []string{azRebalance}})
	})
	if err != nil {
		return err
	}
	return a.untagGroup(ctx, g.name, suspensionTags...)
}
