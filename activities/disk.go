package activities

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/upgrade"
)

// AwaitOut waits until a member whose disk is to go has stopped, and is fenced or removed.
func (a *Activities) AwaitOut(ctx context.Context, call Call, member plan.Member) (Outcome[Verdict], error) {
	patience := electionPatience{a: a, member: member, mates: call.Mates}
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Verdict], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		if member.ScalesAway() {
			if found, err := s.awaitRemoval(ctx, a.workloadOf(ctx, call, member), objects, member); err != nil || found != nil {
				return objected(found, err)
			}
		}
		pod := objects.Pod(member.Cluster.Namespace, member.Pod)
		onNode := pod != nil && pod.Spec.NodeName == member.Node
		switch down := downNode(objects, member.Node); {
		case onNode && down != nil && member.ScalesAway():
			return s.forceScaledAway(ctx, call, member, down, pod)
		case onNode && down != nil:
			return done(Verdict{Refused: "node " + member.Node + " went down before pod " + member.Pod + " had stopped"})
		case pod != nil && member.ScalesAway(), onNode && pod.DeletionTimestamp != nil:
			return held[Verdict](a.awaitingStop(pod))
		case !onNode && len(member.Claims) > 0 && len(objects.Undeleted(member)) == 0:
			return done(Verdict{}) // a replacement may already run, under the same id
		case onNode:
			return done(Verdict{Refused: "pod " + member.Pod + " is running again"})
		case pod != nil && pod.Spec.NodeName == "" && kube.Revived(pod):
			return finding[Verdict]{holdUp: a.awaitingStop(pod)}, a.Kube.DeleteUnscheduled(ctx, pod)
		}
		vacancy, err := s.vacancy(ctx, member)
		switch {
		case err != nil || !vacancy.Empty:
			return patience.refuse(vacancy.Evidence, err)
		case !vacancy.Out:
			return held[Verdict](a.expecting(member.String(), "broker %d to be fenced", member.ID))
		}
		return done(Verdict{Proof: a.proof("pod "+member.String(), vacancy.Evidence)})
	})
}

// electionPatience puts up with a failing proof for as long as the elections that a member's stop causes may take.
// After that the node's members must come back, even if the cluster does not answer: one of them may be what it lacks.
type electionPatience struct {
	a      *Activities
	member plan.Member
	mates  []plan.Mate
	since  time.Time
}

func (p *electionPatience) refuse(evidence string, err error) (finding[Verdict], error) {
	besideVoter := slices.ContainsFunc(p.mates, func(mate plan.Mate) bool { return mate.Votes && mate.Node == p.member.Node })
	if !p.member.Votes() && !p.member.Refills() && (err == nil || !besideVoter) {
		return finding[Verdict]{done: true, value: Verdict{Refused: evidence}}, err
	}
	if err != nil {
		evidence = err.Error()
	}
	if p.since.IsZero() {
		p.since = p.a.Clock.Now()
	}
	if p.a.Clock.Since(p.since) >= 2*hiccup {
		return done(Verdict{Refused: evidence})
	}
	return finding[Verdict]{holdUp: holdUp{waitingFor: "the other members to be caught up: " + evidence}}, err
}

// DeleteClaims deletes the pinned claims, on proof read here and now that the member is stopped and nothing is lost with them.
func (a *Activities) DeleteClaims(ctx context.Context, call Call, member plan.Member) (Outcome[Verdict], error) {
	patience := electionPatience{a: a, member: member, mates: call.Mates}
	// These outlast a look that loses the reply to a deletion, or fails between two.
	var actedOn *upgrade.Proof
	var names []string
	var begun bool
	rehearsal := rehearser{a: a, call: call}
	outcome, err := untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Verdict], error) {
		foreseen, err := rehearsal.blockers(ctx)
		if err != nil {
			return failed[Verdict](err)
		}
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		claims := objects.Undeleted(member)
		if begun = len(claims) < len(names); len(claims) == 0 {
			return done(Verdict{Proof: actedOn})
		}
		if pod := objects.Pod(member.Cluster.Namespace, member.Pod); pod != nil && (pod.Spec.NodeName != "" || kube.Revived(pod)) {
			return done(Verdict{Refused: "pod " + member.Pod + " is running again"})
		}
		if len(foreseen) > 0 && len(claims) == len(member.Claims) { // it is brought back on its disk, and blocks before its next stop
			return done(Verdict{Refused: foreseen[0].String()})
		}
		if member.ScalesAway() && a.workloadOf(ctx, call, member).MayReturn(objects, member) {
			return done(Verdict{Refused: "pod " + member.Pod + " is in its pool again"})
		}
		// Another member may have moved since the taints were last looked at, and this deletion frees the pod to follow it.
		if _, err := a.refreshSeparations(ctx, call, []plan.Member{member}); err != nil {
			return failed[Verdict](err)
		}
		vacancy, err := s.vacancy(ctx, member)
		if err != nil || !vacancy.Empty || !vacancy.Out {
			return patience.refuse("not proven empty and stopped: "+vacancy.Evidence, err)
		}
		if against, err := s.judgeOthers(ctx, call, member); err != nil || against != nil && member.Fate == upgrade.FateRebuild {
			return patience.refuse("another broker is down", err) // and this member still has data that may be needed
		} else if against != nil {
			return *against, nil
		}
		if err := requireLive(ctx, call); err != nil {
			return failed[Verdict](err)
		}
		for _, claim := range claims {
			if name := fmt.Sprintf("%s (%s)", claim.Name, claim.UID); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		actedOn = a.proof("claim "+plan.Enumerate(names), vacancy.Evidence)
		for _, claim := range claims {
			if live := objects.Claim(member.Cluster.Namespace, claim.Name); member.Refills() {
				err = a.Kube.DeleteFullClaim(ctx, call.Owner, live)
			} else {
				err = a.Kube.DeleteClaim(ctx, live)
			}
			if err != nil {
				return failed[Verdict](err)
			}
		}
		return done(Verdict{Proof: actedOn})
	})
	if outcome.Value.Refused != "" && begun {
		outcome.Value.Proof = actedOn
	}
	return outcome, err
}

