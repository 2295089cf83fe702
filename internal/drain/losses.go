package drain

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// lossesOf lists the volumes of a pod whose data is lost when the pod is evicted. Unless diskSurvives is true, it also
// lists those whose data is lost with the machine.
func lossesOf(s observed.Snapshot, pod *corev1.Pod, node *corev1.Node, diskSurvives bool) []model.Loss {
	isDaemon := inventory.IsDaemon(pod)
	if isDaemon && diskSurvives || s.Format1Defaults && (isDaemon || inventory.PodFinished(pod)) {
		return nil
	}
	var losses []model.Loss
	for _, volume := range pod.Spec.Volumes {
		if loss, lost := lossOf(s, pod, volume, node, diskSurvives); lost {
			loss.Workload, loss.OfDaemon = inventory.WorkloadNameOf(pod), isDaemon
			loss.Evicted = !isDaemon && (loss.Evicted || volume.EmptyDir != nil || volume.Ephemeral != nil)
			losses = append(losses, loss)
		}
	}
	return losses
}

// lossOf describes one volume of a pod, and reports whether it is lost.
func lossOf(s observed.Snapshot, pod *corev1.Pod, volume corev1.Volume, node *corev1.Node, diskSurvives bool) (loss model.Loss, lost bool) {
	pvcName := inventory.PVCName(pod, volume)
	switch {
	case volume.HostPath != nil:
		loss.Type, loss.Name = upgrade.VolumeHostPath, path.Clean(volume.HostPath.Path)
		if s.Format1Defaults {
			return loss, !diskSurvives && inventory.KeepsDataOnNode(pod, volume)
		}
		return loss, !diskSurvives && hostPathContainsData(pod, volume, func(dir string) bool { return containsPVs(s.Objects, dir) })
	case inventory.PodFinished(pod): // PlanFor lists a finished pod's PVCs together with the PVCs that no pod mounts
		return loss, false
	case volume.EmptyDir != nil:
		loss.Type, loss.Name, loss.Scratch = upgrade.VolumeEmptyDir, volume.Name, !s.Format1Defaults && !emptyDirContainsData(pod, volume.Name)
		return loss, volume.EmptyDir.Medium == corev1.StorageMediumDefault
	case volume.Ephemeral != nil && !s.Format1Defaults:
		loss.Type, loss.Name, loss.Scratch = upgrade.VolumeEphemeral, volume.Name, !emptyDirContainsData(pod, volume.Name)
		return loss, true
	case pvcName == "":
		return loss, false
	}
	pvc := s.PVC(pod.Namespace, pvcName)
	pv := s.VolumeOf(pvc)
	loss = pvcLoss(s, inventory.WorkloadNameOf(pod), pvcName, pvc, node)
	// The eviction itself loses the data in three cases: the PVC is already terminating and only this pod keeps it, the
	// storage driver deletes the PVC at an eviction, or the driver gives the next pod an empty disk.
	isTerminating, mayBeLocal := pvc != nil && pvc.DeletionTimestamp != nil, s.KindOf(pv) != inventory.VolumeNetwork
	lostAtEviction := isTerminating || s.WhatDeletesPVCOnEviction(pod, pvc) != "" && mayBeLocal || inventory.MayRestartOnEmptyDisk(pod, pv)
	if lostAtEviction && !s.Format1Defaults {
		loss.Evicted, loss.Deleted, loss.Deletable = true, false, false
		return loss, true
	}
	return loss, mayBeLocal && !diskSurvives
}

// pvcLoss describes the loss of a PVC. Deleted in the result means that Decant will delete the PVC later, and is set
// only if Decant will be able to prove that the machine is gone.
func pvcLoss(s observed.Snapshot, workload model.WorkloadName, name string, pvc *corev1.PersistentVolumeClaim, node *corev1.Node) model.Loss {
	pv := s.VolumeOf(pvc)
	declaredDead := !s.Rebuilds.DeclaredDeadAt(node.Name).IsZero()
	canProveGone := s.MachineAction == model.MachineReplace || s.MachineAction == model.MachineExternal && (s.CanConfirmMachineGone || declaredDead)
	isNodeDeleted := slices.Contains(s.DeletedNodes, node.Name)
	if isNodeDeleted && node.UID == "" { // only the node's name is known, so no provider can be asked
		canProveGone = declaredDead
	}
	deletable := !s.Format1Defaults && (s.MachineAction != model.MachineReboot || isNodeDeleted && declaredDead) && isVolumeOnlyOn(s.Objects, pv, node)
	return model.Loss{Workload: workload, PVC: pvc, Deletable: deletable, LostVolume: upgrade.LostVolume{
		Type: upgrade.VolumePVC, Name: name, Uncertain: s.KindOf(pv) == inventory.VolumeUnknown, Deleted: deletable && canProveGone,
	}}
}

