package activities

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// pollsPerListing spaces the requests that a hold costs a provider's rate limit, beside its renewals.
const pollsPerListing = 10

// HookedMachine is a machine that a provider holds for Decant.
type HookedMachine struct {
	Provider string `json:"provider"`
	DrainTarget
	// Deadline is the one that the workflow knows of.
	Deadline *upgrade.Deadline `json:"deadline,omitempty"`
}

// HookUpdate is a change in a hold.
type HookUpdate struct {
	Ended    bool              `json:"over,omitempty"`
	Deadline *upgrade.Deadline `json:"deadline,omitempty"`
}

// RenewLifecycleHook renews a hold until it is over or its deadline changes. It asks nothing of Kubernetes, whose outage must not cost the hold.
func (a *Activities) RenewLifecycleHook(ctx context.Context, call Call, in HookedMachine) (Outcome[HookUpdate], error) {
	renewer := hookRenewer{a: a, HookedMachine: in, seenAt: a.Clock.Now()}
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[HookUpdate], error) {
		ctx, cancel := context.WithTimeout(ctx, errorGracePeriod)
		defer cancel()
		if _, err := a.provider(in.Provider); err != nil {
			return failed[HookUpdate](err)
		}
		over, err := renewer.keepAlive(ctx)
		if over || err != nil {
			return pollResult[HookUpdate]{done: true, value: HookUpdate{Ended: true}}, err
		}
		if deadline := renewer.deadline(); renewer.hook != nil && !withinAMinute(deadline, in.Deadline) {
			return done(HookUpdate{Deadline: deadline})
		}
		return waitFor[HookUpdate](waitReason{waitingFor: in.Machine.Node + " to be empty"})
	})
}

type hookRenewer struct {
	HookedMachine
	a                           *Activities
	hook                        *provider.LifecycleHook
	seenAt, listedAt, renewedAt time.Time
}

// keepAlive goes by the provider's answer to a renewal. A hold that takes none is over once it has been missing from the listings for a while.
func (r *hookRenewer) keepAlive(ctx context.Context) (over bool, err error) {
	lost, renewErr := r.renewIfDue(ctx)
	if lost || r.a.Clock.Since(r.listedAt) >= pollsPerListing*r.a.PollInterval {
		listed, err := r.a.lifecycleHookOn(ctx, r.Provider, r.Machine)
		switch {
		case err != nil:
			return false, err
		case lost && (listed == nil || listed.RenewEvery > 0): // one that needs no renewal now has been parked, and is safe
			return true, nil
		case listed == nil && (r.hook == nil || r.hook.RenewEvery == 0) && r.a.Clock.Since(r.seenAt) >= errorGracePeriod:
			return true, nil
		case listed != nil:
			r.hook, r.seenAt = listed, r.a.Clock.Now()
		}
		r.listedAt = r.a.Clock.Now()
		if renewErr == nil {
			_, renewErr = r.renewIfDue(ctx) // a first one does not wait for the next look
		}
	}
	return false, renewErr
}

func (r *hookRenewer) renewIfDue(ctx context.Context) (lost bool, err error) {
	if r.hook == nil || r.hook.RenewEvery == 0 || r.a.Clock.Since(r.renewedAt) < r.hook.RenewEvery {
		return false, nil
	}
	asked := r.a.Clock.Now()
	if err = r.a.Providers[r.Provider].(provider.LifecycleHookManager).Renew(ctx, *r.hook); err == nil {
		r.renewedAt = asked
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
	return &upgrade.Deadline{At: r.hook.ExpiresAt.UTC(), Of: "the longest hold of " + r.hook.Description}
}

func withinAMinute(a, b *upgrade.Deadline) bool {
	return a == b || a != nil && b != nil && a.At.Sub(b.At).Abs() < time.Minute
}

// ReleaseIfEmptied waits for another upgrade to empty the held machine, and then releases it on proof read here and now.
// That upgrade may be waiting for just this removal, while the one that keeps the hold waits for its lock.
func (a *Activities) ReleaseIfEmptied(ctx context.Context, call Call, in HookedMachine) (Outcome[*upgrade.Proof], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[*upgrade.Proof], error) {
		waiting := waitReason{waitingFor: "another upgrade to empty " + in.Machine.Node}
		snapshot, err := a.snapshotAround(ctx, kube.Scope{Node: in.Machine.Node})
		node := snapshot.Node(in.Machine.Node)
		if err != nil || node == nil || node.UID != in.Machine.UID {
			return pollResult[*upgrade.Proof]{waitReason: waiting}, err
		}
		snapshot.Format1Defaults = !call.NamesLosses
		holder, lockedByOther := call.Owner.OtherLockHolder(node)
		if _, stage := kube.LockHolder(node); !lockedByOther || !stage.InProgress() || !node.Spec.Unschedulable {
			return waitFor[*upgrade.Proof](waiting)
		}
		if objection, err := safety.MachineIsEmpty.Run(ctx, &safety.MachineCase{Node: node, Snapshot: snapshot, Allow: in.Allow}); err != nil || objection != nil {
			return pollResult[*upgrade.Proof]{waitReason: waiting}, err
		}
		proof := a.newProof("machine "+node.Name, "upgrade "+holder+" has cordoned the node, which has no broker, no broker's claim and no pod left to evict")
		if err := a.Kube.DisownCordon(ctx, in.Machine); err != nil {
			return failed[*upgrade.Proof](err)
		}
		return pollResult[*upgrade.Proof]{done: true, value: proof}, a.releaseLifecycleHooks(ctx, in.Machine)
	})
}

// lifecycleHookOn returns nil if the provider does not hold the machine for Decant.
func (a *Activities) lifecycleHookOn(ctx context.Context, name string, machine model.Machine) (*provider.LifecycleHook, error) {
	manager, hasHooks := a.Providers[name].(provider.LifecycleHookManager)
	if !hasHooks {
		return nil, nil
	}
	all, err := manager.ActiveHooks(ctx)
	if i := slices.IndexFunc(all, func(hook provider.LifecycleHook) bool { return hook.IsFor(machine) }); i >= 0 && err == nil {
		return &all[i], nil
	}
	return nil, providerError(name, err)
}

// releaseLifecycleHooks asks every provider, since the hook need not belong to the one that was told to remove the machine.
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
