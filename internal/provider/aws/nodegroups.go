package aws

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

// eksTimeout leaves ActiveHooks enough time to find the groups without EKS.
const eksTimeout = 3 * time.Second

// readNodeGroup reads a managed node group. It returns nil if the node group does not exist.
func (a *AWS) readNodeGroup(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
	return a.nodeGroups.getOrRead(name, func() (*ekstypes.Nodegroup, error) {
		reply, err := call(ctx, a.api, "eks:DescribeNodegroup", func(ctx context.Context, api *clients) (*eks.DescribeNodegroupOutput, error) {
			return api.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &a.settings.Cluster, NodegroupName: &name})
		})
		if isRejectedWith(err, "ResourceNotFoundException", "") {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return reply.Nodegroup, nil
	})
}

// nodeGroupFromTags finds a node group without calling EKS, by the tags that EKS puts on its Auto Scaling groups. The
// result has only the names of the node group and of those groups.
func (a *AWS) nodeGroupFromTags(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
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

// readGroupsWithEKSFallback is like readGroups, but also works while EKS fails. Otherwise a failure of EKS would hide a
// lifecycle hook, and the hook would time out.
func (a *AWS) readGroupsWithEKSFallback(ctx context.Context) ([]*group, error) {
	eksCtx, cancel := context.WithTimeout(ctx, eksTimeout)
	defer cancel()
	return a.readGroupsWith(ctx, func(ctx context.Context, name string) (*ekstypes.Nodegroup, error) {
		if managed, err := a.readNodeGroup(eksCtx, name); err == nil {
			return managed, nil
		}
		return a.nodeGroupFromTags(ctx, name)
	})
}
