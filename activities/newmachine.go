package activities

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// AddMachine orders a machine like the given one. Its value is the new node's name.
func (a *Activities) AddMachine(ctx context.Context, call Call, in MachineOperation) (Outcome[string], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[string], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return failed[string](err)
		}
		var name string
		err = writeToProvider(ctx, in.Provider, func() (err error) {
			name, err = machines.Add(ctx, in.Key, in.Machine)
			return err
		})
		return pollResult[string]{done: name != "", value: name, waitReason: a.expecting("provider "+in.Provider, "a new machine")}, err
	})
}

// NewMachine is a machine that was ordered.
type NewMachine struct {
	Name   string          `json:"name"`
	Like   model.Machine   `json:"like"`
	Expect *upgrade.Expect `json:"expect,omitempty"`
	// Provider, if set, is asked whether a machine that has no Node is gone.
	Provider string `json:"provider,omitempty"`
	// Brokers must each fit it.
	Brokers []model.Member `json:"brokers,omitempty"`
}

// NewMachineStatus is how the wait for a new machine ended.
type NewMachineStatus struct {
	// Gone is true if its provider says so, and another must be ordered.
	Gone bool `json:"gone,omitempty"`
}

// AwaitMachine waits until a new machine has joined, is usable and is what the request expects. From then on it counts as part of the pool.
// It is held from the moment that it joins, since an autoscaler would take an empty node back.
func (a *Activities) AwaitMachine(ctx context.Context, call Call, in NewMachine) (Outcome[NewMachineStatus], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	return pollWithWakeups(ctx, a, call, a.Kube.WatchNode(watching, in.Name), func(ctx context.Context) (pollResult[NewMachineStatus], error) {
		node, problem, grace, err := a.checkNewMachine(ctx, call, in)
		switch {
		case err != nil:
		case problem == "":
			return pollResult[NewMachineStatus]{done: true}, a.Kube.AdoptNode(ctx, call.Owner, node, kube.StageAdded)
		case node != nil:
			err = a.Kube.AdoptNode(ctx, call.Owner, node, kube.StageJoining)
		case a.Providers[in.Provider] != nil && len(call.LastReport.Blockers) > 0: // a machine that is just starting is left alone
			if state, _ := a.Providers[in.Provider].State(ctx, model.Machine{Node: in.Name}); state == provider.Gone {
				return done(NewMachineStatus{Gone: true})
			}
		}
		fix := "Fix the machine, and the upgrade goes on by itself."
		if node != nil && node.Spec.Unschedulable {
			fix = "Somebody else has cordoned it. If it may take pods, run `kubectl uncordon " + in.Name + "`."
		}
		return pollResult[NewMachineStatus]{waitReason: waitReason{waitingFor: fmt.Sprintf("%s to be usable: %s", in.Name, problem), gracePeriod: grace, blockers: []upgrade.Blocker{{
			Reason: upgrade.ReasonMachine, Subject: in.Name, Message: fmt.Sprintf("this new machine cannot take the place of %s: %s", in.Like.Node, problem),
			Fix: fix + " Or fix its image and run `decant resume " + wording.ThisUpgrade + "`, which removes it and orders another.",
		}}}}, err
	})
}

// checkNewMachine says why a new machine is not usable, or returns no fault, and how long that may last before it blocks.
func (a *Activities) checkNewMachine(ctx context.Context, call Call, in NewMachine) (node *corev1.Node, problem string, grace time.Duration, err error) {
	objects, err := a.objects(ctx, kube.Scope{Node: in.Name})
	if node, problem = objects.Node(in.Name), plan.WhyUnusable(objects, in.Name, in.Like); err != nil || problem != "" {
		return node, problem, a.StallAfter, err
	}
	if problem = plan.WhyNotUpgraded(node, in.Expect); problem == "" && len(in.Brokers) > 0 {
		var snapshot observed.Snapshot
		if snapshot, err = a.snapshot(ctx, kube.Scope{ForPlanning: true}); err == nil {
			problem, err = preflight.WhyUnschedulableOnNewMachine(ctx, a.rehearsalEnvironment(call, snapshot), node, in.Brokers)
		}
	}
	return node, problem, min(a.StallAfter, errorGracePeriod), err
}

// VerifyNode waits until an upgraded node is what the request expects. There is nothing to check of one that is gone.
func (a *Activities) VerifyNode(ctx context.Context, call Call, in NewMachine) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		node, err := a.Kube.Node(ctx, in.Name)
		if err != nil || node == nil || plan.WhyNotUpgraded(node, in.Expect) == "" {
			return doneUnless(err)
		}
		return waitFor[Nothing](a.blockedBy(upgrade.Blocker{
			Reason: upgrade.ReasonMachine, Subject: in.Name, Message: "it is not upgraded as expected: " + plan.WhyNotUpgraded(node, in.Expect),
			Fix: "Finish upgrading it, and the upgrade goes on by itself. Or abort.",
		}))
	})
}

// SurplusMachine is a machine that Decant added and no longer needs.
type SurplusMachine struct {
	Machine model.Machine `json:"machine"`
	Joined  bool          `json:"joined"`
	// KeepReason says why the first of the machines must stay after all, if none of them can go.
	KeepReason string `json:"keep,omitempty"`
}

// ChooseSurplusMachine takes the first of some machines that Decant added on which nothing has settled that must not be evicted.
// There are several to choose from because the scheduler, and not Decant, says which of them a surge broker gets.
func (a *Activities) ChooseSurplusMachine(ctx context.Context, call Call, names []string) (Outcome[SurplusMachine], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[SurplusMachine], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		if err != nil || snapshot.Node(names[0]) == nil {
			return pollResult[SurplusMachine]{done: true, value: SurplusMachine{Machine: model.Machine{Node: names[0]}}}, err
		}
		snapshot.Format1Defaults = !call.NamesLosses
		keep := ""
		for _, name := range names {
			node := snapshot.Node(name)
			if node == nil {
				continue
			}
			whyInUse := safety.WhyMachineIsInUse(snapshot, node, call.SurplusAllowances)
			if holder, lockedByOther := call.Owner.OtherLockHolder(node); lockedByOther {
				whyInUse = "it is held by upgrade " + holder
			}
			if keep = cmp.Or(keep, whyInUse); whyInUse == "" {
				return pollResult[SurplusMachine]{done: true, value: SurplusMachine{Machine: model.MachineOf(node), Joined: true}}, a.Kube.LockNode(ctx, call.Owner, name, kube.StageWorking)
			}
		}
		return done(SurplusMachine{KeepReason: keep})
	})
}
