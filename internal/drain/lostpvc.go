package drain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// AllowedLossOn lists the data and the PVCs of other workloads that will be lost with a node, and whose loss the
// request allows. kept are the node's members that keep their disks. The list is valid only if no blocker is returned.
//
// A loss that the request does not allow is a blocker, unless the Node has been deleted, because the data is then
// already lost.
func AllowedLossOn(s observed.Snapshot, node *corev1.Node, kept []model.Member, allow model.Allowances) (model.AllowedLoss, []upgrade.Blocker) {
	memberPods := s.PodsOfMembers(kept)
	for _, local := range s.LocalMembersOn(node) {
		memberPods = append(memberPods, local.Pod)
	}
	plan := PlanFor(s, node, memberPods, allow)
	var blockers []upgrade.Blocker
	if !slices.Contains(s.DeletedNodes, node.Name) {
		blockers = append(membership.CheckExpectedMembers(s, node, kept), plan.Blockers...)
	}
	allowed := lists.Filter(plan.Losses, func(loss model.Loss) bool { return loss.Allowed })
	recorded := model.AllowedLoss{Data: GroupByWorkload(allowed)}
	for _, loss := range allowed {
		if loss.PVC == nil {
			continue
		}
		lostPVC := model.LostPVC{Namespace: loss.PVC.Namespace, Name: loss.PVC.Name, UID: loss.PVC.UID, Delete: loss.Deletable}
		recorded.PVCs = lists.AppendNew(recorded.PVCs, lostPVC)
		// In the namespace of a broker cluster, any StatefulSet's PVC may be a voter's disk. Decant can rule that out
		// only by asking the cluster, and only while the PVC's pod exists. So block while the cluster cannot be read or
		// the pod is missing.
		if s.HasClusterIn(loss.PVC.Namespace) && s.PVCCreator(loss.PVC) != "" && !slices.Contains(allow.PVCs, loss.PVC.UID) {
			isAboutPVC := func(b upgrade.Blocker) bool { return b.Subject == inventory.NameOf(loss.PVC) }
			awaitingPod := lists.Filter(membership.PVCAwaitingPodBlockers(s, node), isAboutPVC)
			blockers = lists.AppendNew(blockers, append(membership.UnknownMemberBlockers(s, node.Name), awaitingPod...)...)
		}
	}
	return recorded, blockers
}

// PVCStep is the next thing to do for another workload's PVC that was recorded before the drain, and whose machine is
// now gone.
type PVCStep struct {
	// Delete is the PVC, if it is still to be deleted.
	Delete *corev1.PersistentVolumeClaim
	// PodsToRecreate are pods to delete, so that their controllers create them again. These pods have never started and
	// cannot start, but a new pod can.
	PodsToRecreate []*corev1.Pod
	// Gone is true once the recorded PVC no longer exists.
	Gone bool
	// Note says what a person must do. If it is set, Decant does not wait for the PVC.
	Note string
}

// NextPVCStep decides the next step for a lost PVC. The snapshot must have the objects of the PVC's namespace. The step
// never deletes a pod that has started.
func NextPVCStep(s observed.Snapshot, recorded model.LostPVC, machine model.Machine) PVCStep {
	pvc, mountingPods := s.PVC(recorded.Namespace, recorded.Name), s.PodsMounting(recorded.Namespace, recorded.Name)
	if pvc == nil || pvc.UID != recorded.UID {
		return stepAfterDeletion(recorded, pvc != nil, mountingPods, machine)
	}
	// A pod with this PVC can be scheduled on a new machine that has the old machine's name. The pod finds an empty
	// disk there, or no disk.
	podsOnOtherMachines := lists.Filter(mountingPods, func(pod *corev1.Pod) bool {
		node := s.Node(pod.Spec.NodeName)
		return node != nil && node.UID != machine.UID
	})
	volume, sameNameNode := s.VolumeOf(pvc), s.Node(machine.Node)
	leaveAlone := func(why string) PVCStep {
		return PVCStep{Note: fmt.Sprintf("PVC %s lost its data with %s, and Decant leaves it alone: %s.", recorded, machine.Node, why)}
	}
	switch startedPod, _ := lists.Find(podsOnOtherMachines, hasStarted); {
	case startedPod != nil:
		return leaveAlone(fmt.Sprintf("pod %s has since started with it on %s", startedPod.Name, startedPod.Spec.NodeName))
	case pvc.DeletionTimestamp != nil:
		isBareOrTerminating := func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil || pod.DeletionTimestamp != nil }
		return PVCStep{PodsToRecreate: slices.DeleteFunc(podsOnOtherMachines, isBareOrTerminating)}
	case volume != nil && !isVolumeOnlyOn(s.Objects, volume, machine.AsNode()):
		return leaveAlone("its volume is no longer tied to that node alone")
	case sameNameNode != nil && sameNameNode.UID != machine.UID && len(mountingPods) == 0:
		return leaveAlone("a new machine has the node's name, so the volume may have new data")
	case s.MemberPVCOwner(pvc) != "":
		return leaveAlone("it may be a broker's or a voter's disk")
	}
	return PVCStep{Delete: pvc}
}

