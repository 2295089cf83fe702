package activities

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// TriggerNode is a node that somebody else has begun to take out of service.
type TriggerNode struct {
	Machine model.Machine `json:"machine"`
	// Fingerprint is the fingerprint that a plan for this node alone would have now. It ties the later plan to this
	// node, and not to another that takes its name.
	Fingerprint string `json:"fingerprint"`
	// Taints are the keys of the taints with which somebody else keeps the node's stateful pods off the node.
	Taints []string `json:"taints,omitempty"`
	// DrainDeadline is nil if no time limit on the drain is known.
	DrainDeadline *upgrade.Deadline `json:"drainDeadline,omitempty"`
}

// Trigger is a node, and the time at which somebody else began to drain or remove it.
type Trigger struct {
	Node  string    `json:"node"`
	Began time.Time `json:"began"`
}

// RecordTriggerNode returns the identity of the node whose drain or removal triggered an upgrade. It runs before Plan,
// because Plan may wait so long that another machine takes the node's name.
func (a *Activities) RecordTriggerNode(ctx context.Context, call Call, in Trigger) (Outcome[TriggerNode], error) {
	return poll(ctx, a, call, func(ctx context.Context) (TriggerNode, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{Node: in.Node})
		if err == nil {
			_, err = plan.ResolveNodes(snapshot.Objects, upgrade.Request{Nodes: []string{in.Node}})
		}
		if err != nil {
			return TriggerNode{}, err
		}
		node := snapshot.Node(in.Node)
		statefulPods := lists.Filter(snapshot.PodsOn(in.Node), snapshot.IsStatefulOrMember)
		return TriggerNode{
			Machine: model.MachineOf(node), Fingerprint: plan.Fingerprint(snapshot.Objects, []string{in.Node}),
			Taints: kube.ExternalCordon(node).DrainTaintKeys(statefulPods...), DrainDeadline: provider.DrainDeadline(node, in.Began, a.DrainLimit),
		}, nil
	})
}

// AwaitUncordon waits until the cordon and taints of somebody else's drain have been lifted. The result is false if the
// node has gone instead.
func (a *Activities) AwaitUncordon(ctx context.Context, call Call, in TriggerNode) (Outcome[bool], error) {
	return pollWatching(ctx, a, call, a.Kube.WatchNode, in.Machine.Node, func(ctx context.Context) (bool, error) {
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		switch {
		case err != nil:
			return false, err
		case node == nil || node.UID != in.Machine.UID:
			return false, nil
		case !kube.ExternalCordon(node).StillApplies(in.Taints):
			return true, nil
		}
		return false, waitOrError(waitFor("an uncordon of %s", node.Name), a.keepScheduledWhileQueued(ctx, node))
	})
}

// keepScheduledWhileQueued lets evicted pods back onto the node that has their local disks, while somebody else drains
// that node and no upgrade has locked it yet. If those pods stayed Pending, the cluster would stay unhealthy. That
// would block both this upgrade and any upgrade whose lock this upgrade is waiting for.
func (a *Activities) keepScheduledWhileQueued(ctx context.Context, node *corev1.Node) error {
	if holder, _ := kube.LockHolder(node); holder != "" {
		return nil
	}
	objects, err := a.Kube.ReadForNode(ctx, node, a.Kube.Kinds().IsStateful)
	if err != nil {
		return err
	}
	objects.ClassKinds = a.ClassKinds
	// Check the lock again after reading the pods. If an upgrade has locked the node meanwhile, it may have evicted one
	// of these pods on purpose.
	if node, err = a.Kube.Node(ctx, node.Name); err != nil || node == nil {
		return err
	}
	if holder, _ := kube.LockHolder(node); holder != "" {
		return nil
	}
	for _, localPod := range objects.NodeLocalPodsOn(node) {
		if pod := objects.Pod(localPod.Namespace, localPod.Pod); pod.Spec.NodeName == "" && !kube.ToleratesCordon(pod) {
			err = cmp.Or(err, a.Kube.TolerateCordon(ctx, pod, kube.ExternalCordon(node).Taints...))
		}
	}
	return err
}

