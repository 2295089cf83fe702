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

// AllowedLossOn pins what the allowances let go with a node. It is of use only if there are no blockers.
// What is not allowed blocks only a node that is there, since on one that is gone it is lost already.
func AllowedLossOn(s observed.Snapshot, node *corev1.Node, kept []model.Member, allow model.Allowances) (model.AllowedLoss, []upgrade.Blocker) {
	members := s.PodsOfMembers(kept)
	for _, local := range s.LocalMembersOn(node) {
		members = append(members, local.Pod)
	}
	plan := PlanFor(s, node, members, allow)
	var blockers []upgrade.Blocker
	if !slices.Contains(s.DeletedNodes, node.Name) {
		blockers = append(membership.CheckExpectedMembers(s, node, kept), plan.Blockers...)
	}
	allowed := slices.DeleteFunc(plan.Losses, func(loss model.Loss) bool { return !loss.Allowed })
	recorded := model.AllowedLoss{Data: GroupByWorkload(allowed)}
	for _, loss := range allowed {
		if loss.PVC == nil {
			continue
		}
		recorded.PVCs = lists.AppendNew(recorded.PVCs, model.LostPVC{Namespace: loss.PVC.Namespace, Name: loss.PVC.Name, UID: loss.PVC.UID, Delete: loss.Deletable})
		// Only its cluster can say that a StatefulSet's pod is no voter, and only while there is a pod.
		if s.HasClusterIn(loss.PVC.Namespace) && s.PVCCreator(loss.PVC) != "" && !slices.Contains(allow.PVCs, loss.PVC.UID) {
			awaitingPod := slices.DeleteFunc(membership.PVCAwaitingPodBlockers(s, node), func(b upgrade.Blocker) bool { return b.Subject != inventory.NameOf(loss.PVC) })
			blockers = lists.AppendNew(blockers, append(membership.UnknownMemberBlockers(s, node.Name), awaitingPod...)...)
		}
	}
	return recorded, blockers
}

// PVCStep is what is due for a pinned PVC whose machine is gone.
type PVCStep struct {
	// Delete is the PVC, if that is still to be deleted.
	Delete *corev1.PersistentVolumeClaim
	// Recreate are pods that have never started, and cannot until their controller makes them anew.
	Recreate []*corev1.Pod
	// Gone is true once the pinned PVC no longer exists.
	Gone bool
	// Note is what is left to a person. With one, nothing more is due.
	Note string
}

// StepFor decides from the objects of the PVC's namespace. It never deletes a pod that has started.
func StepFor(s observed.Snapshot, recorded model.LostPVC, machine model.Machine) PVCStep {
	pvc, users := s.PVC(recorded.Namespace, recorded.Name), s.PodsMounting(recorded.Namespace, recorded.Name)
	if pvc == nil || pvc.UID != recorded.UID {
		return stepAfterDeletion(recorded, pvc != nil, users, machine)
	}
	// A new machine that has the old one's name attracts the pod, which may find a blank disk there, or none.
	onOtherMachines := slices.DeleteFunc(slices.Clone(users), func(pod *corev1.Pod) bool {
		node := s.Node(pod.Spec.NodeName)
		return node == nil || node.UID == machine.UID
	})
	volume, sameNameNode := s.VolumeOf(pvc), s.Node(machine.Node)
	leaveAlone := func(why string) PVCStep {
		return PVCStep{Note: fmt.Sprintf("PVC %s lost its data with %s, and Decant leaves it alone: %s.", recorded, machine.Node, why)}
	}
	switch i := slices.IndexFunc(onOtherMachines, hasStarted); {
	case i >= 0:
		return leaveAlone(fmt.Sprintf("pod %s has since started with it on %s", onOtherMachines[i].Name, onOtherMachines[i].Spec.NodeName))
	case pvc.DeletionTimestamp != nil:
		return PVCStep{Recreate: slices.DeleteFunc(onOtherMachines, func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil || pod.DeletionTimestamp != nil })}
	case volume != nil && !isOnlyOn(s.Objects, volume, machine.AsNode()):
		return leaveAlone("its volume is no longer tied to that node alone")
	case sameNameNode != nil && sameNameNode.UID != machine.UID && len(users) == 0:
		return leaveAlone("another machine has taken that name, and may have been written to")
	case s.MemberPVCOwner(pvc) != "":
		return leaveAlone("it may be a broker's or a voter's")
	}
	return PVCStep{Delete: pvc}
}

// stepAfterDeletion recreates the pods whose controllers make a PVC only together with its pod, and those that a webhook pinned to the old node.
func stepAfterDeletion(recorded model.LostPVC, replaced bool, users []*corev1.Pod, machine model.Machine) PVCStep {
	step := PVCStep{Gone: true}
	for _, pod := range users {
		controlled := metav1.GetControllerOf(pod) != nil
		ownsPVC := controlled && !inventory.IsInterchangeable(pod) && !inventory.IsDaemon(pod)
		switch {
		case pod.Spec.NodeName != "":
		case ownsPVC && !replaced, controlled && inventory.RequiresNode(pod, machine.Node):
			step.Recreate = append(step.Recreate, pod)
		}
		if !ownsPVC && !replaced && !inventory.PodFinished(pod) {
			workload := inventory.WorkloadNameOf(pod)
			step.Note = fmt.Sprintf("PVC %s lost its data with %s, and is deleted. Apply it again: %s %s does not make its own PVCs, and its pod is Pending until then.",
				recorded, machine.Node, workload.Kind, workload)
		}
	}
	return step
}

func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodPending || slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Waiting == nil || c.RestartCount > 0
	})
}