// stepAfterDeletion is the part of NextPVCStep for a recorded PVC that no longer exists. It has an unscheduled pod
// recreated in two cases: the PVC is missing and the pod's controller creates a PVC only together with a new pod, or a
// webhook has tied the pod to the old node.
func stepAfterDeletion(recorded model.LostPVC, hasNewPVC bool, mountingPods []*corev1.Pod, machine model.Machine) PVCStep {
	step := PVCStep{Gone: true}
	for _, pod := range mountingPods {
		hasController := metav1.GetControllerOf(pod) != nil
		createsOwnPVC := hasController && !inventory.IsInterchangeable(pod) && !inventory.IsDaemon(pod)
		switch {
		case pod.Spec.NodeName != "":
		case createsOwnPVC && !hasNewPVC, hasController && inventory.RequiresNode(pod, machine.Node):
			step.PodsToRecreate = append(step.PodsToRecreate, pod)
		}
		if !createsOwnPVC && !hasNewPVC && !inventory.PodFinished(pod) {
			workload := inventory.WorkloadNameOf(pod)
			step.Note = fmt.Sprintf("PVC %s lost its data with %s, and has been deleted. "+
				"Apply its manifest again: %s %s does not create its own PVCs, and its pod is Pending until then.",
				recorded, machine.Node, workload.Kind, workload)
		}
	}
	return step
}

func hasStarted(pod *corev1.Pod) bool {
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return pod.Status.Phase != corev1.PodPending || slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool {
		return c.State.Waiting == nil || c.RestartCount > 0
	})
}

// MachineStatus is what is known about the machine that had the lost PVCs' data.
type MachineStatus struct {
	// Gone is true if the machine and its disks are proven to be gone. Evidence describes the proof, or says why there
	// is no proof.
	Gone     bool
	Evidence string
	// MayBeProvenGone is true if a provider may still report that the machine is gone.
	MayBeProvenGone bool
	// NodeIsReady is true if the machine's recorded node is Ready, which means that its PVCs are not lost after all.
	NodeIsReady bool
}

// PVCSummary is the state of a machine's lost PVCs after one poll.
type PVCSummary struct {
	Deleted []model.LostPVC
	// Awaited names the PVCs that Decant still expects to be deleted, and so keeps waiting for.
	Awaited []string
	// Notes say what a person must do.
	Notes []string
}

// SummarizePVCSteps says which PVCs are deleted and which Decant still waits for. steps[i] is the step for pvcs[i]. If
// isOverdue is true, Decant waits for no PVC, and the summary has a note for each unfinished PVC instead.
func SummarizePVCSteps(pvcs []model.LostPVC, steps []PVCStep, node string, machine MachineStatus, isOverdue bool) (summary PVCSummary) {
	for i, step := range steps {
		pvc, note := pvcs[i], step.Note
		switch {
		case step.Gone:
			summary.Deleted = append(summary.Deleted, pvc)
		case note != "" || step.Delete != nil && machine.NodeIsReady: // the PVC stays
		case !isOverdue && (machine.Gone || machine.MayBeProvenGone):
			summary.Awaited = append(summary.Awaited, pvc.String())
		case step.Delete != nil:
			note = fmt.Sprintf("PVC %s was not deleted, because machine %s is not proven gone: %s. "+
				"Once the machine is gone, run `kubectl -n %s delete pvc %s`, and delete the PVC's Pending pod.",
				pvc, node, machine.Evidence, pvc.Namespace, pvc.Name)
		default:
			summary.Deleted = append(summary.Deleted, pvc)
			note = fmt.Sprintf("PVC %s is still Terminating. Check its finalizers with `kubectl -n %s describe pvc %s`, "+
				"and delete its Pending pod once the PVC has gone.", pvc, pvc.Namespace, pvc.Name)
		}
		if note != "" {
			summary.Notes = append(summary.Notes, note)
		}
	}
	return summary
}
