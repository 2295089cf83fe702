package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// The data of other workloads that goes with a node, and the deletion of their PVCs.

// namesLosses is false in a run that an earlier version began, whose plan named no such data. It is the first thing that a run records.
func namesLosses(ctx workflow.Context) bool {
	return workflow.GetVersion(ctx, "name-losses", workflow.DefaultVersion, 1) != workflow.DefaultVersion
}

// pinLosses has nothing to do unless the request allows a loss, since any data then blocks the drain.
func (n *nodeRun) pinLosses(ctx workflow.Context, r *runner, departure activities.Departure) error {
	in := activities.LossInspection{Provider: n.uplink.Request.Provider, Departure: departure}
	if !n.namesLosses || !in.Allow.AnyData() {
		return nil
	}
	loss, err := do(ctx, r, "name the data that goes with "+n.Task.Name, activities.PinLosses, in)
	for _, pvc := range loss.PVCs {
		n.lostPVCs = append(slices.DeleteFunc(n.lostPVCs, func(earlier plan.LostPVC) bool { return earlier.UID == pvc.UID }), pvc)
	}
	return err
}

// deleteLostPVCs follows the end of the machine. An abort lets it finish unless it is blocked, since nothing can bring that data back.
func (n *nodeRun) deleteLostPVCs(ctx workflow.Context) error {
	in := activities.LostPVCs{
		Provider: n.uplink.Request.Provider, Machine: n.decision.Machine, Removed: n.order.accepted && n.decision.Action == plan.MachineReplace,
		PVCs: slices.DeleteFunc(slices.Clone(n.lostPVCs), func(pvc plan.LostPVC) bool { return !pvc.Delete }),
		Dead: n.decision.Down || n.decision.Machine.UID == "",
	}
	if len(in.PVCs) == 0 {
		return nil
	}
	r := n.unless(func(last upgrade.Wait) bool { return len(last.Blockers) > 0 && (n.windingUp || ctx.Err() != nil) })
	result, err := do(uninterruptible(ctx), r, "delete the PVCs that went with "+n.Task.Name, activities.DeleteLostPVCs, in)
	if errors.Is(err, errStopped) {
		result.Notes = []string{fmt.Sprintf("The deletion of the PVCs %v was blocked, and has been given up. Once machine %s is gone, delete them and their Pending pods.", in.PVCs, n.Task.Name)}
	}
	n.keepProof(ctx, result.Proof)
	for _, note := range result.Notes {
		n.note(ctx, note)
	}
	n.lostPVCs = nil
	return ignoreStopped(err)
}

// clearIfTaken follows an abort with the provider external, when somebody may just have replaced the drained machine.
// It deletes the other workloads' PVCs on that machine, but only on proof that the machine is gone.
func (n *nodeRun) clearIfTaken(ctx workflow.Context) error {
	if !n.order.offered || n.Task.Upgraded || len(n.lostPVCs) == 0 ||
		workflow.GetVersion(ctx, "clear-if-taken", workflow.DefaultVersion, 1) == workflow.DefaultVersion {
		return nil
	}
	return n.deleteLostPVCs(ctx)
}

// clearVanished is for a node that went without Decant's doing, and so may never have been drained.
func (n *nodeRun) clearVanished(ctx workflow.Context) error {
	if n.decision.Machine.Node == "" {
		n.decision.Machine = plan.MachineNamed(n.Task.Name)
	}
	if err := n.pinLosses(ctx, n.runner, n.departure()); err != nil {
		return err
	}
	return n.deleteLostPVCs(ctx)
}
