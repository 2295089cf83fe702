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

// MachineOperation is a request to a provider to add, remove or reboot one machine.
type MachineOperation struct {
	Provider string `json:"provider"`
	// Key is the idempotency key. It is the same for every repeat of this request, and differs for any other request.
	Key string `json:"key"`
	DrainTarget
	// BootID is the node's boot id at the time of the request. If the node later has a different boot id, it has
	// rebooted.
	BootID string `json:"bootID,omitempty"`
}

// MachineHandover describes a machine at the moment when it was handed to a provider or a person to be upgraded.
type MachineHandover struct {
	// Proof is nil if the machine had already been rebooted or replaced.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// BootID is read at the handover and not at the drain, so that a reboot in between does not count as the upgrade.
	BootID string `json:"bootID,omitempty"`
}

// RemoveOrRebootMachine asks the provider to remove or reboot a machine. It first proves, from fresh state, that
// nothing of value is on the machine.
func (a *Activities) RemoveOrRebootMachine(ctx context.Context, call Call, in MachineOperation) (Outcome[MachineHandover], error) {
	return poll(ctx, a, call, func(ctx context.Context) (MachineHandover, error) {
		machineProvider, err := a.provider(in.Provider)
		if err != nil {
			return MachineHandover{}, err
		}
		node, err := a.Kube.Node(ctx, in.Machine.Node)
		if err != nil {
			return MachineHandover{}, err
		}
		isReboot := machineProvider.Action() == model.MachineReboot
		bootID, requestedBefore := call.Owner.BootIDAtRemovalRequest(node)
		hasRebooted := requestedBefore && isReboot && node.Status.NodeInfo.BootID != bootID
		if hasRebooted || in.Machine.IsReplacedBy(node) {
			return MachineHandover{BootID: bootID}, nil
		}
		handover, annotated, err := a.prepareHandover(ctx, call, in.DrainTarget, node)
		if err != nil {
			return MachineHandover{}, err
		}
		// Change the key if the machine has rebooted since a request that Decant has since withdrawn. An outdated
		// attempt may have sent the old key late, and the provider would ignore a repeat of that key. The new key also
		// applies to the later polls of this attempt.
		if isReboot && kube.RebootedSinceRequest(node) {
			in.Key += "/" + node.Status.NodeInfo.BootID
		}
		refused, err := requestRemovalOrReboot(ctx, machineProvider, in)
		if refused && isReboot && !inventory.NodeReady(node) {
			if state, _ := machineProvider.State(ctx, in.Machine); state == provider.Gone {
				return handover, nil // a machine that is gone cannot be rebooted, and AwaitRestart will report it as gone
			}
		}
		if refused && annotated && !requestedBefore { // no request has had any effect, so undo prepareHandover
			if err := a.Kube.ClearRemovalRequested(ctx, call.Owner, in.Machine.Node); err != nil {
				return MachineHandover{}, err
			}
		}
		return handover, err
	})
}

// prepareHandover proves that a machine is empty, and annotates its node as about to be removed or rebooted. Once the
// node is annotated, neither an abort nor a cleanup lets pods back onto it. node is nil if the machine has no Node
// object.
func (a *Activities) prepareHandover(ctx context.Context, call Call, in DrainTarget, node *corev1.Node) (_ MachineHandover, annotated bool, _ error) {
	hasJustJoined := node != nil && in.Machine.UID == ""
	if hasJustJoined { // cordon the new node, or a pod could arrive after the proof and leave its PVC there
		if err := a.Kube.ForceCordon(ctx, call.Owner, model.MachineOf(node)); err != nil {
			return MachineHandover{}, false, err
		}
	}
	handover, _, err := a.proveMachineEmpty(ctx, call, in)
	if err != nil || node == nil || hasJustJoined {
		return handover, false, err
	}
	handover.BootID, err = a.Kube.MarkRemovalRequested(ctx, call.Owner, in.Machine)
	return handover, true, err
}

// requestRemovalOrReboot sends the request. refused is true if the provider answered that it will not act.
func requestRemovalOrReboot(ctx context.Context, machineProvider provider.Provider, in MachineOperation) (refused bool, err error) {
	request := machineProvider.Remove
	if machineProvider.Action() == model.MachineReboot {
		request = machineProvider.Reboot
	}
	err = writeToProvider(ctx, in.Provider, func() error {
		err := request(ctx, in.Key, in.Machine)
		refused = provider.IsRefusal(err)
		return err
	})
	return refused, err
}

