package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// ec2Calls holds the calls that Decant makes, and not their client. The linker keeps every method of a type
// that reflection can reach, as through a field or an interface, and the EC2 client's would be a third of the program.
type ec2Calls struct {
	CreateTags        func(context.Context, *ec2.CreateTagsInput, ...func(*ec2.Options)) (*ec2.CreateTagsOutput, error)
	describeInstances func(context.Context, *ec2.DescribeInstancesInput, ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error)
}

func callsOf(client *ec2.Client) ec2Calls {
	return ec2Calls{CreateTags: client.CreateTags, describeInstances: client.DescribeInstances}
}

// DescribeInstances is a method for the sake of the SDK's paginator.
func (c ec2Calls) DescribeInstances(ctx context.Context, input *ec2.DescribeInstancesInput, options ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	return c.describeInstances(ctx, input, options...)
}
