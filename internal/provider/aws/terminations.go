package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// terminationActivity returns a group's latest attempt to terminate an instance, or nil if there is none. AWS keeps
// scaling activities for six weeks.
func (a *AWS) terminationActivity(ctx context.Context, groupName, id string) (*types.Activity, error) {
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

// groupThatTerminated returns the group whose scaling activities show that it terminated the instance, or nil. The activities
// are kept much longer than EC2's record of a terminated instance, which disappears after an hour.
func (a *AWS) groupThatTerminated(ctx context.Context, groups []*group, id string) (*group, error) {
	groupName, err := a.terminatedByGroup.getOrRead(id, func() (string, error) {
		for _, g := range groups {
			activity, err := a.terminationActivity(ctx, g.name, id)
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
