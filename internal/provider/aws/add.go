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
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// failedLaunchesTagPrefix, followed by the digest of an idempotency key, is a tag on an Auto Scaling group that counts
// the failed launches for that key. The count is part of the launch's client token. A retry after a failure needs a new
// token, because AWS may answer the old token with the same failure. A lost reply does not raise the count, because a
// new token could then launch a second instance.
const failedLaunchesTagPrefix = "decant/failed-launches/"

// launchFailures are the reasons for which EC2 terminates an instance that never ran.
var launchFailures = []string{
	"Server.InsufficientInstanceCapacity", "Server.InternalError", "Client.InternalError",
	"Client.VolumeLimitExceeded", "Client.InvalidSnapshot.NotFound", "Client.InvalidKMSKey.InvalidState",
}

func (i *instance) failedToStart() bool {
	return i.isTerminating() && slices.Contains(launchFailures, sdk.ToString(i.stateReason.Code))
}

// Add launches one instance in the old machine's zone. It returns the instance's node name once the instance has
// started. A client token keeps a repeated call from launching a second instance, but client tokens expire. Add
// therefore also tags the instance with the digest of the idempotency key, and later calls find the instance by that
// tag.
func (a *AWS) Add(ctx context.Context, key string, oldMachine model.Machine) (string, error) {
	keyDigest := digest(key)
	if refusal, recent := a.addRefusals.get(keyDigest); recent {
		return "", refusal
	}
	name, err := a.startOrContinueLaunch(ctx, keyDigest, oldMachine)
	if provider.IsRefusal(err) {
		a.addRefusals.put(keyDigest, err)
	}
	return name, err
}

func (a *AWS) startOrContinueLaunch(ctx context.Context, keyDigest string, oldMachine model.Machine) (string, error) {
	tagged, err := a.listInstances(ctx, "tag:"+addKeyTag, keyDigest)
	if err != nil {
		return "", err
	}
	launched := firstOrNil(tagged, func(i *instance) bool { return !i.failedToStart() })
	if launched != nil && launched.state == ec2types.InstanceStateNamePending {
		return "", nil
	}
	groups, err := a.readGroups(ctx)
	if err != nil {
		return "", err
	}
	if launched != nil {
		// Delete the count of failed launches, because a group can have only 50 tags.
		if g := firstOrNil(groups, func(g *group) bool { return g.tags[failedLaunchesTagPrefix+keyDigest] != "" }); g != nil {
			err = a.untagGroup(ctx, g.name, failedLaunchesTagPrefix+keyDigest)
		}
		return launched.tags[nodeNameTag], errorAfterLaunch(launched.id, err)
	}
	g, err := a.groupToLaunchIn(ctx, groups, oldMachine)
	if err != nil {
		return "", err
	}
	if err := cmp.Or(g.checkCanLaunch(oldMachine), g.checkRebalanceSuspended()); err != nil {
		return "", err
	}
	id, err := a.launch(ctx, g, keyDigest, oldMachine.Zone)
	if err != nil {
		return "", err
	}
	return "", a.recordLaunchOutcome(ctx, g, keyDigest, id)
}

// groupToLaunchIn returns the group that the setting addTo names, or else the old machine's group. With the lazy
// strategy the old instance has already been terminated, so its group is found through the groups' scaling activities.
func (a *AWS) groupToLaunchIn(ctx context.Context, groups []*group, oldMachine model.Machine) (*group, error) {
	if g, err := a.settings.destinationGroup(groups); g != nil || err != nil {
		return g, err
	}
	id := instanceID(oldMachine)
	if g := groupContaining(groups, id); g != nil {
		return g, nil
	}
	g, err := a.groupThatTerminated(ctx, groups, id)
	if g == nil {
		return nil, cmp.Or(err, a.settings.notInGroupsError(oldMachine))
	}
	return g, nil
}

func (s Settings) notInGroupsError(machine model.Machine) error {
	return provider.Refusef("%s (provider id %q) is in none of the provider's groups in %s: check region, groups and nodeGroups",
		machine.Node, machine.ProviderID, s.Region)
}

func (g *group) checkCanLaunch(oldMachine model.Machine) error {
	switch {
	case g.LaunchConfigurationName != nil:
		return provider.Refusef("%s has a launch configuration, from which AWS cannot launch into a chosen zone: give it a launch template", g)
	case g.mixesPurchaseTypes():
		return provider.Refusef("%s mixes On-Demand and Spot instances, and AWS launches into a chosen zone only from a group "+
			"that is all one or all the other: set its OnDemandPercentageAboveBaseCapacity to 100", g)
	case oldMachine.Zone == "" && len(g.AvailabilityZones) > 1:
		return provider.Refusef("%s has no zone label, and %s spans several zones: label the node with topology.kubernetes.io/zone",
			oldMachine.Node, g)
	case oldMachine.Zone != "" && !slices.Contains(g.AvailabilityZones, oldMachine.Zone):
		return provider.Refusef("%s has no subnet in %s, the zone of %s: add a subnet in that zone to the group", g, oldMachine.Zone, oldMachine.Node)
	}
	return nil
}

