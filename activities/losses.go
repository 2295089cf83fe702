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
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/preflight"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// The data of other workloads that a request allows to be lost.

// LossInspection asks what goes with a cordoned node.
type LossInspection struct {
	Provider string `json:"provider"`
	DrainTarget
}

// RecordLosses names the data that goes with a node and pins its PVCs, once nothing blocks the drain. It changes nothing.
// The plan may be days old, and after the cordon no further PVC can come to the node.
func (a *Activities) RecordLosses(ctx context.Context, call Call, in LossInspection) (Outcome[model.AllowedLoss], error) {
	name := in.Machine.Node
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[model.AllowedLoss], error) {
		snapshot, err := a.snapshotAround(ctx, kube.Scope{Node: name})
		if err != nil {
			return failed[model.AllowedLoss](err)
		}
		if node := snapshot.Node(name); node != nil && node.UID != in.Machine.UID {
			return done(model.AllowedLoss{}) // what is on it is another machine's
		}
		if snapshot.Node(name) == nil {
			snapshot.Nodes, snapshot.DeletedNodes = append(snapshot.Nodes, *in.Machine.AsNode()), []string{name}
		}
		if err := a.completeSnapshot(ctx, &snapshot, call, in.Provider, []string{name}, nil); err != nil {
			return failed[model.AllowedLoss](err)
		}
		loss, blockers := drain.AllowedLossOn(snapshot, snapshot.Node(name), in.Kept, in.Allow)
		denied, err := a.Kube.MissingPermissionsAmong(ctx, kube.PVCDeletionNeeds(drain.NamespacesWithDeletedPVCs(loss.Data)))
		if blockers = append(blockers, preflight.PermissionBlockers(denied)...); err == nil && len(blockers) > 0 {
			return waitFor[model.AllowedLoss](a.blockedBy(blockers...))
		}
		return pollResult[model.AllowedLoss]{done: true, value: loss}, err
	})
}

// LostPVCs are the pinned PVCs of a machine that may be gone.
type LostPVCs struct {
	Provider string          `json:"provider"`
	Machine  model.Machine   `json:"machine"`
	PVCs     []model.LostPVC `json:"pvcs"`
	// RemovalRequested is true if the provider has had Decant's order to remove the machine.
	RemovalRequested bool `json:"removed,omitempty"`
	// WasDown is true if the node was down when its rebuild was decided.
	WasDown bool `json:"dead,omitempty"`
}

func (l LostPVCs) subject() string {
	names := make([]string, len(l.PVCs))
	for i, pvc := range l.PVCs {
		names[i] = fmt.Sprintf("%s (%s)", pvc, pvc.UID)
	}
	return "PVC " + strings.Join(names, ", ")
}

// PVCDeletions is what became of them.
type PVCDeletions struct {
	Deleted []model.LostPVC `json:"deleted,omitempty"`
	// Proof is that of the machine's end. It is nil if there was none, or if an earlier attempt had deleted them all.
	Proof *upgrade.Proof `json:"proof,omitempty"`
	// Notes say what is left to a person.
	Notes []string `json:"notes,omitempty"`
}

// DeleteLostPVCs deletes other workloads' PVCs on proof, read here and now, that their machine is gone, so that their pods can run again.
// A PVC is no reason to hold up the pool: one that is not proven lost within StallAfter, or does not go, is left with a note.
func (a *Activities) DeleteLostPVCs(ctx context.Context, call Call, in LostPVCs) (Outcome[PVCDeletions], error) {
	started := a.Clock.Now()
	var proof *upgrade.Proof
	return poll(ctx, a, call, func(ctx context.Context) (pollResult[PVCDeletions], error) {
		steps, err := a.readPVCSteps(ctx, in)
		if err != nil {
			return failed[PVCDeletions](err)
		}
		overdue, end := a.Clock.Since(started) >= a.StallAfter, machineEnd{gone: true}
		if slices.ContainsFunc(steps, func(step drain.PVCStep) bool { return step.Delete != nil }) {
			if end, err = a.readMachineStatus(ctx, call, in); err != nil {
				return failed[PVCDeletions](err)
			}
			if end.gone {
				proof, overdue = a.newProof(in.subject(), end.evidence), false
			}
		}
		result, awaited := PVCDeletions{Proof: proof}, []string(nil)
		for i, step := range steps {
			recorded := in.PVCs[i]
			if end.gone {
				if err := a.takePVCStep(ctx, step); err != nil {
					return failed[PVCDeletions](err)
				}
			}
			switch {
			case step.Gone:
				result.Deleted = append(result.Deleted, recorded)
			case step.Note != "" || step.Delete != nil && end.inService:
			case !overdue && (end.gone || end.mayFollow):
				awaited = append(awaited, recorded.String())
			case step.Delete != nil:
				step.Note = fmt.Sprintf("PVC %s is not deleted, since machine %s is not proven gone: %s. Once it is gone, run `kubectl -n %s delete pvc %s`, and delete the PVC's Pending pod.",
					recorded, in.Machine.Node, end.evidence, recorded.Namespace, recorded.Name)
			default:
				result.Deleted = append(result.Deleted, recorded)
				step.Note = fmt.Sprintf("PVC %s is being deleted and has not gone. Look at its finalizers, and then delete its Pending pod.", recorded)
			}
			if step.Note != "" {
				result.Notes = append(result.Notes, step.Note)
			}
		}
		if len(awaited) > 0 {
			return waitFor[PVCDeletions](waitReason{waitingFor: fmt.Sprintf("PVC %s to go with machine %s", wording.Enumerate(awaited), in.Machine.Node)})
		}
		return done(result)
	})
}

