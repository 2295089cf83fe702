package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

// This file handles the data that other workloads lose with a node, and the deletion of their PVCs.

// recordLosses records the PVCs that are lost with the node. If the request allows no loss, there is nothing to record,
// because any such data then blocks the drain.
func (n *nodeRun) recordLosses(ctx workflow.Context, r *runner, target activities.DrainTarget) error {
	in := activities.LossInspection{Provider: n.workflow.Request.Provider, DrainTarget: target}
	if !n.tracksDataLoss || !in.Allow.MayDestroyData() {
		return nil
	}
	loss, err := execute(ctx, r, "record the data that is lost with "+n.Task.Name, activities.RecordLosses, in)
	for _, pvc := range loss.PVCs {
		n.otherWorkloadsPVCs = append(slices.DeleteFunc(n.otherWorkloadsPVCs, func(earlier model.LostPVC) bool { return earlier.UID == pvc.UID }), pvc)
	}
	return err
}

// deleteLostPVCs deletes the recorded PVCs after their machine has gone. An abort cannot bring that data back, so the
// deletion continues during an abort. It ends early, with a note, only if it is blocked during an abort or a rollback.
func (n *nodeRun) deleteLostPVCs(ctx workflow.Context) error {
	in := activities.LostPVCs{
		Provider: n.workflow.Request.Provider, Machine: n.decision.Machine,
		RemovalRequested: n.removalOrReboot.accepted && n.decision.Action == model.MachineReplace,
		PVCs:             lists.Filter(n.otherWorkloadsPVCs, func(pvc model.LostPVC) bool { return pvc.Delete }),
		WasDown:          n.decision.RebuiltWhileDown || n.decision.Machine.UID == "",
	}
	if len(in.PVCs) == 0 {
		return nil
	}
	r := n.waitingOnlyUntil(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 && (n.rollingBack || ctx.Err() != nil) })
	result, err := execute(withoutCancel(ctx), r, "delete the PVCs that were lost with "+n.Task.Name, activities.DeleteLostPVCs, in)
	if errors.Is(err, errStoppedWaiting) {
		result.Notes = []string{fmt.Sprintf("The deletion of the PVCs %v was blocked, and Decant has stopped trying. "+
			"Once machine %s is gone, delete these PVCs and their Pending pods.", in.PVCs, n.Task.Name)}
	}
	n.recordProof(ctx, result.Proof)
	for _, note := range result.Notes {
		n.addNote(ctx, note)
	}
	n.otherWorkloadsPVCs = nil
	return ignoreStoppedWaiting(err)
}

// deletePVCsOfGoneNode records and deletes the lost PVCs of a node that disappeared, and so may never have been drained.
func (n *nodeRun) deletePVCsOfGoneNode(ctx workflow.Context) error {
	if n.decision.Machine.Node == "" {
		n.decision.Machine = model.MachineNamed(n.Task.Name)
	}
	if err := n.recordLosses(ctx, n.runner, n.drainTarget()); err != nil {
		return err
	}
	return n.deleteLostPVCs(ctx)
}
