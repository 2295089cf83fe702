package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// tagFailures, with an order's digest, is the tag on a group that counts the order's failed launches.
// A client token may replay a failure, so the count is part of it. It rises only on a definite failure, never on a lost reply.
const tagFailures = "decant/failed-launches/"

// launchFailures are the reasons for which EC2 terminates an instance that never ran.
var launchFailures = []string{
	"Server.InsufficientInstanceCapacity", "Server.InternalError", "Client.InternalError",
	"Client.VolumeLimitExceeded", "Client.InvalidSnapshot.NotFound", "Client.InvalidKMSKey.InvalidState",
}

func (i *instance) failedToStart() bool {
	return i.ending() && slices.Contains(launchFailures, sdk.ToString(i.reason.Code))
}

// Add launches one instance in the machine's zone, and names it once it has started.
// A client token keeps the launch single until the instance is tagged, and the tag does from then on, since tokens expire.
func (a *AWS) Add(ctx context.Context, key string, like model.Machine) (string, error) {
	order := digest(key)
	if refusal, recent := a.refusals.get(order); recent {
		return "", refusal
	}
	name, err := a.add(ctx, order, like)
	if provider.IsRefusal(err) {
		a.refusals.put(order, err)
	}
	return name, err
}

func (a *AWS) add(ctx context.Context, order string, like model.Machine) (string, error) {
	tagged, err := a.instances(ctx, "tag:"+tagOrder, order)
	if err != nil {
		return "", err
	}
	launched := first(tagged, func(i *instance) bool { return !i.failedToStart() })
	if launched != nil && launched.state == ec2types.InstanceStateNamePending {
		return "", nil
	}
	groups, err := a.groups(ctx)
	if err != nil {
		return "", err
	}
	if launched != nil {
		// A group takes only 50 tags.
		if g := first(groups, func(g *group) bool { return g.tags[tagFailures+order] != "" }); g != nil {
			err = a.untagGroup(ctx, g.name, tagFailures+order)
		}
		return launched.tags[tagNode], afterLaunch(launched.id, err)
	}
	g, err := a.groupFor(ctx, groups, like)
	if err != nil {
		return "", err
	}
	if err := cmp.Or(g.checkLaunch(like), g.checkRestrained()); err != nil {
		return "", err
	}
	id, err := a.launch(ctx, g, order, like.Zone)
	if err != nil {
		return "", err
	}
	return "", a.claim(ctx, g, order, id)
}

// groupFor is where a machine like this one starts. With the lazy strategy the old one has left its group by now.
func (a *AWS) groupFor(ctx context.Context, groups []*group, like model.Machine) (*group, error) {
	if g, err := a.settings.destination(groups); g != nil || err != nil {
		return g, err
	}
	id := instanceID(like)
	if g := holding(groups, id); g != nil {
		return g, nil
	}
	g, err := a.terminatedBy(ctx, groups, id)
	if g == nil {
		return nil, cmp.Or(err, a.settings.foreign(like))
	}
	return g, nil
}

func (s Settings) foreign(machine model.Machine) error {
	return provider.Refusef("%s (provider id %q) is in none of the provider's groups in %s: check region, groups and nodeGroups", machine.Node, machine.ProviderID, s.Region)
}

func (g *group) checkLaunch(like model.Machine) error {
	switch {
	case g.LaunchConfigurationName != nil:
		return provider.Refusef("%s has a launch configuration, from which AWS cannot launch into a chosen zone: give it a launch template", g)
	case g.mixesPurchaseTypes():
		return provider.Refusef("%s mixes On-Demand and Spot instances, and AWS launches into a chosen zone only from a group that is all one or all the other: "+
			"set its OnDemandPercentageAboveBaseCapacity to 100", g)
	case like.Zone == "" && len(g.AvailabilityZones) > 1:
		return provider.Refusef("%s has no zone label, and %s spans several zones: label the node with topology.kubernetes.io/zone", like.Node, g)
	case like.Zone != "" && !slices.Contains(g.AvailabilityZones, like.Zone):
		return provider.Refusef("%s has no subnet in %s, the zone of %s: add one", g, like.Zone, like.Node)
	}
	return nil
}

