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
	// maxRenewalInterval is the longest time between two heartbeats for a hook. It is short even if the hook's timeout
	// is long, because only a heartbeat reveals that the hook has ended.
	maxRenewalInterval = time.Minute
)

// hookConfig is the configuration of Decant's termination lifecycle hook on an Auto Scaling group.
type hookConfig struct {
	heartbeatTimeout, globalTimeout time.Duration
	abandonsOnTimeout               bool // The hook's default result is ABANDON.
}

// readHookConfig reads Decant's hook on a group. It returns nil if the settings name no hook, or if the group lacks the
// hook.
func (a *AWS) readHookConfig(ctx context.Context, groupName string) (*hookConfig, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	return a.hookConfigs.getOrRead(groupName, func() (*hookConfig, error) {
		reply, err := call(ctx, a.api, "autoscaling:DescribeLifecycleHooks",
			func(ctx context.Context, api *clients) (*autoscaling.DescribeLifecycleHooksOutput, error) {
				return api.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &groupName})
			})
		if err != nil {
			return nil, err
		}
		for _, found := range reply.LifecycleHooks {
			if sdk.ToString(found.LifecycleHookName) != a.settings.LifecycleHook || sdk.ToString(found.LifecycleTransition) != terminationTransition {
				continue
			}
			if sdk.ToInt32(found.HeartbeatTimeout) <= 0 || sdk.ToInt32(found.GlobalTimeout) <= 0 {
				return nil, fmt.Errorf("AWS gives no timeouts for the hook %s of group %s", a.settings.LifecycleHook, groupName)
			}
			return &hookConfig{
				heartbeatTimeout:  time.Duration(*found.HeartbeatTimeout) * time.Second,
				globalTimeout:     time.Duration(*found.GlobalTimeout) * time.Second,
				abandonsOnTimeout: sdk.ToString(found.DefaultResult) == "ABANDON",
			}, nil
		}
		return nil, nil
	})
}

// ActiveHooks lists the instances that wait at a lifecycle hook, in the groups that have Decant's hook. It also lists
// the retained instances, which a group keeps instead of terminating them when a hook times out. While there are no
// such instances, ActiveHooks only reads the groups.
//
// AWS does not say at which hook an instance waits. An instance that Decant has released therefore stays in the list
// for as long as it waits at another hook.
func (a *AWS) ActiveHooks(ctx context.Context) ([]provider.LifecycleHook, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	groups, err := a.readGroupsWithEKSFallback(ctx)
	if err != nil {
		return nil, err
	}
	var hooks []provider.LifecycleHook
	for _, g := range groups {
		for _, waiting := range g.Instances {
			if waiting.LifecycleState != types.LifecycleStateTerminatingWait && waiting.LifecycleState != types.LifecycleStateTerminatingRetained {
				continue
			}
			config, err := a.readHookConfig(ctx, g.name)
			if err != nil {
				return nil, err
			}
			if config != nil {
				hooks = append(hooks, a.describeActiveHook(ctx, g, config, waiting))
			}
		}
	}
	return hooks, nil
}

// describeActiveHook describes the hook at which an instance waits. It never fails, because Decant would not renew a
// hook that ActiveHooks left out. If the node name cannot be read, it is left empty, and if the start of the wait
// cannot be read, the wait is assumed to begin now. The next call then tries those reads again.
func (a *AWS) describeActiveHook(ctx context.Context, g *group, config *hookConfig, waiting types.Instance) provider.LifecycleHook {
	id := sdk.ToString(waiting.InstanceId)
	key := id + " " + string(waiting.LifecycleState)
	if hook, known := a.activeHooks.get(key); known {
		return hook
	}
	hook := provider.LifecycleHook{
		ProviderID:  fmt.Sprintf("aws:///%s/%s", sdk.ToString(waiting.AvailabilityZone), id),
		Description: fmt.Sprintf("lifecycle hook %s of %s", a.settings.LifecycleHook, g),
		Handle:      id + "/" + g.name,
	}
	found, _ := a.readInstance(ctx, id)
	hasAllDetails := found != nil
	if hasAllDetails {
		hook.Node = found.nodeName(a.settings.NodeName)
	}
	if waiting.LifecycleState == types.LifecycleStateTerminatingWait {
		hook.RenewEvery = min(config.heartbeatTimeout/4, maxRenewalInterval)
		if activity, _ := a.findTerminationActivity(ctx, g.name, id); activity != nil && activity.StartTime != nil {
			hook.ExpiresAt = activity.StartTime.Add(config.globalTimeout)
		} else {
			hook.ExpiresAt, hasAllDetails = time.Now().Add(config.globalTimeout), false
		}
	}
	if hasAllDetails {
		a.activeHooks.put(key, hook)
	}
	return hook
}

func (a *AWS) parseHandle(hook provider.LifecycleHook) (id, groupName string, _ error) {
	id, groupName, _ = strings.Cut(hook.Handle, "/")
	if groupName == "" || a.settings.LifecycleHook == "" {
		return "", "", provider.Refusef("%q does not identify a lifecycle hook of this provider: check the provider's lifecycleHook", hook.Handle)
	}
	return id, groupName, nil
}

func isLifecycleActionEnded(err error) bool {
	return isRejectedWith(err, "ValidationError", "No active Lifecycle Action found")
}

// isRetained reports whether the group has retained the instance after a hook timed out.
func (a *AWS) isRetained(ctx context.Context, groupName, id string) (bool, error) {
	g, err := a.readGroup(ctx, groupName)
	return g != nil && g.lifecycleStates[id] == types.LifecycleStateTerminatingRetained, err
}

// Renew sends a heartbeat for the instance's lifecycle action. If that action has ended, Renew returns ErrHookLost,
// unless the group has retained the instance and so has kept its disks.
func (a *AWS) Renew(ctx context.Context, hook provider.LifecycleHook) error {
	id, groupName, err := a.parseHandle(hook)
	if err != nil {
		return err
	}
	_, err = call(ctx, a.api, "autoscaling:RecordLifecycleActionHeartbeat", func(ctx context.Context, api *clients) (any, error) {
		return api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: &groupName, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id,
		})
	})
	if !isLifecycleActionEnded(err) {
		return err
	}
	if retained, err := a.isRetained(ctx, groupName, id); retained || err != nil {
		return err
	}
	return provider.ErrHookLost
}

// Release completes the lifecycle action with CONTINUE, so that the group's other hooks still run. If the group has
// retained the instance, Release terminates the instance.
func (a *AWS) Release(ctx context.Context, hook provider.LifecycleHook) error {
	id, groupName, err := a.parseHandle(hook)
	if err != nil {
		return err
	}
	// The cache skips a release that has just been done. An instance that was released while it waited can be retained
	// later, and must then be released again. So the key includes whether the hook needs renewal, which is true for a
	// waiting instance and false for a retained one.
	cacheKey := fmt.Sprint(id, hook.RenewEvery > 0)
	_, err = a.releasedHooks.getOrRead(cacheKey, func() (struct{}, error) { return struct{}{}, a.completeHookOrTerminate(ctx, groupName, id) })
	return err
}

func (a *AWS) completeHookOrTerminate(ctx context.Context, groupName, id string) error {
	_, err := call(ctx, a.api, "autoscaling:CompleteLifecycleAction", func(ctx context.Context, api *clients) (any, error) {
		return api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &groupName, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
		})
	})
	if !isLifecycleActionEnded(err) {
		return err
	}
	if retained, err := a.isRetained(ctx, groupName, id); !retained {
		return err
	}
	return a.terminate(ctx, id, false) // Keep the desired capacity, which no longer counts a retained instance.
}
