package activities

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// Verdict is the result of a step that needs a broker to be empty.
type Verdict struct {
	// Refused says why the proof failed. The broker must then be emptied again.
	Refused string `json:"refused,omitempty"`
	// Proof is nil if there was nothing left to do.
	Proof *upgrade.Proof `json:"proof,omitempty"`
}

func (a *Activities) proof(subject, evidence string) *upgrade.Proof {
	return &upgrade.Proof{Subject: subject, Evidence: evidence, ReadAt: a.Clock.Now().UTC()}
}

func (s session) vacancy(ctx context.Context, member plan.Member) (quorum.Vacancy, error) {
	if !member.Unjoined {
		return s.Vacancy(ctx, member.ID)
	}
	state, err := s.Observe(ctx)
	if err != nil || len(state.Unhealthy) > 0 || !state.AccountedForWithout(member.Pod) {
		return quorum.Vacancy{Evidence: "the cluster is unhealthy, or has a member that may be " + member.Pod}, err
	}
	return quorum.Vacancy{Empty: true, Out: true, Evidence: fmt.Sprintf("cluster %s is healthy, and all its %d members are live in other pods", state.ID, len(state.Brokers))}, nil
}

// StopBroker evicts a broker that is proven empty, and waits until it is fenced or removed.
func (a *Activities) StopBroker(ctx context.Context, call Call, member plan.Member) (Outcome[Verdict], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Verdict], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		pod := objects.Pod(member.Cluster.Namespace, member.Pod)
		onNode := pod != nil && pod.Spec.NodeName == member.Node
		if onNode && pod.DeletionTimestamp != nil {
			return held[Verdict](a.stopping(member))
		}
		if !onNode && len(member.Claims) > 0 && len(objects.Undeleted(member)) == 0 {
			return done(Verdict{}) // a replacement may already run, under the same id
		}
		vacancy, err := s.vacancy(ctx, member)
		switch {
		case err != nil:
			return failed[Verdict](err)
		case !vacancy.Empty:
			return done(Verdict{Refused: vacancy.Evidence})
		case onNode:
			by, err := a.evictBroker(ctx, call.Owner, objects, member, pod)
			return finding[Verdict]{holdUp: by}, err
		case pod != nil && pod.Spec.NodeName == "" && kube.Revived(pod):
			return finding[Verdict]{holdUp: a.stopping(member)}, a.Kube.DeleteUnscheduled(ctx, pod)
		}
		return a.awaitOut(member, vacancy)
	})
}

func (a *Activities) stopping(member plan.Member) holdUp {
	return a.expecting(member.String(), "pod %s to stop", member.Pod)
}

func (a *Activities) awaitOut(member plan.Member, vacancy quorum.Vacancy) (finding[Verdict], error) {
	if !vacancy.Out {
		return held[Verdict](a.expecting(member.String(), "broker %d to be fenced", member.ID))
	}
	return done(Verdict{Proof: a.proof("pod "+member.String(), vacancy.Evidence)})
}

// evictBroker evicts only the pinned broker, and only while the cordon keeps it from coming back.
func (a *Activities) evictBroker(ctx context.Context, owner Owner, objects plan.Objects, member plan.Member, pod *corev1.Pod) (holdUp, error) {
	if err := kube.RequireCordon(owner, plan.Machine{Node: member.Node, UID: member.NodeUID}, objects.Node(member.Node)); err != nil {
		return holdUp{}, err
	}
	if !objects.IsOnPinnedDisk(member, pod) {
		return holdUp{}, &kube.InterferenceError{Subject: member.String(), Change: "the pod is on another disk than the one that was inspected", Fix: "Find out who replaced it, then abort."}
	}
	return a.evict(ctx, []*corev1.Pod{pod})
}

// DeleteClaims deletes the pinned claims, on proof read here and now that the broker is stopped and holds nothing.
func (a *Activities) DeleteClaims(ctx context.Context, call Call, member plan.Member) (Outcome[Verdict], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Verdict], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return failed[Verdict](err)
		}
		claims := objects.Undeleted(member)
		if len(claims) == 0 {
			return done(Verdict{})
		}
		if pod := objects.Pod(member.Cluster.Namespace, member.Pod); pod != nil && (pod.Spec.NodeName != "" || kube.Revived(pod)) {
			return done(Verdict{Refused: "pod " + member.Pod + " is running again"})
		}
		vacancy, err := s.vacancy(ctx, member)
		if err != nil {
			return failed[Verdict](err)
		}
		if !vacancy.Empty || !vacancy.Out {
			return done(Verdict{Refused: "not proven empty and stopped: " + vacancy.Evidence})
		}
		var names []string
		for _, claim := range claims {
			if err := a.Kube.DeleteClaim(ctx, objects.Claim(member.Cluster.Namespace, claim.Name)); err != nil {
				return failed[Verdict](err)
			}
			names = append(names, fmt.Sprintf("%s (%s)", claim.Name, claim.UID))
		}
		return done(Verdict{Proof: a.proof("claim "+plan.Enumerate(names), vacancy.Evidence)})
	})
}

// SpareClaims voids any deletion of a broker's claims that is still on its way, before the broker is started again.
func (a *Activities) SpareClaims(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, _ session) (finding[Nothing], error) {
		_, err := a.Kube.SpareClaims(ctx, member)
		return doneUnless(err)
	})
}

// AwaitClaimsGone waits until the deleted claims have gone, and the broker's next pod can get new ones.
func (a *Activities) AwaitClaimsGone(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, _ session) (finding[Nothing], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: member.Cluster.Namespace})
		if err != nil {
			return doneUnless(err)
		}
		for _, pinned := range member.Claims {
			if claim := objects.Claim(member.Cluster.Namespace, pinned.Name); claim != nil && claim.UID == pinned.UID {
				return held[Nothing](a.expecting(member.String(), "claim %s to go; its finalizers are %v", claim.Name, claim.Finalizers))
			}
		}
		return doneUnless(a.unstick(ctx, objects, member))
	})
}

// unstick deletes a replacement pod that cannot start as it should. One that was created
// while its old claim was still terminating gets no new claim until it is recreated, and
// one that was revived would take its new claim to the cordoned node.
func (a *Activities) unstick(ctx context.Context, objects plan.Objects, member plan.Member) error {
	pod := objects.Pod(member.Cluster.Namespace, member.Pod)
	if pod == nil || pod.Spec.NodeName != "" {
		return nil
	}
	lacksClaim := slices.ContainsFunc(member.Claims, func(claim plan.Claim) bool { return objects.Claim(pod.Namespace, claim.Name) == nil })
	if !lacksClaim && !kube.Revived(pod) {
		return nil
	}
	return a.Kube.DeleteUnscheduled(ctx, pod)
}
