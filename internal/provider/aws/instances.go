package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// The tags on instances that Decant launched.
const (
	addKeyTag = "decant/order" // The digest of the idempotency key of the Add that launched the instance.
	// nodeNameTag is the node name that Add returned. It is stored because EC2 drops the DNS name of a terminated instance.
	nodeNameTag = "decant/node"
	// removeKeyTag is the digest of the idempotency key of a Remove that knew the instance only by its node name. A
	// retry finds the instance by this tag, because a later instance can get the same address, and with it the same
	// name.
	removeKeyTag = "decant/removal"
)

var (
	providerIDPattern = regexp.MustCompile(`^aws://[^/]*/(?:[^/]*/)?(i-[0-9a-f]{8,17})$`)
	idAsNamePattern   = regexp.MustCompile(`^(i-[0-9a-f]{8,17})(?:\.|$)`)
)

// instanceID returns a machine's instance id. It returns "" for a machine of another cloud, and for a machine that is
// known only by its DNS name.
func instanceID(machine model.Machine) string {
	match := providerIDPattern.FindStringSubmatch(machine.ProviderID)
	if machine.ProviderID == "" {
		match = idAsNamePattern.FindStringSubmatch(machine.Node)
	}
	if match == nil {
		return ""
	}
	return match[1]
}

// digest shortens an idempotency key so that it fits into a tag or a client token.
func digest(key string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))) }

// instance has the properties of an EC2 instance that Decant reads.
type instance struct {
	id, dnsName string
	state       types.InstanceStateName
	stateReason types.StateReason
	tags        map[string]string
}

func instanceOf(described types.Instance) *instance {
	i := &instance{
		id: sdk.ToString(described.InstanceId), dnsName: sdk.ToString(described.PrivateDnsName), tags: map[string]string{},
		state: ptr.Deref(described.State, types.InstanceState{}).Name, stateReason: ptr.Deref(described.StateReason, types.StateReason{}),
	}
	for _, tag := range described.Tags {
		i.tags[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return i
}

func (i *instance) isTerminating() bool {
	return i.state == types.InstanceStateNameShuttingDown || i.state == types.InstanceStateNameTerminated
}

// nodeName returns the name of the instance's Node. If Nodes are named after DNS names, it returns "" until the
// instance has an address.
func (i *instance) nodeName(nameBy nodeNaming) string {
	if nameBy == nameByInstanceID {
		return i.id
	}
	return cmp.Or(i.tags[nodeNameTag], i.dnsName)
}

// listInstances lists the instances that match a filter. Callers use a filter even to look up an id, because EC2 then
// answers an unknown id with an empty list instead of an error.
func (a *AWS) listInstances(ctx context.Context, filter, value string) ([]*instance, error) {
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

// readInstance reads one instance. It returns nil if EC2 does not list the instance, which can mean that the instance is
// very new, long terminated, or in another account or region.
func (a *AWS) readInstance(ctx context.Context, id string) (*instance, error) {
	found, err := a.listInstances(ctx, "instance-id", id)
	return firstOrNil(found, func(i *instance) bool { return i.id == id }), err
}

// listInstancesNamed lists the instances that Add launched under the machine's node name. It is for a machine whose
// instance id is unknown. It returns a Refusal if there is no such instance.
func (a *AWS) listInstancesNamed(ctx context.Context, machine model.Machine) ([]*instance, error) {
	if machine.ProviderID != "" {
		return nil, provider.Refusef("%s is not an EC2 instance: its provider id is %s", machine.Node, machine.ProviderID)
	}
	found, err := a.listInstances(ctx, "tag:"+nodeNameTag, machine.Node)
	if err == nil && len(found) == 0 {
		err = provider.Refusef("%s has no provider id, and EC2 lists no instance with the tag %s=%[1]s", machine.Node, nodeNameTag)
	}
	return found, err
}

// preferLive chooses among instances that have had the same name. It prefers a live instance, and then one that is
// still shutting down.
func preferLive(sameName []*instance) *instance {
	return cmp.Or(firstOrNil(sameName, func(i *instance) bool { return !i.isTerminating() }),
		firstOrNil(sameName, func(i *instance) bool { return i.state != types.InstanceStateNameTerminated }), sameName[0])
}

func (a *AWS) tagInstance(ctx context.Context, id string, tags map[string]string) error {
	input := &ec2.CreateTagsInput{Resources: []string{id}}
	for key, value := range tags {
		input.Tags = append(input.Tags, types.Tag{Key: &key, Value: &value})
	}
	_, err := call(ctx, a.api, "ec2:CreateTags", func(ctx context.Context, api *clients) (any, error) { return api.CreateTags(ctx, input) })
	return err
}

// State returns the instance's state. It returns Gone only if EC2 lists the instance as terminated, or if an Auto
// Scaling group's scaling activities record its termination.
func (a *AWS) State(ctx context.Context, machine model.Machine) (provider.State, error) {
	id := instanceID(machine)
	if id == "" {
		sameName, err := a.listInstancesNamed(ctx, machine)
		if err != nil {
			return "", err
		}
		return preferLive(sameName).machineState()
	}
	found, err := a.readInstance(ctx, id)
	if err != nil {
		return "", err
	}
	if found != nil {
		return found.machineState()
	}
	groups, err := a.readGroups(ctx)
	if err != nil {
		return "", err
	}
	formerGroup, err := a.groupThatTerminated(ctx, groups, id)
	if formerGroup == nil {
		return "", cmp.Or(err, fmt.Errorf("EC2 does not list %s in %s, and none of the groups has a record of its termination",
			id, a.settings.Region))
	}
	return provider.Gone, nil
}

func (i *instance) machineState() (provider.State, error) {
	switch i.state {
	case types.InstanceStateNamePending:
		return provider.Pending, nil
	case types.InstanceStateNameRunning, types.InstanceStateNameStopping, types.InstanceStateNameShuttingDown: // A broker may still be writing.
		return provider.Running, nil
	case types.InstanceStateNameStopped:
		if sdk.ToString(i.stateReason.Code) == "Client.UserInitiatedHibernate" { // Its processes continue when it resumes.
			return provider.Running, nil
		}
		return provider.Off, nil
	case types.InstanceStateNameTerminated:
		return provider.Gone, nil
	}
	return "", fmt.Errorf("EC2 gives %s the unknown state %q", i.id, i.state)
}

// StateIfOwned returns Foreign unless EC2 lists the machine's instance id in this account and region. It never looks up
// a DNS name, because another instance can later get the same address.
func (a *AWS) StateIfOwned(ctx context.Context, machine model.Machine) (provider.State, error) {
	id := instanceID(machine)
	if id == "" {
		return provider.Foreign, nil
	}
	found, err := a.readInstance(ctx, id)
	switch {
	case err != nil:
		return "", err
	case found == nil:
		return provider.Foreign, nil
	}
	return found.machineState()
}
