package aws

import (
	"context"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
)

// clients has the methods of the SDK's clients that Decant calls, and not the clients themselves. The linker keeps every
// method of a type that reflection can reach through a field or an interface, and the EC2 client's methods alone would
// add tens of megabytes to the program.
type clients struct {
	CompleteLifecycleAction             autoscalingMethod[autoscaling.CompleteLifecycleActionInput, autoscaling.CompleteLifecycleActionOutput]
	CreateOrUpdateTags                  autoscalingMethod[autoscaling.CreateOrUpdateTagsInput, autoscaling.CreateOrUpdateTagsOutput]
	DeleteTags                          autoscalingMethod[autoscaling.DeleteTagsInput, autoscaling.DeleteTagsOutput]
	describeAutoScalingGroups           autoscalingMethod[autoscaling.DescribeAutoScalingGroupsInput, autoscaling.DescribeAutoScalingGroupsOutput]
	DescribeLifecycleHooks              autoscalingMethod[autoscaling.DescribeLifecycleHooksInput, autoscaling.DescribeLifecycleHooksOutput]
	describeScalingActivities           autoscalingMethod[autoscaling.DescribeScalingActivitiesInput, autoscaling.DescribeScalingActivitiesOutput]
	LaunchInstances                     autoscalingMethod[autoscaling.LaunchInstancesInput, autoscaling.LaunchInstancesOutput]
	RecordLifecycleActionHeartbeat      autoscalingMethod[autoscaling.RecordLifecycleActionHeartbeatInput, autoscaling.RecordLifecycleActionHeartbeatOutput]
	ResumeProcesses                     autoscalingMethod[autoscaling.ResumeProcessesInput, autoscaling.ResumeProcessesOutput]
	SuspendProcesses                    autoscalingMethod[autoscaling.SuspendProcessesInput, autoscaling.SuspendProcessesOutput]
	TerminateInstanceInAutoScalingGroup autoscalingMethod[autoscaling.TerminateInstanceInAutoScalingGroupInput, autoscaling.TerminateInstanceInAutoScalingGroupOutput]
	CreateTags                          ec2Method[ec2.CreateTagsInput, ec2.CreateTagsOutput]
	describeInstances                   ec2Method[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	DescribeNodegroup                   eksMethod[eks.DescribeNodegroupInput, eks.DescribeNodegroupOutput]
}

type (
	autoscalingMethod[In, Out any] = func(context.Context, *In, ...func(*autoscaling.Options)) (*Out, error)
	ec2Method[In, Out any]         = func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)
	eksMethod[In, Out any]         = func(context.Context, *In, ...func(*eks.Options)) (*Out, error)
)

func newClients(config sdk.Config) *clients {
	autoscalingClient, ec2Client, eksClient := autoscaling.NewFromConfig(config), ec2.NewFromConfig(config), eks.NewFromConfig(config)
	return &clients{
		CompleteLifecycleAction:             autoscalingClient.CompleteLifecycleAction,
		CreateOrUpdateTags:                  autoscalingClient.CreateOrUpdateTags,
		DeleteTags:                          autoscalingClient.DeleteTags,
		describeAutoScalingGroups:           autoscalingClient.DescribeAutoScalingGroups,
		DescribeLifecycleHooks:              autoscalingClient.DescribeLifecycleHooks,
		describeScalingActivities:           autoscalingClient.DescribeScalingActivities,
		LaunchInstances:                     autoscalingClient.LaunchInstances,
		RecordLifecycleActionHeartbeat:      autoscalingClient.RecordLifecycleActionHeartbeat,
		ResumeProcesses:                     autoscalingClient.ResumeProcesses,
		SuspendProcesses:                    autoscalingClient.SuspendProcesses,
		TerminateInstanceInAutoScalingGroup: autoscalingClient.TerminateInstanceInAutoScalingGroup,
		CreateTags:                          ec2Client.CreateTags,
		describeInstances:                   ec2Client.DescribeInstances,
		DescribeNodegroup:                   eksClient.DescribeNodegroup,
	}
}

// The SDK's paginators take an interface, so the paginated calls have to be methods.

func (c *clients) DescribeAutoScalingGroups(
	ctx context.Context, input *autoscaling.DescribeAutoScalingGroupsInput, options ...func(*autoscaling.Options),
) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	return c.describeAutoScalingGroups(ctx, input, options...)
}

func (c *clients) DescribeScalingActivities(
	ctx context.Context, input *autoscaling.DescribeScalingActivitiesInput, options ...func(*autoscaling.Options),
) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	return c.describeScalingActivities(ctx, input, options...)
}

func (c *clients) DescribeInstances(
	ctx context.Context, input *ec2.DescribeInstancesInput, options ...func(*ec2.Options),
) (*ec2.DescribeInstancesOutput, error) {
	return c.describeInstances(ctx, input, options...)
}
