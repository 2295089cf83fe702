package aws

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

// eksPatience leaves a listing of holds the time to do without EKS.
const eksPatience = 3 * time.Second

// nodeGroup returns nil if EKS has no such node group.
func (a *AWS) nodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	return a.nodeGroups.recall(name, func() (*ekstypes.Nodegroup, error) {
		reply, err := call(ctx, a.api, "eks:DescribeNodegroup", func(ctx context.Context, api *clients) (*eks.DescribeNodegroupOutput, error) {
			return api.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &a.settings.Cluster, NodegroupName: &name})
		})
		if rejectedWith(err, "ResourceNotFoundException", "") {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return reply.Nodegroup, nil
	})
}

// taggedNodeGroup does without EKS, by the tags that it gives a node group's Auto Scaling groups. It tells only their names.
func (a *AWS) taggedNodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	named := []types.Filter{{Name: new("tag:eks:nodegroup-name"), Values: []string{name}}}
	groups, err := a.describeGroups(ctx, autoscaling.DescribeAutoScalingGroupsInput{Filters: named})
	resources := &ekstypes.NodegroupResources{}
	for _, g := range groups {
		if g.tags["eks:cluster-name"] == a.settings.Cluster {
			resources.AutoScalingGroups = append(resources.AutoScalingGroups, ekstypes.AutoScalingGroup{Name: &g.name})
		}
	}
	return &ekstypes.Nodegroup{NodegroupName: &name, Resources: resources}, err
}

// groupsEvenWithoutEKS keeps a fault of EKS from hiding a hold, which would then run out.
func (a *AWS) groupsEvenWithoutEKS(ctx context.Context) ([]*group, error) {
	askingEKS, cancel := context.WithTimeout(ctx, eksPatience)
	defer cancel()
	return a.groupsBy(ctx, func(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
		if managed, err := a.nodeGroup(askingEKS, name); err == nil {
			return managed, nil
		}
		return a.taggedNodeGroup(ctx, name)
	})
}