func (a *Activities) readPVCSteps(ctx context.Context, in LostPVCs) ([]drain.PVCStep, error) {
	snapshots := map[string]observed.Snapshot{}
	steps := make([]drain.PVCStep, len(in.PVCs))
	for i, recorded := range in.PVCs {
		snapshot, read := snapshots[recorded.Namespace]
		if !read {
			var err error
			if snapshot, err = a.snapshot(ctx, kube.Scope{Namespace: recorded.Namespace}); err != nil {
				return nil, err
			}
			snapshots[recorded.Namespace] = snapshot
		}
		steps[i] = drain.StepFor(snapshot, recorded, in.Machine)
	}
	return steps, nil
}

func (a *Activities) takePVCStep(ctx context.Context, step drain.PVCStep) error {
	if step.Delete != nil {
		return a.Kube.DeletePVC(ctx, step.Delete)
	}
	for _, pod := range step.Recreate {
		if err := a.Kube.DeleteUnscheduled(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}

// machineEnd is what is known of a machine that was given up.
type machineEnd struct {
	gone bool
	// mayFollow is true if a provider may yet say that it is gone, and inService if its node is Ready.
	mayFollow, inService bool
	evidence             string
}

// terminateRun never takes a missing Node for proof, since the machine may register again with its disks.
func (a *Activities) readMachineStatus(ctx context.Context, call Call, in LostPVCs) (machineEnd, error) {
	node, err := a.Kube.Node(ctx, in.Machine.Node)
	if err != nil {
		return machineEnd{}, err
	}
	registered := node != nil && (node.UID == in.Machine.UID || node.Spec.ProviderID == in.Machine.ProviderID)
	if registered && inventory.NodeReady(node) {
		return machineEnd{inService: node.UID == in.Machine.UID, evidence: "its node is Ready"}, nil
	}
	answers, err := a.askProviders(ctx, in)
	if err != nil {
		return machineEnd{}, err
	}
	end := machineEnd{mayFollow: !registered && len(answers) > 0}
	if end.evidence, end.gone = health.AllSayGone(answers, string(provider.Gone)); !end.gone && in.WasDown && node == nil {
		// A provider's word that it is off is enough to force a pod, and no proof that its disks are gone.
		state := observed.MachineState{DeclaredAt: call.Rebuilds.DeclaredDeadAt(in.Machine.Node)}
		if evidence, proven := health.ProvenDead(&corev1.Node{}, state); proven {
			end.evidence, end.gone = "its Node is gone, and "+evidence, true
		}
	}
	return end, nil
}

// askProviders asks the provider that was told to remove the machine, or else the request's and every one that can tell its own machines.
func (a *Activities) askProviders(ctx context.Context, in LostPVCs) (map[string]health.ProviderAnswer, error) {
	if in.Machine.UID == "" {
		return nil, nil // only the node's name is known
	}
	if !in.RemovalRequested {
		return provider.QueryProviders(ctx, a.Providers, in.Provider, in.Machine), nil
	}
	machines, err := a.provider(in.Provider)
	if err != nil {
		return nil, err
	}
	state, err := machines.State(ctx, in.Machine)
	return map[string]health.ProviderAnswer{in.Provider: {State: string(state), Stopped: state == provider.Gone}}, providerError(in.Provider, err)
}
