package activities

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// This file handles the data of other workloads, which a request may allow to be lost with a node.

// LossInspection asks which data is lost with a cordoned node.
type LossInspection struct {
	Provider string `json:"provider"`
	DrainTarget
}

// RecordLosses waits until nothing blocks a node's drain, and then returns the data and the PVCs that will be lost with
// the node, for the workflow to record. The plan has such a list too, but may be days old. RecordLosses runs after the
// cordon, when no new PVC can be bound to the node. It changes nothing.
func (a *Activities) RecordLosses(ctx context.Context, call Call, in LossInspection) (Outcome[model.AllowedLoss], error) {
	name := in.Machine.Node
	return poll(ctx, a, call, func(ctx context.Context) (model.AllowedLoss, error) {
		snapshot, err := a.snapshotWidenedIfNeeded(ctx, kube.Scope{Node: name})
		if err != nil {
			return model.AllowedLoss{}, err
		}
		if node := snapshot.Node(name); node != nil && node.UID != in.Machine.UID {
			return model.AllowedLoss{}, nil // the node of that name is now another machine
		}
		if snapshot.Node(name) == nil {
			snapshot.Nodes, snapshot.DeletedNodes = append(snapshot.Nodes, *in.Machine.AsNode()), []string{name}
		}
		if err := a.completeSnapshot(ctx, &snapshot, call, in.Provider, []string{name}, nil); err != nil {
			return model.AllowedLoss{}, err
		}
		loss, blockers := drain.AllowedLossOn(snapshot, snapshot.Node(name), in.MembersKeepingDisks, in.Allow)
		denied, err := a.Kube.MissingPermissionsAmong(ctx, kube.PVCDeletionPermissions(drain.NamespacesWithDeletedPVCs(loss.Data)))
		return loss, a.requireNoBlockers(append(blockers, preflight.PermissionBlockers(denied)...), err)
	})
}

// LostPVCs are the PVCs that RecordLosses found on a machine, which may be gone by now.
type LostPVCs struct {
	Provider string          `json:"provider"`
	Machine  model.Machine   `json:"machine"`
	PVCs     []model.LostPVC `json:"pvcs"`
	// RemovalRequested is true if the provider has accepted Decant's request to remove the machine.
	RemovalRequested bool `json:"removed,omitempty"` // stored histories use this JSON name
	// WasDown is true if the node was down when its rebuild was decided.
	WasDown bool `json:"dead,omitempty"` // stored histories use this JSON name
}

func (l LostPVCs) proofSubject() string {
	names := lists.Map(l.PVCs, func(pvc model.LostPVC) string { return fmt.Sprintf("%s (%s)", pvc, pvc.UID) })
	return "PVC " + strings.Join(names, ", ")
}

// PVCDeletions is the result of DeleteLostPVCs.
type PVCDeletions struct {
	Deleted []model.LostPVC `json:"deleted,omitempty"`
	// Proof shows that the machine is gone. It is nil if that was not proven, or if no PVC was left to delete.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// Notes say what a person must do.
	Notes []string `json:"notes,omitempty"`
}

// DeleteLostPVCs deletes the PVCs of other workloads, so that their pods can run again. It first proves, from fresh
// state, that the PVCs' machine is gone. So that a PVC does not delay the other nodes, it waits at most StallAfter for
// that proof or for a Terminating PVC, and then leaves the PVC with a note.
func (a *Activities) DeleteLostPVCs(ctx context.Context, call Call, in LostPVCs) (Outcome[PVCDeletions], error) {
	started := a.Clock.Now()
	var proof *upgrade.Proof
	return poll(ctx, a, call, func(ctx context.Context) (PVCDeletions, error) {
		steps, err := a.readPVCSteps(ctx, in)
		if err != nil {
			return PVCDeletions{}, err
		}
		isOverdue := a.Clock.Since(started) >= a.StallAfter
		machine := drain.MachineStatus{Gone: true} // with no PVC left to delete, there is nothing to prove
		if slices.ContainsFunc(steps, func(step drain.PVCStep) bool { return step.Delete != nil }) {
			if machine, err = a.readMachineStatus(ctx, call, in); err != nil {
				return PVCDeletions{}, err
			}
			if machine.Gone {
				proof, isOverdue = a.newProof(in.proofSubject(), machine.Evidence), false
			}
		}
		if machine.Gone {
			if err := a.executePVCSteps(ctx, steps); err != nil {
				return PVCDeletions{}, err
			}
		}
		summary := drain.SummarizePVCSteps(in.PVCs, steps, in.Machine.Node, machine, isOverdue)
		if len(summary.Awaited) > 0 {
			return PVCDeletions{}, waitFor("PVC %s to be deleted with machine %s", wording.Enumerate(summary.Awaited), in.Machine.Node)
		}
		return PVCDeletions{Deleted: summary.Deleted, Proof: proof, Notes: summary.Notes}, nil
	})
}