func (g *group) failures(order string) int {
	count, _ := strconv.Atoi(g.tags[tagFailures+order]) // none without the tag
	return count
}

// launch leaves the maximum size to AWS, since a full group may be full of this very order's instance.
func (a *AWS) launch(ctx context.Context, g *group, order, zone string) (id string, _ error) {
	input := &autoscaling.LaunchInstancesInput{
		AutoScalingGroupName: &g.name, RequestedCapacity: new(int32(1)),
		ClientToken:   new(fmt.Sprintf("decant-%s-%d", order, g.failures(order))),
		RetryStrategy: types.RetryStrategyNone, // the group's own retry would choose any zone
	}
	if zone != "" {
		input.AvailabilityZones = []string{zone}
	}
	reply, err := call(ctx, a.api, "autoscaling:LaunchInstances", func(ctx context.Context, api *clients) (*autoscaling.LaunchInstancesOutput, error) {
		return api.LaunchInstances(ctx, input)
	})
	if rejectedWith(err, "ValidationError", "") && g.desired >= g.max {
		return "", provider.Refusef("%s is at its maximum size of %d: raise that (%v)", g, g.max, err)
	}
	if err != nil {
		return "", err
	}
	for _, launched := range reply.Instances {
		if len(launched.InstanceIds) > 0 {
			return launched.InstanceIds[0], nil
		}
	}
	if len(reply.Errors) == 0 {
		return "", errors.New("autoscaling:LaunchInstances gave neither an instance nor an error")
	}
	return "", a.fail(ctx, g, order, reply.Errors[0].ErrorCode, reply.Errors[0].ErrorMessage)
}

// claim tags a new instance as the order's, once EC2 lists it with a name. One that failed to start is given back.
func (a *AWS) claim(ctx context.Context, g *group, order, id string) error {
	launched, err := a.instance(ctx, id)
	if launched == nil {
		return afterLaunch(id, err)
	}
	if launched.failedToStart() {
		current, err := a.reread(ctx, g.name)
		if current != nil && current.states[id] != "" && !terminating(current.states[id]) {
			err = a.terminate(ctx, id, true)
		}
		if err != nil {
			return afterLaunch(id, err)
		}
		return a.fail(ctx, g, order, launched.reason.Code, launched.reason.Message)
	}
	name := launched.nodeName(a.settings.NodeName)
	if name == "" && !launched.ending() {
		return nil
	}
	// One that somebody has terminated already goes by its id, so that it can be sent back like any that never joined.
	return afterLaunch(id, a.tagInstance(ctx, id, map[string]string{tagOrder: order, tagNode: cmp.Or(name, id)}))
}

func (a *AWS) fail(ctx context.Context, g *group, order string, code, message *string) error {
	cause := fmt.Sprintf("%s could not launch an instance: %s: %s", g, sdk.ToString(code), firstLine(sdk.ToString(message)))
	if err := a.tagGroup(ctx, g.name, tagFailures+order, strconv.Itoa(g.failures(order)+1)); err != nil {
		return provider.Refusef("%s; and that could not be noted on the group: %v", cause, err)
	}
	return provider.Refusef("%s", cause)
}

// afterLaunch keeps only an error's text, because a Refusal would promise that nothing was launched.
func afterLaunch(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s was launched, but: %s", id, err.Error())
}

// mixesPurchaseTypes goes by AWS's defaults for what the policy leaves out: no base capacity, and 100% On-Demand above it.
func (g *group) mixesPurchaseTypes() bool {
	if g.MixedInstancesPolicy == nil || g.MixedInstancesPolicy.InstancesDistribution == nil {
		return false
	}
	distribution := g.MixedInstancesPolicy.InstancesDistribution
	base, percent := *cmp.Or(distribution.OnDemandBaseCapacity, new(int32(0))), *cmp.Or(distribution.OnDemandPercentageAboveBaseCapacity, new(int32(100)))
	return percent < 100 && (percent > 0 || base > 0)
}
