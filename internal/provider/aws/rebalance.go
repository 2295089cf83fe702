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

// AZRebalance evens out a group's zones by terminating instances of its own choice, so it is suspended while any run needs that.
//
// Tags have no compare-and-swap. So a run first writes what it needs, and then reads and acts until the group agrees with all
// the tags. Whoever changes the group last also looks at it last, and mends what a race left.

const (
	azRebalance = "AZRebalance"

	// tagRun, with a run, says whether that run needs the suspension.
	tagRun     = "decant/run/"
	runWorking = "working"
	runLeaving = "leaving"
	// tagSuspender, with a run, says that the suspension is Decant's. Its value is the group's skew at the time.
	// It bears the run so that one which tidies up after an old suspension cannot delete the mark of a new one.
	tagSuspender = "decant/suspended-by/"

	mostSettlingRounds = 5
)

func (g *group) rebalances() bool {
	return len(g.AvailabilityZones) > 1 && !g.suspended()
}

func (g *group) suspended() bool {
	return slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return sdk.ToString(p.ProcessName) == azRebalance })
}

func (g *group) needsSuspension() bool {
	return slices.ContainsFunc(g.tagsUnder(tagRun), func(key string) bool { return g.tags[key] != runLeaving })
}

// skew is how many more instances the fullest zone has than the emptiest.
func (g *group) skew() int {
	counts := map[string]int{}
	for _, zone := range g.AvailabilityZones {
		counts[zone] = 0
	}
	for _, instance := range g.Instances {
		if !terminating(instance.LifecycleState) && instance.LifecycleState != types.LifecycleStateStandby {
			counts[sdk.ToString(instance.AvailabilityZone)]++
		}
	}
	if sizes := slices.Sorted(maps.Values(counts)); len(sizes) > 0 {
		return sizes[len(sizes)-1] - sizes[0]
	}
	return 0
}

// leftUneven reports whether the group would rebalance because of what happened during Decant's suspension.
func (g *group) leftUneven() bool {
	tolerated := 1
	for _, key := range g.tagsUnder(tagSuspender) {
		before, _ := strconv.Atoi(g.tags[key]) // a spoilt value tolerates nothing more
		tolerated = max(tolerated, before)
	}
	return g.skew() > tolerated
}

// checkRestrained comes before every change of size, in case somebody has resumed the process.
func (g *group) checkRestrained() error {
	if g.rebalances() {
		return provider.Refusef("%s would rebalance its zones, and could terminate another instance: run `aws autoscaling suspend-processes --auto-scaling-group-name %s --scaling-processes %s`", g, g.name, azRebalance)
	}
	return nil
}

// SuspendAutoscaling suspends AZRebalance in the machines' groups, and in the one where new machines start.
func (a *AWS) SuspendAutoscaling(ctx context.Context, run string, machines []model.Machine) error {
	if len(machines) == 0 {
		return nil
	}
	groups, err := a.groups(ctx)
	if err != nil {
		return err
	}
	destination, _ := a.settings.destination(groups) // that it is missing is for Add to say, which a held machine may not need
	members, _ := sortInto(groups, machines)
	for _, g := range groups {
		if len(members[g]) == 0 && g != destination {
			continue
		}
		if err := a.tagGroup(ctx, g.name, tagRun+run, runWorking); err != nil {
			return err
		}
		if _, err := a.settle(ctx, g.name, run, runWorking); err != nil {
			return err
		}
	}
	return nil
}

// ResumeAutoscaling takes the run's tags off every group that bears them. The last run to leave resumes what Decant suspended.
func (a *AWS) ResumeAutoscaling(ctx context.Context, run string) error {
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: []types.Filter{{Name: new("tag-key"), Values: []string{tagRun + run}}}})
	if err != nil {
		return err
	}
	for _, g := range groups {
		// The tag goes last, so that a repeat finds the group again.
		if err := a.tagGroup(ctx, g.name, tagRun+run, runLeaving); err != nil {
			return err
		}
		settled, err := a.settle(ctx, g.name, run, runLeaving)
		if err != nil {
			return err
		}
		spent := []string{tagRun + run}
		if !settled.needsSuspension() {
			spent = append(spent, settled.tagsUnder(tagFailures)...)
		}
		if err := a.untagGroup(ctx, g.name, spent...); err != nil {
			return err
		}
	}
	return nil
}

// settle brings the suspension into line with the group's tags, and returns the group as it then is.
func (a *AWS) settle(ctx context.Context, name, run, written string) (*group, error) {
	for range mostSettlingRounds {
		g, err := a.reread(ctx, name)
		switch {
		case err != nil:
		case g == nil || g.tags[tagRun+run] != written:
			err = fmt.Errorf("group %s does not show the tag %s yet", name, tagRun+run)
		case g.needsSuspension() && g.rebalances():
			err = a.suspend(ctx, g, run)
		case !g.needsSuspension() && len(g.tagsUnder(tagSuspender)) > 0:
			err = a.resume(ctx, g)
		default:
			return g, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s of group %s does not stay as Decant sets it", azRebalance, name)
}

func (a *AWS) suspend(ctx context.Context, g *group, run string) error {
	if err := a.tagGroup(ctx, g.name, tagSuspender+run, strconv.Itoa(g.skew())); err != nil {
		return err
	}
	_, err := call(ctx, a.api, "autoscaling:SuspendProcesses", func(ctx context.Context, api *clients) (any, error) {
		return api.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &g.name, ScalingProcesses: []string{azRebalance}})
	})
	return err
}

// resume refuses where it would cost an instance, and its disk, that no hook of Decant's would hold.
func (a *AWS) resume(ctx context.Context, g *group) error {
	marks := g.tagsUnder(tagSuspender)
	if g.suspended() && g.leftUneven() {
		ours, err := a.hook(ctx, g.name)
		if err != nil {
			return err
		}
		if ours == nil {
			return provider.Refusef("the zones of %s now differ by %d instances, so resuming %s would terminate one: even them out, or resume it yourself, or delete the group's tag %s to leave it suspended", g, g.skew(), azRebalance, marks[0])
		}
	}
	_, err := call(ctx, a.api, "autoscaling:ResumeProcesses", func(ctx context.Context, api *clients) (any, error) {
		return api.ResumeProcesses(ctx, &autoscaling.ResumeProcessesInput{AutoScalingGroupName: &g.name, ScalingProcesses: []string{azRebalance}})
	})
	if err != nil {
		return err
	}
	return a.untagGroup(ctx, g.name, marks...)
}
