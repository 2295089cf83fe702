package activities

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// AwaitFenced waits until a member whose disk is to be deleted has stopped, and its cluster lists it as a fenced broker
// or has removed it.
func (a *Activities) AwaitFenced(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	grace := electionGrace{a: a, member: member, waveMembers: call.WaveMembers}
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (Verdict, error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return Verdict{}, err
		}
		if member.WillBeScaledDown() {
			scaler := a.scalerOf(member.Workload())
			switch wait, err := scaler.RemovalProgress(objects, call.Owner, member); {
			case err != nil:
				return Verdict{}, err
			case !wait.Done():
				return s.awaitScaleDown(ctx, member, wait)
			case scaler.MayRestart(objects, member):
				return Verdict{Refusal: "pod " + member.Pod + " is part of its node pool again, so the operator may start it"}, nil
			}
		}
		switch pod := objects.PodOf(member); {
		case objects.IsOnRecordedNode(member):
			return s.awaitPodOnNode(ctx, call, member, objects, pod, nodeIfDown(objects, member.Node))
		case pod != nil && member.WillBeScaledDown():
			return Verdict{}, a.awaitingStop(pod)
		case objects.DisksAreDeleted(member):
			return Verdict{}, nil // a replacement may already run under the same id
		case isAboutToRestart(pod):
			return Verdict{}, waitOrError(a.awaitingStop(pod), a.Kube.DeleteUnstartedPod(ctx, pod))
		}
		switch proof, err := safety.ProveDiskDeletable(ctx, s, member); {
		case err != nil || !proof.Empty:
			return grace.refuseOrWait(proof.Evidence, err)
		case !proof.OutOfService:
			return Verdict{}, a.expecting(member.String(), "broker %d to be fenced", member.ID)
		default:
			return Verdict{Proof: a.newProof("pod "+member.String(), proof.Evidence)}, nil
		}
	})
}

// awaitScaleDown is the part of AwaitFenced for a member that is being scaled down, but that its operator has not
// removed yet. The verdict is a refusal if the broker has received a replica in the meantime, because the operator
// would then never remove the broker.
func (s session) awaitScaleDown(ctx context.Context, member model.Member, wait workload.Wait) (Verdict, error) {
	switch proof, err := safety.ProveDiskDeletable(ctx, s, member); {
	case err != nil:
		return Verdict{}, err
	case !proof.Empty:
		return Verdict{Refusal: proof.Evidence}, nil
	}
	return Verdict{}, s.a.requireWorkloadDone(member, wait, nil)
}

// awaitPodOnNode is the part of AwaitFenced for a pod that is still on its node. downNode is nil if that node is Ready.
func (s session) awaitPodOnNode(
	ctx context.Context, call Call, member model.Member, objects inventory.Objects, pod *corev1.Pod, downNode *corev1.Node,
) (Verdict, error) {
	switch {
	case downNode != nil && member.WillBeScaledDown():
		return s.forceDeleteScaledDownPod(ctx, call, member, objects, downNode, pod)
	case downNode != nil:
		return Verdict{Refusal: "node " + member.Node + " went down before pod " + member.Pod + " had stopped"}, nil
	case member.WillBeScaledDown() || pod.DeletionTimestamp != nil:
		return Verdict{}, s.a.awaitingStop(pod)
	}
	return Verdict{Refusal: "pod " + member.Pod + " is running again"}, nil
}

// DeletePVCs deletes the PVCs that a member had when Decant inspected it. It first proves, from fresh state, that the
// member has stopped and that no data is lost with the PVCs.
func (a *Activities) DeletePVCs(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	d := &pvcDeleter{
		call: call, member: member, rehearsal: rehearser{a: a, call: call},
		grace: electionGrace{a: a, member: member, waveMembers: call.WaveMembers},
	}
	outcome, err := pollCluster(ctx, a, call, member.Cluster, d.poll)
	if outcome.Value.Refusal != "" && d.hasDeletedSome {
		outcome.Value.Proof = d.proof
	}
	return outcome, err
}

