package activities

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/plan"
)

// Scaling is a change of a StatefulSet's replicas.
type Scaling struct {
	Cluster     plan.ClusterRef `json:"cluster"`
	StatefulSet string          `json:"statefulSet"`
	From        int32           `json:"from"`
	To          int32           `json:"to"`
	// Peers are the brokers that the new ones must not turn out to be.
	Peers []plan.Peer `json:"peers,omitempty"`
}

// ScaleUp adds surge brokers.
func (a *Activities) ScaleUp(ctx context.Context, call Call, in Scaling) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		if _, err := a.Kube.HeldLock(ctx, call.Owner, in.Cluster); err != nil {
			return doneUnless(err)
		}
		return doneUnless(a.Kube.Scale(ctx, call.Owner, in.Cluster.Namespace, in.StatefulSet, in.From, in.To))
	})
}

// AwaitSurge waits until the surge brokers have joined the pinned cluster.
func (a *Activities) AwaitSurge(ctx context.Context, call Call, in Scaling) (Outcome[Nothing], error) {
	return untilOn(ctx, a, call, in.Cluster, func(ctx context.Context, s session) (finding[Nothing], error) {
		set, err := a.Kube.StatefulSet(ctx, in.Cluster.Namespace, in.StatefulSet)
		if err != nil {
			return doneUnless(err)
		}
		var pods []string
		for position := in.From; position < in.To; position++ {
			pods = append(pods, plan.PodName(set, position))
		}
		snapshot, found, err := s.survey(ctx, pods...)
		if err != nil {
			return doneUnless(err)
		}
		for _, pod := range pods {
			if by, waiting := a.awaitArrival(in.Cluster.Namespace+"/"+pod, snapshot.ArrivalOf(found, pod, in.Peers)); waiting {
				return held[Nothing](by)
			}
		}
		if blockers := snapshot.Health(found); len(blockers) > 0 {
			return held[Nothing](a.recovering(blockers))
		}
		return done(Nothing{})
	})
}

// SurgeBroker is the next surge broker to remove. The zero value means that there is none.
type SurgeBroker struct {
	Member *plan.Member `json:"member,omitempty"`
	// Position is its place in the StatefulSet, and so the replicas that remain without it.
	Position int32 `json:"position,omitempty"`
	// Keep says why the surge brokers must stay.
	Keep string `json:"keep,omitempty"`
}

// NextSurge pins the last of the upgrade's surge brokers.
func (a *Activities) NextSurge(ctx context.Context, call Call, cluster plan.ClusterRef) (Outcome[SurgeBroker], error) {
	started := a.Clock.Now()
	return untilOn(ctx, a, call, cluster, func(ctx context.Context, s session) (finding[SurgeBroker], error) {
		objects, err := a.objects(ctx, kube.Scope{Namespace: cluster.Namespace})
		i := slices.IndexFunc(objects.StatefulSets, func(set appsv1.StatefulSet) bool { return call.Owner.Holds(&set) })
		if err != nil || i < 0 {
			return finding[SurgeBroker]{done: true}, err
		}
		set := &objects.StatefulSets[i]
		mark, _ := kube.SurgeOf(call.Owner, set)
		switch replicas := *set.Spec.Replicas; {
		case replicas != mark.Set:
			return done(SurgeBroker{Keep: fmt.Sprintf("somebody else set the replicas of %s to %d", plan.NameOf(set), replicas)})
		case replicas <= mark.Before:
			return done(SurgeBroker{})
		}

		name := plan.PodName(set, mark.Set-1)
		snapshot, found, err := s.survey(ctx, name)
		if err != nil {
			return failed[SurgeBroker](err)
		}
		pod := snapshot.Pod(cluster.Namespace, name)
		if pod == nil {
			return held[SurgeBroker](a.expecting(plan.NameOf(set), "pod %s to be created", name))
		}
		member := snapshot.PinSurge(found, set, pod)
		if member.Unjoined {
			// One that is starting is given time to join, so that it can leave in good order.
			starting := pod.Spec.NodeName != "" && a.Clock.Since(started) < a.StallAfter
			if starting || !found.State.AccountedForWithout(name) {
				return held[SurgeBroker](a.expecting(member.String(), "pod %s to join the cluster", name))
			}
			if problems := found.State.Unhealthy; len(problems) > 0 {
				return held[SurgeBroker](a.expecting(cluster.String(), "the cluster to be healthy (%s)", strings.Join(problems, "; ")))
			}
		} else if blockers := snapshot.Health(found); len(blockers) > 0 {
			return held[SurgeBroker](a.recovering(blockers))
		} else if _, shortfall := plan.Evacuate(found.State, member.ID, a.MinFreePercent); shortfall.Any() {
			if slices.ContainsFunc(found.State.Brokers, func(b plan.Broker) bool { return b.Disk == nil }) {
				return held[SurgeBroker](a.expecting(cluster.String(), "every broker to report its free disk"))
			}
			return done(SurgeBroker{Keep: shortfall.Blockers(member.String(), "")[0].String()})
		}
		return done(SurgeBroker{Member: &member, Position: mark.Set - 1})
	})
}

// StopSurge scales away a surge broker that is proven empty, and waits until it is fenced or removed.
func (a *Activities) StopSurge(ctx context.Context, call Call, in SurgeBroker) (Outcome[Verdict], error) {
	member := *in.Member
	return untilOn(ctx, a, call, member.Cluster, func(ctx context.Context, s session) (finding[Verdict], error) {
		pod, err := a.Kube.Pod(ctx, member.Cluster.Namespace, member.Pod)
		if err != nil {
			return failed[Verdict](err)
		}
		if pod != nil && pod.DeletionTimestamp != nil {
			return held[Verdict](a.stopping(member))
		}
		vacancy, err := s.vacancy(ctx, member)
		if err != nil || !vacancy.Empty {
			return finding[Verdict]{done: true, value: Verdict{Refused: vacancy.Evidence}}, err
		}
		if err := a.Kube.Scale(ctx, call.Owner, member.Cluster.Namespace, member.StatefulSet, in.Position+1, in.Position); err != nil || pod != nil {
			return finding[Verdict]{holdUp: a.stopping(member)}, err
		}
		return a.awaitOut(member, vacancy)
	})
}

// EndSurge removes the upgrade's marks from the StatefulSets of a namespace.
func (a *Activities) EndSurge(ctx context.Context, call Call, namespace string) (Outcome[Nothing], error) {
	return until(ctx, a, call, func(ctx context.Context) (finding[Nothing], error) {
		return doneUnless(a.Kube.ForgetSurges(ctx, call.Owner, namespace))
	})
}
