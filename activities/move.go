package activities

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/upgrade"
)

// Evacuation is the emptying of one broker.
type Evacuation struct {
	Member   plan.Member  `json:"member"`
	Throttle upgrade.Rate `json:"throttle,omitempty"`
	// Final is true for a surge broker, whose replicas do not come back.
	Final bool `json:"final,omitempty"`
}

func (s session) terms(throttle upgrade.Rate, final bool) quorum.Terms {
	return quorum.Terms{Throttle: throttle, MinFreePercent: s.a.MinFreePercent, Final: final, Ledger: s.lock}
}

// Decommission starts to empty a broker, once it is certain who that is and that its replicas have somewhere to go.
func (a *Activities) Decommission(ctx context.Context, call Call, in Evacuation) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		snapshot, found, err := s.survey(ctx, in.Member.Pod)
		if err != nil {
			return doneUnless(err)
		}
		broker, listed := found.State.Broker(in.Member.ID)
		begunEarlier := !found.State.KeepsEmptyMembers && (!listed || broker.Leaving)
		if blockers := snapshot.MayDecommission(found, in.Member); len(blockers) > 0 && !begunEarlier {
			return held[Nothing](a.blockedBy(blockers...))
		}
		return doneUnless(s.Decommission(ctx, in.Member.ID, s.terms(in.Throttle, in.Final)))
	})
}

// AwaitEmpty waits, for as long as it takes, until the broker holds no replica.
func (a *Activities) AwaitEmpty(ctx context.Context, call Call, in Evacuation) (Outcome[Nothing], error) {
	meter := plan.ResumeMeter(lastWait(ctx, call).Progress)
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		movement, err := s.Evacuate(ctx, in.Member.ID, s.terms(in.Throttle, in.Final))
		if err != nil || movement.Done {
			return doneUnless(err)
		}
		return held[Nothing](a.moving(meter, in.Member.String(), fmt.Sprintf("replicas to leave broker %d", in.Member.ID), movement))
	})
}

// Homecoming is the return of moved replicas.
type Homecoming struct {
	Cluster plan.ClusterRef `json:"cluster"`
	// Successors maps a replaced broker's id to its replacement's.
	Successors map[int32]int32 `json:"successors,omitempty"`
	Throttle   upgrade.Rate    `json:"throttle,omitempty"`
}

// HandBack returns replicas and leadership to where they were. Its value names the topics that could not go back.
func (a *Activities) HandBack(ctx context.Context, call Call, in Homecoming) (Outcome[string], error) {
	meter := plan.ResumeMeter(lastWait(ctx, call).Progress)
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[string], error) {
		terms := s.terms(in.Throttle, false)
		movement, err := s.HandBack(ctx, in.Successors, terms)
		if err == nil && !movement.Done && len(movement.Stranded) > 0 {
			// A broker that is down for a moment must not cost the cluster its layout.
			snapshot, found, err := s.survey(ctx)
			if err != nil {
				return failed[string](err)
			}
			if blockers := snapshot.Health(found); len(blockers) > 0 {
				return held[string](a.recovering(blockers))
			}
			terms.Final = true
		}
		if terms.Final {
			movement, err = s.HandBack(ctx, in.Successors, terms)
		}
		if err != nil || movement.Done {
			return finding[string]{done: true, value: plan.Enumerate(movement.Stranded)}, err
		}
		return held[string](a.moving(meter, in.Cluster.String(), "replicas and leaders to return", movement))
	})
}

// moving reports a movement's progress, and blocks one that has stood still.
// That takes less time if the system itself names a cause.
func (a *Activities) moving(meter *plan.Meter, subject, waitingFor string, movement quorum.Movement) holdUp {
	progress := meter.Read(a.Clock.Now(), movement.ReplicasLeft, upgrade.Bytes(movement.BytesLeft))
	limit, cause := a.StallAfter, "the cluster names no cause"
	if len(movement.Obstacles) > 0 {
		limit, cause = min(limit, hiccup), strings.Join(movement.Obstacles, "; ")
	}
	by := holdUp{waitingFor: waitingFor, progress: &progress}
	if a.Clock.Since(progress.AdvancedAt) >= limit {
		by.blockers = []upgrade.Blocker{{
			Reason: upgrade.ReasonStalled, Subject: subject,
			Message: fmt.Sprintf("the move has made no progress since %s, with %d replicas left: %s", progress.AdvancedAt.UTC().Format(time.RFC3339), progress.ReplicasLeft, cause),
			Fix:     "Bring every broker up, make room, and raise the throttle on the brokers if it is below the rate of writes. The move then goes on by itself.",
		}}
	}
	return by
}

// Unthrottle restores the replication limits that the request's throttle replaced.
func (a *Activities) Unthrottle(ctx context.Context, call Call, cluster plan.ClusterRef) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		return doneUnless(s.Unthrottle(ctx, s.lock))
	})
}

// Retreat is a broker whose emptying is to be called off.
type Retreat struct {
	Member plan.Member `json:"member"`
	// MayBeDeleting is true once Decant may have asked for the deletion of its claims.
	MayBeDeleting bool `json:"mayBeDeleting,omitempty"`
}

// Recall calls off the emptying of a broker. Its value is true if the point of no return
// has been passed, which only the live state can tell after an interrupted step.
func (a *Activities) Recall(ctx context.Context, call Call, in Retreat) (Outcome[bool], error) {
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[bool], error) {
		if in.MayBeDeleting {
			if spared, err := a.Kube.SpareClaims(ctx, in.Member); err != nil || !spared {
				return finding[bool]{done: true, value: true}, err
			}
		}
		removed, err := s.Recall(ctx, in.Member.ID, s.lock)
		return finding[bool]{done: true, value: removed}, err
	})
}

// Forget drops a broker id that will not return.
func (a *Activities) Forget(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		return doneUnless(s.Forget(ctx, member.ID))
	})
}

// tend brings back a broker whose pod was recreated and cannot be scheduled, because its disk is on the cordoned node.
func (a *Activities) tend(ctx context.Context, owner Owner, member plan.Member) error {
	pod, err := a.Kube.Pod(ctx, member.Cluster.Namespace, member.Pod)
	if err != nil || pod == nil || pod.Spec.NodeName != "" || kube.Revived(pod) || member.Storage != plan.StorageLocalClaim {
		return err
	}
	objects, err := a.objects(ctx, kube.Scope{Namespace: pod.Namespace, Node: member.Node})
	if err != nil {
		return err
	}
	node := objects.Node(member.Node)
	stranded := node != nil && node.UID == member.NodeUID && node.Spec.Unschedulable
	if !stranded || !objects.IsOnPinnedDisk(member, pod) {
		return nil
	}
	if _, err := a.Kube.HeldLock(ctx, owner, member.Cluster); err != nil {
		return err
	}
	if spared, err := a.Kube.SpareClaims(ctx, member); err != nil || !spared {
		return err
	}
	return a.Kube.Revive(ctx, pod)
}
