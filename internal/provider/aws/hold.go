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
	// rarestRenewal also bounds how long a lost hold goes unnoticed.
	rarestRenewal = time.Minute
)

// hook is Decant's termination hook on a group.
type hook struct {
	heartbeat, total time.Duration
	abandons         bool // when it times out
}

// hook returns nil if the settings name none, or the group lacks it.
func (a *AWS) hook(ctx context.Context, name string) (*hook, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	return a.hooks.recall(name, func() (*hook, error) {
		reply, err := call(ctx, a.api, "autoscaling:DescribeLifecycleHooks", func(ctx context.Context, api *clients) (*autoscaling.DescribeLifecycleHooksOutput, error) {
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
			return &hook{
				heartbeat: time.Duration(*found.HeartbeatTimeout) * time.Second,
				total:     time.Duration(*found.GlobalTimeout) * time.Second,
				abandons:  sdk.ToString(found.DefaultResult) == "ABANDON",
			}, nil
		}
		return nil, nil
	})
}

// ActiveHooks lists the waiting and the retained instances of the groups that have Decant's hook. While there are none it costs one request.
// AWS does not say which hook an instance waits at, so one that was released is listed for as long as another hook keeps it.
func (a *AWS) ActiveHooks(ctx context.Context) ([]provider.LifecycleHook, error) {
	if a.settings.LifecycleHook == "" {
		return nil, nil
	}
	groups, err := a.groupsEvenWithoutEKS(ctx)
	if err != nil {
		return nil, err
	}
	var holds []provider.LifecycleHook
	for _, g := range groups {
		for _, member := range g.Instances {
			if member.LifecycleState != types.LifecycleStateTerminatingWait && member.LifecycleState != types.LifecycleStateTerminatingRetained {
				continue
			}
			ours, err := a.hook(ctx, g.name)
			if err != nil {
				return nil, err
			}
			if ours != nil {
				holds = append(holds, a.holdOn(ctx, g, ours, member))
			}
		}
	}
	return holds, nil
}

// holdOn does without the details that it cannot read, and tries again next time: a hold that is not listed is not renewed.
func (a *AWS) holdOn(ctx context.Context, g *group, ours *hook, member types.Instance) provider.LifecycleHook {
	id := sdk.ToString(member.InstanceId)
	key := id + " " + string(member.LifecycleState)
	if hold, known := a.holds.get(key); known {
		return hold
	}
	hold := provider.LifecycleHook{
		ProviderID:  fmt.Sprintf("aws:///%s/%s", sdk.ToString(member.AvailabilityZone), id),
		Description: fmt.Sprintf("lifecycle hook %s of %s", a.settings.LifecycleHook, g),
		Handle:      id + "/" + g.name,
	}
	found, _ := a.instance(ctx, id)
	complete := found != nil
	if complete {
		hold.Node = found.nodeName(a.settings.NodeName)
	}
	if member.LifecycleState == types.LifecycleStateTerminatingWait {
		hold.RenewEvery = min(ours.heartbeat/4, rarestRenewal)
		if activity, _ := a.termination(ctx, g.name, id); activity != nil && activity.StartTime != nil {
			hold.ExpiresAt = activity.StartTime.Add(ours.total)
		} else {
			hold.ExpiresAt, complete = time.Now().Add(ours.total), false
		}
	}
	if complete {
		a.holds.put(key, hold)
	}
	return hold
}

func (a *AWS) parseHandle(hold provider.LifecycleHook) (id, name string, _ error) {
	id, name, _ = strings.Cut(hold.Handle, "/")
	if name == "" || a.settings.LifecycleHook == "" {
		return "", "", provider.Refusef("%q is not a hold of this provider: check lifecycleHook", hold.Handle)
	}
	return id, name, nil
}

func actionEnded(err error) bool {
	return rejectedWith(err, "ValidationError", "No active Lifecycle Action found")
}

// retained reports whether the group has parked the instance since its hook timed out.
func (a *AWS) retained(ctx context.Context, name, id string) (bool, error) {
	g, err := a.reread(ctx, name)
	return g != nil && g.states[id] == types.LifecycleStateTerminatingRetained, err
}

// Renew sends a heartbeat. The hold on an instance that the group retains is not lost, although its hook has ended.
func (a *AWS) Renew(ctx context.Context, hold provider.LifecycleHook) error {
	id, name, err := a.parseHandle(hold)
	if err != nil {
		return err
	}
	_, err = call(ctx, a.api, "autoscaling:RecordLifecycleActionHeartbeat", func(ctx context.Context, api *clients) (any, error) {
		return api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: &name, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id,
		})
	})
	if !actionEnded(err) {
		return err
	}
	if retained, err := a.retained(ctx, name, id); retained || err != nil {
		return err
	}
	return provider.ErrHookLost
}

// Release completes the hook with CONTINUE, which lets other hooks run on, or terminates a retained instance.
func (a *AWS) Release(ctx context.Context, hold provider.LifecycleHook) error {
	id, name, err := a.parseHandle(hold)
	if err != nil {
		return err
	}
	// A hold on a retained instance needs no renewal, and may follow the release of one that did.
	_, err = a.released.recall(fmt.Sprint(id, hold.RenewEvery > 0), func() (struct{}, error) { return struct{}{}, a.release(ctx, name, id) })
	return err
}

func (a *AWS) release(ctx context.Context, name, id string) error {
	_, err := call(ctx, a.api, "autoscaling:CompleteLifecycleAction", func(ctx context.Context, api *clients) (any, error) {
		return api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &name, LifecycleHookName: &a.settings.LifecycleHook, InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
		})
	})
	if !actionEnded(err) {
		return err
	}
	if retained, err := a.retained(ctx, name, id); !retained {
		return err
	}
	return a.terminate(ctx, id, false) // it no longer counts towards the desired capacity
}
