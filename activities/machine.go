package activities

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/fence"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// MachineOperation is a request to a provider about one machine.
type MachineOperation struct {
	Provider string `json:"provider"`
	// Key is the same for every repeat of this order, and for no other.
	Key string `json:"key"`
	DrainTarget
	// BootID is the node's when it was given up. Another shows that it has rebooted since.
	BootID string `json:"bootID,omitempty"`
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
	return &blockerError{Blocker: blocker, isDefinite: refused}
}

// MachineHandover is a machine at the moment at which it was given up or offered.
type MachineHandover struct {
	// Proof is nil if an earlier attempt had already given it up.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// BootID is read now and not at the drain, so that a reboot during a long pause is not taken for the upgrade.
	BootID string `json:"bootID,omitempty"`
}

// RemoveOrRebootMachine has the provider remove or reboot a machine, on proof read here and now that nothing of value is on it.
// It marks the node before the order is sent, so that neither an abort nor a cleanup lets anything back onto it.
func (a *Activities) RemoveOrRebootMachine(ctx context.Context, call Call, in MachineOperation) (Outcome[MachineHandover], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[MachineHandover], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return failed[MachineHandover](err)
		}
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		if err != nil {
			return failed[MachineHandover](err)
		}
		bootID, marked := call.Owner.BootIDAtRemovalRequest(node)
		rebooted := marked && machines.Action() == model.MachineReboot && node.Status.NodeInfo.BootID != bootID
		if rebooted || nameTakenByOther(in.Machine, node) {
			return done(MachineHandover{BootID: bootID})
		}
		if node != nil && in.Machine.UID == "" {
			// It has joined while it is being sent back. A pod that landed on it after the proof could leave its PVC there.
			if err := a.Kube.ForceCordon(ctx, call.Owner, model.MachineOf(node)); err != nil {
				return failed[MachineHandover](err)
			}
		}
		handover, _, err := a.proveMachineEmpty(ctx, call, in.DrainTarget)
		joined := node != nil && in.Machine.UID != ""
		if err == nil && joined {
			handover.BootID, err = a.Kube.MarkRemovalRequested(ctx, call.Owner, in.Machine)
		}
		if err != nil {
			return failed[MachineHandover](err)
		}
		giveUp := machines.Remove
		if machines.Action() == model.MachineReboot {
			giveUp = machines.Reboot
			// A late attempt may have spent the key on a reboot after the order was taken back, and the provider would ignore a repeat.
			if kube.RebootedSinceRequest(node) {
				in.Key += "/" + node.Status.NodeInfo.BootID
			}
		}
		var refused bool
		err = writeToProvider(ctx, in.Provider, func() error {
			err := giveUp(ctx, in.Key, in.Machine)
			refused = provider.IsRefusal(err)
			return err
		})
		if refused && machines.Action() == model.MachineReboot && (node == nil || !inventory.NodeReady(node)) {
			// A machine that is gone cannot be rebooted. The wait that follows sees to that.
			if state, _ := machines.State(ctx, in.Machine); state == provider.Gone {
				return done(handover)
			}
		}
		if refused && joined && !marked {
			// The only order that was ever sent had no effect.
			if err := a.Kube.ClearRemovalRequested(ctx, call.Owner, in.Machine.Node); err != nil {
				return failed[MachineHandover](err)
			}
		}
		return pollResult[MachineHandover]{done: true, value: handover}, err
	})
}

// OfferMachine reads that a machine can be left to somebody else. That may be an autoscaler, unless the node has disks that are to survive.
func (a *Activities) OfferMachine(ctx context.Context, call Call, in DrainTarget) (Outcome[MachineHandover], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[MachineHandover], error) {
		handover, snapshot, err := a.proveMachineEmpty(ctx, call, in)
		if node := snapshot.Node(in.Machine.Node); err == nil && node != nil && (!in.Allow.DiskSurvives || len(snapshot.PVCsOn(node)) == 0) {
			err = a.Kube.AllowScaleDown(ctx, call.Owner, node)
		}
		return pollResult[MachineHandover]{done: true, value: handover}, err
	})
}

// proveMachineEmpty passes the gate, and proves that the machine can be given up. It also returns what it read.
func (a *Activities) proveMachineEmpty(ctx context.Context, call Call, in DrainTarget) (MachineHandover, observed.Snapshot, error) {
	if err := a.requireOpenGate(ctx, call.Gate); err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	c := &safety.MachineCase{Allow: in.Allow, Kept: in.Kept, Attachments: a.Kube.VolumeAttachments}
	for _, ref := range in.Clusters {
		snapshot, found, err := session{a: a, ref: ref}.discover(ctx)
		if err != nil {
			return MachineHandover{}, observed.Snapshot{}, err
		}
		snapshot.Clusters = []*observed.DiscoveredCluster{found}
		c.Clusters = append(c.Clusters, snapshot)
	}
	snapshot, err := a.snapshotAround(ctx, kube.Scope{Node: in.Machine.Node})
	if err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	node, state := snapshot.Node(in.Machine.Node), "is cordoned"
	if node == nil {
		node, state = in.Machine.AsNode(), "is not in Kubernetes"
	} else if in.Machine.UID == "" {
		state = "has only just joined"
	} else if err := kube.RequireCordon(call.Owner, in.Machine, node); err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	snapshot.Format1Defaults = !call.NamesLosses
	c.Node, c.Snapshot = node, snapshot
	if err := a.requireMachineChecks(ctx, c); err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	holds := "has no broker, no broker's claim and no pod left to evict"
	if in.Allow.DiskSurvives {
		holds = "runs no member and no pod left to evict; its disks are to survive"
	}
	return MachineHandover{Proof: a.newProof("machine "+node.Name, fmt.Sprintf("the node %s and %s", state, holds)), BootID: node.Status.NodeInfo.BootID}, snapshot, nil
}