// isVolumeOnlyOn reports whether a volume is local, and can be mounted on this node and no other.
func isVolumeOnlyOn(o inventory.Objects, volume *corev1.PersistentVolume, node *corev1.Node) bool {
	return o.KindOf(volume) == inventory.VolumeLocal && inventory.SelectsOneNode(inventory.AffinityTerms(volume)) && inventory.IsTiedTo(volume, node)
}

// containsPVs reports whether a directory is one in which a provisioner creates or finds PersistentVolumes.
func containsPVs(o inventory.Objects, dir string) bool {
	for i := range o.Volumes {
		source := &o.Volumes[i].Spec.PersistentVolumeSource
		if source.Local != nil && path.Dir(source.Local.Path) == dir || source.HostPath != nil && path.Dir(source.HostPath.Path) == dir {
			return true
		}
	}
	return false
}

// GroupByWorkload groups the lost volumes by workload, and leaves out scratch space. The result has every volume. If
// many nodes have the same volume, it names the first few nodes and counts the rest.
func GroupByWorkload(losses []model.Loss) []upgrade.WorkloadData {
	const shownNodes = 3
	var list []upgrade.WorkloadData
	var previous model.Loss
	for _, loss := range selectAndSort(losses, false) {
		if loss.Workload != previous.Workload {
			list = append(list, upgrade.WorkloadData{Workload: loss.Workload.String(), Kind: loss.Workload.Kind})
		}
		data := &list[len(list)-1]
		switch i := len(data.Volumes) - 1; {
		case loss.Workload != previous.Workload || loss.Type != previous.Type || loss.Name != previous.Name:
			data.Volumes = append(data.Volumes, loss.LostVolume)
		case loss.Nodes[0] == previous.Nodes[0]: // the same volume again
		case len(data.Volumes[i].Nodes) < shownNodes:
			data.Volumes[i].Nodes = append(slices.Clip(data.Volumes[i].Nodes), loss.Nodes[0])
		default:
			data.Volumes[i].MoreNodes++
		}
		previous = loss
	}
	return list
}

func groupScratchByWorkload(losses []model.Loss) []upgrade.WorkloadScratch {
	var list []upgrade.WorkloadScratch
	var previous model.WorkloadName
	for _, loss := range selectAndSort(losses, true) {
		if loss.Workload != previous {
			list = append(list, upgrade.WorkloadScratch{Workload: loss.Workload.String(), Kind: loss.Workload.Kind})
			previous = loss.Workload
		}
		list[len(list)-1].Volumes = lists.AppendNew(list[len(list)-1].Volumes, loss.Name)
	}
	return list
}

// selectAndSort returns, sorted, the losses of scratch space if scratch is true, and otherwise the losses of data.
func selectAndSort(losses []model.Loss, scratch bool) []model.Loss {
	picked := lists.Filter(losses, func(loss model.Loss) bool { return loss.Scratch == scratch })
	slices.SortFunc(picked, func(a, b model.Loss) int {
		return cmp.Or(
			cmp.Compare(a.Workload.Namespace, b.Workload.Namespace), cmp.Compare(a.Workload.Name, b.Workload.Name),
			cmp.Compare(a.Workload.Kind, b.Workload.Kind), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Nodes[0], b.Nodes[0]),
		)
	})
	return picked
}

// lossBlockers returns one blocker for each workload that would lose data without the request's permission.
func lossBlockers(losses []model.Loss) []upgrade.Blocker {
	var blockers []upgrade.Blocker
	for _, data := range GroupByWorkload(lists.Filter(losses, func(loss model.Loss) bool { return !loss.Allowed })) {
		var volumes []string
		setting, uncertaintyHint := "allowEmptyDirLoss", ""
		for _, volume := range data.Volumes {
			volumes = append(volumes, fmt.Sprintf("%s on %s", volume, volume.Where()))
			if volume.Type != upgrade.VolumeEmptyDir {
				setting = "allowLocalDataLoss"
			}
			if volume.Uncertain {
				uncertaintyHint = " Decant cannot tell whether the PVC's data is on the node. If the data outlives the node, " +
					"set its storage class to network under storageClasses in the worker's configuration."
			}
		}
		blockers = append(blockers, upgrade.Blocker{
			Reason: upgrade.ReasonLocalData, Subject: data.Workload,
			Message: fmt.Sprintf("this %s would lose its data in %s", data.Kind, wording.Enumerate(volumes)),
			Fix: fmt.Sprintf("Move or delete that data first. If it may be lost, pass --allow-data-loss-of %s (allowDataLossOf in a request), "+
				"or set %s for every workload.%s", data.Workload, setting, uncertaintyHint),
		})
	}
	return blockers
}