// DataAtRisk describes a node that somebody else is removing without waiting for Decant.
type DataAtRisk struct {
	Gone bool `json:"gone,omitempty"`
	// Pods are the stateful pods that run on the node, or have their disks there.
	Pods []string `json:"endangered,omitempty"` // stored histories use this JSON name
}

// ReadDataAtRisk reads whether a machine is gone, and which pods lose their data when it goes.
func (a *Activities) ReadDataAtRisk(ctx context.Context, call Call, machine model.Machine) (Outcome[DataAtRisk], error) {
	return poll(ctx, a, call, func(ctx context.Context) (DataAtRisk, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		node := snapshot.Node(machine.Node)
		gone := node == nil || machine.IsReplacedBy(node)
		return DataAtRisk{Gone: gone, Pods: snapshot.StatefulPodsOn(machine.AsNode())}, err
	})
}

// pollsPerHookListing is how many poll intervals pass between two requests that list a provider's lifecycle hooks.
// Those requests count against the provider's rate limit.
const pollsPerHookListing = 10

// HookedMachine is a machine whose removal is waiting for Decant at a lifecycle hook.
type HookedMachine struct {
	Provider string `json:"provider"`
	DrainTarget
	// Deadline is the hook's deadline as the workflow last saw it.
	Deadline *upgrade.Deadline `json:"deadline,omitempty"`
}

// HookUpdate reports that a lifecycle hook has ended, or has a new deadline.
type HookUpdate struct {
	Ended    bool              `json:"over,omitempty"` // stored histories use this JSON name
	Deadline *upgrade.Deadline `json:"deadline,omitempty"`
}

// RenewLifecycleHook renews a lifecycle hook until the hook ends or its deadline changes. It makes no request to
// Kubernetes, so that an outage of Kubernetes cannot make the hook expire.
func (a *Activities) RenewLifecycleHook(ctx context.Context, call Call, in HookedMachine) (Outcome[HookUpdate], error) {
	renewer := hookRenewer{a: a, HookedMachine: in, seenAt: a.Clock.Now()}
	return poll(ctx, a, call, func(ctx context.Context) (HookUpdate, error) {
		ctx, cancel := context.WithTimeout(ctx, errorGracePeriod)
		defer cancel()
		if _, err := a.provider(in.Provider); err != nil {
			return HookUpdate{}, err
		}
		ended, err := renewer.keepAlive(ctx)
		if ended || err != nil {
			return HookUpdate{Ended: true}, err
		}
		if deadline := renewer.deadline(); renewer.hook != nil && !withinAMinute(deadline, in.Deadline) {
			return HookUpdate{Deadline: deadline}, nil
		}
		return HookUpdate{}, waitFor("%s to be empty", in.Machine.Node)
	})
}

// hookRenewer is the state that RenewLifecycleHook keeps between polls.
type hookRenewer struct {
	HookedMachine
	a                           *Activities
	hook                        *provider.LifecycleHook
	seenAt, listedAt, renewedAt time.Time
}

// keepAlive renews the hook when a renewal is due, and reports whether the hook has ended. A hook that needs renewals
// has ended once the provider answers a renewal with ErrHookLost. Any other hook has ended once the provider has not
// listed it for errorGracePeriod.
func (r *hookRenewer) keepAlive(ctx context.Context) (ended bool, err error) {
	isHookLost, renewErr := r.renewIfDue(ctx)
	if !isHookLost && r.a.Clock.Since(r.listedAt) < pollsPerHookListing*r.a.PollInterval {
		return false, renewErr
	}
	listed, err := r.a.lifecycleHookOn(ctx, r.Provider, r.Machine)
	lastsWithoutRenewal := listed != nil && listed.RenewEvery <= 0
	switch {
	case err != nil:
		return false, err
	case isHookLost && !lastsWithoutRenewal:
		return true, nil
	case listed != nil:
		r.hook, r.seenAt = listed, r.a.Clock.Now()
	case !r.needsRenewal() && r.a.Clock.Since(r.seenAt) >= errorGracePeriod:
		return true, nil
	}
	r.listedAt = r.a.Clock.Now()
	if renewErr == nil {
		_, renewErr = r.renewIfDue(ctx) // the first renewal does not wait for the next poll
	}
	return false, renewErr
}

