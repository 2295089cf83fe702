package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Remove terminates the machine's instance, and lowers the desired capacity of its Auto Scaling group by one. It does
// nothing to an instance that is already terminating, and it never releases a lifecycle hook.
func (a *AWS) Remove(ctx context.Context, key string, machine model.Machine) (err error) {
	id := instanceID(machine)
	if id == "" {
		if id, err = a.findAndTagByName(ctx, digest(key), machine); err != nil {
			return err
		}
	}
	groups, err := a.readGroups(ctx)
	if err != nil {
		return err
	}
	g := groupContaining(groups, id)
	switch {
	case g == nil:
		return a.requireTerminated(ctx, groups, id, machine)
	case isTerminating(g.lifecycleStates[id]):
		return nil
	case !countsTowardsCapacity(g.lifecycleStates[id]):
		return provider.Refusef("%s is in the state %s and does not count towards the capacity of %s, so lowering the desired capacity would terminate another instance: "+
			"put the instance back in service, or terminate it yourself", machine.Node, g.lifecycleStates[id], g)
	case g.desired <= g.min:
		return provider.Refusef("%s is at its minimum size of %d: lower the minimum, so that %s can be removed", g, g.min, machine.Node)
	}
	if err := g.checkRebalanceSuspended(); err != nil {
		return err
	}
	return a.terminate(ctx, id, true)
}

// findAndTagByName finds the instance that has the machine's node name, and tags it with the digest of the idempotency
// key. A repeated call finds the instance by that tag, and so never chooses a later instance that got the same name.
func (a *AWS) findAndTagByName(ctx context.Context, keyDigest string, machine model.Machine) (id string, _ error) {
	sameName, err := a.listInstancesNamed(ctx, machine)
	if err != nil {
		return "", err
	}
	if alreadyTagged := firstOrNil(sameName, func(i *instance) bool { return i.tags[removeKeyTag] == keyDigest }); alreadyTagged != nil {
		return alreadyTagged.id, nil
	}
	chosen := preferLive(sameName)
	if chosen.isTerminating() {
		return chosen.id, nil
	}
	return chosen.id, a.tagInstance(ctx, chosen.id, map[string]string{removeKeyTag: keyDigest})
}

// requireTerminated checks an instance that is in none of the groups. It returns nil if the instance was terminated,
// and a Refusal if the instance was detached or was never in a group.
func (a *AWS) requireTerminated(ctx context.Context, groups []*group, id string, machine model.Machine) error {
	found, err := a.readInstance(ctx, id)
	if err != nil || found != nil && found.isTerminating() {
		return err
	}
	if found != nil {
		return a.settings.notInGroupsError(machine)
	}
	formerGroup, err := a.groupThatTerminated(ctx, groups, id)
	if formerGroup == nil {
		return cmp.Or(err, a.settings.notInGroupsError(machine))
	}
	return nil
}

func (a *AWS) terminate(ctx context.Context, id string, lowerCapacity bool) error {
	_, err := call(ctx, a.api, "autoscaling:TerminateInstanceInAutoScalingGroup", func(ctx context.Context, api *clients) (any, error) {
		return api.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &id, ShouldDecrementDesiredCapacity: &lowerCapacity,
		})
	})
	return err
}

// findTerminationActivity returns the scaling activity of a group's latest attempt to terminate an instance, or nil if
// there is none. AWS keeps scaling activities for six weeks.
func (a *AWS) findTerminationActivity(ctx context.Context, groupName, id string) (*types.Activity, error) {
	input := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &groupName}
	return call(ctx, a.api, "autoscaling:DescribeScalingActivities", func(ctx context.Context, api *clients) (*types.Activity, error) {
		for pages := autoscaling.NewDescribeScalingActivitiesPaginator(api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, activity := range page.Activities {
				// Only the description names the instance.
				if words := strings.Fields(sdk.ToString(activity.Description)); slices.Contains(words, id) && words[0] == "Terminating" {
					return &activity, nil
				}
			}
		}
		return nil, nil
	})
}

// groupThatTerminated returns the group whose scaling activities show that it terminated the instance, or nil. It still
// works after EC2 has stopped listing the terminated instance, which happens after an hour.
func (a *AWS) groupThatTerminated(ctx context.Context, groups []*group, id string) (*group, error) {
	groupName, err := a.terminatedByGroup.getOrRead(id, func() (string, error) {
		for _, g := range groups {
			activity, err := a.findTerminationActivity(ctx, g.name, id)
			if err != nil || activity != nil && activity.StatusCode == types.ScalingActivityStatusCodeSuccessful {
				return g.name, err
			}
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	return firstOrNil(groups, func(g *group) bool { return g.name == groupName }), nil
}