// pvcDeleter is the state that DeletePVCs keeps between polls. The state lets a later poll report the proof if an
// earlier poll deleted a PVC and then failed, or got no reply to the deletion.
type pvcDeleter struct {
	call      Call
	member    model.Member
	rehearsal rehearser
	grace     electionGrace
	// proof is the proof that allowed the latest deletion, and provenPVCs are the PVCs that the proof names.
	proof          *upgrade.Proof
	provenPVCs     []string
	hasDeletedSome bool
}

func (d *pvcDeleter) poll(ctx context.Context, s session) (Verdict, error) {
	a, member := s.a, d.member
	rehearsalBlockers, err := d.rehearsal.blockers(ctx)
	if err != nil {
		return Verdict{}, err
	}
	objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
	if err != nil {
		return Verdict{}, err
	}
	pvcs := objects.UndeletedPVCs(member)
	d.hasDeletedSome = len(pvcs) < len(d.provenPVCs)
	if len(pvcs) == 0 {
		return Verdict{Proof: d.proof}, nil
	}
	input := s.newCheckInput(d.call, member, objects)
	input.RehearsalBlockers = rehearsalBlockers
	input.WorkloadMayRestartPod = member.WillBeScaledDown() && a.scalerOf(member.Workload()).MayRestart(objects, member)
	// MayDeletePVCs repeats these checks below. They also run here, so that a member which must run again gets its
	// refusal even if refreshSeparations fails.
	if objection, err := safety.MemberStaysStopped.Run(ctx, input); err != nil || objection != nil {
		return a.objectionAsVerdict(member.String(), objection, err)
	}
	// Update the separation taints. Once the PVCs are deleted, the pod can be scheduled on any node, and a node
	// may have joined, or another member may have moved, since the taints were last set.
	if _, err := a.refreshSeparations(ctx, d.call, []model.Member{member}); err != nil {
		return Verdict{}, err
	}
	switch objection, err := safety.MayDeletePVCs.Run(ctx, input); {
	case err != nil:
		return d.grace.refuseOrWait("", err)
	case objection != nil && objection.MayBeTemporary:
		return d.grace.refuseOrWait(objection.Refusal, nil)
	case objection != nil:
		return a.objectionAsVerdict(member.String(), objection, nil)
	}
	return d.deleteOnProof(ctx, a, objects, pvcs, input.Proof.Evidence)
}

// deleteOnProof records the proof, and then deletes the PVCs.
func (d *pvcDeleter) deleteOnProof(
	ctx context.Context, a *Activities, objects inventory.Objects, pvcs []model.PVC, evidence string,
) (_ Verdict, err error) {
	for _, pvc := range pvcs {
		d.provenPVCs = lists.AppendNew(d.provenPVCs, fmt.Sprintf("%s (%s)", pvc.Name, pvc.UID))
	}
	// Keep the word "claim". Package report finds the proofs for members' disks in workflow histories by that word.
	d.proof = a.newProof("claim "+wording.Enumerate(d.provenPVCs), evidence)
	for _, pvc := range pvcs {
		live := objects.PVC(d.member.Cluster.Namespace, pvc.Name)
		if d.member.RebuildsBroker() {
			err = a.Kube.DeletePVCWithData(ctx, d.call.Owner, live)
		} else {
			err = a.Kube.DeletePVC(ctx, live)
		}
		if err != nil {
			return Verdict{}, err
		}
	}
	return Verdict{Proof: d.proof}, nil
}

