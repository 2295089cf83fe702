package activities

import (
	"context"
	"errors"
	"fmt"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

// Order is a request to a provider about one machine.
type Order struct {
	Provider string `json:"provider"`
	// Key is the same for every repeat of this order, and for no other.
	Key string `json:"key"`
	Departure
}

func (a *Activities) provider(name string) (provider.Provider, error) {
	if found, ok := a.Providers[name]; ok {
		return found, nil
	}
	return nil, providerError(name, errors.New("it is not in this worker's configuration"))
}

func providerError(name string, err error) error {
	if err == nil {
		return nil
	}
	blocker := upgrade.Blocker{Reason: upgrade.ReasonUnreachable, Subject: "provider " + name, Message: err.Error(), Fix: "Check that the provider's service runs, and its entry in the worker's configuration."}
	_, refused := errors.AsType[*provider.Refusal](err)
	if refused {
		blocker.Reason, blocker.Fix = upgrade.ReasonProvider, "Mend what the provider names. Decant keeps asking."
	}
	return &blockerError{Blocker: blocker, certain: refused}
}

// AddMachine orders a machine like the given one. Its value is the new node's name.
func (a *Activities) AddMachine(ctx context.Context, call Call, in Order) (Outcome[string], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[string], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return failed[string](err)
		}
		name, err := machines.Add(ctx, in.Key, in.Machine)
		return finding[string]{done: name != "", value: name, holdUp: a.expecting("provider "+in.Provider, "a new machine")}, providerError(in.Provider, err)
	})
}

// AwaitMachine waits until a new machine has joined and is Ready.
func (a *Activities) AwaitMachine(ctx context.Context, call Call, name string) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		node, err := a.Kube.Node(ctx, name)
		if err != nil || node != nil && plan.NodeReady(node) && !node.Spec.Unschedulable {
			return doneUnless(err)
		}
		return held[Nothing](a.expecting(name, "node %s to join and be Ready", name))
	})
}

// GiveUpMachine has the provider remove or reboot a machine, on proof read here and now that nothing of value is on it.
func (a *Activities) GiveUpMachine(ctx context.Context, call Call, in Order) (Outcome[*upgrade.Proof], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[*upgrade.Proof], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return failed[*upgrade.Proof](err)
		}
		if replaced, err := a.succeeded(ctx, in.Machine); err != nil || replaced {
			return finding[*upgrade.Proof]{done: true}, err
		}
		proof, err := a.proveVacated(ctx, call.Owner, in.Departure)
		if err != nil {
			return failed[*upgrade.Proof](err)
		}
		giveUp := machines.Remove
		if machines.Action() == plan.MachineReboot {
			giveUp = machines.Reboot
		}
		return finding[*upgrade.Proof]{done: true, value: proof}, providerError(in.Provider, giveUp(ctx, in.Key, in.Machine))
	})
}

// succeeded reports whether another machine has taken the pinned one's name.
func (a *Activities) succeeded(ctx context.Context, machine plan.Machine) (bool, error) {
	node, err := a.Kube.Node(ctx, machine.Node)
	if node == nil || machine.UID == "" {
		return false, err
	}
	// A young node gets its provider id some time after it joins.
	return node.UID != machine.UID || machine.ProviderID != "" && node.Spec.ProviderID != machine.ProviderID, nil
}

// AwaitRemoval waits until the provider says that the machine is gone, and deletes its Node.
func (a *Activities) AwaitRemoval(ctx context.Context, call Call, in Order) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return doneUnless(err)
		}
		if replaced, err := a.succeeded(ctx, in.Machine); err != nil || replaced {
			return doneUnless(err)
		}
		state, err := machines.State(ctx, in.Machine)
		if err != nil {
			return doneUnless(providerError(in.Provider, err))
		}
		if state != provider.Gone {
			return held[Nothing](a.expecting(in.Machine.Node, "machine %s to go; it is %s", in.Machine.Node, state))
		}
		return doneUnless(a.Kube.DeleteNode(ctx, in.Machine))
	})
}

// Restart is a machine that is to come back with another boot id.
type Restart struct {
	Machine plan.Machine `json:"machine"`
	BootID  string       `json:"bootID"`
	// External is true if somebody else sets the pace, and may delete the node instead.
	External bool `json:"external,omitempty"`
}

// AwaitRestart waits until the machine has been upgraded.
func (a *Activities) AwaitRestart(ctx context.Context, call Call, in Restart) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		if err != nil {
			return doneUnless(err)
		}
		gone := node == nil || node.UID != in.Machine.UID
		booted := node != nil && plan.NodeReady(node) && node.Status.NodeInfo.BootID != "" && node.Status.NodeInfo.BootID != in.BootID
		switch {
		case booted || gone && in.External:
			return done(Nothing{})
		case in.External:
			return held[Nothing](holdUp{waitingFor: fmt.Sprintf("somebody to upgrade %s: reboot it, delete the node, or send node-done", in.Machine.Node)})
		}
		return held[Nothing](a.expecting(in.Machine.Node, "node %s to come back from its reboot", in.Machine.Node))
	})
}

// Spare is a machine that Decant added and no longer needs.
type Spare struct {
	Machine plan.Machine `json:"machine"`
	Joined  bool         `json:"joined"`
	// Keep says why it must stay after all.
	Keep string `json:"keep,omitempty"`
}

// TakeSpare locks a machine that Decant added, unless something that must not be evicted has settled on it.
func (a *Activities) TakeSpare(ctx context.Context, call Call, name string) (Outcome[Spare], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Spare], error) {
		snapshot, err := a.snapshot(ctx, kube.Scope{})
		node := snapshot.Node(name)
		if err != nil || node == nil {
			return finding[Spare]{done: true, value: Spare{Machine: plan.Machine{Node: name}}}, err
		}
		if brokers := snapshot.BrokersOn(node); len(brokers) > 0 {
			return done(Spare{Keep: "it hosts broker " + plan.NameOf(brokers[0].Pod)})
		}
		if blockers := snapshot.DrainOf(node, nil, plan.Allowances{}).Blockers; len(blockers) > 0 {
			return done(Spare{Keep: blockers[0].String()})
		}
		err = a.Kube.LockNode(ctx, call.Owner, name)
		if rival, taken := errors.AsType[*kube.HeldError](err); taken {
			return done(Spare{Keep: rival.Error()})
		}
		return finding[Spare]{done: true, value: Spare{Machine: plan.MachineOf(node), Joined: true}}, err
	})
}
