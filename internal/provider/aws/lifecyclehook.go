package aws

import (
	"context"
	"fmt"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/decant/decant/internal/provider"
)

const (
	terminationTransition = "autoscaling:EC2_INSTANCE_TERMINATING"
	// maxRenewalInterval also limits how long a lost hook goes unnoticed.
	maxRenewalInterval = time.Minute
)

// hookConfig is the configuration of Decant's termination hook on a group.
type hookConfig struct {
	heartbeatTimeout, globalTimeout time.Duration
	abandons                        bool // The hook's default result is ABANDON.
}

// hookConfig reads Decant's hook on a group. It returns nil if the settings name no hook, or if the group lacks the
// hook.
func (a *AWS) hookConfig(ctx context.Context, name string) (*hookConfig, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	return a.hookConfigs.getOrRead(name, func() (*hookConfig, error) {
		reply, err := call(ctx, a.api, "autoscaling:DescribeLifecycleHooks",
			func(ctx context.Context, api *clients) (*autoscaling.DescribeLifecycleHooksOutput, error) {
				return api.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &name})
			})
		if err != nil {
			return nil, err
		}
		for _, found := range reply.LifecycleHooks {
			if sdk.ToString(found.LifecycleHookName) != a.settings.LifecycleHook || sdk.ToString(found.LifecycleTransition) != terminationTransition {
				continue
			}
			if sdk.ToInt32(found.HeartbeatTimeout) <= 0 || sdk.ToInt32(found.GlobalTimeout) <= 0 {
				return nil, fmt.Errorf("AWS gives no timeouts for the hook %s of group %s", a.settings.LifecycleHook, name)
			}
			return &hookConfig{
				heartbeatTimeout: time.Duration(*found.HeartbeatTimeout) * time.Second,
				globalTimeout:    time.Duration(*found.GlobalTimeout) * time.Second,
				abandons:         sdk.ToString(found.DefaultResult) == "ABANDON",
			}, nil
		}
		return nil, nil
	})
}

// ActiveHooks lists the waiting and the retained instances of the groups that have Decant's hook. While there are none,
// it makes only one request. AWS does not say at which hook an instance waits, so an instance that Decant has released
// stays in the list as long as it waits at another hook.
func (a *AWS) ActiveHooks(ctx context.Context) ([]provider.LifecycleHook, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	groups, err := a.groupsWithEKSFallback(ctx)
	if err != nil {
		return nil, err
	}
	var hooks []provider.LifecycleHook
	for _, g := range groups {
		for _, member := range g.Instances {
			if member.LifecycleState != types.LifecycleStateTerminatingWait && member.LifecycleState != types.LifecycleStateTerminatingRetained {
				continue
			}
			config, err := a.hookConfig(ctx, g.name)
			if err != nil {
				return nil, err
			}
			if config != nil {
				hooks = append(hooks, a.activeHookOn(ctx, g, config, member))
			}
		}
	}
	return hooks, nil
}

// activeHookOn describes the hook at which an instance waits. It omits details that it cannot read, and tries again in
// the next call, because a hook that is not listed is not renewed.
func (a *AWS) activeHookOn(ctx context.Context, g *group, config *hookConfig, member types.Instance) provider.LifecycleHook {
	id := sdk.ToString(member.InstanceId)
	key := id + " " + string(member.LifecycleState)
	if hook, known := a.activeHooks.get(key); known {
		return hook
	}
	hook := provider.LifecycleHook{
		ProviderID:  fmt.Sprintf("aws:///%s/%s", sdk.ToString(member.AvailabilityZone), id),
		Description: fmt.Sprintf("lifecycle hook %s of %s", a.settings.LifecycleHook, g),
		Handle:      id + "/" + g.name,
	}
	found, _ := a.instance(ctx, id)
	complete := found != nil
	if complete {
		hook.Node = found.nodeName(a.settings.NodeName)
	}
	if member.LifecycleState == types.LifecycleStateTerminatingWait {
		hook.RenewEvery = min(config.heartbeatTimeout/4, maxRenewalInterval)
		if activity, _ := a.terminationActivity(ctx, g.name, id); activity != nil && activity.StartTime != nil {
			hook.ExpiresAt = activity.StartTime.Add(config.globalTimeout)
		} else {
			hook.ExpiresAt, complete = time.Now().Add(config.globalTimeout), false
		}
	}
	if complete {
		a.activeHooks.put(key, hook)
	}
	return hook
}

func (a *AWS) parseHandle(hook provider.LifecycleHook) (id, name string, _ error) {
	id, name, _ = strings.Cut(hook.Handle, "/")
	if name == "" || a.settings.LifecycleHook == "" {
		return "", "", provider.Refusef("%q does not identify a lifecycle hook of this provider: check the provider's lifecycleHook", hook.Handle)
	}
	return id, name, nil
}

func isActionEnded(err error) bool {
	return isRejectedWith(err, "ValidationError", "No active Lifecycle Action found")
}

// isRetained reports whether the group has retained the instance after a hook timed out.
func (a *AWS) isRetained(ctx context.Context, name, id string) (bool, error) {
	g, err := a.readGroup(ctx, name)
	return g != nil && g.states[id] == types.LifecycleStateTerminatingRetained, err
}

// Renew sends a heartbeat. If the group has retained the instance, the hook does not count as lost, although its
// lifecycle action has ended.
func (a *AWS) Renew(ctx context.Context, hook provider.LifecycleHook) error {
	id, name, err := a.parseHandle(hook)
	if err != nil {
		return err
	}
	_, err = call(ctx, a.api, "autoscaling:RecordLifecycleActionHeartbeat", func(ctx context.Context, api *clients) (any, error) {
		return api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: &name, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id,
		})
	})
	if !isActionEnded(err) {
		return err
	}
	if retained, err := a.isRetained(ctx, name, id); retained || err != nil {
		return err
	}
	return provider.ErrHookLost
}

// Release completes the lifecycle action with CONTINUE, which lets other hooks continue. If the instance is retained,
// Release terminates it.
func (a *AWS) Release(ctx context.Context, hook provider.LifecycleHook) error {
	id, name, err := a.parseHandle(hook)
	if err != nil {
		return err
	}
	// The cache key tells a waiting instance from a retained one, which needs no renewal. An instance that was released
	// while it waited can be retained later, and must then be released again.
	_, err = a.completedHooks.getOrRead(fmt.Sprint(id, hook.RenewEvery > 0), func() (struct{}, error) { return struct{}{}, a.release(ctx, name, id) })
	return err
}

func (a *AWS) release(ctx context.Context, name, id string) error {
	_, err := call(ctx, a.api, "autoscaling:CompleteLifecycleAction", func(ctx context.Context, api *clients) (any, error) {
		return api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &name, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
		})
	})
	if !isActionEnded(err) {
		return err
	}
	if retained, err := a.isRetained(ctx, name, id); !retained {
		return err
	}
	return a.terminate(ctx, id, false) // A retained instance no longer counts towards the desired capacity.
}
