package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/decant/decant/internal/drain"
	"github.com/decant/decant/upgrade"
)

// Another workload's PVC is pinned before its node is drained, and deleted once the machine is gone, so that its pod can run again.

// AllowedLoss is the data of other workloads that goes with one node, as it was read between the cordon and the drain.
type AllowedLoss struct {
	Data []upgrade.WorkloadData `json:"data,omitempty"`
	PVCs []LostPVC              `json:"pvcs,omitempty"`
}

// LostPVC is another workload's PVC, pinned.
type LostPVC struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Delete is true if it is to be deleted once its machine is proven gone.
	Delete bool `json:"delete,omitempty"`
}

func (p LostPVC) String() string { return p.Namespace + "/" + p.Name }

// AllowedLossOn pins what the allowances let go with a node. It is of use only if there are no blockers.
// What is not allowed blocks only a node that is there, since on one that is gone it is lost already.
func (s Snapshot) AllowedLossOn(node *corev1.Node, kept []Member, allow Allowances) (AllowedLoss, []upgrade.Blocker) {
	members := s.PodsOfMembers(kept)
	for _, resident := range s.ResidentsOn(node) {
		members = append(members, resident.Pod)
	}
	d := s.DrainOf(node, members, allow)
	var blockers []upgrade.Blocker
	if !slices.Contains(s.Lost, node.Name) {
		blockers = append(s.Unplanned(node, kept), d.Blockers...)
	}
	allowed := slices.DeleteFunc(d.losses, func(l loss) bool { return !l.Allowed })
	pinned := AllowedLoss{Data: dataOf(allowed)}
	for _, l := range allowed {
		if l.claim == nil {
			continue
		}
		pinned.PVCs = appendNew(pinned.PVCs, LostPVC{Namespace: l.claim.Namespace, Name: l.claim.Name, UID: l.claim.UID, Delete: l.deletable})
		// Only its cluster can say that a StatefulSet's pod is no voter, and only while there is a pod.
		if s.hasClusterIn(l.claim.Namespace) && s.setThatMade(l.claim) != "" && !slices.Contains(allow.PVCs, l.claim.UID) {
			between := slices.DeleteFunc(s.betweenPods(node), func(b upgrade.Blocker) bool { return b.Subject != NameOf(l.claim) })
			blockers = appendNew(blockers, append(s.unreadable(node.Name), between...)...)
		}
	}
	return pinned, blockers
}

// PodsOfMembers lists those that exist.
func (o Objects) PodsOfMembers(members []Member) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, member := range o.AllCurrent(members) {
		if pod := o.Pod(member.Cluster.Namespace, member.Pod); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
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
func (s Snapshot) StepFor(pinned LostPVC, machine Machine) PVCStep {
	claim, users := s.Claim(pinned.Namespace, pinned.Name), s.usersOf(pinned.Namespace, pinned.Name)
	if claim == nil || claim.UID != pinned.UID {
		return stepAfterDeletion(pinned, claim != nil, users, machine)
	}
	// A new machine that has the old one's name attracts the pod, which may find a blank disk there, or none.
	onOthers := slices.DeleteFunc(slices.Clone(users), func(pod *corev1.Pod) bool {
		node := s.Node(pod.Spec.NodeName)
		return node == nil || node.UID == machine.UID
	})
	volume, successor := s.volumeOf(claim), s.Node(machine.Node)
	keep := func(why string) PVCStep {
		return PVCStep{Note: fmt.Sprintf("PVC %s lost its data with %s, and Decant leaves it alone: %s.", pinned, machine.Node, why)}
	}
	switch i := slices.IndexFunc(onOthers, hasStarted); {
	case i >= 0:
		return keep(fmt.Sprintf("pod %s has since started with it on %s", onOthers[i].Name, onOthers[i].Spec.NodeName))
	case claim.DeletionTimestamp != nil:
		return PVCStep{Recreate: slices.DeleteFunc(onOthers, func(pod *corev1.Pod) bool { return metav1.GetControllerOf(pod) == nil || pod.DeletionTimestamp != nil })}
	case volume != nil && !s.onlyOn(volume, machine.AsNode()):
		return keep("its volume is no longer tied to that node alone")
	case successor != nil && successor.UID != machine.UID && len(users) == 0:
		return keep("another machine has taken that name, and may have been written to")
	case s.memberOwner(claim) != "":
		return keep("it may be a broker's or a voter's")
	}
	return PVCStep{Delete: claim}
}

// stepAfterDeletion recreates the pods whose controllers make a PVC only together with its pod, and those that a webhook pinned to the old node.
func stepAfterDeletion(pinned LostPVC, replaced bool, users []*corev1.Pod, machine Machine) PVCStep {
	step := PVCStep{Gone: true}
	for _, pod := range users {
		controlled := metav1.GetControllerOf(pod) != nil
		ownsPVC := controlled && !drain.IsInterchangeable(pod) && !drain.IsDaemon(pod)
		switch {
		case pod.Spec.NodeName != "":
		case ownsPVC && !replaced, controlled && PinnedTo(pod, machine.Node):
			step.Recreate = append(step.Recreate, pod)
		}
		if !ownsPVC && !replaced && !Finished(pod) {
			workload := drain.WorkloadOf(pod)
			step.Note = fmt.Sprintf("PVC %s lost its data with %s, and is deleted. Apply it again: %s %s does not make its own PVCs, and its pod is Pending until then.",
				pinned, machine.Node, workload.Kind, workload)
		}
	}
	return step
}

func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodPending || slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Waiting == nil || c.RestartCount > 0
	})
}

// AllSayGone turns the providers' statements into proof that a machine's disks no longer exist. One that is only off may come back with them.
func AllSayGone(statements map[string]Statement, gone string) (evidence string, proven bool) {
	word, doubt := Agree(statements)
	for name, statement := range statements {
		if doubt == "" && statement.State != gone {
			doubt = "provider " + name + " says that the machine is " + statement.State
		}
	}
	if doubt != "" {
		return doubt, false
	}
	return "provider " + word.Provider + " says that the machine is " + word.State, true
}