func (g *group) failedLaunches(keyDigest string) int {
	count, _ := strconv.Atoi(g.tags[failedLaunchesTagPrefix+keyDigest]) // A missing tag counts as zero.
	return count
}

// launch launches one instance. It sends the request even if the group is at its maximum size, because the group may be
// full only with the instance that an earlier attempt with this key launched. AWS then returns that instance.
func (a *AWS) launch(ctx context.Context, g *group, keyDigest, zone string) (id string, _ error) {
	input := &autoscaling.LaunchInstancesInput{
		AutoScalingGroupName: &g.name, RequestedCapacity: new(int32(1)),
		ClientToken:   new(fmt.Sprintf("decant-%s-%d", keyDigest, g.failedLaunches(keyDigest))),
		RetryStrategy: types.RetryStrategyNone, // If the group retried by itself, it could choose any zone.
	}
	if zone != "" {
		input.AvailabilityZones = []string{zone}
	}
	reply, err := call(ctx, a.api, "autoscaling:LaunchInstances",
		func(ctx context.Context, api *clients) (*autoscaling.LaunchInstancesOutput, error) {
			return api.LaunchInstances(ctx, input)
		})
	if isRejectedWith(err, "ValidationError", "") && g.desired >= g.max {
		return "", provider.Refusef("%s is at its maximum size of %d: raise the maximum (%v)", g, g.max, err)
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
	return "", a.recordFailedLaunch(ctx, g, keyDigest, reply.Errors[0].ErrorCode, reply.Errors[0].ErrorMessage)
}

// recordLaunchOutcome tags a new instance with the key's digest and with its node name. It does nothing until EC2 lists
// the instance with a name. If the instance failed to start, recordLaunchOutcome removes it from the group, counts the
// failure, and returns a Refusal.
func (a *AWS) recordLaunchOutcome(ctx context.Context, g *group, keyDigest, id string) error {
	launched, err := a.readInstance(ctx, id)
	if launched == nil {
		return errorAfterLaunch(id, err)
	}
	if launched.failedToStart() {
		current, err := a.readGroup(ctx, g.name)
		if current != nil && current.lifecycleStates[id] != "" && !isTerminating(current.lifecycleStates[id]) {
			err = a.terminate(ctx, id, true)
		}
		if err != nil {
			return errorAfterLaunch(id, err)
		}
		return a.recordFailedLaunch(ctx, g, keyDigest, launched.stateReason.Code, launched.stateReason.Message)
	}
	name := launched.nodeName(a.settings.NodeName)
	if name == "" && !launched.isTerminating() {
		return nil
	}
	// An instance that is already terminating may have no name. Its id is used instead, so that it can be removed like
	// any other machine that never joined.
	return errorAfterLaunch(id, a.tagInstance(ctx, id, map[string]string{addKeyTag: keyDigest, nodeNameTag: cmp.Or(name, id)}))
}

func (a *AWS) recordFailedLaunch(ctx context.Context, g *group, keyDigest string, code, message *string) error {
	cause := fmt.Sprintf("%s could not launch an instance: %s: %s", g, sdk.ToString(code), firstLine(sdk.ToString(message)))
	if err := a.tagGroup(ctx, g.name, failedLaunchesTagPrefix+keyDigest, strconv.Itoa(g.failedLaunches(keyDigest)+1)); err != nil {
		return provider.Refusef("%s; Decant also could not record the failure in the group's tags: %v", cause, err)
	}
	return provider.Refusef("%s", cause)
}

// errorAfterLaunch returns an error with the text of err, or nil if err is nil. It does not wrap err, because err may
// be a Refusal, which would promise that nothing was launched.
func errorAfterLaunch(id string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s was launched, but a later step failed: %s", id, err.Error())
}

// mixesPurchaseTypes reports whether the group can have both On-Demand and Spot instances. For unset fields it uses
// AWS's defaults: no base capacity, and 100% On-Demand above the base.
func (g *group) mixesPurchaseTypes() bool {
	if g.MixedInstancesPolicy == nil || g.MixedInstancesPolicy.InstancesDistribution == nil {
		return false
	}
	distribution := g.MixedInstancesPolicy.InstancesDistribution
	base, percent := ptr.Deref(distribution.OnDemandBaseCapacity, 0), ptr.Deref(distribution.OnDemandPercentageAboveBaseCapacity, 100)
	return percent < 100 && (percent > 0 || base > 0)
}