// HandOverMachine proves that a machine is empty, so that a person or a tool other than Decant can upgrade it. It also
// lets an autoscaler remove the machine, unless the node has disks that must survive.
func (a *Activities) HandOverMachine(ctx context.Context, call Call, in DrainTarget) (Outcome[MachineHandover], error) {
	return poll(ctx, a, call, func(ctx context.Context) (MachineHandover, error) {
		handover, snapshot, err := a.proveMachineEmpty(ctx, call, in)
		node := snapshot.Node(in.Machine.Node)
		if err != nil || node == nil {
			return handover, err
		}
		if hasDiskToKeep := in.Allow.DiskSurvives && len(snapshot.PVCsOn(node)) > 0; !hasDiskToKeep {
			err = a.Kube.AllowScaleDown(ctx, call.Owner, node)
		}
		return handover, err
	})
}

// proveMachineEmpty requires that call.Gate is open, and proves that a machine may be removed or rebooted. It also
// returns the snapshot on which the proof is based.
func (a *Activities) proveMachineEmpty(ctx context.Context, call Call, in DrainTarget) (MachineHandover, observed.Snapshot, error) {
	if err := a.requireOpenGate(ctx, call.Gate); err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	input := &safety.MachineInput{Allow: in.Allow, MembersKeepingDisks: in.MembersKeepingDisks, Attachments: a.Kube.VolumeAttachments}
	for _, ref := range in.Clusters {
		snapshot, discovered, err := a.discover(ctx, ref)
		if err != nil {
			return MachineHandover{}, observed.Snapshot{}, err
		}
		snapshot.Clusters = []*observed.DiscoveredCluster{discovered}
		input.Clusters = append(input.Clusters, snapshot)
	}
	snapshot, err := a.snapshotWidenedIfNeeded(ctx, kube.Scope{Node: in.Machine.Node})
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
	snapshot.Format1Defaults = !call.TracksDataLoss
	input.Node, input.Snapshot = node, snapshot
	if err := a.requireMachineChecks(ctx, input); err != nil {
		return MachineHandover{}, observed.Snapshot{}, err
	}
	contents := "has no broker, no broker's PVC and no pod left to evict"
	if in.Allow.DiskSurvives {
		contents = "runs no member and no pod left to evict; its disks are to survive"
	}
	proof := a.newProof("machine "+node.Name, fmt.Sprintf("the node %s and %s", state, contents))
	return MachineHandover{Proof: proof, BootID: node.Status.NodeInfo.BootID}, snapshot, nil
}

// AwaitRemoval waits until the provider reports that the machine is gone, and then deletes its Node. The machine has
// been proven empty, so any lifecycle hook that delays its removal is released.
func (a *Activities) AwaitRemoval(ctx context.Context, call Call, in MachineOperation) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		machineProvider, err := a.provider(in.Provider)
		if err != nil {
			return Nothing{}, err
		}
		if node, err := a.Kube.Node(ctx, in.Machine.Node); err != nil || in.Machine.IsReplacedBy(node) {
			return Nothing{}, err
		}
		state, err := machineProvider.State(ctx, in.Machine)
		if err != nil {
			return Nothing{}, providerError(in.Provider, err)
		}
		if state != provider.Gone {
			reason := a.expecting(in.Machine.Node, "machine %s to be removed; it is %s", in.Machine.Node, state)
			return Nothing{}, waitOrError(reason, a.releaseLifecycleHooks(ctx, in.Machine))
		}
		return Nothing{}, a.Kube.DeleteNode(ctx, in.Machine)
	})
}

// RestartResult is the result of AwaitRestart.
type RestartResult struct {
	Gone bool `json:"gone,omitempty"`
	// NeedsCleanup is true if the provider has left something for CleanUpOperation to remove, such as a Job.
	NeedsCleanup bool `json:"untidy,omitempty"` // stored histories use this JSON name
}

