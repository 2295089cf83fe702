package activities

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/internal/wording"
	"github.com/decant/decant/upgrade"
)

// AwaitFenced waits until a member whose disk is to go has stopped, and is fenced or removed.
func (a *Activities) AwaitFenced(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	grace := electionGrace{a: a, member: member, waveMembers: call.WaveMembers}
	return pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Verdict], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		if member.IsScaledDown() {
			if found, err := s.awaitRemoval(ctx, call.Owner, objects, member); err != nil {
				return failed[Verdict](err)
			} else if found != nil {
				return *found, nil
			}
		}
		pod := objects.Pod(member.Cluster.Namespace, member.Pod)
		onNode := pod != nil && pod.Spec.NodeName == member.Node
		switch down := downNode(objects, member.Node); {
		case onNode && down != nil && member.IsScaledDown():
			return s.forceDeleteScaledDownPod(ctx, call, member, down, pod)
		case onNode && down != nil:
			return done(Verdict{Refusal: "node " + member.Node + " went down before pod " + member.Pod + " had stopped"})
		case pod != nil && member.IsScaledDown(), onNode && pod.DeletionTimestamp != nil:
			return waitFor[Verdict](a.awaitingStop(pod))
		case !onNode && len(member.PVCs) > 0 && len(objects.UndeletedPVCs(member)) == 0:
			return done(Verdict{}) // a replacement may already run, under the same id
		case onNode:
			return done(Verdict{Refusal: "pod " + member.Pod + " is running again"})
		case pod != nil && pod.Spec.NodeName == "" && kube.ToleratesCordon(pod):
			return pollResult[Verdict]{waitReason: a.awaitingStop(pod)}, a.Kube.DeleteUnscheduled(ctx, pod)
		}
		proof, err := safety.ProveDisk(ctx, s, member)
		switch {
		case err != nil || !proof.Empty:
			return grace.refuseOrWait(proof.Evidence, err)
		case !proof.Out:
			return waitFor[Verdict](a.expecting(member.String(), "broker %d to be fenced", member.ID))
		}
		return done(Verdict{Proof: a.newProof("pod "+member.String(), proof.Evidence)})
	})
}

// electionGrace puts up with a failing proof for as long as the elections that a member's stop causes may take.
// After that the node's members must come back, even if the cluster does not answer: one of them may be what it lacks.
type electionGrace struct {
	a            *Activities
	member       model.Member
	waveMembers  []model.WaveMember
	failingSince time.Time
}

func (g *electionGrace) refuseOrWait(evidence string, err error) (pollResult[Verdict], error) {
	besideVoter := slices.ContainsFunc(g.waveMembers, func(other model.WaveMember) bool { return other.IsVoter && other.Node == g.member.Node })
	if !g.member.IsVoter() && !g.member.RebuildsBroker() && (err == nil || !besideVoter) {
		return pollResult[Verdict]{done: true, value: Verdict{Refusal: evidence}}, err
	}
	if err != nil {
		evidence = err.Error()
	}
	if g.failingSince.IsZero() {
		g.failingSince = g.a.Clock.Now()
	}
	if g.a.Clock.Since(g.failingSince) >= 2*errorGracePeriod {
		return done(Verdict{Refusal: evidence})
	}
	return pollResult[Verdict]{waitReason: waitReason{waitingFor: "the other members to be caught up: " + evidence}}, err
}

