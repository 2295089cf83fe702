package activities

import (
	"cmp"
	"context"
	"fmt"
	"slices"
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
	Route    plan.Route   `json:"route"`
	Throttle upgrade.Rate `json:"throttle,omitempty"`
	// Final is true for a surge broker, whose replicas do not come back.
	Final bool `json:"final,omitempty"`
}

func (s session) terms(throttle upgrade.Rate) quorum.Terms {
	return quorum.Terms{Throttle: throttle, MinFreePercent: s.a.MinFreePercent, Ledger: s.lock}
}

func (in Evacuation) terms(s session) quorum.Terms {
	terms := s.terms(in.Throttle)
	terms.Route, terms.Final = in.Route, in.Final
	return terms
}

// Departing is the brokers of one cluster that a wave empties.
type Departing struct {
	Cluster plan.ClusterRef `json:"cluster"`
	Brokers []int32         `json:"brokers"`
	// Successions name the heirs that were added for them.
	Successions []plan.Succession `json:"successions,omitempty"`
}

// Route pairs the brokers with the empty ones that take their replicas.
func (a *Activities) Route(ctx context.Context, call Call, in Departing) (Outcome[plan.Route], error) {
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[plan.Route], error) {
		snapshot, found, err := s.survey(ctx)
		if err != nil {
			return failed[plan.Route](err)
		}
		if blockers := snapshot.Health(found); len(blockers) > 0 {
			return held[plan.Route](a.blockedBy(blockers...))
		}
		readMarks(&snapshot, call.Owner)
		return done(plan.RouteOf(found.State, in.Brokers, snapshot.Pending(found)).Bequeathing(in.Cluster, in.Successions))
	})
}

// Decommission starts to empty a broker, once it is certain who that is and that its replicas have somewhere to go.
func (a *Activities) Decommission(ctx context.Context, call Call, in Evacuation) (Outcome[Nothing], error) {
	rehearsal := rehearser{a: a, call: call}
	if in.Final {
		in.Member.Claims = nil // a surge broker that has been rebuilt is emptied all the same, and pinned again before its disk goes
	}
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		foreseen, err := rehearsal.blockers(ctx)
		if err != nil {
			return doneUnless(err)
		}
		snapshot, found, err := s.survey(ctx, in.Member.Pod)
		if err != nil {
			return doneUnless(err)
		}
		broker, listed := found.State.Broker(in.Member.ID)
		begunEarlier := !found.State.KeepsEmptyMembers && (!listed || broker.Leaving)
		found.Excuse(slices.DeleteFunc(slices.Clone(call.Mates), func(mate plan.Mate) bool { return mate.Pod == in.Member.Pod }))
		if !begunEarlier {
			if blockers := append(snapshot.MayDecommission(found, in.Member, in.Route), foreseen...); len(blockers) > 0 {
				return held[Nothing](a.blockedBy(blockers...))
			}
			if err := a.pass(ctx, call.Gate); err != nil {
				return doneUnless(err)
			}
		}
		if err := requireLive(ctx, call); err != nil {
			return doneUnless(err)
		}
		return doneUnless(s.Decommission(ctx, in.Member.ID, in.terms(s)))
	})
}

// AwaitEmpty waits, for as long as it takes, until the broker holds no replica.
func (a *Activities) AwaitEmpty(ctx context.Context, call Call, in Evacuation) (Outcome[Nothing], error) {
	meter := plan.ResumeMeter(lastWait(ctx, call).Progress)
	return untilOn(ctx, a, call, in.Member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		movement, err := s.Evacuate(ctx, in.Member.ID, in.terms(s))
		if err != nil || movement.Done {
			return doneUnless(err)
		}
		by, err := s.whileDown(ctx, a.moving(meter, in.Member.String(), fmt.Sprintf("replicas to leave broker %d", in.Member.ID), movement), in.Member)
		return finding[Nothing]{holdUp: by}, err
	})
}

// Homecoming is the return of moved replicas.
type Homecoming struct {
	Cluster  plan.ClusterRef `json:"cluster"`
	Bequests []plan.Bequest  `json:"bequests,omitempty"`
	Throttle upgrade.Rate    `json:"throttle,omitempty"`
}

// HandBack takes replicas and leadership home. Its value names the topics that could not go back.
func (a *Activities) HandBack(ctx context.Context, call Call, in Homecoming) (Outcome[string], error) {
	meter := plan.ResumeMeter(lastWait(ctx, call).Progress)
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[string], error) {
		terms := s.terms(in.Throttle)
		movement, err := s.HandBack(ctx, in.Bequests, terms)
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
			movement, err = s.HandBack(ctx, in.Bequests, terms)
		}
		if balancer, balances := s.Cluster.(quorum.Balancer); balances && err == nil {
			movement, err = s.rebalance(ctx, call.Owner, balancer, in.Bequests)
		}
		if err != nil || movement.Done {
			return finding[string]{done: true, value: plan.Enumerate(movement.Stranded)}, err
		}
		return held[string](a.moving(meter, in.Cluster.String(), "replicas and leaders to return", movement))
	})
}

// rebalance has a cluster fill the replacements, unless the surge brokers are about to be emptied onto them.
func (s session) rebalance(ctx context.Context, owner Owner, balancer quorum.Balancer, bequests []plan.Bequest) (quorum.Movement, error) {
	var replacements []int32
	for _, bequest := range bequests {
		if bequest.Successor != nil {
			replacements = append(replacements, *bequest.Successor)
		}
	}
	if len(replacements) == 0 {
		return quorum.Movement{Done: true}, nil
	}
	objects, err := s.a.objects(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if set, _ := s.a.surged(objects, owner, s.ref); err != nil || set != nil {
		return quorum.Movement{Done: err == nil}, err
	}
	return balancer.Rebalance(ctx, replacements)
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
			Fix:     "Bring every broker up, by a restart if its pod runs and it still counts as down. Make room, and raise the throttle on the brokers if it is below the rate of writes. The move then goes on by itself.",
		}}
	}
	return by
}

// Unthrottle restores the replication limits that the request's throttle replaced: those of the given brokers, or with none, all.
func (a *Activities) Unthrottle(ctx context.Context, call Call, in Departing) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		return doneUnless(s.Unthrottle(ctx, s.lock, in.Brokers...))
	})
}

// Retreat is a member whose emptying or rebuilding is to be called off.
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
			if spared, err := a.Kube.SpareClaims(ctx, in.Member.AsAnchor()); err != nil || !spared {
				return finding[bool]{done: true, value: true}, err
			}
		}
		if !in.Member.HasID() {
			return done(false)
		}
		removed, err := s.Recall(ctx, in.Member.ID, s.lock)
		return finding[bool]{done: true, value: removed}, err
	})
}

// Forget drops a broker id that will not return. Of a broker that was down whenever it was looked at, only the address is known.
func (a *Activities) Forget(ctx context.Context, call Call, member plan.Member) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		if !member.Unjoined {
			return doneUnless(s.Forget(ctx, member.ID))
		}
		state, err := s.Observe(ctx)
		for _, id := range state.FencedAt(member) {
			err = cmp.Or(err, s.Forget(ctx, id))
		}
		return doneUnless(err)
	})
}