func (r *hookRenewer) needsRenewal() bool { return r.hook != nil && r.hook.RenewEvery != 0 }

func (r *hookRenewer) renewIfDue(ctx context.Context) (isHookLost bool, err error) {
	if !r.needsRenewal() || r.a.Clock.Since(r.renewedAt) < r.hook.RenewEvery {
		return false, nil
	}
	requestedAt := r.a.Clock.Now()
	if err = r.a.Providers[r.Provider].(provider.LifecycleHookManager).Renew(ctx, *r.hook); err == nil {
		r.renewedAt = requestedAt
	}
	if errors.Is(err, provider.ErrHookLost) {
		return true, nil
	}
	return false, providerError(r.Provider, err)
}

func (r *hookRenewer) deadline() *upgrade.Deadline {
	if r.hook == nil || r.hook.ExpiresAt.IsZero() {
		return nil
	}
	return &upgrade.Deadline{At: r.hook.ExpiresAt.UTC(), Of: "the time limit of " + r.hook.Description}
}

func withinAMinute(a, b *upgrade.Deadline) bool {
	return a == b || a != nil && b != nil && a.At.Sub(b.At).Abs() < time.Minute
}

// ReleaseHookIfEmptied waits until another upgrade has emptied the machine, proves from fresh state that the machine is
// empty, and releases the lifecycle hook. This prevents a deadlock: the other upgrade may be waiting for this machine's
// removal, while this upgrade waits for the other upgrade's lock.
func (a *Activities) ReleaseHookIfEmptied(ctx context.Context, call Call, in HookedMachine) (Outcome[*upgrade.Proof], error) {
	return poll(ctx, a, call, func(ctx context.Context) (*upgrade.Proof, error) {
		waiting := waitFor("another upgrade to empty %s", in.Machine.Node)
		snapshot, err := a.snapshotWidenedIfNeeded(ctx, kube.Scope{Node: in.Machine.Node})
		node := snapshot.Node(in.Machine.Node)
		if err != nil || node == nil || node.UID != in.Machine.UID {
			return nil, waitOrError(waiting, err)
		}
		snapshot.Format1Defaults = !call.TracksDataLoss
		holder, lockedByOther := call.Owner.OtherLockHolder(node)
		if _, stage := kube.LockHolder(node); !lockedByOther || !stage.InProgress() || !node.Spec.Unschedulable {
			return nil, waiting
		}
		objection, err := safety.MachineIsEmpty.Run(ctx, &safety.MachineInput{Node: node, Snapshot: snapshot, Allow: in.Allow})
		if err != nil || objection != nil {
			return nil, waitOrError(waiting, err)
		}
		proof := a.newProof("machine "+node.Name, "upgrade "+holder+" has cordoned the node, which has no broker, no broker's PVC and no pod left to evict")
		if err := a.Kube.DisownCordon(ctx, in.Machine); err != nil {
			return nil, err
		}
		return proof, a.releaseLifecycleHooks(ctx, in.Machine)
	})
}

// lifecycleHookOn returns the named provider's lifecycle hook on the machine, or nil if there is none.
func (a *Activities) lifecycleHookOn(ctx context.Context, name string, machine model.Machine) (*provider.LifecycleHook, error) {
	manager, hasHooks := a.Providers[name].(provider.LifecycleHookManager)
	if !hasHooks {
		return nil, nil
	}
	hooks, err := manager.ActiveHooks(ctx)
	if hook, found := lists.Find(hooks, func(hook provider.LifecycleHook) bool { return hook.IsFor(machine) }); found && err == nil {
		return &hook, nil
	}
	return nil, providerError(name, err)
}

// releaseLifecycleHooks releases the machine's hooks at every provider, because the provider that has a hook need not
// be the provider that was asked to remove the machine.
func (a *Activities) releaseLifecycleHooks(ctx context.Context, machine model.Machine) error {
	for _, name := range slices.Sorted(maps.Keys(a.Providers)) {
		hook, err := a.lifecycleHookOn(ctx, name, machine)
		if hook != nil {
			err = writeToProvider(ctx, name, func() error { return a.Providers[name].(provider.LifecycleHookManager).Release(ctx, *hook) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