// DeletePVCs deletes the pinned claims, on proof read here and now that the member is stopped and nothing is lost with them.
func (a *Activities) DeletePVCs(ctx context.Context, call Call, member model.Member) (Outcome[Verdict], error) {
	grace := electionGrace{a: a, member: member, waveMembers: call.WaveMembers}
	// These outlast a look that loses the reply to a deletion, or fails between two.
	var lastProof *upgrade.Proof
	var names []string
	var begun bool
	rehearsal := rehearser{a: a, call: call}
	outcome, err := pollCluster(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (pollResult[Verdict], error) {
		rehearsalBlockers, err := rehearsal.blockers(ctx)
		if err != nil {
			return failed[Verdict](err)
		}
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		pvcs := objects.UndeletedPVCs(member)
		if begun = len(pvcs) < len(names); len(pvcs) == 0 {
			return done(Verdict{Proof: lastProof})
		}
		// Another member may have moved since the taints were last updated, and this deletion frees the pod to follow it.
		if _, err := a.refreshSeparations(ctx, call, []model.Member{member}); err != nil {
			return failed[Verdict](err)
		}
		c := s.memberCase(call, member)
		c.Snapshot.Objects, c.Rehearsal = objects, rehearsalBlockers
		c.MayRestart = member.IsScaledDown() && a.scalerOf(member.Workload()).MayReturn(objects, member)
		switch objection, err := safety.MayDeletePVCs.Run(ctx, c); {
		case err != nil:
			return grace.refuseOrWait("", err)
		case objection != nil && objection.MayBeElection:
			return grace.refuseOrWait(objection.Refusal, nil)
		case objection != nil:
			return a.objectionResult(member.String(), objection, nil)
		}
		for _, pvc := range pvcs {
			if name := fmt.Sprintf("%s (%s)", pvc.Name, pvc.UID); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		lastProof = a.newProof("claim "+wording.Enumerate(names), c.Proof.Evidence)
		for _, pvc := range pvcs {
			if live := objects.PVC(member.Cluster.Namespace, pvc.Name); member.RebuildsBroker() {
				err = a.Kube.DeletePVCWithData(ctx, call.Owner, live)
			} else {
				err = a.Kube.DeletePVC(ctx, live)
			}
			if err != nil {
				return failed[Verdict](err)
			}
		}
		return done(Verdict{Proof: lastProof})
	})
	if outcome.Value.Refusal != "" && begun {
		outcome.Value.Proof = lastProof
	}
	return outcome, err
}

// AwaitPVCsGone waits until the deleted claims have gone, and the broker's next pod can get new ones.
func (a *Activities) AwaitPVCsGone(ctx context.Context, call Call, member model.Member) (Outcome[Nothing], error) {
	return pollUnderLock(ctx, a, call, member.Cluster, func(ctx context.Context) (pollResult[Nothing], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return doneUnless(err)
		}
		if blockers := membership.DeletedDiskBlockers(objects, member); len(blockers) > 0 {
			if node := objects.Node(member.Node); node != nil && !node.Spec.Unschedulable { // or its next pod would land there too
				return failed[Nothing](&kube.InterferenceError{Subject: node.Name, Change: "somebody uncordoned the node, and " + member.String() + " got back onto a claim that was being deleted", Fix: "Cordon it again."})
			}
			return waitFor[Nothing](a.blockedBy(blockers...))
		}
		for _, recorded := range member.PVCs {
			if pvc := objects.PVC(member.Cluster.Namespace, recorded.Name); pvc != nil && pvc.UID == recorded.UID {
				reason, err := a.awaitingPVC(ctx, objects, member, pvc)
				return pollResult[Nothing]{waitReason: reason}, err
			}
		}
		keepsDisk := func(localPod model.NodeLocalPod) bool {
			return localPod.Node == member.Node && len(objects.UndeletedPVCs(model.Member{Cluster: model.ClusterRef{Namespace: localPod.Namespace}, PVCs: localPod.PVCs})) > 0
		}
		if member.Node != "" && !slices.ContainsFunc(call.KeepScheduled, keepsDisk) { // a surge broker may never have had a node
			if err := a.Kube.EndWipe(ctx, call.Owner, member.Node); err != nil {
				return doneUnless(err)
			}
		}
		if pod := a.stuckPod(objects, member); pod != nil {
			if err := a.Kube.DeleteUnscheduled(ctx, pod); err != nil {
				return doneUnless(err)
			}
			// The deletion has no effect if the pod has changed since it was read.
			if live, err := a.Kube.Pod(ctx, pod.Namespace, pod.Name); err != nil || live != nil && live.UID == pod.UID && live.DeletionTimestamp == nil {
				return pollResult[Nothing]{waitReason: a.awaitingStop(pod)}, err
			}
		}
		if member.IsScaledDown() {
			return done(Nothing{})
		}
		return doneUnless(a.scalerOf(member.Workload()).AfterDiskDeleted(ctx, a.workloadAccess(call.Owner), member))
	})
}

// awaitingPVC evicts the finished pods that keep a deleted PVC from going, as the drain would later, and names whatever else does.
func (a *Activities) awaitingPVC(ctx context.Context, objects inventory.Objects, member model.Member, pvc *corev1.PersistentVolumeClaim) (waitReason, error) {
	var finished []*corev1.Pod
	what := fmt.Sprintf("PVC %s to go; it has the finalizers %s", pvc.Name, wording.Enumerate(pvc.Finalizers))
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
	reason.blockers[0].Fix = fmt.Sprintf("Find out what holds it with `kubectl -n %s describe pvc %s`. Decant goes on once it has gone.", pvc.Namespace, pvc.Name)
	return reason, nil
}

// deleteStuckPod deletes a replacement pod that cannot start as it should. It may need to be created again to get its PVCs, one that
// tolerates the cordon would take its new PVC to the cordoned node, and one that a webhook pinned to that node can go nowhere else.
func (a *Activities) deleteStuckPod(ctx context.Context, objects inventory.Objects, member model.Member) error {
	if pod := a.stuckPod(objects, member); pod != nil {
		return a.Kube.DeleteUnscheduled(ctx, pod)
	}
	return nil
}

func (a *Activities) stuckPod(objects inventory.Objects, member model.Member) *corev1.Pod {
	pod := objects.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || !a.scalerOf(member.Workload()).NeedsNewPod(objects, member, pod) && !kube.ToleratesCordon(pod) && !inventory.RequiresNode(pod, member.Node) {
		return nil
	}
	return pod
}
