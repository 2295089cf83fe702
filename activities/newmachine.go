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

// AddMachine asks the provider for a new machine like in.Machine. The result is the new node's name.
func (a *Activities) AddMachine(ctx context.Context, call Call, in MachineOperation) (Outcome[string], error) {
	return poll(ctx, a, call, func(ctx context.Context) (string, error) {
		machineProvider, err := a.provider(in.Provider)
		if err != nil {
			return "", err
		}
		var name string
		err = writeToProvider(ctx, in.Provider, func() (err error) {
			name, err = machineProvider.Add(ctx, in.Key, in.Machine)
			return err
		})
		if err == nil && name == "" {
			return "", a.expecting("provider "+in.Provider, "a new machine")
		}
		return name, err
	})
}

// NewMachine is a machine that was requested or upgraded, and what is expected of it.
type NewMachine struct {
	Name string `json:"name"`
	// Like is the old machine, whose place the new machine takes.
	Like   model.Machine   `json:"like"`
	Expect *upgrade.Expect `json:"expect,omitempty"`
	// Provider, if set, is asked whether a machine that has no Node is gone.
	Provider string `json:"provider,omitempty"`
	// Brokers are the brokers that the machine is meant for. Each of them must be able to run on it.
	Brokers []model.Member `json:"brokers,omitempty"`
}

// NewMachineStatus is the result of AwaitMachine.
type NewMachineStatus struct {
	// Gone is true if the provider reports that the machine is gone, so that another must be requested.
	Gone bool `json:"gone,omitempty"`
}

// AwaitMachine waits until a new machine has joined, is usable, and is what the request expects. From then on the
// machine counts as part of the upgrade's pool. Its node is locked and protected from scale-down as soon as it joins,
// because an autoscaler would otherwise remove the empty node.
func (a *Activities) AwaitMachine(ctx context.Context, call Call, in NewMachine) (Outcome[NewMachineStatus], error) {
	return pollWatching(ctx, a, call, a.Kube.WatchNode, in.Name, func(ctx context.Context) (NewMachineStatus, error) {
		node, problem, grace, err := a.findNewMachineProblem(ctx, call, in)
		switch {
		case err != nil:
		case problem == "":
			return NewMachineStatus{}, a.Kube.AdoptNode(ctx, call.Owner, node, kube.StageAdded)
		case node != nil:
			err = a.Kube.AdoptNode(ctx, call.Owner, node, kube.StageJoining)
		case a.Providers[in.Provider] != nil && len(call.LastReport.Blockers) > 0: // until a blocker is reported, the machine may just be starting
			if state, _ := a.Providers[in.Provider].State(ctx, model.Machine{Node: in.Name}); state == provider.Gone {
				return NewMachineStatus{Gone: true}, nil
			}
		}
		return NewMachineStatus{}, waitOrError(awaitingUsableMachine(in, node, problem, grace), err)
	})
}

// awaitingUsableMachine is the wait for a new machine that has a problem. node is nil if the machine has not joined.
func awaitingUsableMachine(in NewMachine, node *corev1.Node, problem string, grace time.Duration) waitError {
	fix := "Fix the machine, and the upgrade continues by itself."
	if node != nil && node.Spec.Unschedulable {
		fix = "Somebody else has cordoned the node. If it may run pods, run `kubectl uncordon " + in.Name + "`."
	}
	return waitError{waitingFor: fmt.Sprintf("%s to be usable: %s", in.Name, problem), gracePeriod: grace, blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonMachine, Subject: in.Name,
		Message: fmt.Sprintf("this new machine cannot take the place of %s: %s", in.Like.Node, problem),
		Fix:     fix + " Or fix its image and run `decant resume " + wording.ThisUpgrade + "`, which removes this machine and requests another.",
	}}}
}

// findNewMachineProblem returns a new machine's node, and a problem that makes the machine unusable, or "" if it is
// usable. grace is how long that problem may last before it becomes a blocker.
func (a *Activities) findNewMachineProblem(
	ctx context.Context, call Call, in NewMachine,
) (node *corev1.Node, problem string, grace time.Duration, err error) {
	objects, err := a.objects(ctx, kube.Scope{Node: in.Name})
	node, problem = objects.Node(in.Name), plan.WhyUnusable(objects, in.Name, in.Like)
	if err != nil || problem != "" {
		return node, problem, a.StallAfter, err
	}
	problem = plan.WhyNotUpgraded(node, in.Expect)
	if problem == "" && len(in.Brokers) > 0 {
		var snapshot observed.Snapshot
		if snapshot, err = a.snapshot(ctx, kube.Scope{ForPlanning: true}); err == nil {
			problem, err = preflight.WhyUnschedulableOnNewMachine(ctx, a.rehearsalEnvironment(call, snapshot), node, in.Brokers)
		}
	}
	return node, problem, a.shortGracePeriod(), err
}

// VerifyNode waits until an upgraded node is what the request expects. A node that is gone passes.
func (a *Activities) VerifyNode(ctx context.Context, call Call, in NewMachine) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		node, err := a.Kube.Node(ctx, in.Name)
		if err != nil || node == nil || plan.WhyNotUpgraded(node, in.Expect) == "" {
			return Nothing{}, err
		}
		return Nothing{}, a.blockedBy(upgrade.Blocker{
			Reason: upgrade.ReasonMachine, Subject: in.Name,
			Message: "this node is not upgraded as expected: " + plan.WhyNotUpgraded(node, in.Expect),
			Fix:     "Finish upgrading the node, and the upgrade continues by itself. Or abort.",
		})
	})
}

// SurplusMachine is a machine that Decant added and no longer needs.
type SurplusMachine struct {
	Machine model.Machine `json:"machine"`
	// Joined is true if the machine has a Node object.
	Joined bool `json:"joined"`
	// KeepReason is set if none of the machines given to ChooseSurplusMachine can be removed. It says why the first of
	// them must stay.
	KeepReason string `json:"keep,omitempty"` // stored histories use this JSON name
}

// ChooseSurplusMachine chooses one of the named machines for removal, and locks it. It takes the first machine whose
// pods may all be evicted. Decant added all these machines, but cannot know in advance which will be left over, because
// the scheduler places the surge brokers. It chooses only within the zone of the first machine, so that each zone ends
// with as many machines as it had.
func (a *Activities) ChooseSurplusMachine(ctx context.Context, call Call, names []string) (Outcome[SurplusMachine], error) {
	return poll(ctx, a, call, func(ctx context.Context) (SurplusMachine, error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		if err != nil || snapshot.Node(names[0]) == nil {
			return SurplusMachine{Machine: model.Machine{Node: names[0]}}, err
		}
		snapshot.Format1Defaults = !call.TracksDataLoss
		keepReason := ""
		for _, name := range names {
			node := snapshot.Node(name)
			if node == nil || model.MachineOf(node).Zone != model.MachineOf(snapshot.Node(names[0])).Zone {
				continue
			}
			whyInUse := safety.WhyMachineIsInUse(snapshot, node, call.SurplusAllowances)
			if holder, lockedByOther := call.Owner.OtherLockHolder(node); lockedByOther {
				whyInUse = "it is locked by upgrade " + holder
			}
			if whyInUse == "" {
				return SurplusMachine{Machine: model.MachineOf(node), Joined: true}, a.Kube.LockNode(ctx, call.Owner, name, kube.StageWorking)
			}
			keepReason = cmp.Or(keepReason, whyInUse)
		}
		return SurplusMachine{KeepReason: keepReason}, nil
	})
}
