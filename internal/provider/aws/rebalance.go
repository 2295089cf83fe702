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

// The AZRebalance process balances an Auto Scaling group's zones by terminating instances of its own choice. Decant
// therefore suspends the process while any run works on the group.
//
// Runs coordinate through the group's tags, which have no compare-and-swap. Each run first writes its own tag, which
// says whether it needs the suspension. It then reads the group, suspends or resumes the process, and repeats that
// until the process's state agrees with the tags of all runs. Every change is followed by a read, so the last run to
// make a change sees and corrects the result of any race.

const (
	azRebalance = "AZRebalance"

	// runTagPrefix, followed by a run id, is a tag whose value says whether that run still needs the suspension.
	runTagPrefix = "decant/run/"
	runActive    = "working"
	runEnding    = "leaving"
	// suspendedByTagPrefix, followed by a run id, is a tag that says that Decant suspended the process. Its value is
	// the group's zoneSkew at that time. The tag's name includes the run id, so that a run that cleans up an old
	// suspension cannot delete the tag of a newer suspension.
	suspendedByTagPrefix = "decant/suspended-by/"

	maxReconcileRounds = 5
)

// isRebalanceActive reports whether the group has several zones, and AZRebalance is not suspended.
func (g *group) isRebalanceActive() bool {
	return len(g.AvailabilityZones) > 1 && !g.isRebalanceSuspended()
}

func (g *group) isRebalanceSuspended() bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return sdk.ToString(p.ProcessName) == azRebalance })
}

// needsSuspension reports whether any run still needs AZRebalance to stay suspended.
func (g *group) needsSuspension() bool {
	return slices.ContainsFunc(g.tagsWithPrefix(runTagPrefix), func(key string) bool { return g.tags[key] != runEnding })
}

// zoneSkew returns how many more instances the group has in its largest zone than in its smallest zone.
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

// becameUnbalanced reports whether zoneSkew is above one, and has grown since Decant suspended AZRebalance. Resuming
// the process would then make the group rebalance.
func (g *group) becameUnbalanced() bool {
	toleratedSkew := 1
	for _, key := range g.tagsWithPrefix(suspendedByTagPrefix) {
		skewAtSuspension, _ := strconv.Atoi(g.tags[key]) // An invalid value counts as zero.
		toleratedSkew = max(toleratedSkew, skewAtSuspension)
	}
	return g.zoneSkew() > toleratedSkew
}

// checkRebalanceSuspended returns a Refusal if the group could rebalance its zones. Add and Remove call it before they
// change the group's size, because somebody may have resumed AZRebalance during the run.
func (g *group) checkRebalanceSuspended() error {
	if g.isRebalanceActive() {
		return provider.Refusef("%s would rebalance its zones, and could terminate another instance: "+
			"run `aws autoscaling suspend-processes --auto-scaling-group-name %s --scaling-processes %s`", g, g.name, azRebalance)
	}
	return nil
}

// SuspendAutoscaling suspends AZRebalance in the machines' groups, and in the group that the setting addTo names.
func (a *AWS) SuspendAutoscaling(ctx context.Context, runID string, machines []model.Machine) error {
	if len(machines) == 0 {
		return nil
	}
	groups, err := a.readGroups(ctx)
	if err != nil {
		return err
	}
	// Ignore a missing destination group. An upgrade that a lifecycle hook started may never add a machine, and the
	// method Add reports the error if it does.
	destination, _ := a.settings.destinationGroup(groups)
	machinesIn, _ := machinesByGroup(groups, machines)
	for _, g := range groups {
		if len(machinesIn[g]) == 0 && g != destination {
			continue
		}
		if err := a.tagGroup(ctx, g.name, runTagPrefix+runID, runActive); err != nil {
			return err
		}
		if _, err := a.reconcileSuspension(ctx, g.name, runID, runActive); err != nil {
			return err
		}
	}
	return nil
}

// EndRun removes the run's tags from every group that has them. The last run to finish resumes AZRebalance,
// if Decant suspended it, and removes the tags that count failed launches.
func (a *AWS) EndRun(ctx context.Context, runID string) error {
	filters := []types.Filter{{Name: new("tag-key"), Values: []string{runTagPrefix + runID}}}
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: filters})
	if err != nil {
		return err
	}
	for _, g := range groups {
		// The run's tag is deleted last, so that a retry finds the group again.
		if err := a.tagGroup(ctx, g.name, runTagPrefix+runID, runEnding); err != nil {
			return err
		}
		reconciled, err := a.reconcileSuspension(ctx, g.name, runID, runEnding)
		if err != nil {
			return err
		}
		obsoleteTags := []string{runTagPrefix + runID}
		if !reconciled.needsSuspension() {
			obsoleteTags = append(obsoleteTags, reconciled.tagsWithPrefix(failedLaunchesTagPrefix)...)
		}
		if err := a.untagGroup(ctx, g.name, obsoleteTags...); err != nil {
			return err
		}
	}
	return nil
}

// reconcileSuspension suspends or resumes AZRebalance until the process's state agrees with the group's tags. It
// returns the group as last read. It fails if the run's tag does not yet have the value wantRunTagValue.
func (a *AWS) reconcileSuspension(ctx context.Context, groupName, runID, wantRunTagValue string) (*group, error) {
	for range maxReconcileRounds {
		g, err := a.readGroup(ctx, groupName)
		switch {
		case err != nil:
		case g == nil || g.tags[runTagPrefix+runID] != wantRunTagValue:
			err = fmt.Errorf("group %s does not show the tag %s yet", groupName, runTagPrefix+runID)
		case g.needsSuspension() && g.isRebalanceActive():
			err = a.suspendRebalance(ctx, g, runID)
		case !g.needsSuspension() && len(g.tagsWithPrefix(suspendedByTagPrefix)) > 0:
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

func (a *AWS) suspendRebalance(ctx context.Context, g *group, runID string) error {
	if err := a.tagGroup(ctx, g.name, suspendedByTagPrefix+runID, strconv.Itoa(g.zoneSkew())); err != nil {
		return err
	}
	_, err := call(ctx, a.api, "autoscaling:SuspendProcesses", func(ctx context.Context, api *clients) (any, error) {
		return api.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &g.name, ScalingProcesses: []string{azRebalance}})
	})
	return err
}

// resumeRebalance resumes AZRebalance. It returns a Refusal instead if the zones have become unbalanced and the group
// lacks Decant's lifecycle hook. The group would then terminate an instance, and destroy its disk, without waiting for
// Decant.
func (a *AWS) resumeRebalance(ctx context.Context, g *group) error {
	suspensionTags := g.tagsWithPrefix(suspendedByTagPrefix)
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