// AwaitPVCsGone waits until a member's deleted PVCs have gone, and then makes sure that its next pod can get new PVCs.
func (a *Activities) AwaitPVCsGone(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return a.pollUnderLock(ctx, call, member.Cluster, func(ctx context.Context) error {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return err
		}
		if blockers := membership.DeletedDiskBlockers(objects, member); len(blockers) > 0 {
			// The pod has restarted on a PVC that is being deleted. If the node is uncordoned, ask for the cordon
			// first, because the member's next pod would otherwise be scheduled onto the old node too.
			if node := objects.Node(member.Node); node != nil && !node.Spec.Unschedulable {
				change := "somebody uncordoned the node, and pod " + member.String() + " started again on a PVC that is being deleted"
				fix := "Cordon it again with `kubectl cordon " + node.Name + "`."
				return &kube.InterferenceError{Subject: node.Name, Change: change, Fix: fix}
			}
			return a.blockedBy(blockers...)
		}
		for _, recorded := range member.PVCs {
			if pvc := objects.PVC(member.Cluster.Namespace, recorded.Name); pvc != nil && pvc.UID == recorded.UID {
				return waitOrError(a.unblockPVCDeletion(ctx, objects, member, pvc))
			}
		}
		return a.prepareNextPod(ctx, call, objects, member)
	})
}

// prepareNextPod lets a member whose PVCs have gone start on new PVCs. It removes the taint that kept pods off the old
// PVCs, and deletes the member's unscheduled pod if that pod is stuck.
func (a *Activities) prepareNextPod(ctx context.Context, call Call, objects inventory.Objects, member model.Member) error {
	if member.Node != "" && !objects.HasDiskOn(member.Node, call.KeepScheduled) { // a surge broker may never have had a node
		if err := a.Kube.EndWipe(ctx, call.Owner, member.Node); err != nil {
			return err
		}
	}
	pod, err := a.deleteStuckPod(ctx, objects, member)
	if err != nil {
		return err
	}
	if pod != nil {
		// Check that the pod was really deleted, because the deletion has no effect if the pod has changed since it was
		// read.
		live, err := a.Kube.Pod(ctx, pod.Namespace, pod.Name)
		survived := live != nil && live.UID == pod.UID && live.DeletionTimestamp == nil
		if err != nil || survived {
			return waitOrError(a.awaitingStop(pod), err)
		}
	}
	if member.WillBeScaledDown() {
		return nil
	}
	return a.scalerOf(member.Workload()).AfterDiskDeleted(ctx, a.workloadAccess(call.Owner), member)
}

// unblockPVCDeletion evicts the finished pods that still mount a Terminating PVC, as the drain would do later, and
// returns what to wait for. If there are no such pods, the wait names whatever else delays the deletion.
func (a *Activities) unblockPVCDeletion(
	ctx context.Context, objects inventory.Objects, member model.Member, pvc *corev1.PersistentVolumeClaim,
) (waitError, error) {
	var finished []*corev1.Pod
	what := fmt.Sprintf("PVC %s to be deleted; it has the finalizers %s", pvc.Name, wording.Enumerate(pvc.Finalizers))
	for _, pod := range objects.PodsMounting(pvc.Namespace, pvc.Name) {
		if inventory.PodFinished(pod) {
			finished = append(finished, pod)
		} else if pod.Spec.NodeName != "" {
			what += ", and pod " + pod.Name + " mounts it"
		}
	}
	if len(finished) > 0 {
		return a.evict(ctx, finished)
	}
	reason := a.expecting(member.String(), "%s", what)
	reason.blockers[0].Fix = fmt.Sprintf("Find out what blocks the deletion with `kubectl -n %s describe pvc %s`. "+
		"Decant continues once the PVC has gone.", pvc.Namespace, pvc.Name)
	return reason, nil
}

// deleteStuckPod deletes a member's unscheduled pod if that pod could not start on new PVCs on another node. It returns
// the pod that it tried to delete, or nil.
func (a *Activities) deleteStuckPod(ctx context.Context, objects inventory.Objects, member model.Member) (*corev1.Pod, error) {
	pod := objects.PodOf(member)
	if pod == nil || pod.Spec.NodeName != "" {
		return nil, nil
	}
	isStuck := a.scalerOf(member.Workload()).NeedsNewPod(objects, member, pod) || // only a new pod gets new PVCs
		kube.ToleratesCordon(pod) || // the pod would bind its new PVC on the cordoned node
		inventory.RequiresNode(pod, member.Node) // a webhook has tied the pod to the cordoned node
	if !isStuck {
		return nil, nil
	}
	return pod, a.Kube.DeleteUnstartedPod(ctx, pod)
}
