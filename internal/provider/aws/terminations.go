package aws

import (
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// termination finds a group's latest attempt, of the last six weeks, to terminate an instance. It returns nil if there is none.
func (a *AWS) termination(ctx context.Context, name, id string) (*types.Activity, error) {
	input := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &name}
	return call(ctx, a.api, "autoscaling:DescribeScalingActivities", func(ctx context.Context, api *clients) (*types.Activity, error) {
		for pages := autoscaling.NewDescribeScalingActivitiesPaginator(api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, activity := range page.Activities {
				// No field names the instance.
				if words := strings.Fields(sdk.ToString(activity.Description)); slices.Contains(words, id) && words[0] == "Terminating" {
					return &activity, nil
				}
			}
		}
		return nil, nil
	})
}

// terminatedBy returns the group on whose record the instance was terminated, or nil. That record outlasts EC2's, which goes after an hour.
func (a *AWS) terminatedBy(ctx context.Context, groups []*group, id string) (*group, error) {
	name, err := a.departures.recall(id, func() (string, error) {
		for _, g := range groups {
			activity, err := a.termination(ctx, g.name, id)
			if err != nil || activity != nil && activity.StatusCode == types.ScalingActivityStatusCodeSuccessful {
				return g.name, err
			}
		}
		return "", nil
	})
	if err != nil {
		return nil, err
	}
	return first(groups, func(g *group) bool { return g.name == name }), nil
}
