package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// The tags on instances that Decant launched.
const (
	tagOrder = "decant/order" // the digest of the key that it was launched for
	// tagNode is the name that Add gave it. EC2 forgets the DNS name of a terminated instance.
	tagNode = "decant/node"
	// tagRemoval is the digest of the key that removed it by that name, which a later instance can get with its address.
	tagRemoval = "decant/removal"
)

var (
	providerIDForm = regexp.MustCompile(`^aws://[^/]*/(?:[^/]*/)?(i-[0-9a-f]{8,17})$`)
	idAsNameForm   = regexp.MustCompile(`^(i-[0-9a-f]{8,17})(?:\.|$)`)
)

// instanceID is "" for a machine of another cloud, and for one that is known only by a name made from its address.
func instanceID(machine model.Machine) string {
	match := providerIDForm.FindStringSubmatch(machine.ProviderID)
	if machine.ProviderID == "" {
		match = idAsNameForm.FindStringSubmatch(machine.Node)
	}
	if match == nil {
		return ""
	}
	return match[1]
}

// digest fits any key into a tag or a client token.
func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16])
}

// instance is EC2's word on a machine.
type instance struct {
	id, dnsName string
	state       types.InstanceStateName
	reason      types.StateReason
	tags        map[string]string
}

func instanceOf(described types.Instance) *instance {
	i := &instance{id: sdk.ToString(described.InstanceId), dnsName: sdk.ToString(described.PrivateDnsName), tags: map[string]string{}}
	if described.State != nil {
		i.state = described.State.Name
	}
	if described.StateReason != nil {
		i.reason = *described.StateReason
	}
	for _, tag := range described.Tags {
		i.tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return i
}

func (i *instance) ending() bool {
	return i.state == types.InstanceStateNameShuttingDown || i.state == types.InstanceStateNameTerminated
}

// nodeName is "" while the instance has no address.
func (i *instance) nodeName(naming Naming) string {
	if naming == InstanceID {
		return i.id
	}
	return cmp.Or(i.tags[tagNode], i.dnsName)
}

// instances uses a filter even for an id, which makes an unknown one an empty list and not an error.
func (a *AWS) instances(ctx context.Context, filter, value string) ([]*instance, error) {
	input := &ec2.DescribeInstancesInput{Filters: []types.Filter{{Name: &filter, Values: []string{value}}}, MaxResults: new(int32(1000))}
	return call(ctx, a.api, "ec2:DescribeInstances", func(ctx context.Context, api *clients) (found []*instance, _ error) {
		for pages := ec2.NewDescribeInstancesPaginator(api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, reservation := range page.Reservations {
				for _, described := range reservation.Instances {
					found = append(found, instanceOf(described))
				}
			}
		}
		return found, nil
	})
}

// instance returns nil if EC2 does not list it: not yet, no longer, or not in this account and region.
func (a *AWS) instance(ctx context.Context, id string) (*instance, error) {
	found, err := a.instances(ctx, "instance-id", id)
	return first(found, func(i *instance) bool { return i.id == id }), err
}

// named lists the instances to which Add gave the machine's name, for a machine that has no instance id.
func (a *AWS) named(ctx context.Context, machine model.Machine) ([]*instance, error) {
	if machine.ProviderID != "" {
		return nil, provider.Refusef("%s is not an EC2 instance: its provider id is %s", machine.Node, machine.ProviderID)
	}
	found, err := a.instances(ctx, "tag:"+tagNode, machine.Node)
	if err == nil && len(found) == 0 {
		err = provider.Refusef("%s has no provider id, and EC2 lists no instance with the tag %s=%[1]s", machine.Node, tagNode)
	}
	return found, err
}

// present prefers an instance that is still there to its terminated namesakes.
func present(namesakes []*instance) *instance {
	return cmp.Or(first(namesakes, func(i *instance) bool { return !i.ending() }),
		first(namesakes, func(i *instance) bool { return i.state != types.InstanceStateNameTerminated }), namesakes[0])
}

func (a *AWS) tagInstance(ctx context.Context, id string, tags map[string]string) error {
	input := &ec2.CreateTagsInput{Resources: []string{id}}
	for key, value := range tags {
		input.Tags = append(input.Tags, types.Tag{Key: &key, Value: &value})
	}
	_, err := call(ctx, a.api, "ec2:CreateTags", func(ctx context.Context, api *clients) (any, error) { return api.CreateTags(ctx, input) })
	return err
}

// State says Gone only if EC2, or else a group's record, says that this instance was terminated.
func (a *AWS) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	id := instanceID(machine)
	if id == "" {
		namesakes, err := a.named(ctx, machine)
		if err != nil {
			return "", err
		}
		return present(namesakes).machineState()
	}
	found, err := a.instance(ctx, id)
	if err != nil {
		return "", err
	}
	if found != nil {
		return found.machineState()
	}
	groups, err := a.groups(ctx)
	if err != nil {
		return "", err
	}
	last, err := a.terminatedBy(ctx, groups, id)
	if last == nil {
		return "", cmp.Or(err, fmt.Errorf("EC2 does not list %s in %s, and none of the groups has a record of its termination", id, a.settings.Region))
	}
	return provider.Gone, nil
}

func (i *instance) machineState() (provider.State, error) {
	switch i.state {
	case types.InstanceStateNamePending:
		return provider.Pending, nil
	case types.InstanceStateNameRunning, types.InstanceStateNameStopping, types.InstanceStateNameShuttingDown: // a broker may still be writing
		return provider.Running, nil
	case types.InstanceStateNameStopped:
		if sdk.ToString(i.reason.Code) == "Client.UserInitiatedHibernate" { // its processes go on when it resumes
			return provider.Running, nil
		}
		return provider.Off, nil
	case types.InstanceStateNameTerminated:
		return provider.Gone, nil
	}
	return "", fmt.Errorf("EC2 gives %s the unknown state %q", i.id, i.state)
}