// AddLossesToPlan adds the losses of all the nodes, and notes about them, to decision. It also removes the blockers
// about lost data from nodes, in place, and returns one such blocker for each workload instead.
func AddLossesToPlan(decision *model.Decision, request upgrade.Request, nodes []model.NodeDecision, s observed.Snapshot) []upgrade.Blocker {
	var allLosses, blockingLosses []model.Loss
	for i, node := range nodes {
		allLosses = append(allLosses, node.Losses...)
		dataLossBlockers := lossBlockers(node.Losses)
		nodes[i].Blockers = slices.DeleteFunc(slices.Clone(node.Blockers), func(b upgrade.Blocker) bool { return slices.Contains(dataLossBlockers, b) })
		if len(nodes[i].Blockers) < len(node.Blockers) {
			blockingLosses = append(blockingLosses, node.Losses...)
		}
	}
	if s.Format1Defaults {
		return lossBlockers(blockingLosses)
	}
	decision.Plan.Losses, decision.Plan.Scratch = GroupByWorkload(allLosses), groupScratchByWorkload(allLosses)
	decision.AddFindings(nil, unusedAllowanceNotes(request, allLosses))
	isAllowedPVC := func(loss model.Loss) bool { return loss.Allowed && loss.PVC != nil && !loss.Uncertain }
	if s.MachineAction == model.MachineExternal && slices.ContainsFunc(allLosses, isAllowedPVC) {
		decision.AddFindings(nil, []string{"With the provider external, Decant deletes an allowed PVC only if a configured provider reports that " +
			"the machine is gone. Otherwise the PVC's pod stays Pending until you delete the PVC."})
	}
	blocksOnlyIfErased := func(loss model.Loss) bool { return !loss.Allowed && !loss.Scratch && !loss.Evicted }
	if s.MachineAction != model.MachineReplace && slices.ContainsFunc(blockingLosses, blocksOnlyIfErased) {
		decision.AddFindings(nil, []string{"Decant assumes that the machines' disks may be erased. If they stay intact, set disk: keep. " +
			"With the provider external, also set diskSurvives."})
	}
	return lossBlockers(blockingLosses)
}

// unusedAllowanceNotes returns a note for each name in allowDataLossOf that matches no loss, and so may be misspelt.
func unusedAllowanceNotes(request upgrade.Request, losses []model.Loss) (notes []string) {
	for _, name := range request.AllowDataLossOf {
		if !slices.ContainsFunc(losses, func(loss model.Loss) bool { return !loss.Scratch && matchesWorkload(name, loss.Workload) }) {
			notes = append(notes, fmt.Sprintf("allowDataLossOf names %s, and no workload of that name would lose data on these nodes.", name))
		}
	}
	return notes
}

// NamespacesWithDeletedPVCs lists the namespaces in which an upgrade would delete a PVC of a workload that is not a
// member.
func NamespacesWithDeletedPVCs(losses []upgrade.WorkloadData) (namespaces []string) {
	for _, data := range losses {
		if slices.ContainsFunc(data.Volumes, func(volume upgrade.LostVolume) bool { return volume.Deleted }) {
			namespaces = lists.AppendNew(namespaces, data.Namespace())
		}
	}
	return namespaces
}

func workloadOfPVC(o inventory.Objects, pvc *corev1.PersistentVolumeClaim) model.WorkloadName {
	workload := model.WorkloadName{Kind: "PersistentVolumeClaim", Namespace: pvc.Namespace, Name: pvc.Name}
	if set, _ := o.StatefulSetOfPVC(pvc); set != nil {
		workload.Kind, workload.Name = "StatefulSet", set.Name
	} else if mountingPods := o.PodsMounting(pvc.Namespace, pvc.Name); len(mountingPods) > 0 {
		workload = inventory.WorkloadNameOf(mountingPods[0])
	} else if owner := metav1.GetControllerOf(pvc); owner != nil {
		workload.Kind, workload.Name = owner.Kind, owner.Name
	}
	return workload
}

// isOwnedByPod reports whether a PVC belongs to an ephemeral volume. Such a PVC is deleted a moment after its pod, so
// its loss is listed with the pod's volumes and not as a PVC of its own.
func isOwnedByPod(pvc *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOf(pvc)
	return owner != nil && owner.Kind == "Pod"
}

// PVCsToDelete lists the existing PVCs that a node's upgrade deletes, both the members' and those of other workloads.
func PVCsToDelete(node model.NodeDecision, o inventory.Objects) (pvcs []*corev1.PersistentVolumeClaim) {
	for _, member := range node.Members {
		for _, recorded := range o.UndeletedPVCs(member) {
			if member.DiskAction != upgrade.FateKeep {
				pvcs = append(pvcs, o.PVC(member.Cluster.Namespace, recorded.Name))
			}
		}
	}
	for _, lost := range node.Losses {
		if lost.Deleted && lost.PVC != nil {
			pvcs = append(pvcs, lost.PVC)
		}
	}
	return pvcs
}