// nameTakenByOther reports whether another machine has taken the pinned one's name.
func nameTakenByOther(machine model.Machine, node *corev1.Node) bool {
	// A young node gets its provider id some time after it joins.
	return node != nil && machine.UID != "" && (node.UID != machine.UID || machine.ProviderID != "" && node.Spec.ProviderID != machine.ProviderID)
}

// AwaitRemoval waits until the provider says that the machine is gone, and deletes its Node.
// The machine has been given up on proof, so a hook that holds it for Decant is released.
func (a *Activities) AwaitRemoval(ctx context.Context, call Call, in MachineOperation) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		machines, err := a.provider(in.Provider)
		if err != nil {
			return doneUnless(err)
		}
		if node, err := a.Kube.Node(ctx, in.Machine.Node); err != nil || nameTakenByOther(in.Machine, node) {
			return doneUnless(err)
		}
		state, err := machines.State(ctx, in.Machine)
		if err != nil {
			return doneUnless(providerError(in.Provider, err))
		}
		if state != provider.Gone {
			return pollResult[Nothing]{waitReason: a.expecting(in.Machine.Node, "machine %s to go; it is %s", in.Machine.Node, state)}, a.releaseLifecycleHooks(ctx, in.Machine)
		}
		return doneUnless(a.Kube.DeleteNode(ctx, in.Machine))
	})
}

// RestartResult is how the wait for a machine ended.
type RestartResult struct {
	Gone bool `json:"gone,omitempty"`
	// NeedsCleanup is true if the order has left something to be tidied.
	NeedsCleanup bool `json:"untidy,omitempty"`
}

// AwaitRestart waits until the machine is back with another boot id, or is gone.
func (a *Activities) AwaitRestart(ctx context.Context, call Call, in MachineOperation) (Outcome[RestartResult], error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	name := in.Machine.Node
	tracker, tracked := a.Providers[in.Provider].(provider.OperationTracker)
	return pollWithWakeups(ctx, a, call, a.Kube.WatchNode(watching, name), func(ctx context.Context) (pollResult[RestartResult], error) {
		node, err := a.Kube.Node(ctx, name)
		if err != nil {
			return failed[RestartResult](err)
		}
		rebooted := node != nil && node.Status.NodeInfo.BootID != "" && node.Status.NodeInfo.BootID != in.BootID
		switch {
		case rebooted && inventory.NodeReady(node):
			return done(RestartResult{NeedsCleanup: tracked})
		case in.Provider == upgrade.ProviderExternal && (node == nil || node.UID != in.Machine.UID):
			return done(RestartResult{Gone: true, NeedsCleanup: tracked})
		case in.Provider == upgrade.ProviderExternal:
			return waitFor[RestartResult](waitReason{waitingFor: fmt.Sprintf("somebody to upgrade %s: reboot it, delete the node, or send node-done", name)})
		}
		machines, err := a.provider(in.Provider)
		if err != nil {
			return failed[RestartResult](err)
		}
		if node == nil {
			if state, err := machines.State(ctx, in.Machine); err == nil && state == provider.Gone {
				return done(RestartResult{Gone: true, NeedsCleanup: tracked})
			}
		} else if tracked && !rebooted && inventory.NodeReady(node) {
			if refusal, failed := errors.AsType[*provider.Refusal](tracker.Check(ctx, in.Key)); failed {
				return waitFor[RestartResult](a.awaitingFailedReboot(name, refusal))
			}
		}
		reason := a.expecting(name, "node %s to come back from its reboot", name)
		if len(in.Kept) > 0 && (node == nil || !inventory.NodeReady(node)) {
			reason.blockers = append(reason.blockers, health.NodeDownBlocker(name))
		}
		return waitFor[RestartResult](reason)
	})
}

// awaitingFailedReboot is patient for as long as a machine that is shutting down can still look Ready, since the reboot also ends its Job.
func (a *Activities) awaitingFailedReboot(node string, refusal *provider.Refusal) waitReason {
	const looksReady = 90 * time.Second
	return waitReason{waitingFor: "node " + node + " to reboot", gracePeriod: min(looksReady, a.StallAfter), blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonProvider, Subject: node, Message: refusal.Message,
		Fix: "Fix the cause and run `decant resume " + wording.ThisUpgrade + "`, which sends the order again. Or upgrade and reboot the machine yourself.",
	}}}
}

// CleanUpOperation removes what an order left, so that it cannot take effect later.
func (a *Activities) CleanUpOperation(ctx context.Context, call Call, in MachineOperation) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[Nothing], error) {
		machines, err := a.provider(in.Provider)
		if tracker, tracks := machines.(provider.OperationTracker); tracks {
			err = writeToProvider(ctx, in.Provider, func() error { return tracker.CleanUp(ctx, in.Key) })
		}
		if err == nil {
			err = a.Kube.ClearRemovalRequested(ctx, call.Owner, in.Machine.Node)
		}
		return doneUnless(err)
	})
}

// requireMachineChecks returns an error unless the machine may be removed. It checks the fence too, because an offer
// of the machine to a person is no write, and must not come from an upgrade that has ended either.
func (a *Activities) requireMachineChecks(ctx context.Context, c *safety.MachineCase) error {
	switch objection, err := safety.MayRemoveMachine.Run(ctx, c); {
	case err != nil:
		return err
	case objection == nil:
		return fence.Check(ctx)
	case len(objection.Blockers) > 0:
		return &blockerError{Blocker: objection.Blockers[0], isDefinite: true}
	default:
		reason := a.waitReasonForObjection(c.Node.Name, objection)
		reason.alwaysReported = true
		return &waitError{reason}
	}
}