func (a *Activities) readPVCSteps(ctx context.Context, in LostPVCs) ([]drain.PVCStep, error) {
	snapshots := map[string]observed.Snapshot{}
	steps := make([]drain.PVCStep, len(in.PVCs))
	for i, recorded := range in.PVCs {
		snapshot, isCached := snapshots[recorded.Namespace]
		if !isCached {
			var err error
			if snapshot, err = a.snapshot(ctx, kube.Scope{Namespace: recorded.Namespace}); err != nil {
				return nil, err
			}
			snapshots[recorded.Namespace] = snapshot
		}
		steps[i] = drain.NextPVCStep(snapshot, recorded, in.Machine)
	}
	return steps, nil
}

func (a *Activities) executePVCSteps(ctx context.Context, steps []drain.PVCStep) error {
	for _, step := range steps {
		if step.Delete != nil {
			if err := a.Kube.DeletePVC(ctx, step.Delete); err != nil {
				return err
			}
		}
		for _, pod := range step.PodsToRecreate {
			if err := a.Kube.DeleteUnstartedPod(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// readMachineStatus finds out whether the machine of the PVCs is gone. A missing Node object is not proof of that,
// because the machine may register again with its disks.
func (a *Activities) readMachineStatus(ctx context.Context, call Call, in LostPVCs) (drain.MachineStatus, error) {
	node, err := a.Kube.Node(ctx, in.Machine.Node)
	if err != nil {
		return drain.MachineStatus{}, err
	}
	isRegistered := node != nil && (node.UID == in.Machine.UID || node.Spec.ProviderID == in.Machine.ProviderID)
	if isRegistered && inventory.NodeReady(node) {
		return drain.MachineStatus{NodeIsReady: node.UID == in.Machine.UID, Evidence: "its node is Ready"}, nil
	}
	answers, err := a.askProviders(ctx, in)
	if err != nil {
		return drain.MachineStatus{}, err
	}
	status := drain.MachineStatus{MayBeProvenGone: !isRegistered && len(answers) > 0}
	status.Evidence, status.Gone = health.AllSayGone(answers, string(provider.Gone))
	if !status.Gone && in.WasDown && node == nil {
		// Accept a person's declaration that the machine is dead, but not a provider's report that it is off. A machine
		// that is off may still have its disks.
		state := observed.MachineState{DeclaredAt: call.Rebuilds.DeclaredDeadAt(in.Machine.Node)}
		if evidence, proven := health.ProvenDead(&corev1.Node{}, state); proven {
			status.Evidence, status.Gone = "its Node is gone, and "+evidence, true
		}
	}
	return status, nil
}

// askProviders asks for the machine's state. If Decant has requested the machine's removal, it asks only the provider
// that got that request. Otherwise it asks in.Provider, and also every provider that can verify that it owns a machine.
func (a *Activities) askProviders(ctx context.Context, in LostPVCs) (map[string]health.ProviderAnswer, error) {
	if in.Machine.UID == "" {
		return nil, nil // only the node's name is known
	}
	if !in.RemovalRequested {
		return provider.QueryProviders(ctx, a.Providers, in.Provider, in.Machine), nil
	}
	machineProvider, err := a.provider(in.Provider)
	if err != nil {
		return nil, err
	}
	state, err := machineProvider.State(ctx, in.Machine)
	answer := health.ProviderAnswer{State: string(state), OffOrGone: state == provider.Gone}
	return map[string]health.ProviderAnswer{in.Provider: answer}, providerError(in.Provider, err)
}
