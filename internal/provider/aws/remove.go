package aws

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
)

// Remove terminates the machine's instance and lowers its group's desired capacity by as much.
// It leaves alone an instance that is terminating already, and never completes a hook.
func (a *AWS) Remove(ctx context.Context, key string, machine model.Machine) (err error) {
	id := instanceID(machine)
	if id == "" {
		if id, err = a.pinByName(ctx, digest(key), machine); err != nil {
			return err
		}
	}
	groups, err := a.groups(ctx)
	if err != nil {
		return err
	}
	g := holding(groups, id)
	switch {
	case g == nil:
		return a.requireEnded(ctx, groups, id, machine)
	case terminating(g.states[id]):
		return nil
	case !counted(g.states[id]):
		return provider.Refusef("%s is in the state %s and does not count in %s, so a lower desired capacity would cost another instance: put it back in service, or terminate it yourself", machine.Node, g.states[id], g)
	case g.desired <= g.min:
		return provider.Refusef("%s is at its minimum size of %d: lower that, so that %s can go", g, g.min, machine.Node)
	}
	if err := g.checkRestrained(); err != nil {
		return err
	}
	return a.terminate(ctx, id, true)
}

// pinByName settles which instance a removal means, so that a repeat cannot hit the next to get the name.
func (a *AWS) pinByName(ctx context.Context, removal string, machine model.Machine) (id string, _ error) {
	namesakes, err := a.named(ctx, machine)
	if err != nil {
		return "", err
	}
	if pinned := first(namesakes, func(i *instance) bool { return i.tags[tagRemoval] == removal }); pinned != nil {
		return pinned.id, nil
	}
	meant := present(namesakes)
	if meant.ending() {
		return meant.id, nil
	}
	return meant.id, a.tagInstance(ctx, meant.id, map[string]string{tagRemoval: removal})
}

// requireEnded tells an instance that has left its group for good from one that was never in it, or was detached.
func (a *AWS) requireEnded(ctx context.Context, groups []*group, id string, machine model.Machine) error {
	found, err := a.instance(ctx, id)
	if err != nil || found != nil && found.ending() {
		return err
	}
	if found != nil {
		return a.settings.foreign(machine)
	}
	last, err := a.terminatedBy(ctx, groups, id)
	if last == nil {
		return cmp.Or(err, a.settings.foreign(machine))
	}
	return nil
}

func (a *AWS) terminate(ctx context.Context, id string, shrink bool) error {
	_, err := call(ctx, a.api, "autoscaling:TerminateInstanceInAutoScalingGroup", func(ctx context.Context, api *clients) (any, error) {
		return api.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink})
	})
	return err
}