// AwaitRestart waits until the machine is Ready with a new boot id, or is gone.
func (a *Activities) AwaitRestart(ctx context.Context, call Call, in MachineOperation) (Outcome[RestartResult], error) {
	name := in.Machine.Node
	tracker, isTracker := a.Providers[in.Provider].(provider.OperationTracker)
	return pollWatching(ctx, a, call, a.Kube.WatchNode, name, func(ctx context.Context) (RestartResult, error) {
		node, err := a.Kube.Node(ctx, name)
		if err != nil {
			return RestartResult{}, err
		}
		hasRebooted := node != nil && node.Status.NodeInfo.BootID != "" && node.Status.NodeInfo.BootID != in.BootID
		switch {
		case hasRebooted && inventory.NodeReady(node):
			return RestartResult{NeedsCleanup: isTracker}, nil
		case in.Provider == upgrade.ProviderExternal && (node == nil || node.UID != in.Machine.UID):
			return RestartResult{Gone: true, NeedsCleanup: isTracker}, nil
		case in.Provider == upgrade.ProviderExternal:
			return RestartResult{}, waitFor("somebody to upgrade %s: reboot it, delete the node, or send node-done", name)
		}
		machineProvider, err := a.provider(in.Provider)
		if err != nil {
			return RestartResult{}, err
		}
		if node == nil {
			if state, err := machineProvider.State(ctx, in.Machine); err == nil && state == provider.Gone {
				return RestartResult{Gone: true, NeedsCleanup: isTracker}, nil
			}
		} else if isTracker && !hasRebooted && inventory.NodeReady(node) {
			if refusal, hasFailed := errors.AsType[*provider.Refusal](tracker.Check(ctx, in.Key)); hasFailed {
				return RestartResult{}, a.awaitingRebootAfterFailure(name, refusal)
			}
		}
		reason := a.expecting(name, "node %s to come back from its reboot", name)
		if len(in.MembersKeepingDisks) > 0 && !inventory.NodeReady(node) {
			reason.blockers = append(reason.blockers, health.NodeDownBlocker(name))
		}
		return RestartResult{}, reason
	})
}

// awaitingRebootAfterFailure returns the wait after the provider has reported that a reboot failed. A successful reboot
// can look like a failure, because the shutdown kills the Job that started the reboot. The blocker is therefore delayed
// until a machine that is really shutting down would be NotReady.
func (a *Activities) awaitingRebootAfterFailure(node string, refusal *provider.Refusal) waitError {
	const readyDuringShutdown = 90 * time.Second
	return waitError{waitingFor: "node " + node + " to reboot", gracePeriod: min(readyDuringShutdown, a.StallAfter), blockers: []upgrade.Blocker{{
		Reason: upgrade.ReasonProvider, Subject: node, Message: refusal.Message,
		Fix: "Fix the cause and run `decant resume " + wording.ThisUpgrade + "`, which sends the request again. " +
			"Or upgrade and reboot the machine yourself.",
	}}}
}

// CleanUpOperation removes what a request to a provider has left behind, so that the request cannot take effect later.
func (a *Activities) CleanUpOperation(ctx context.Context, call Call, in MachineOperation) (Outcome[Nothing], error) {
	return poll(ctx, a, call, func(ctx context.Context) (Nothing, error) {
		machineProvider, err := a.provider(in.Provider)
		if tracker, isTracker := machineProvider.(provider.OperationTracker); isTracker {
			err = writeToProvider(ctx, in.Provider, func() error { return tracker.CleanUp(ctx, in.Key) })
		}
		if err == nil {
			err = a.Kube.ClearRemovalRequested(ctx, call.Owner, in.Machine.Node)
		}
		return Nothing{}, err
	})
}

// requireMachineChecks returns an error unless the machine may be removed. It also checks the fence explicitly. Handing
// a machine over to a person needs no write that would check the fence, but an upgrade that has ended must not do it.
func (a *Activities) requireMachineChecks(ctx context.Context, input *safety.MachineInput) error {
	switch objection, err := safety.MayRemoveMachine.Run(ctx, input); {
	case err != nil:
		return err
	case objection == nil:
		return fence.Check(ctx)
	case len(objection.Blockers) > 0:
		return &blockerError{Blocker: objection.Blockers[0], isDefinite: true}
	default:
		reason := a.objectionAsWait(input.Node.Name, objection)
		reason.alwaysReported = true
		return reason
	}
}