// AwaitClaimsGone waits until the deleted claims have gone, and the broker's next pod can get new ones.
func (a *Activities) AwaitClaimsGone(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilHolding(ctx, a, call, member.Cluster, func(ctx context.Context) (finding[Nothing], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return doneUnless(err)
		}
		if blockers := objects.BackOnDeletedDisk(member); len(blockers) > 0 {
			if node := objects.Node(member.Node); node != nil && !node.Spec.Unschedulable { // or its next pod would land there too
				return failed[Nothing](&kube.InterferenceError{Subject: node.Name, Change: "somebody uncordoned the node, and " + member.String() + " got back onto a claim that was being deleted", Fix: "Cordon it again."})
			}
			return held[Nothing](a.blockedBy(blockers...))
		}
		for _, pinned := range member.Claims {
			if claim := objects.Claim(member.Cluster.Namespace, pinned.Name); claim != nil && claim.UID == pinned.UID {
				by, err := a.awaitingPVC(ctx, objects, member, claim)
				return finding[Nothing]{holdUp: by}, err
			}
		}
		keepsDisk := func(anchor plan.Anchor) bool {
			return anchor.Node == member.Node && len(objects.Undeleted(plan.Member{Cluster: plan.ClusterRef{Namespace: anchor.Namespace}, Claims: anchor.Claims})) > 0
		}
		if member.Node != "" && !slices.ContainsFunc(call.Tend, keepsDisk) { // a surge broker may never have had a node
			if err := a.Kube.EndWipe(ctx, call.Owner, member.Node); err != nil {
				return doneUnless(err)
			}
		}
		if pod := a.stuckPod(ctx, call, objects, member); pod != nil {
			if err := a.Kube.DeleteUnscheduled(ctx, pod); err != nil {
				return doneUnless(err)
			}
			// The deletion has no effect if the pod has changed since it was read.
			if live, err := a.Kube.Pod(ctx, pod.Namespace, pod.Name); err != nil || live != nil && live.UID == pod.UID && live.DeletionTimestamp == nil {
				return finding[Nothing]{holdUp: a.awaitingStop(pod)}, err
			}
		}
		if member.ScalesAway() {
			return done(Nothing{})
		}
		return doneUnless(a.workloadOf(ctx, call, member).AfterDiskDeleted(ctx))
	})
}

// awaitingPVC evicts the finished pods that keep a deleted PVC from going, as the drain would later, and names whatever else does.
func (a *Activities) awaitingPVC(ctx context.Context, objects plan.Objects, member plan.Member, pvc *corev1.PersistentVolumeClaim) (holdUp, error) {
	var finished []*corev1.Pod
	what := fmt.Sprintf("PVC %s to go; it has the finalizers %s", pvc.Name, plan.Enumerate(pvc.Finalizers))
	for _, pod := range objects.PodsMounting(pvc.Namespace, pvc.Name) {
		if plan.Finished(pod) {
			finished = append(finished, pod)
		} else if pod.Spec.NodeName != "" {
			what += ", and pod " + pod.Name + " mounts it"
		}
	}
	if len(finished) > 0 {
		return a.evict(ctx, finished, a.Kube.Evict)
	}
	by := a.expecting(member.String(), "%s", what)
	by.blockers[0].Fix = fmt.Sprintf("Find out what holds it with `kubectl -n %s describe pvc %s`. Decant goes on once it has gone.", pvc.Namespace, pvc.Name)
	return by, nil
}

// unstick deletes a replacement pod that cannot start as it should. It may need to be created again to get its PVCs, one that
// tolerates the cordon would take its new PVC to the cordoned node, and one that a webhook pinned to that node can go nowhere else.
func (a *Activities) unstick(ctx context.Context, call Call, objects plan.Objects, member plan.Member) error {
	if pod := a.stuckPod(ctx, call, objects, member); pod != nil {
		return a.Kube.DeleteUnscheduled(ctx, pod)
	}
	return nil
}

func (a *Activities) stuckPod(ctx context.Context, call Call, objects plan.Objects, member plan.Member) *corev1.Pod {
	pod := objects.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" || !a.workloadOf(ctx, call, member).NeedsNewPod(objects, member, pod) && !kube.Revived(pod) && !plan.PinnedTo(pod, member.Node) {
		return nil
	}
	return pod
}
